"""The one formula that turns an output's scale and noise into a bound for each precision."""

import math
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import structs

from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor
from fixturegen.core.tolerance import EXACT, Bound, Precision, Tolerance, default_tolerance
from fixturegen.tensors.arrays import Array, flat_pieces, from_array, to_array, widened
from fixturegen.tensors.compare import compare

Limit = TypeVar("Limit", Bound, Tolerance)
Runs = Mapping[Precision, Sequence[Tensor]]
"""Other right answers to the same request, by the arithmetic that gave them."""


class _Room(NamedTuple):
    rtol: float
    floor: float
    """Of atol, as a share of the scale."""
    unmeasured: float
    """The same where no run shows the noise."""
    margin: float
    """Over the largest gap that a run shows."""
    gain: float


_ROOM: dict[Precision, _Room] = {
    "float32": _Room(1e-3, 2e-4, 2e-4, 4, 0),
    "float16": _Room(4e-3, 1e-3, 5e-3, 4, 4e-3),
    "int8": _Room(5e-2, 5e-2, 1e-1, 4, 2e-2),
}
_ENGINES = 32  # other engines differ by so many times what one engine does, up to rtol
_NEAR_ONE = 2**-24  # a float32's step below 1
_MASKED_OUT = 1e30
_WIDEST = 0.3
_DUST = 1e-4  # beside values over 1, a smaller one has no unit of its own
_MOST_COLUMNS = 256
_BY_CHANCE = 1e-3  # a column that is small at odds below these has a unit of its own
_NO_RUNS: Runs = MappingProxyType({})


def measure(
    expected: Tensor, runs: Runs = _NO_RUNS, peers: Sequence[Tensor] = (), *, rtol: float = 0
) -> Tolerance:
    """`peers` are the same output in other cases. They show which columns have their own unit.

    A precision without runs gets a bound from the scale alone. A run that is no rounding of
    `expected`, such as one on the other side of a tie, must be left out by the caller.
    """
    element = expected.type
    if not element.inexact or element.bits < 16:  # one step of such a type is more than any noise
        return default_tolerance(element)
    sizes = _sizes(expected)
    want = widened(to_array(expected), element)
    noisy = _at_least_noise(sizes, [_gaps(want, run) for run in runs.get("float16", ())])
    axis, scales = _scales(noisy, [_sizes(peer) for peer in peers])
    bounds, finer = {}, Bound(max(rtol, default_tolerance(element).rtol))
    for precision in _ROOM:
        seen = runs.get(precision, ())
        bounds[precision] = finer = _bound(expected, sizes, axis, scales, precision, seen, finer)
    own = bounds["float32"]
    return Tolerance(
        own.rtol,
        own.atol,
        measured=True,
        columns=own.columns,
        axis=axis,
        float16=bounds["float16"],
        int8=bounds["int8"],
    )


def at_precision(tolerance: Tolerance, expected: Tensor, precision: Precision) -> Tolerance:
    """The tolerance with that precision's bound as its own."""
    if precision == "float32" or tolerance.compare != "values":
        return tolerance
    bound = tolerance.float16 if precision == "float16" else tolerance.int8
    if not bound and _is_ours(tolerance, expected):  # it never ran that way
        if expected.size > 1 << 22:  # its first piece shows the scale well enough
            expected = from_array(next(flat_pieces(expected)))
        sizes = _sizes(expected)
        axis, scales = _scales(sizes, ())
        finer = Bound(tolerance.rtol, tolerance.atol)
        bound = _bound(expected, sizes, axis, scales, precision, (), finer)
        tolerance = replace(tolerance, axis=axis)
    if not bound:
        return tolerance
    share = max(tolerance.max_differing, bound.max_differing)
    return replace(tolerance, **structs.asdict(bound) | {"max_differing": share})


def _is_ours(tolerance: Tolerance, expected: Tensor) -> bool:
    """Whether it bounds rounding. A user's own numbers hold at every precision."""
    usual = default_tolerance(expected.type)
    ours = tolerance.measured or (tolerance.rtol, tolerance.atol) == (usual.rtol, usual.atol)
    return bool(ours and tolerance.rtol and expected.size) and expected.type.bits >= 16


