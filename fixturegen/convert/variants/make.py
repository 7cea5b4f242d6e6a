"""Applies the changes, checks and runs the result, and only then writes it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import numpy as np
import onnx
from onnx import ModelProto

from fixturegen.cases.samples import sample_cases
from fixturegen.cases.tolerances import tolerances
from fixturegen.convert.folder import require_free, write_model_folder
from fixturegen.convert.opsets import opset_of
from fixturegen.convert.variants import edits, floats, graphs, integers
from fixturegen.convert.variants.changes import INT8_OPSET, Changes
from fixturegen.convert.variants.drift import OutputDrift, measure
from fixturegen.convert.variants.lab import Lab
from fixturegen.core.case import Case
from fixturegen.core.copying import replace
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError, UsageError, suggestion
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.engines.base import EngineError
from fixturegen.engines.graph import Graph, stored_tensors
from fixturegen.engines.randomness import varying_outputs
from fixturegen.engines.reference import checker_complaint, load_model
from fixturegen.tensors.arrays import to_array
from fixturegen.tensors.compare import compare_all
from fixturegen.tensors.tensorproto import byte_size

_RECORDED_DRIFT = 1e-3  # outputs from another machine or engine are only this close


def make_variant(
    source: str, dest: str, changes: Changes, *, max_drift: float | None, config: str | None
) -> Report:
    require_free(dest)
    try:
        with tempfile.TemporaryDirectory(prefix="fixturegen-") as scratch:
            return Report((_Conversion(source, changes, config, scratch).write(dest, max_drift),))
    except Fault as fault:
        # Even an unsupported model is a failure here, as it is the only one.
        return Report((replace(failure(dest, fault), status="failed"),))


class _Conversion:
    def __init__(self, source: str, changes: Changes, config: str | None, scratch: str) -> None:
        self._changes = changes
        self._notes: list[str] = []
        self._warnings: list[str] = []
        self._source, cases = sample_cases(source, config)
        _require_small(self._source)
        if changes.dims:
            cases = _with_dims(self._source, cases, changes.dims, source, config)
        self._lab = Lab(scratch, self._of_one_shape(cases) if changes.static else cases)

    def _of_one_shape(self, cases: Mapping[str, Case]) -> dict[str, Case]:
        shapes = {
            name: {n: t.shape for n, t in case.inputs.items()} for name, case in cases.items()
        }
        first = next(iter(shapes.values()))
        kept = {
            name: case
            for name, case in cases.items()
            if all(first.get(port, shape) == shape for port, shape in shapes[name].items())
        }
        self._warnings += [
            f"{n} is left out, as it has other shapes" for n in cases if n not in kept
        ]
        return kept

    def write(self, dest: str, max_drift: float | None) -> Outcome:
        bound = self._changes.default_max_drift
        model = self._edited()
        with self._blame("the variant cannot be saved"):
            variant = self._lab.save(model)
        del model
        self._require_valid(variant)
        with self._blame("ONNX Runtime cannot run the variant"):
            cases = self._lab.run(variant, [p.name for p in variant.signature.tensor_outputs])
        self._require_declared(variant, cases)
        if (expected := self._source_cases()) is None:
            expected, bound = self._lab.cases, max(bound, _RECORDED_DRIFT)
        bound = bound if max_drift is None else max_drift
        drifts = self._drifts(expected, cases)
        self._warnings += _unmeasured(variant, cases)
        lines = {name: f'"{name}": {found}' for name, found in drifts.items()}
        details = {
            "cases": list(cases),
            "max_drift": bound,
            "outputs": {name: asdict(found) for name, found in drifts.items()},
        }
        if over := [lines[name] for name, found in drifts.items() if found.drift > bound]:
            problem = f"the variant drifts from {self._source.path} by more than {bound:g}"
            remedy = "Try fewer changes or, if that is close enough, raise --max-drift"
            return Outcome(
                dest, "failed", "drift", "\n".join([problem, *over, remedy]), (), details
            )
        write_model_folder(dest, variant.path, list(cases.values()))
        notes = (*self._notes, *(f"{line} (drift may reach {bound:g})" for line in lines.values()))
        return Outcome(dest, "built", warnings=tuple(self._warnings), details=details, notes=notes)

    def _edited(self) -> ModelProto:
        changes, lab = self._changes, self._lab
        with self._blame("the model cannot be read"):
            model = graphs.normalise(load_model(self._source))
        for cast in changes.casts:
            edits.cast_target(model, cast, self._source.path)
        opset = changes.opset
        if changes.int8 and not opset and opset_of(model) < INT8_OPSET:
            opset = INT8_OPSET
            self._notes.append(f"raised to opset {opset}, which int8 needs")
        inputs = next(iter(lab.cases.values())).inputs
        wide_nodes: set[str] = set()

        def to_int8(model: ModelProto) -> ModelProto:
            model, added = floats.to_int8(model, lab.scratch)
            wide_nodes.update(added)  # their integer sums are far past float16's range
            return model

        # Casts come last, so that no other change can undo one.
        steps = {
            "--opset": opset and (lambda m: edits.to_opset(m, opset)),
            "--static": changes.static and (lambda m: edits.fix_shapes(m, inputs)),
            "--int32": changes.int32 and (lambda m: integers.to_int32(m, changes.keep_io, lab)),
            "--int8": changes.int8 and to_int8,
            "--fp16": changes.fp16 and (lambda m: floats.to_fp16(m, changes.keep_io, wide_nodes)),
            "--clip-bounds": changes.clip_bounds and edits.bound_clips,
            "--cast": changes.casts and (lambda m: edits.insert_casts(m, changes.casts, lab)),
        }
        for flag, step in steps.items():
            if callable(step):
                before = _outline(model)
                with self._blame(f"{flag} failed"):
                    model = step(model)
                    graphs.tidy(model.graph)
                if _outline(model) == before:
                    self._warnings.append(f"{flag} found nothing to change")
        return model

    @contextlib.contextmanager
    def _blame(self, what: str) -> Iterator[None]:
        """The converters raise all sorts of exceptions for a model that they cannot handle."""
        try:
            yield
        except (FixturegenError, MemoryError):
            raise
        except OSError as error:
            problem = f"cannot write in {self._lab.scratch}: {error.strerror or error}"
            raise EnvironmentFault("cannot-write", problem, "Free space, or set TMPDIR") from error
        except Exception as error:
            raise self._failed(f"{what}: {EngineError(error)}") from error

    def _failed(self, problem: str) -> Fault:
        remedy = "This model does not take that change: try fewer changes, or another --opset"
        return Fault("conversion-failed", f"{self._source.path}: {problem}", remedy)

    def _require_valid(self, variant: Graph) -> None:
        if complaint := checker_complaint(variant):
            if complaint != checker_complaint(self._source):
                raise self._failed(f"the variant is not valid ONNX: {complaint}")
            self._warnings.append(f"ONNX's checker refuses source and variant alike: {complaint}")

    def _require_declared(self, variant: Graph, cases: Mapping[str, Case]) -> None:
        for port in variant.signature.tensor_outputs:
            for case in cases.values():
                if not port.takes(tensor := case.outputs[port.name]):
                    raise self._failed(f'output "{port.name}" is {tensor}, but is declared {port}')
            if self._changes.static and not port.is_static:
                self._warnings.append(f'output "{port.name}" stays {port}: no more can be inferred')

    def _source_cases(self) -> Mapping[str, Case] | None:
        """The source's outputs from the same engine, so that drift is the change's alone."""
        try:
            outputs = [port.name for port in self._source.signature.tensor_outputs]
            cases = self._lab.run(self._source, outputs)
        except EngineError:
            self._notes.append("ONNX Runtime cannot run the source, so its test data stands in")
            return None
        for name, case in self._lab.cases.items():
            limits = tolerances(case.outputs, (), varying_outputs(self._source, case.inputs))
            self._warnings += [
                f"the source does not reproduce its own {name}: {mismatch.message}"
                for mismatch in compare_all(case.outputs, cases[name].outputs, limits)
            ]
        return cases

    def _drifts(self, source: Mapping[str, Case], cases: dict[str, Case]) -> dict[str, OutputDrift]:
        """Each output's worst, over all cases."""
        found: dict[str, list[OutputDrift]] = {}
        random: set[str] = set()
        for case_name, case in source.items():
            varying = varying_outputs(self._source, case.inputs)
            random.update(varying)
            for name in (name for name in case.outputs if name not in varying):
                what = f'in {case_name}, output "{name}"'
                drift = measure(case.outputs[name], cases[case_name].outputs[name], what)
                found.setdefault(name, []).append(drift)
        self._warnings += [
            f'"{name}" is random, so its drift is unknown' for name in sorted(random)
        ]
        return {
            name: OutputDrift(max(d.drift for d in each), max(d.largest_difference for d in each))
            for name, each in found.items()
        }


