"""Applies the changes, checks and runs the result, and only then writes it."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import onnx
from onnx import ModelProto

from fixturegen.config.lookup import Config
from fixturegen.convert import graphs
from fixturegen.convert.folder import write_cases
from fixturegen.convert.graphs import opset_of
from fixturegen.convert.samples import chosen_cases
from fixturegen.convert.variants import edits, floats, integers, zipmaps
from fixturegen.convert.variants.changes import INT8_OPSET, Changes
from fixturegen.convert.variants.trials import OutputDrift, Trials, measure, saved
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import Fault, FixturegenError
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.outcome import Outcome
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph, stored_tensors
from fixturegen.model.onnx_model import Model, open_model
from fixturegen.model.randomness import varying_outputs
from fixturegen.model.reference import checker_complaint, load_model
from fixturegen.tensors.compare import compare_all
from fixturegen.tensors.noise import has_numbers
from fixturegen.tensors.tensorproto import byte_size
from fixturegen.zoo.found import ZooModel

_RECORDED_DRIFT = 1e-3  # outputs from another machine or engine are only this close


def convert(
    found: ZooModel,
    config: Config,
    changes: Changes,
    folder: Path,
    dest: str,
    max_drift: float | None,
) -> Outcome:
    """Fills `folder`, and uses its parent as scratch space."""
    with open_model(found, config) as source:
        return _Conversion(source, changes, folder).write(dest, max_drift)


class _Conversion:
    def __init__(self, source: Model, changes: Changes, folder: Path) -> None:
        self._changes, self._folder = changes, folder
        self._notes: list[str] = []
        self._source = self._baseline = source.graph
        self._scores: dict[str, str] = {}
        """The baseline's tensor for each output that is a ZipMap in the source."""
        _require_small(self._source)
        if changes.no_zipmap:
            with self._failing_as("--no-zipmap failed"):
                self._scores = zipmaps.expose_scores(model := self._loaded())
                self._baseline = saved(model, folder.parent, "baseline.onnx")
            source = Model(source.found, source.config, self._baseline)
        cases, self._warnings = chosen_cases(source, changes.dims, changes.static)
        self._trials = Trials(source, str(folder.parent), cases)

    def _loaded(self) -> ModelProto:
        with self._failing_as("the model cannot be read"):
            return graphs.normalise(load_model(self._source))

    def write(self, dest: str, max_drift: float | None) -> Outcome:
        bound = self._changes.default_max_drift
        model = self._edited()
        with self._failing_as("the variant cannot be saved"):
            variant = saved(model, self._folder, "model.onnx")
        del model
        self._require_valid(variant)
        with self._failing_as("ONNX Runtime cannot run the variant"):
            cases = self._trials.run(variant, [p.name for p in variant.signature.tensor_outputs])
        self._require_declared(variant, cases)
        if (expected := self._source_cases()) is None:
            expected, bound = self._trials.cases, max(bound, _RECORDED_DRIFT)
        bound = bound if max_drift is None else max_drift
        drifts = self._drifts(expected, cases)
        unmeasured = dict(_unmeasured(variant, cases))
        self._warnings += unmeasured.values()
        if not drifts.keys() - unmeasured.keys() and math.isfinite(bound):
            causes = ["no output could be compared with the source's", *self._warnings]
            remedy = "Record cases with finite outputs, or waive the check with --max-drift inf"
            raise Fault("nothing-checked", "\n".join(causes), remedy)
        lines = {name: f'"{name}": {found}' for name, found in drifts.items()}
        details = {
            "cases": list(cases),
            "max_drift": bound if math.isfinite(bound) else None,
            "outputs": {name: asdict(found) for name, found in drifts.items()},
        }
        if over := [lines[name] for name, found in drifts.items() if found.drift > bound]:
            problem = f"the variant drifts from {self._source.path} by more than {bound:g}"
            remedy = "Try fewer changes or, if that is close enough, raise --max-drift"
            return Outcome(
                dest, "failed", "drift", "\n".join([problem, *over, remedy]), (), details
            )
        write_cases(self._folder, cases.values())
        notes = (*self._notes, *(f"{line} (drift may reach {bound:g})" for line in lines.values()))
        return Outcome(dest, "built", warnings=tuple(self._warnings), details=details, notes=notes)

    def _edited(self) -> ModelProto:
        changes, trials = self._changes, self._trials
        model = self._loaded()
        labels = zipmaps.class_labels(model) if self._scores else {}
        for cast in changes.casts:
            edits.cast_target(model, cast, self._source.path)
        opset = changes.opset
        if changes.int8 and not opset and opset_of(model) < INT8_OPSET:
            opset = INT8_OPSET
            self._notes.append(f"raised to opset {opset}, which int8 needs")
        inputs = next(iter(trials.cases.values())).sample
        wide_nodes: set[str] = set()

        def to_int8(model: ModelProto) -> ModelProto:
            model, added = floats.to_int8(model, trials.scratch)
            wide_nodes.update(added)  # their integer sums are far past float16's range
            return model

        # Casts come last, so that no other change can undo one.
        steps = {
            "--no-zipmap": changes.no_zipmap and zipmaps.without_zipmaps,
            "--opset": opset and (lambda m: edits.to_opset(m, opset)),
            "--static": changes.static and (lambda m: edits.fix_shapes(m, inputs)),
            "--int32": changes.int32 and (lambda m: integers.to_int32(m, changes.keep_io, trials)),
            "--int8": changes.int8 and to_int8,
            "--fp16": changes.fp16 and (lambda m: floats.to_fp16(m, changes.keep_io, wide_nodes)),
            "--clip-bounds": changes.clip_bounds and edits.bound_clips,
            "--cast": changes.casts and (lambda m: edits.insert_casts(m, changes.casts, trials)),
        }
        for flag, step in steps.items():
            if callable(step):
                before = _outline(model)
                with self._failing_as(f"{flag} failed"):
                    model = step(model)
                    graphs.tidy(model.graph)
                if _outline(model) == before:
                    self._warnings.append(f"{flag} found nothing to change")
        self._notes += zipmaps.keep_labels(model, labels, self._folder)
        return model

    @contextlib.contextmanager
    def _failing_as(self, what: str) -> Iterator[None]:
        """The converters raise all sorts of exceptions for a model that they cannot handle."""
        try:
            yield
        except (FixturegenError, MemoryError, OSError):
            raise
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

    def _require_declared(self, variant: Graph, cases: Mapping[str, TensorCase]) -> None:
        for port in variant.signature.tensor_outputs:
            for case in cases.values():
                if not port.takes(tensor := case.answer[port.name]):
                    raise self._failed(f'output "{port.name}" is {tensor}, but is declared {port}')
            if self._changes.static and not port.is_static:
                self._warnings.append(f'output "{port.name}" stays {port}: no more can be inferred')

    def _source_cases(self) -> Mapping[str, TensorCase] | None:
        """The source's outputs from the same engine, so that drift is the change's alone."""
        try:
            outputs = [port.name for port in self._baseline.signature.tensor_outputs]
            cases = self._trials.run(self._baseline, outputs)
        except EngineError:
            self._notes.append("ONNX Runtime cannot run the source, so its test data stands in")
            return None
        for name, case in self._trials.cases.items():
            self._warnings += [
                f"the source does not reproduce its own {name}: {mismatch.message}"
                for mismatch in compare_all(
                    case.answer, cases[name].answer, case.tolerance, case.sample
                )
            ]
        return cases

    def _drifts(
        self, source: Mapping[str, TensorCase], cases: dict[str, TensorCase]
    ) -> dict[str, OutputDrift]:
        """Each output's worst, over all cases."""
        found: dict[str, list[OutputDrift]] = {}
        random: set[str] = set()
        names = {scores: name for name, scores in self._scores.items()}
        for case_name, case in source.items():
            varying = varying_outputs(self._baseline, case.sample)
            random.update(names.get(name, name) for name in varying)
            for own in (own for own in case.answer if own not in varying):
                name = names.get(own, own)
                what = f'in {case_name}, output "{name}"'
                drift = measure(case.answer[own], cases[case_name].answer[name], what)
                found.setdefault(name, []).append(drift)
        self._warnings += [
            f'"{name}" is random, so its drift is unknown' for name in sorted(random)
        ]
        return {
            name: OutputDrift(max(d.drift for d in each), max(d.largest_difference for d in each))
            for name, each in found.items()
        }


def _unmeasured(variant: Graph, cases: Mapping[str, TensorCase]) -> Iterator[tuple[str, str]]:
    """Outputs that stay within any bound, whatever the change has done to them, and why."""
    for port in variant.signature.outputs:
        name = port.name
        tensors = [case.answer[name] for case in cases.values() if name in case.answer]
        if not tensors:
            yield name, f'"{name}" is no tensor, so its drift is unknown'
        elif not any(map(has_numbers, tensors)):
            yield name, f'"{name}" is empty or not finite in every case, so its drift proves little'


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
