"""Decides whether an export's outputs differ from its framework's by more than rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fixturegen.config.lookup import adjusted
from fixturegen.config.rules import ToleranceRule
from fixturegen.convert.importing.noise import Shaken
from fixturegen.core.case import TensorCase
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor
from fixturegen.core.tolerance import Mismatch, Tolerance, default_tolerance
from fixturegen.tensors.arrays import Array, to_array
from fixturegen.tensors.compare import compare
from fixturegen.tensors.distances import ceiling

_TIE_MARGIN = 4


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
    shaken: Callable[[], Shaken],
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

    runs = [run[name] for run in shaken().runs]
    if expected.type.inexact:
        most = max(most, default_tolerance(expected.type).atol)
        needs = [_needed_atol(actual, run, tolerance.rtol) for run in runs]
        noise = max((need for need in needs if need <= most), default=0.0)
        tolerance = replace(tolerance, atol=max(tolerance.atol, ceiling(noise, 1)))
    if not (mismatch := compare(name, expected, actual, tolerance, case.sample)):
        return Agreement(tolerance)
    jumps = [jump for run in runs if (jump := compare(name, actual, run, tolerance, case.sample))]
    # A count of 0 stands for another shape.
    tied = any(not jump.count or mismatch.count <= _TIE_MARGIN * jump.count for jump in jumps)
    return Agreement(tolerance, mismatch, tied or shaken().undefined)


def _magnitudes(tensor: Tensor) -> Array:
    values = np.abs(to_array(tensor).astype(np.float64))
    return np.asarray(values[np.isfinite(values) & (values > 0)])


def _needed_atol(one: Tensor, other: Tensor, rtol: float) -> float:
    """The noise of large values is rtol's to cover, and must not widen the bound of small ones."""
    if one.shape != other.shape:
        return np.inf
    want, got = (to_array(tensor).astype(np.float64) for tensor in (one, other))
    with np.errstate(invalid="ignore"):
        excess = np.abs(want - got) - rtol * np.abs(want)
    return float(np.max(excess, initial=0.0, where=np.isfinite(excess)))
