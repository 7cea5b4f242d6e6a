"""Sorts what coarse arithmetic does to an output into noise, ties and damage.

Noise widens a bound. A tie must not, as the other class or leaf is far away: that one value may
be the other instead. Damage, such as an overflow, is excused in no way.
"""

from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np
from msgspec import Struct

from fixturegen.core.structs import replace
from fixturegen.core.tensor import STRING, Tensor
from fixturegen.core.tolerance import Bound
from fixturegen.tensors import noise
from fixturegen.tensors.arrays import Array, from_array, to_array
from fixturegen.tensors.distances import ceiling

_JUMP = 0.01  # of the scale; a smaller one is left to the bound
_NOISY = 0.05  # of the scale; a bound for more would check nothing
_FEW = 4  # values, which may all be near zero by chance
_LISTED = 16  # positions
_MOST_DIFFERING = 0.25
_SMALLEST_NORMAL = 2.0**-14
_LEVELS = 64  # integers with a wider range that move by a step or two are amounts, such as pixels


class Fit(IntEnum):
    STEADY = 0
    TIED = 1
    DAMAGED = 2
    RESHAPED = 3
    """It lies on a tie that changes its shape, which no tolerance can allow."""


class Effect(Struct, frozen=True):
    fit: Fit
    runs: Sequence[Tensor] = ()
    """With their noise alone, at its natural size."""
    excused: Bound = Bound()

    def by_share(self, size: int) -> "Effect":
        """For runs that only imitate the arithmetic, and so find other ties than it does."""
        share = _share(len({place for place, _ in self.excused.ties}), size)
        if not 0 < share <= _MOST_DIFFERING:
            return self
        return replace(self, excused=replace(self.excused, max_differing=share))

    def excusing(self, bound: Bound | None) -> Bound | None:
        if self.excused == Bound():
            return bound
        bound = bound or Bound()
        return replace(
            bound,
            atol=max(bound.atol, self.excused.atol),
            max_differing=max(bound.max_differing, self.excused.max_differing),
            ties=tuple(sorted({*bound.ties, *self.excused.ties})),
        )


def classify(expected: Tensor, runs: Mapping[float, Tensor]) -> Effect:
    """Each run is under the factor by which its rounding errors were multiplied."""
    alike = {gain: run for gain, run in runs.items() if run.shape == expected.shape}
    found = Effect(Fit.STEADY)
    if alike and expected.size and expected.type.kind != "complex":
        values = np.stack([to_array(run).reshape(-1) for run in alike.values()])
        sort = _floats if expected.type.inexact else _classes
        found = sort(expected, np.array(list(alike))[:, None], values)
    return found if len(alike) == len(runs) else replace(found, fit=Fit.RESHAPED)


def _classes(expected: Tensor, gains: Array, values: Array) -> Effect:
    want = to_array(expected).reshape(-1)
    moved = values != want
    if expected.type is not STRING and moved.any(axis=0).sum() > _LISTED:
        steps = np.abs(values.astype(float) - want.astype(float))
        most, span = np.ceil(steps / np.abs(gains)).max(), np.ptp(want.astype(float))
        if span >= _LEVELS and most <= max(1, _NOISY * span / 2) and len(set(want)) > _LISTED:
            return Effect(Fit.STEADY, excused=Bound(atol=2 * float(most)))
    return _tied(values, moved)


def _floats(expected: Tensor, gains: Array, values: Array) -> Effect:
    want = to_array(expected).reshape(-1).astype(float)
    with np.errstate(all="ignore"):
        errors = np.where(noise.is_number(expected).ravel(), values - want, 0)
        lost = ~np.isfinite(errors)
        if lost[0].any():
            return Effect(Fit.DAMAGED)
        errors[lost] = 0  # a multiplied error may leave the domain of a logarithm
        scale = noise.scale_of(expected, np.abs(errors / gains)).ravel()
        # Noise spreads the runs out. At a jump, they fall into two groups.
        far = np.abs(errors) > _JUMP * scale * np.abs(gains) + 4 * _SMALLEST_NORMAL / 1024
        at = np.flatnonzero(far.any(axis=0))
        ordered = np.sort(np.vstack([errors[:, at], np.zeros(at.size)]), axis=0)
        grouped = np.diff(ordered, axis=0).max(axis=0) > 0.9 * np.ptp(ordered, axis=0)
        jumps = np.zeros(errors.shape, bool)
        jumps[:, at] = grouped & (np.abs(errors[:, at]) > np.ptp(ordered, axis=0) / 2)
        errors = np.where(jumps, 0, errors) / np.abs(gains)
    by_chance = want.size < _FEW and scale.max() > _SMALLEST_NORMAL
    too_noisy = (np.abs(errors) > _NOISY * scale)[:, scale > 0].any() and not by_chance
    # A tie falls both ways, but what overflows does so in every run.
    if too_noisy or (len(gains) > 1 and jumps.all(axis=0).any()):
        return Effect(Fit.DAMAGED)
    runs = [from_array((want + error).reshape(expected.shape)) for error in errors]
    return replace(_tied(values, jumps), runs=runs)


def _share(places: int, size: int) -> float:
    return ceiling(1.5 * places / size, 1) if places else 0


def _tied(values: Array, moved: Array) -> Effect:
    places = np.flatnonzero(moved.any(axis=0))
    if not places.size:
        return Effect(Fit.STEADY)
    if places.size <= _LISTED:
        ties = {(int(at), str(other)) for at in places for other in values[moved[:, at], at]}
        return Effect(Fit.TIED, excused=Bound(ties=tuple(sorted(ties))))
    # Among so many, a server finds ties that these runs have not.
    share = _share(places.size, moved.shape[1])
    if share > _MOST_DIFFERING:
        return Effect(Fit.DAMAGED)
    return Effect(Fit.STEADY, excused=Bound(max_differing=share))
