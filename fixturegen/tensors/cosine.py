"""The cosine between rows, with a meaning for zero rows, NaN and infinities too."""

import numpy as np

from fixturegen.core.elements import ElementType
from fixturegen.tensors.arrays import Array, widened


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