def _bound(
    expected: Tensor,
    sizes: Array,
    axis: int,
    scales: Array,
    precision: Precision,
    runs: Sequence[Tensor],
    finer: Bound,
) -> Bound:
    room = _ROOM[precision]
    rtol = max(room.rtol, finer.rtol)
    want = widened(to_array(expected), expected.type)
    gaps = np.zeros(want.shape)
    for run in runs:
        gaps = np.maximum(gaps, _gaps(want, run))

    if precision == "float16" and runs and not gaps.any() and (want == want.round()).all():
        return finer  # ids or counts, which float16 holds exactly

    def needed(margin: float) -> Array:
        """Among the values for which rtol alone leaves too little room."""
        beyond = np.where(margin * gaps > rtol * np.abs(want), margin * gaps, 0)
        return _pooled(_by_column(beyond, axis, len(scales)), scales)

    atol = needed(room.margin)
    if precision == "float32":
        floor = 0.2 * rtol * np.minimum(scales, _typical(sizes) if len(scales) == 1 else np.inf)
        # What is left of a subtraction from 1, as in a sigmoid, is no finer than 1's own last bit.
        if not (sizes[sizes < 1] % (_NEAR_ONE / 4)).any():
            floor = np.maximum(floor, 4 * _NEAR_ONE)
        atol = np.maximum(atol, np.minimum(needed(_ENGINES), rtol * scales))
    else:
        if precision == "int8":  # a tensor has one step for all its columns
            scales = np.maximum(scales, min(1.0, scales.max()))
        floor = (room.floor if runs else room.unmeasured) * scales
        if precision == "int8":  # its noise is an estimate, which must not free the output
            atol = np.minimum(atol, _WIDEST * scales)
    same = len(finer.columns) == len(scales)
    atol = np.maximum(np.maximum(atol, floor), finer.columns if same else finer.atol)
    columns = tuple(map(rounded_up, atol))
    gain = None if precision == "float32" else max(room.gain, finer.rtol)
    return Bound(rtol, max(columns), columns if len(set(columns)) > 1 else (), gain)


def covering(tolerance: Tolerance, recorded: Tensor, computed: Tensor) -> Tolerance:
    """Wide enough for a server that is as far from the model as the tolerance allows."""
    if not tolerance.measured or recorded.shape != computed.shape:
        return tolerance
    want = widened(to_array(recorded), recorded.type)
    gaps = _gaps(want, computed)
    if not (gap := float(gaps[1.25 * gaps > tolerance.rtol * np.abs(want)].max(initial=0))):
        return tolerance

    def wider(bound: Limit) -> Limit:
        columns = tuple(rounded_up(atol + gap) for atol in bound.columns)
        return replace(bound, atol=rounded_up(bound.atol + gap), columns=columns)

    half, int8 = (bound and wider(bound) for bound in (tolerance.float16, tolerance.int8))
    return replace(wider(tolerance), float16=half, int8=int8)


def share(expected: Tensor, run: Tensor, rtol: float) -> float:
    """How far a run is off where rtol leaves little room, as a share of the largest value."""
    if expected.shape != run.shape or not rtol:
        return math.inf if compare("", expected, run, EXACT) else 0.0
    want, got = (widened(to_array(tensor), expected.type).ravel() for tensor in (expected, run))
    with np.errstate(all="ignore"):
        gaps = np.where((want == got) | (np.isnan(want) & np.isnan(got)), 0, np.abs(want - got))
        if not np.isfinite(gaps).all():
            return math.inf
        gap = float(gaps[_ENGINES * gaps > rtol * np.abs(want)].max(initial=0))
    return gap / top if (top := peak(expected)) else math.inf if gap > _NEAR_ONE else 0.0


def scaled(expected: Tensor, run: Tensor, factor: float) -> Tensor:
    """The run with its errors multiplied."""
    want = widened(to_array(expected), expected.type)
    with np.errstate(all="ignore"):
        return from_array(want + factor * (to_array(run) - want))


def scale_of(tensor: Tensor, gaps: Iterable[Array]) -> Array:
    """For each value, the largest one of its unit. `gaps` are those of runs in float16."""
    sizes = _sizes(tensor)
    axis, scales = _scales(_at_least_noise(sizes, gaps), ())
    spread = scales.reshape(-1, *[1] * (-axis - 1)) if len(scales) > 1 else scales[0]
    return np.broadcast_to(spread, sizes.shape)


def _at_least_noise(sizes: Array, gaps: Iterable[Array]) -> Array:
    """What is left of a subtraction is small, but as noisy as its operands, and of their unit."""
    whole = sizes.max(initial=0)
    for gap in gaps:
        sizes = np.maximum(sizes, np.minimum(100 * gap.reshape(sizes.shape), whole))
    return sizes


