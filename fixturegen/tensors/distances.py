"""How far two tensors are apart, by value or by cosine, and where they differ most."""

import json
import math
from decimal import ROUND_CEILING, Context

import numpy as np

from fixturegen.core.structs import replace
from fixturegen.core.tensor import STRING, ElementType, Tensor
from fixturegen.core.tolerance import SHOWN_CHARACTERS, Difference, Mismatch, Tolerance
from fixturegen.tensors.arrays import Array, flat_pieces, to_array, widened

_SAMPLES = 10
_SLICES = 100
_VALUES_AT_ONCE = 1 << 18
# Advice goes no further than this, or it would let a plainly wrong answer pass.
_ADVISED_ATOL = 0.02  # of the median value
_ADVISED_SHARE = 0.05
_ADVISED_COSINE = 0.99


def directions(rows: Array, element: ElementType) -> Array:
    """The finite values of each row, scaled to length 1. A row of zeros stays so."""
    values = widened(rows, element)
    values = np.where(np.isfinite(values), values, 0.0)
    # Dividing by the largest first keeps the squares from overflowing or vanishing.
    values = _divided(values, np.abs(values).max(axis=-1, keepdims=True))
    return _divided(values, np.linalg.norm(values, axis=-1, keepdims=True))


def _divided(values: Array, scale: Array) -> Array:
    return values / np.where(scale > 0, scale, 1.0)


def cosines(want: Array, got: Array, element: ElementType) -> Array:
    """One for each row along the last axis, and -inf where none can be taken.

    That is so if only one side is all zeros, or has NaN or an infinity that the other lacks.
    """
    one, other = directions(want, element), directions(got, element)
    # From the distance, so that equal rows give exactly 1.
    found = 1 - np.linalg.norm(one - other, axis=-1) ** 2 / 2
    want, got = widened(want, element), widened(got, element)
    alike = (np.isfinite(want) & np.isfinite(got)) | (want == got) | np.isnan(want) & np.isnan(got)
    defined = alike.all(axis=-1) & (one.any(axis=-1) == other.any(axis=-1))
    return np.where(defined, found, -np.inf)