def _unmeasured(variant: Graph, cases: Mapping[str, Case]) -> Iterator[str]:
    """Outputs that stay within any bound, whatever the change has done to them."""
    for port in variant.signature.outputs:
        tensors = [case.outputs[port.name] for case in cases.values() if port.name in case.outputs]
        if not tensors:
            yield f'"{port.name}" is no tensor, so its drift is unknown'
        elif not any(np.isfinite(to_array(t)).any() if t.type.inexact else t.size for t in tensors):
            yield f'"{port.name}" is empty or not finite in every case, so its drift proves little'


def _outline(model: ModelProto) -> object:
    """All that an edit can change, without the weights' values."""
    return opset_of(model), [
        (
            [value.SerializeToString() for value in (*graph.input, *graph.output)],
            [(weight.name, weight.data_type) for weight in graph.initializer],
            [
                (*node.input, *((a.name, a.i, a.t.data_type) for a in node.attribute))
                for node in graph.node
            ],
        )
        for graph in graphs.all_graphs(model.graph)
    ]


def _require_small(graph: Graph) -> None:
    outside = (
        t for t in stored_tensors(graph.model) if t.data_location == onnx.TensorProto.EXTERNAL
    )
    if (size := os.path.getsize(graph.path) + sum(map(byte_size, outside))) > MESSAGE_BYTES:
        problem = f"{graph.path} has {size:,} bytes with its weights; the limit here is 2 GiB"
        raise Fault("too-large", problem, "Convert it with the tool that exported it")