def nudged(tensor: Tensor, shares: Array) -> Tensor:
    """Each value moved by its share. Whole numbers stay, as they may be sizes or indices."""
    values = to_array(tensor)
    with np.errstate(all="ignore"):
        moved = np.where(values == np.round(values), values, values * (1 + shares))
        return from_array(moved.astype(values.dtype))


def largest_gap(expected: Tensor, run: Tensor, rtol: float = 0) -> float:
    """The least atol that covers all finite gaps. Large values' noise is left to `rtol`."""
    want, got = (to_array(tensor).astype(np.float64) for tensor in (expected, run))
    with np.errstate(invalid="ignore"):
        excess = np.abs(want - got) - rtol * np.abs(want)
    return float(np.max(excess, initial=0.0, where=np.isfinite(excess)))


def has_numbers(tensor: Tensor) -> bool:
    """Whether it is more than empty, NaN or infinite, and so can show a difference."""
    return bool(np.isfinite(to_array(tensor)).any() if tensor.type.inexact else tensor.size)


def is_number(tensor: Tensor) -> Array:
    """Where it is neither NaN, infinite nor masked."""
    return np.asarray((_sizes(tensor) > 0) | (to_array(tensor) == 0))


def _gaps(want: Array, run: Tensor) -> Array:
    """No bound could cover a NaN, an overflow or another shape, so those count for nothing."""
    if run.shape != want.shape:
        return np.zeros(want.shape)
    with np.errstate(all="ignore"):
        gaps: Array = np.abs(want - widened(to_array(run), run.type))
    return np.where(gaps < _MASKED_OUT / 1e10, gaps, 0)


def _sizes(tensor: Tensor) -> Array:
    """Magnitudes, with 0 for NaN, infinities and the huge constant that stands for "masked"."""
    sizes: Array = np.abs(widened(to_array(tensor), tensor.type))
    sizes = np.where(sizes < _MASKED_OUT, sizes, 0.0)
    top = (sizes > 0.99 * (largest := sizes.max(initial=0))) & (to_array(tensor).real < 0)
    if largest > 1000 and 0 < sizes[~top].max(initial=0) < largest / 100:
        sizes[top] = 0
    return sizes


def peak(tensor: Tensor) -> float:
    return float(_sizes(tensor).max(initial=0)) if tensor.type.inexact else 0.0


def _typical(sizes: Array) -> float:
    return float(np.quantile(sizes[sizes > 0], 0.75)) if sizes.any() else 0.0


def _by_column(values: Array, axis: int, width: int) -> Array:
    if width == 1:
        return np.array([values.max(initial=0)])
    return np.asarray(np.moveaxis(values, axis, -1).reshape(-1, width).max(axis=0, initial=0))


def _pooled(values: Array, kinds: Array) -> Array:
    """For each value, the largest of its kind."""
    return np.asarray(np.where(kinds[:, None] == kinds, values, 0).max(axis=1))


def _scales(sizes: Array, peers: Sequence[Array]) -> tuple[int, Array]:
    """An axis whose places have units of their own, as boxes and scores do, and the size of each.

    Without one, the size of the whole. Small probabilities are no other unit than large ones.
    """
    whole = float(sizes.max(initial=0))
    best = -1, np.array([whole])
    for axis in range(-1, -max(sizes.ndim, 2), -1) if sizes.ndim and whole > 1 else ():
        if not 1 < (width := sizes.shape[axis]) <= _MOST_COLUMNS:
            continue
        alike = [sizes, *(p for p in peers if p.ndim == sizes.ndim and p.shape[axis] == width)]
        tops = np.array([_by_column(one, axis, width) for one in alike if one.any()])
        rows = len(np.unique(tops, axis=0)) * sizes.size // width
        shares = (tops / tops.max(axis=1, keepdims=True)).max(axis=0)
        small = (shares > 0) & (shares < min(0.05, (_BY_CHANCE / width) ** (1 / rows)))
        # Columns of a size share one scale, and so do all up to 1, which may be probabilities.
        own = np.maximum(shares * whole, _DUST)
        kinds = np.ceil(np.log10(np.maximum(own, 1)))
        scales = np.where(small, _pooled(own * small, kinds), whole)
        if scales.min() < best[1].min():
            best = axis, scales
    return best


def rounded_up(value: float) -> float:
    """To a few steps in each power of ten, so that other machines mostly come to the same."""
    power = math.floor(math.log10(max(value, 1e-300)))
    steps = (float(f"{digits}e{power}") for digits in (1, 1.5, 2, 3, 5, 7, 10))
    return next(bound for bound in steps if bound >= value)
