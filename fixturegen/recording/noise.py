"""Sets the tolerance of a float output from how much it moved between equal requests."""

from collections.abc import Iterator, Mapping, Sequence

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
_FEW = 32  # columns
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
    limits, by_column = {}, _relative_to_columns(list(runs.values()))
    for case, (_, scale) in found.items():
        floor, scale = default_tolerance(runs[case][0].type), scale or largest
        # Whether noise is absolute or relative is unknown. Either bound covers what was seen.
        noise = min(absolute, relative * scale) if scale else absolute
        bounds = [floor.atol * scale, min(_MARGIN * noise, _WIDEST * scale), _LEAST_MARGIN * noise]
        rtol = floor.rtol
        if by_column:
            rtol, bounds = max(rtol, by_column.rtol), [bounds[0], by_column.atol]
        if decimals in _ROUNDED_TO and (step := 1.5 / 10**decimals) <= _WIDEST * scale:
            bounds.append(step)  # another machine may round the other way
        limits[case] = Tolerance(rtol, ceiling(max(bounds), 2), measured=True)
        if decimals == 0 and not absolute and largest < _WHOLE_BELOW:  # ids or counts, as floats
            limits[case] = Tolerance(0.0, min(0.25, limits[case].atol), measured=True)
    return limits


def _columns(tensor: Tensor) -> Array:
    """As a table, if it has a few columns that may each have a unit of their own, as boxes do."""
    width = tensor.shape[-1] if len(tensor.shape) > 1 and 0 < tensor.shape[-1] <= _FEW else 1
    values: Array = np.nan_to_num(to_array(tensor).astype("f8"), posinf=0, neginf=0)
    return values.reshape(-1, width)


def _relative_to_columns(cases: Sequence[Sequence[Tensor]]) -> Tolerance | None:
    """Where columns differ in size, one atol for the noise of pixels would excuse any score."""
    tables = [np.stack(list(map(_columns, runs))) for runs in cases]
    if len({table.shape[-1] for table in tables}) > 1:
        return None
    sizes = np.abs(np.concatenate([table[0] for table in tables]))
    spreads = np.concatenate([np.ptp(table, axis=0) for table in tables])
    scales = sizes.max(axis=0, initial=0)
    if not (used := scales > 0).any() or scales.max() < max(10 * scales[used].min(), 10):
        return None
    rtol = 2 * _MARGIN * float((spreads.max(axis=0)[used] / scales[used]).max())
    if rtol > _WIDEST / 2:
        return None
    return Tolerance(ceiling(rtol, 1), float((_MARGIN * spreads - rtol * sizes).max(initial=0)))


def _is_rounded(values: Array, decimals: int) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return bool((values.round(decimals) == values).all())


def looseness(outputs: Tensors, limits: Mapping[str, Tolerance]) -> Iterator[str]:
    """A warning for each output whose noise is such that a gain of 2% might pass."""
    for name, limit in limits.items():
        if not limit.measured or limit.compare != "values":
            continue
        scales = np.abs(_columns(outputs[name])).max(axis=0, initial=0)
        # Beside pixels, not among probabilities, of which some are always tiny.
        hidden = (scales > 0.1) & (scales < 10 * limit.atol) & (scales.max() > 10)
        if limit.atol > 1.5 * _WIDEST * scales.max() > 0:
            share = f"{limit.atol / scales.max():.1%} of its largest value"
            yield f'weak-fixture: "{name}" is so noisy that it may be off by {share}'
        elif hidden.any():
            column = f"column {hidden.argmax()} may be off by {limit.atol:g}"
            yield f'weak-fixture: "{name}" is so noisy that its small {column}'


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
