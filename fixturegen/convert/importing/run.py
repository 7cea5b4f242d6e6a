"""The import from end to end: export, record, verify, and only then write."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from fixturegen.convert.folder import require_free, write_model_folder
from fixturegen.convert.importing import examples
from fixturegen.convert.importing.examples import Feed
from fixturegen.convert.importing.exporter import Exporter
from fixturegen.convert.importing.frameworks import FRAMEWORKS
from fixturegen.convert.importing.request import Request
from fixturegen.convert.importing.sources import detect
from fixturegen.convert.opsets import opset_of
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.report.console import Console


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
            feeds = examples.feeds(inputs, axes)
            dynamic = {name: list(free) for name, free in axes.items()}
            result = exporter.finish([feed.inputs for feed in feeds], dynamic=dynamic)
        finally:
            for line in exporter.log() if console.verbosity > 0 else ():
                console.note(f"| {line}")
    kept, warnings = _usable(feeds, result["rejected"])
    axes = examples.told_apart(axes, result.get("symbols", {}), request)
    # Only now, as onnx takes over a second to load, and a mistyped flag should fail at once.
    from fixturegen.convert.importing import checking, finishing

    model = finishing.load(exporter.model_file)
    finishing.tidy(model, result.get("renamed", {}))
    model = finishing.at_opset(model, request.opset)
    cases = [checking.named_case(model.graph, feeds[n], exporter.outputs(n)) for n in kept]
    graph = finishing.save(model, axes, cases, exporter.model_file)
    largest = checking.verify(graph, cases, framework.title, [feeds[n].varies for n in kept])
    write_model_folder(dest, graph.path, cases)
    warnings += checking.doubts(list(inputs), cases)
    opset, signature = opset_of(model), graph.signature
    notes = (
        *(f"input {port.name}: {port}" for port in signature.inputs),
        *(f"output {port.name}: {port}" for port in signature.outputs),
        f"opset {opset}; ONNX Runtime is within {largest:.1e} of {framework.title} "
        f"in {len(cases)} case{'s' * (len(cases) > 1)}",
    )
    details = {"framework": framework.name, "opset": opset, "cases": len(cases)}
    details["largest_difference"] = largest
    return Outcome(dest, "built", warnings=tuple(warnings), details=details, notes=notes)


def _usable(feeds: Sequence[Feed], rejected: dict[str, str]) -> tuple[list[int], list[str]]:
    """Of each kind of feed, the first that the framework could run."""
    kept, warnings = [], []
    for varies in dict.fromkeys(feed.varies for feed in feeds):
        numbers = [n for n, feed in enumerate(feeds) if feed.varies == varies]
        if ran := [n for n in numbers if str(n) not in rejected]:
            kept.append(ran[0])
            continue
        problem = f"its own framework cannot run the model at {varies}: {rejected[str(numbers[0])]}"
        if varies == examples.BATCH:
            raise Fault("source-failed", problem, "Give the model a fixed batch size")
        warnings.append(f"only one size was checked, as {problem}")
    return kept, warnings
