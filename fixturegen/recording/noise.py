"""Sets the tolerance of a float output from how much it moved between equal requests."""

from collections.abc import Mapping, Sequence

import numpy as np

from fixturegen.core.copying import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import Tolerance, default_tolerance
from fixturegen.tensors.arrays import Array, to_array
from fixturegen.tensors.compare import compare_all
from fixturegen.tensors.gaps import ceiling

UNSTEADY = 0.02
"""Noise past this share of an output's scale is a change, not rounding."""
_MARGIN, _LEAST_MARGIN = 10, 2
_WIDEST = 0.01  # the margin shrinks to keep the bound within this share of the scale
_ROUNDED_TO = range(3, 9)  # decimals
_WHOLE_BELOW = 2**23  # from here on, every float32 is whole


def _finite(runs: Sequence[Tensor]) -> Array:
    """A row for each run, without the elements that are NaN or infinite in any."""
    values = np.stack([to_array(run).astype("f8").reshape(-1) for run in runs])
    return values[:, np.isfinite(values).all(axis=0)]


def spread_and_scale(runs: Sequence[Tensor]) -> tuple[float, float]:
    values = _finite(runs)
    return float(np.ptp(values, axis=0).max(initial=0)), float(np.abs(values[0]).max(initial=0))


def measured(runs: Mapping[str, Sequence[Tensor]]) -> dict[str, Tolerance]:
    """For one output, by case. A few runs of one case may be close by chance, so all count."""
    found = {case: spread_and_scale(tensors) for case, tensors in runs.items()}
    absolute = max(spread for spread, _ in found.values())
    shares = [spread / scale if scale else np.inf for spread, scale in found.values() if spread]
    relative = max(shares, default=0.0)
    largest = max(scale for _, scale in found.values())
    values = np.concatenate([_finite(tensors)[0] for tensors in runs.values()])
    decimals = next((n for n in range(_ROUNDED_TO.stop) if _is_rounded(values, n)), -1)
    limits = {}
    for case, (_, scale) in found.items():
        floor, scale = default_tolerance(runs[case][0].type), scale or largest
        # Whether noise is absolute or relative is unknown. Either bound covers what was seen.
        noise = min(absolute, relative * scale) if scale else absolute
        bounds = [floor.atol * scale, min(_MARGIN * noise, _WIDEST * scale), _LEAST_MARGIN * noise]
        if decimals in _ROUNDED_TO and (step := 1.5 / 10**decimals) <= _WIDEST * scale:
            bounds.append(step)  # another machine may round the other way
        limits[case] = Tolerance(floor.rtol, ceiling(max(bounds), 2), measured=True)
        if decimals == 0 and not absolute and largest < _WHOLE_BELOW:  # ids or counts, as floats
            limits[case] = Tolerance(0.0, min(0.25, limits[case].atol), measured=True)
    return limits


def _is_rounded(values: Array, decimals: int) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return bool((values.round(decimals) == values).all())


def looseness(outputs: Tensors, limits: Mapping[str, Tolerance]) -> list[str]:
    """A warning for each output whose noise is such that a gain of 2% might pass."""
    return [
        f'weak-fixture: "{name}" is so noisy that it may be off by {limit.atol / scale:.1%} '
        "of its largest value"
        for name, limit in limits.items()
        if limit.measured
        and limit.compare == "values"
        and limit.atol > 1.5 * _WIDEST * (scale := spread_and_scale([outputs[name]])[1]) > 0
    ]


def sameness(
    model_id: str, outputs: Mapping[str, Tensors], limits: Mapping[str, Mapping[str, Tolerance]]
) -> list[str]:
    """A warning if one answer would pass for all of these cases, whose requests differ."""
    first, *others = outputs
    for case in others:
        unmasked = {name: replace(limit, mask=None) for name, limit in limits[case].items()}
        if compare_all(outputs[case], outputs[first], unmasked):
            return []
    return [f"weak-fixture: {model_id} gave every request the same answer, so a constant passes"]
