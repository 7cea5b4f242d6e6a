"""The import from end to end: export, record, verify, and only then write."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from fixturegen.convert.folder import require_free, write_model_folder
from fixturegen.convert.importing import examples, finishing
from fixturegen.convert.importing.examples import Axes, Trial
from fixturegen.convert.importing.exporter import Exporter
from fixturegen.convert.importing.frameworks import FRAMEWORKS
from fixturegen.convert.importing.request import Request
from fixturegen.convert.importing.sources import detect
from fixturegen.core import limits
from fixturegen.core.case import Case
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.core.tensor import Tensor
from fixturegen.core.tolerance import default_tolerance
from fixturegen.engines.base import EngineError
from fixturegen.engines.graph import Graph, load_graph
from fixturegen.engines.runtime import Runtime
from fixturegen.report.console import Console
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.compare import compare_all

_UNTOUCHED = "Nothing was written"
_WRONG = "Try another --opset, and look for random or data-dependent code in the model"
_ONE_SIZE_ONLY = "The export is right for one size only, so make those axes fixed"


def import_model(
    given: str, dest: str, request: Request, *, python: str | None, uv: bool, console: Console
) -> Report:
    require_free(dest)
    try:
        with tempfile.TemporaryDirectory(prefix="fixturegen-import-") as scratch:
            return Report((_import(given, dest, request, python, uv, Path(scratch), console),))
    except Fault as fault:
        return Report((failure(dest, fault),))
    except OSError as error:
        problem = f"cannot work in {tempfile.gettempdir()}: {error.strerror or error}"
        raise EnvironmentFault("cannot-write", problem, "Free space, or set TMPDIR") from error


def _import(
    given: str,
    dest: str,
    request: Request,
    python: str | None,
    uv: bool,
    scratch: Path,
    console: Console,
) -> Outcome:
    source = detect(given)
    framework = FRAMEWORKS[source.framework]
    settings = {
        "files": source.files,
        "kind": source.kind,
        "opset": request.opset,
        "named": request.named,
        "unnamed": request.unnamed,
    }
    exporter = Exporter(framework, given, scratch)
    with exporter.running(framework.command(python, uv), settings):
        console.note(f"Exporting {given} with {framework.title}")
        try:
            ports, example = exporter.describe()
            inputs = examples.first_inputs(ports, example, request)
            axes = examples.dynamic_axes(ports, inputs, request)
            trials = examples.trials(inputs, axes)
            dynamic = {name: list(free) for name, free in axes.items()}
            result = exporter.finish([trial.inputs for trial in trials], dynamic=dynamic)
        finally:
            for line in exporter.log() if console.verbosity > 0 else ():
                console.note(f"| {line}")
    kept, warnings = _usable(trials, result["rejected"])
    model = _load(exporter.model_file)
    finishing.tidy(model, result.get("renamed", {}))
    model = finishing.at_opset(model, request.opset)
    cases = [_case(model.graph, trials[n], exporter.outputs(n)) for n in kept]
    graph = _save(model, axes, cases, exporter.model_file)
    largest = _verify(graph, cases, framework.title, [trials[n].varies for n in kept])
    write_model_folder(dest, graph.path, cases)
    warnings += _doubts(list(inputs), cases)
    opset, signature = finishing.opset_of(model), graph.signature
    notes = (
        *(f"input {port.name}: {port}" for port in signature.inputs),
        *(f"output {port.name}: {port}" for port in signature.outputs),
        f"opset {opset}; ONNX Runtime is within {largest:.1e} of {framework.title} "
        f"in {len(cases)} case{'s' * (len(cases) > 1)}",
    )
    details = {"framework": framework.name, "opset": opset, "cases": len(cases)}
    details["largest_difference"] = largest
    return Outcome(dest, "built", warnings=tuple(warnings), details=details, notes=notes)


def _usable(trials: Sequence[Trial], rejected: dict[str, str]) -> tuple[list[int], list[str]]:
    """Of each kind of trial, the first that the framework could run."""
    kept, warnings = [], []
    for varies in dict.fromkeys(trial.varies for trial in trials):
        numbers = [n for n, trial in enumerate(trials) if trial.varies == varies]
        if ran := [n for n in numbers if str(n) not in rejected]:
            kept.append(ran[0])
            continue
        problem = f"its own framework cannot run the model at {varies}: {rejected[str(numbers[0])]}"
        if varies == examples.BATCH:
            raise Fault("source-failed", problem, "Give the model a fixed batch size")
        warnings.append(f"only one size was checked, as {problem}")
    return kept, warnings


def _doubts(names: Sequence[str], cases: Sequence[Case]) -> Iterator[str]:
    for name in names:
        if name not in cases[0].inputs:
            yield f'the export does not use input "{name}", so it is left out'
    for name in cases[0].outputs:
        if not any(np.isfinite(to_array(case.outputs[name])).any() for case in cases):
            yield f'output "{name}" is empty or not finite, which proves little; use --input'


def _load(path: str) -> Any:
    if os.path.getsize(path) > limits.MESSAGE_BYTES or load_graph(path).weight_files:
        remedy = "Export it with external weights yourself, and put it in a zoo"
        raise Fault("too-large", "the exported model does not fit in one file of 2 GiB", remedy)
    return onnx.load(path)


def _case(graph: Any, trial: Trial, outputs: Sequence[Any]) -> Case:
    takes, gives = ([value.name for value in side] for side in (graph.input, graph.output))
    if not set(takes) <= set(trial.inputs) or len(set(gives)) != len(outputs):
        problem = (
            f"the export turns {takes} into {gives}, "
            f"but the source turns {list(trial.inputs)} into {len(outputs)} tensor(s)"
        )
        raise Fault("export-differs", problem, _UNTOUCHED)
    return Case(
        {name: from_array(trial.inputs[name]) for name in takes},
        dict(zip(gives, map(from_array, outputs), strict=False)),
    )


def _save(model: Any, axes: Axes, cases: Sequence[Case], path: str) -> Graph:
    finishing.declare_shapes(model.graph, axes, cases)
    onnx.save(model, path)
    return load_graph(path)


def _verify(graph: Graph, cases: Sequence[Case], title: str, varies: Sequence[str]) -> float:
    """Require ONNX Runtime to match every recorded output. Returns the largest difference."""
    largest, runtime = 0.0, None
    for number, case in enumerate(cases):
        where = f" at {varies[number]}" if number else ""
        remedy = f"{_UNTOUCHED}. {_ONE_SIZE_ONLY if number else _WRONG}"
        try:
            runtime = runtime or Runtime(graph)
            actual = runtime.run(case.inputs, list(case.outputs))
        except EngineError as error:
            problem = f"ONNX Runtime cannot run the export{where}: {error}"
            raise Fault("export-unusable", problem, remedy) from error
        bounds = {name: default_tolerance(tensor.type) for name, tensor in case.outputs.items()}
        if mismatches := compare_all(case.outputs, actual, bounds):
            lines = [f"the export differs from {title}{where}", *(m.message for m in mismatches)]
            raise Fault("export-differs", "\n".join(lines), remedy, mismatches)
        largest = max(largest, *(_gap(want, actual[name]) for name, want in case.outputs.items()))
    return largest


def _gap(expected: Tensor, actual: Tensor) -> float:
    with np.errstate(invalid="ignore"):
        gaps = np.abs(to_array(expected) * 1.0 - to_array(actual) * 1.0)
    return float(np.max(gaps, initial=0.0, where=np.isfinite(gaps)))
