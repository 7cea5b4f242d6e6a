"""Decides whether an export's outputs differ from its framework's by more than rounding."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fixturegen.config.load import find_config
from fixturegen.config.lookup import adjusted
from fixturegen.config.rules import ToleranceRule
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.patterns import is_literal, matches
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import Mismatch, Tolerance, default_tolerance
from fixturegen.tensors.arrays import Array, to_array
from fixturegen.tensors.compare import compare
from fixturegen.tensors.distances import ceiling
from fixturegen.tensors.noise import largest_gap

_TIE_MARGIN = 4


@dataclass(frozen=True)
class Perturbed:
    runs: Sequence[Tensors]
    """The outputs of equivalent computations."""
    undefined: bool
    """The model makes NaN, an index or boxes without area of these inputs, and engines differ."""


@dataclass(frozen=True)
class Agreement:
    tolerance: Tolerance
    mismatch: Mismatch | None = None
    excusable: bool = False
    """Equivalent computations differ as widely, as at a tie, or the inputs are not valid."""


def judge(
    name: str,
    case: TensorCase,
    actual: Tensor,
    rules: Sequence[ToleranceRule],
    perturbed: Callable[[], Perturbed],
    *,
    probe: bool,
) -> Agreement:
    expected = case.answer[name]
    sizes = _magnitudes(expected)
    tolerance = default_tolerance(expected.type)
    # No noise excuses more than this, and an output of millionths is not let off by the default.
    most = tolerance.rtol * float(sizes.max(initial=0))
    own = replace(tolerance, atol=min(tolerance.atol, ceiling(most, 1)))
    ruled = adjusted(replace(own, atol=-1), rules, name, expected.type).atol >= 0
    tolerance = adjusted(own, rules, name, expected.type)
    if probe and sizes.size:  # a framework's own formulas lose digits at unusual scales
        typical = own.rtol * float(np.median(sizes))
        tolerance = replace(tolerance, atol=max(tolerance.atol, ceiling(typical, 1)))
    mismatch = compare(name, expected, actual, tolerance, case.sample)
    if not mismatch or (ruled and not probe):
        return Agreement(tolerance, mismatch)

    runs = [run[name] for run in perturbed().runs]
    if expected.type.inexact:
        most = max(most, default_tolerance(expected.type).atol)
        needs = [largest_gap(actual, r, tolerance.rtol) for r in runs if r.shape == actual.shape]
        noise = max((need for need in needs if need <= most), default=0.0)
        tolerance = replace(tolerance, atol=max(tolerance.atol, ceiling(noise, 1)))
    if not (mismatch := compare(name, expected, actual, tolerance, case.sample)):
        return Agreement(tolerance)
    jumps = [jump for run in runs if (jump := compare(name, actual, run, tolerance, case.sample))]
    # A count of 0 stands for another shape.
    tied = any(not jump.count or mismatch.count <= _TIE_MARGIN * jump.count for jump in jumps)
    return Agreement(tolerance, mismatch, tied or perturbed().undefined)


def _magnitudes(tensor: Tensor) -> Array:
    values = np.abs(to_array(tensor).astype(np.float64))
    return np.asarray(values[np.isfinite(values) & (values > 0)])


class ImportRules:
    """The zoo's root is unknown, so a rule may name DEST by any tail of its path."""

    def __init__(self, config: str | None, dest: str) -> None:
        self._config = config
        self._all = find_config(config).rules.tolerance if config else []
        parts = Path(os.path.abspath(dest)).parts[1:]
        self._ids = ["/".join(parts[at:]) for at in reversed(range(len(parts)))]

    def of(self, *cases: str) -> list[ToleranceRule]:
        return [
            rule
            for rule in self._all
            if any(matches(rule.match, model, case) for model in self._ids for case in cases)
        ]

    def idle(self, cases: Sequence[str], outputs: Sequence[str]) -> Iterator[str]:
        """Warnings for rules without effect. One that names this very model must fit it."""
        if self._config and not self.of(*cases):
            yield f'no [[tolerance]] rule of {self._config} matches "{self._ids[0]}"'
        for rule in self.of(*cases):
            if rule.output and rule.output not in outputs:
                problem = f'{self._config} names the output "{rule.output}", which the model lacks'
                if is_literal(rule.match):
                    raise UsageError("unknown-name", problem, suggestion(rule.output, outputs))
                yield problem
