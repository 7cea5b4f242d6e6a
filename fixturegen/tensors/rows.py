"""Puts a reply's rows in the expected order, for outputs whose row order is free."""

import math

import numpy as np

from fixturegen.core.tensor import STRING, ElementType, Tensor
from fixturegen.core.tolerance import Tolerance
from fixturegen.tensors.arrays import Array, from_array, to_array, widened
from fixturegen.tensors.distances import atol_at, cosines, directions, errors
from fixturegen.tensors.pairing import ALONE, Rows, partners, spare

_FAR = 1e100  # where NaN and the infinities lie, and how far apart the members of a batch do
_COMPARISONS_FOR_WRONG_ROWS = 20_000_000


def in_order_of(expected: Tensor, actual: Tensor, tolerance: Tolerance) -> Tensor:
    """Reorder the rows of `actual` to match. Of more than two axes, the last holds a row."""
    shape = expected.shape if len(expected.shape) > 1 else (*expected.shape, 1)
    if len(expected.shape) == 1 and tolerance.min_cosine is not None:
        return actual  # it is a single row
    want, got = (to_array(tensor).reshape(-1, shape[-1]) for tensor in (expected, actual))
    # Leading axes, such as a batch, keep their order.
    member = np.arange(len(want)) // shape[-2]
    atol = np.broadcast_to(atol_at(tolerance, expected.shape, 0, want.size), want.size)
    atol = atol.reshape(want.shape)

    def fits(wanted: Array, received: Array) -> Array:
        pair = want[wanted], got[received], expected.type
        if tolerance.min_cosine is None:
            close = (errors(*pair, tolerance.rtol, atol[wanted])[1] <= 0).all(axis=1)
        else:
            close = cosines(*pair) >= tolerance.min_cosine
        return np.asarray(close & (member[wanted] == member[received]))

    if fits(np.arange(len(want)), np.arange(len(got))).all():
        return actual
    offset = member[:, None] * _FAR
    wanted, received, low, high = (
        np.hstack([offset, points]) for points in _points(want, got, expected.type, tolerance)
    )
    rows = Rows(wanted, received, low, high, fits)
    partner = partners(rows)
    _pair_wrong_rows(rows, partner)
    return from_array(got[partner].reshape(expected.shape))


def _points(want: Array, got: Array, element: ElementType, limit: Tolerance) -> list[Array]:
    """The first four fields of `Rows`."""
    rtol, atol = limit.rtol, limit.atol
    if limit.min_cosine is not None:
        want, got = directions(want, element), directions(got, element)
        rtol, atol = 0.0, math.sqrt(2 * (1 - limit.min_cosine) + 1e-15)
    elif element is STRING or not (element.inexact or rtol or atol):
        # Ranks, as floats cannot tell neighbours above 2**53 apart.
        both = np.stack([want, got])
        both = both if element is STRING else widened(both, element)
        want, got = np.unique(both, return_inverse=True)[1].reshape(both.shape).astype(float)
        rtol, atol = 0.0, 0.5
    else:
        want, got = widened(want, element), widened(got, element)

    def parts(values: Array) -> Array:
        values = np.where(np.isnan(values), np.nan, values)  # all complex NaNs are equal
        return np.hstack([values.real, values.imag]) if element.kind == "complex" else values

    def scaled(values: Array) -> Array:
        """Linear where atol rules, and logarithmic where rtol does."""
        relative = max(rtol, 1e-12)
        stretched = np.arcsinh(values * (relative / max(atol, 1e-30))) / relative
        return np.nan_to_num(stretched, nan=2 * _FAR, posinf=_FAR, neginf=-_FAR)

    with np.errstate(invalid="ignore", over="ignore"):
        size = np.abs(want * 1.0)
        # A little wider than the tolerance, so that no rounding here shuts a row out.
        reach = np.where(np.isfinite(size), (atol + rtol * size) * (1 + 1e-9) + size * 1e-11, 0.0)
        want, got = parts(want), parts(got)
        reach = np.tile(reach, want.shape[1] // reach.shape[1])
        return [scaled(values) for values in (want, got, want - reach, want + reach)]


def _pair_wrong_rows(rows: Rows, partner: Array) -> None:
    """Give each lone row the spare one most like it, so that only the wrong values are counted."""
    lone, left = np.flatnonzero(partner == ALONE), spare(partner)
    partner[lone] = left  # both are in order, so each stays within its member of the batch
    if len(lone) ** 2 * rows.low.shape[1] > _COMPARISONS_FOR_WRONG_ROWS:
        return
    outside = (rows.received[left] < rows.low[lone, None]) | (
        rows.received[left] > rows.high[lone, None]
    )
    differing = np.where(outside[..., 0], np.inf, outside.sum(axis=2))
    for row in np.argsort(differing.min(axis=1, initial=np.inf), kind="stable"):
        best = differing[row].argmin()
        partner[lone[row]], differing[:, best] = left[best], np.inf
