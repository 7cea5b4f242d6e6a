"""Compares tensors under a tolerance, and says how they differ."""

import json
import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, Context

import numpy as np

from fixturegen.core.elements import STRING, ElementType
from fixturegen.core.mismatch import Mismatch, Sample
from fixturegen.core.tensor import FileSpan, Tensor, Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.tensors.arrays import Array, flat_pieces, from_array, to_array, widened
from fixturegen.tensors.rows import pair_rows
from fixturegen.tensors.spans import CHUNK_BYTES

_SAMPLES = 10
_SLICES = 100


def compare_all(
    expected: Tensors, actual: Tensors, tolerances: Mapping[str, Tolerance]
) -> tuple[Mismatch, ...]:
    """Compare by name. A tensor that only one side has is a mismatch too."""
    found = [
        compare(name, tensor, actual[name], tolerances[name])
        if name in actual
        else Mismatch(name, "missing-output", f'"{name}" is missing')
        for name, tensor in expected.items()
    ]
    found += [
        Mismatch(name, "surplus-output", f'"{name}" was not expected')
        for name in actual
        if name not in expected
    ]
    return tuple(mismatch for mismatch in found if mismatch)


def compare(name: str, expected: Tensor, actual: Tensor, tolerance: Tolerance) -> Mismatch | None:
    same_rank = len(actual.shape) == len(expected.shape)
    same_shape = same_rank if tolerance.compare == "rank" else actual.shape == expected.shape
    if actual.type != expected.type or not same_shape:
        code = "shape-mismatch" if actual.type == expected.type else "type-mismatch"
        return Mismatch(name, code, f'"{name}" is {actual}, but {expected} was expected')
    if tolerance.compare != "values" or not expected.size or _identical(expected, actual):
        return None
    if tolerance.any_row_order and expected.shape:
        actual = in_order_of(expected, actual, tolerance)
    tally = _Tally(expected, tolerance)
    for want, got in zip(flat_pieces(expected), flat_pieces(actual), strict=True):
        tally.add(want, got)
    return tally.mismatch(name) if tally.count else None


def _identical(one: Tensor, other: Tensor) -> bool:
    """A quick look, which gives up on large tensors."""
    if (
        isinstance(one.data, FileSpan)
        or isinstance(other.data, FileSpan)
        or len(one.data) > CHUNK_BYTES
    ):
        return False
    return bytes(one.data) == bytes(other.data) and one.strings == other.strings


def _errors(want: Array, got: Array, element: ElementType, limit: Tolerance) -> tuple[Array, Array]:
    """Each element's absolute error, and by how much that is over the limit."""
    if element is STRING:
        error = np.where(want == got, 0.0, np.inf)
        return error, error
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
        return error, np.where(np.isinf(error), np.inf, error - (limit.atol + limit.rtol * scale))


def in_order_of(expected: Tensor, actual: Tensor, tolerance: Tolerance) -> Tensor:
    """Reorder the rows of `actual` to match. Of more than two axes, the last holds a row."""
    shape = expected.shape if len(expected.shape) > 1 else (*expected.shape, 1)
    # Leading axes, such as a batch, keep their order.
    want, got = (to_array(tensor).reshape(-1, *shape[-2:]) for tensor in (expected, actual))

    def fits(row: Array, rows: Array) -> Array:
        _, excess = _errors(np.broadcast_to(row, rows.shape), rows, expected.type, tolerance)
        return np.flatnonzero((excess <= 0).all(axis=1))

    ordered = [
        rows[pair_rows([fits(row, rows) for row in wanted])]
        for wanted, rows in zip(want, got, strict=True)
    ]
    return from_array(np.stack(ordered).reshape(expected.shape))


def show(value: object) -> str:
    """One element, with the fewest digits that identify it in its type."""
    if isinstance(value, str):
        return json.dumps(value if len(value) <= 60 else f"{value[:60]}...", ensure_ascii=False)
    return str(value)


def _rounded_up(value: float) -> str:
    # The nudge keeps an error that is exactly on the limit from failing by a rounding.
    return f"{float(Context(2, ROUND_CEILING).create_decimal(value * (1 + 1e-12))):g}"


class _Tally:
    """Gathers the errors of a tensor that comes in pieces."""

    def __init__(self, expected: Tensor, tolerance: Tolerance) -> None:
        self.expected, self.tolerance = expected, tolerance
        self.seen = self.count = 0
        self.worst: list[tuple[float, Sample]] = []
        self.profile = np.zeros(min(_SLICES, expected.size))

    def add(self, want: Array, got: Array) -> None:
        start, self.seen = self.seen, self.seen + want.size
        if self.expected.type is not STRING and want.tobytes() == got.tobytes():
            return
        error, excess = _errors(want, got, self.expected.type, self.tolerance)
        wrong = np.flatnonzero(excess > 0)
        self.count += wrong.size
        slices = (start + wrong) * self.profile.size // self.expected.size
        np.maximum.at(self.profile, slices, error[wrong])
        for at in wrong[np.argsort(-excess[wrong], kind="stable")[:_SAMPLES]]:
            index = tuple(map(int, np.unravel_index(start + at, self.expected.shape)))
            self.worst.append((float(excess[at]), Sample(index, show(want[at]), show(got[at]))))
        self.worst = sorted(self.worst, key=lambda entry: -entry[0])[:_SAMPLES]

    def mismatch(self, name: str) -> Mismatch:
        (excess, worst), size, limit = self.worst[0], self.expected.size, self.tolerance
        if math.isinf(excess):
            passing = "no tolerance would pass"
        else:
            passing = f"atol = {_rounded_up(limit.atol + excess)} would pass"
        message = (
            f'"{name}": {self.count:,} of {size:,} values differ '
            f"(rtol {limit.rtol:g}, atol {limit.atol:g}); the worst is at {list(worst.index)}: "
            f"expected {worst.expected}, got {worst.actual}; {passing}"
        )
        samples, profile = tuple(sample for _, sample in self.worst), tuple(self.profile.tolist())
        return Mismatch(
            name, "value-mismatch", message, self.count, size, max(profile), samples, profile
        )
