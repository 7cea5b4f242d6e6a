"""Holds an export to the outputs that its framework gave."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from fixturegen.convert.importing.exporter import FrameworkRun
from fixturegen.convert.importing.judging import Agreement, ImportRules, judge
from fixturegen.convert.importing.perturbing import Perturber
from fixturegen.core.case import Case, TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import default_tolerance
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph
from fixturegen.model.runtime import Runtime
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.compare import compare
from fixturegen.tensors.noise import has_numbers, largest_gap

_UNTOUCHED = "Nothing was written"
_WRONG = "Try another --opset, and look for random or data-dependent code in the model"
_ONE_SIZE_ONLY = "The export is right for one size only, so make those axes fixed"
_HARMLESS = "If the difference is harmless, give --config a [[tolerance]] rule"


def named_case(graph: Any, answer: FrameworkRun) -> TensorCase:
    feed, outputs = answer.feed, answer.outputs()
    takes, gives = ([value.name for value in side] for side in (graph.input, graph.output))
    if not set(takes) <= set(feed.inputs) or len(set(gives)) != len(outputs):
        problem = (
            f"the export turns {takes} into {gives}, "
            f"but the source turns {list(feed.inputs)} into {len(outputs)} tensor(s)"
        )
        raise Fault("export-differs", problem, _UNTOUCHED)
    return Case(
        {name: from_array(feed.inputs[name]) for name in takes},
        dict(zip(gives, map(from_array, outputs), strict=False)),
    )


class Check:
    """Raises a Fault at the first difference, and gathers what the comparisons have shown."""

    def __init__(self, graph: Graph, title: str, rules: ImportRules, scratch: str) -> None:
        self._title, self._rules, self._perturber = title, rules, Perturber(graph, scratch)
        try:
            self._runtime = Runtime(graph)
        except EngineError as error:
            raise _unusable("", error) from error
        self.largest = 0.0
        """The largest difference in a recorded case."""
        self.widened: dict[str, tuple[float, float]] = {}
        """The rtol and atol of each output that `build` would refuse by default."""
        self.probed: list[str] = []
        self._proven: set[str] = set()
        self._undecided: dict[str, list[str]] = {}

    def recorded(self, name: str, case: TensorCase, varies: str) -> None:
        where = varies and f" at {varies}"
        try:
            actual = self._runtime.run(case.sample, list(case.answer))
        except EngineError as error:
            raise _unusable(where, error) from error
        findings = self._findings(name, case, actual, probe=False)
        self._refuse(list(findings.values()), where, _ONE_SIZE_ONLY if varies else _WRONG)
        for output, expected in case.answer.items():
            if expected.shape == actual[output].shape:  # a rule can allow another
                self.largest = max(self.largest, largest_gap(expected, actual[output]))
            took, usual = findings[output].tolerance, default_tolerance(expected.type)
            if took.compare == "values" and has_numbers(expected):
                self._proven.add(output)
            rtol, atol = self.widened.get(output, (usual.rtol, usual.atol))
            wider = took.rtol > rtol or took.atol > atol
            if wider and compare(output, expected, actual[output], usual):
                self.widened[output] = max(rtol, took.rtol), max(atol, took.atol)

    def probe(self, name: str, case: TensorCase, varies: str) -> None:
        """Compares where the framework's outputs are finite."""
        try:
            actual = self._runtime.run(case.sample, list(case.answer))
        except EngineError:  # loud, so no server would be wrong in silence
            for output in case.answer:
                self._undecided.setdefault(output, []).append(name)
            return
        pairs = _finite_parts(case.answer, actual)
        finite: TensorCase = Case(case.sample, {output: pair[0] for output, pair in pairs.items()})
        actual = {output: pair[1] for output, pair in pairs.items()}
        findings = self._findings(name, finite, actual, probe=True)
        self._refuse([f for f in findings.values() if not f.excusable], f" on {varies}", _WRONG)
        for output, finding in findings.items():
            if finding.mismatch:
                self._undecided.setdefault(output, []).append(name)
        if findings and all(
            not finding.mismatch and finding.tolerance.compare == "values"
            for finding in findings.values()
        ):
            self.probed.append(name)

    def _findings(
        self, name: str, case: TensorCase, actual: Tensors, *, probe: bool
    ) -> dict[str, Agreement]:
        rules, perturbed = self._rules.of(name), cache(lambda: self._perturber.run(case.sample))
        return {
            output: judge(output, case, actual[output], rules, perturbed, probe=probe)
            for output in case.answer
        }

    def _refuse(self, findings: Sequence[Agreement], where: str, remedy: str) -> None:
        if mismatches := tuple(found.mismatch for found in findings if found.mismatch):
            lines = [f"the export differs from {self._title}{where}"]
            lines += [mismatch.message for mismatch in mismatches]
            if all(found.excusable for found in findings if found.mismatch):
                remedy = "Rounding alone may do that, as at a tie, so try other inputs with --input"
            remedy = f"{_UNTOUCHED}. {remedy}\n{_HARMLESS}"
            raise Fault("export-differs", "\n".join(lines), remedy, mismatches)

    def doubts(self, cases: Sequence[TensorCase]) -> Iterator[str]:
        """Warnings, or a Fault if no recorded number was compared at all."""
        if not self._proven:
            problem = "every output is empty, not finite or excused by a rule, so none was compared"
            remedy = f"{_UNTOUCHED}. Give real inputs with --input"
            raise Fault("nothing-checked", problem, remedy)
        for name in cases[0].answer:
            if not any(has_numbers(case.answer[name]) for case in cases):
                yield f'output "{name}" is empty or not finite, which proves little; use --input'
        for name, probes in self._undecided.items():
            yield (
                f'output "{name}" cannot be judged on {", ".join(probes)}, '
                "where it hangs on a tie or the inputs are invalid"
            )


def _unusable(where: str, error: EngineError) -> Fault:
    problem = f"ONNX Runtime cannot run the export{where}: {error}"
    return Fault("export-unusable", problem, f"{_UNTOUCHED}. {_ONE_SIZE_ONLY if where else _WRONG}")


def _finite_parts(expected: Tensors, actual: Tensors) -> Mapping[str, tuple[Tensor, Tensor]]:
    """Beside a NaN, integers such as the best class mean nothing, and are left out too."""
    has_nan = any(np.isnan(to_array(tensor)).any() for tensor in expected.values())
    pairs = {}
    for name, want in expected.items():
        got, finite = actual[name], np.isfinite(to_array(want))
        if finite.all():
            if want.type.inexact or not has_nan:
                pairs[name] = want, got
        elif finite.any() and want.shape == got.shape:
            want, got = (from_array(np.where(finite, to_array(t), 0)) for t in (want, got))
            pairs[name] = want, got
    return pairs