def atol_at(limit: Tolerance, shape: tuple[int, ...], start: int, count: int) -> Array | float:
    """For so many values of the flattened tensor."""
    if not shape or shape[limit.axis :][:1] != (len(limit.columns),):
        return limit.atol
    stride = math.prod(shape[limit.axis :][1:])
    return np.take(limit.columns, np.arange(start, start + count) // stride % len(limit.columns))


def errors(
    want: Array, got: Array, element: ElementType, rtol: float, atol: Array | float
) -> tuple[Array, Array]:
    """Each element's absolute error, and by how much that is over the limit."""
    if element is STRING:
        error = np.where(want == got, 0.0, np.inf)
        return error, error.copy()
    want, got = widened(want, element), widened(got, element)
    with np.errstate(invalid="ignore", over="ignore"):
        if element.inexact:
            same = (want == got) | (np.isnan(want) & np.isnan(got))
            error = np.where(same, 0.0, np.abs(want - got))
            error[np.isnan(error)] = np.inf
            scale = np.where(np.isfinite(want), np.abs(want), 0.0)
        else:
            # Subtract as integers: floats cannot tell neighbours above 2**53 apart.
            gap = np.maximum(want, got).view(np.uint64) - np.minimum(want, got).view(np.uint64)
            error, scale = gap.astype(np.float64), np.abs(want.astype(np.float64))
        return error, np.where(np.isinf(error), np.inf, error - (atol + rtol * scale))


def show(value: object) -> str:
    """One element, with the fewest digits that identify it in its type."""
    if isinstance(value, str):
        cut = value[:SHOWN_CHARACTERS] + "..." * (len(value) > SHOWN_CHARACTERS)
        return json.dumps(cut, ensure_ascii=False)
    return str(value)


def by_value(
    name: str, expected: Tensor, actual: Tensor, limit: Tolerance, counted: Array | None
) -> Mismatch | None:
    tally, gain, start = _Tally(expected), _Gain(), 0
    for want, got in zip(flat_pieces(expected), flat_pieces(actual), strict=True):
        atol = atol_at(limit, expected.shape, start, want.size)
        error, excess = errors(want, got, expected.type, limit.rtol, atol)
        tied = np.zeros(want.size, bool)
        for place, other in limit.ties:
            if 0 <= (at := place - start) < want.size and _is_near(got[at], other, limit):
                excess[at], tied[at] = 0, True
        tally.add(start, want, got, error, excess)
        if limit.max_gain is not None and limit.atol:
            ours, theirs = (widened(values, expected.type) for values in (want, got))
            gain.add(ours, theirs, atol, (excess <= 0) & ~tied)
        start += want.size
    size = expected.size if counted is None else int(counted.sum())
    # A share excuses values that fell on the other side of a threshold, but never a NaN.
    excusable = not tally.count or math.isfinite(tally.worst[0][0]) or expected.type is STRING
    if excusable and tally.count / size <= limit.max_differing:
        if not gain.exceeds(limit.max_gain or 0):
            return None
        # No value is beyond its bound, so those that moved most stand for the fault.
        found = by_value(name, expected, actual, Tolerance(), counted)
        return found and replace(
            found,
            message=f'"{name}": {found.count:,} of {size:,} values differ, and together are '
            f"{1 + gain.slope:.4g} times those expected, which is no rounding",
        )
    most, worst = tally.worst[0]
    passing = _wider_atol(expected, limit, most)
    if excusable:
        passing += _wider_share(tally.count / size, limit)
    message = (
        f'"{name}": {tally.count:,} of {size:,} values differ ({_terms(limit)}); '
        + f"the worst is at {list(worst.index)}: " * bool(worst.index)
        + f"expected {worst.expected}, got {worst.actual}"
    )
    return tally.mismatch(name, message + _advice(passing), size)


def _is_near(got: object, other: str, limit: Tolerance) -> bool:
    if not isinstance(got, np.floating):
        return str(got) == other
    atol = min(limit.columns, default=limit.atol)
    return abs(float(got) - float(other)) <= atol + 4 * limit.rtol * abs(float(other))


class _Gain:
    """The factor by which the values that pass differ as a whole, less 1."""

    def __init__(self) -> None:
        self._along = self._squares = 0.0

    def add(self, want: Array, got: Array, atol: Array | float, passing: Array) -> None:
        with np.errstate(all="ignore"):
            want, got = want / atol, got / atol
        # A huge value, such as a mask's, would drown the others.
        kept = passing & (np.abs(want) < 1e6)
        want, got = want[kept], got[kept]
        self._along += float(np.vdot(want, got - want).real)
        self._squares += float(np.vdot(want, want).real)

    @property
    def slope(self) -> float:
        return self._along / self._squares if self._squares else 0.0

    def exceeds(self, share: float) -> bool:
        """Errors that owe nothing to the values add up to no more than one atol along them."""
        return abs(self._along) > share * self._squares + math.sqrt(self._squares)


def by_cosine(
    name: str, expected: Tensor, actual: Tensor, limit: Tolerance, counted: Array | None
) -> Mismatch | None:
    """The mismatch counts rows. Its samples are the value of each row that moved most."""
    width, least = expected.shape[-1], limit.min_cosine or 0.0
    want_rows, got_rows = (to_array(tensor).reshape(-1, width) for tensor in (expected, actual))
    tally, lowest, step = _Tally(expected), 1.0, max(1, _VALUES_AT_ONCE // width)
    for first in range(0, len(want_rows), step):
        want, got = want_rows[first : first + step], got_rows[first : first + step]
        found = cosines(want, got, expected.type)
        lowest = min(lowest, float(found.min()))
        error, _ = errors(want, got, expected.type, 0, 0)
        excess = np.zeros(want.shape)
        excess[np.arange(len(want)), error.argmax(axis=1)] = least - found
        tally.add(first * width, want.ravel(), got.ravel(), error.ravel(), excess.ravel())
    rows = len(want_rows) if counted is None else int(counted.any(axis=-1).sum())
    if math.isfinite(lowest) and tally.count / rows <= limit.max_differing:
        return None
    worst, passing = tally.worst[0][1], []
    if math.isfinite(lowest):
        cause = f"with a cosine of {lowest:.8g}"
        if (floor := 1 - float(_rounded_up(1 - lowest))) >= _ADVISED_COSINE:
            passing.append(f"min_cosine = {floor:.15g}")
        passing += _wider_share(tally.count / rows, limit)
    else:
        cause = (
            "where only one side is all zeros, NaN or infinite: "
            f"expected {worst.expected}, got {worst.actual}"
        )
    message = (
        f'"{name}": {tally.count:,} of {rows:,} rows differ ({_terms(limit)}); '
        f"the worst is row {list(worst.index[:-1]) or [0]}, {cause}{_advice(passing)}"
    )
    return tally.mismatch(name, message, rows)


def _terms(limit: Tolerance) -> str:
    terms = [f"rtol {limit.rtol:g}, atol {limit.atol:g}"]
    if limit.columns:
        terms = [f"rtol {limit.rtol:g}, atol {min(limit.columns):g} to {limit.atol:g} by column"]
    if limit.min_cosine is not None:
        terms = [f"min_cosine {limit.min_cosine}"]
    if limit.max_differing:
        terms.append(f"max_differing {limit.max_differing:g}")
    if limit.mask:
        terms.append(f'mask "{limit.mask}"')
    return ", ".join(terms)


def _advice(passing: list[str]) -> str:
    return f"; {' or '.join(passing)} would pass" if passing else ""


def _wider_atol(expected: Tensor, limit: Tolerance, excess: float) -> list[str]:
    # A bound that lets one class stand for another would switch the check off.
    labels = expected.type.kind == "bool" or (expected.type.bits > 16 and not expected.type.inexact)
    if not math.isfinite(excess) or limit.columns or (labels and not limit.atol):
        return []
    sizes = np.abs(widened(next(flat_pieces(expected)), expected.type) * 1.0)
    sizes = np.sort(sizes[(sizes > 0) & np.isfinite(sizes)])
    wider = _rounded_up(limit.atol + excess)
    harmless = sizes.size and float(wider) <= _ADVISED_ATOL * sizes[(sizes.size - 1) // 2]
    return [f"atol = {wider}"] if harmless else []


def _wider_share(share: float, limit: Tolerance) -> list[str]:
    """Offered only to those who use the key: for others it would mostly hide a fault."""
    wider = _rounded_up(share)
    harmless = limit.max_differing and float(wider) <= _ADVISED_SHARE
    return [f"max_differing = {wider}"] if harmless else []


def ceiling(value: float, digits: int) -> float:
    """Rounded up to so many digits, so that machines mostly agree on it."""
    return float(Context(digits, ROUND_CEILING).create_decimal(f"{value:.6g}"))


def _rounded_up(value: float) -> str:
    # The nudge keeps an error that is exactly on the limit from failing by a rounding.
    return f"{float(Context(2, ROUND_CEILING).create_decimal(value * (1 + 1e-12))):g}"


class _Tally:
    """Gathers the errors of a tensor that comes in flat pieces."""

    def __init__(self, expected: Tensor) -> None:
        self.expected = expected
        self.count = 0
        self.worst: list[tuple[float, Difference]] = []
        self.profile = np.zeros(min(_SLICES, expected.size))

    def add(self, start: int, want: Array, got: Array, error: Array, excess: Array) -> None:
        wrong = np.flatnonzero(excess > 0)
        self.count += wrong.size
        slices = (start + wrong) * self.profile.size // self.expected.size
        np.maximum.at(self.profile, slices, error[wrong])
        for at in wrong[np.argsort(-excess[wrong], kind="stable")[:_SAMPLES]]:
            index = tuple(map(int, np.unravel_index(start + at, self.expected.shape)))
            self.worst.append((float(excess[at]), Difference(index, show(want[at]), show(got[at]))))
        self.worst = sorted(self.worst, key=lambda entry: -entry[0])[:_SAMPLES]

    def mismatch(self, name: str, message: str, size: int) -> Mismatch:
        samples, profile = tuple(sample for _, sample in self.worst), tuple(self.profile.tolist())
        return Mismatch(
            name, "value-mismatch", message, self.count, size, max(profile), samples, profile
        )