def _with_dims(
    graph: Graph, cases: dict[str, Case], dims: Mapping[str, int], source: str, config: str | None
) -> dict[str, Case]:
    """The source's cases that have these sizes, or else a synthetic one."""
    axes = [
        (port.name, axis, dim)
        for port in graph.signature.inputs
        for axis, dim in enumerate(port.shape or ())
        if isinstance(dim, str)
    ]
    known = list(dict.fromkeys(dim for _, _, dim in axes))
    for name in dims:
        if name not in known:
            problem = f'no input of {graph.path} has a dimension "{name}"'
            raise UsageError("unknown-name", problem, suggestion(name, known))

    def sizes(case: Case) -> list[tuple[str, int]]:
        return [(dim, case.inputs[port].shape[axis]) for port, axis, dim in axes]

    def fitting(found: dict[str, Case]) -> dict[str, Case]:
        return {
            name: case
            for name, case in found.items()
            if all(dims.get(dim, size) == size for dim, size in sizes(case))
        }

    own = dict(sizes(next(iter(cases.values()))))
    if found := fitting(cases) or fitting(sample_cases(source, config, own | dict(dims))[1]):
        return found
    problem = f"the config gives inputs of {graph.path} other sizes than --dim does"
    raise UsageError("invalid-variant", problem, "Change its [[model]] rule, or --dim")
