"""Compares tensors under a tolerance, and says how they differ."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from fixturegen.core.errors import suggestion
from fixturegen.core.port_names import surely_marks_padding
from fixturegen.core.tensor import STRING, FileSpan, Tensor, Tensors
from fixturegen.core.tolerance import Mismatch, Tolerance
from fixturegen.tensors.arrays import Array, from_array, to_array, widened
from fixturegen.tensors.distances import by_cosine, by_value
from fixturegen.tensors.rows import in_order_of
from fixturegen.tensors.spans import CHUNK_BYTES
from fixturegen.tensors.statistics import by_statistics

_OTHER_MASK = "Name an input that is 0 at padding and positive elsewhere"


def _counted_positions(mask_name: str, inputs: Tensors, output: Tensor) -> Array:
    """Booleans in the output's shape. Raise ValueError, with a remedy, if the mask does not fit.

    The mask lies on the first axes only. To look for other axes of the same sizes would let a
    chance of one case decide which values go unchecked.
    """
    if mask_name not in inputs:
        raise ValueError(f'the request has no input "{mask_name}". {suggestion(mask_name, inputs)}')
    mask = inputs[mask_name]
    if mask.type is STRING:
        raise ValueError(f'the mask "{mask_name}" holds strings. Name an input of numbers')
    if surely_marks_padding(mask_name):
        raise ValueError(f'the mask "{mask_name}" marks padding, not what counts. {_OTHER_MASK}')
    spare_axes = len(output.shape) - len(mask.shape)
    if spare_axes < 0 or any(
        own not in (1, size) for own, size in zip(mask.shape, output.shape, strict=False)
    ):
        raise ValueError(
            f'the mask "{mask_name}" is {mask}, which does not fit the first axes of {output}. '
            "Name an `output` that it fits in the rule"
        )
    values = widened(to_array(mask), mask.type)
    if output.size and not values.any():
        raise ValueError(
            f'the mask "{mask_name}" is all zeros, which leaves nothing to compare. '
            f"If it is 1 at padding, it cannot serve. {_OTHER_MASK}"
        )
    if output.size and (values.real <= 0).all():
        # An additive mask has 0 where a position counts, so exactly the wrong ones would be kept.
        raise ValueError(
            f'the mask "{mask_name}" is 0 or negative, as one is whose zeros mark what counts. '
            + _OTHER_MASK
        )
    return np.broadcast_to((values != 0).reshape(mask.shape + (1,) * spare_axes), output.shape)


def _blanked(tensor: Tensor, counted: Array) -> Tensor:
    """The tensor with one and the same value wherever a position does not count."""
    values = to_array(tensor).copy()
    values[~counted] = "" if tensor.type is STRING else 0
    return from_array(values)


_NO_INPUTS: Tensors = MappingProxyType({})


def compare_all(
    expected: Tensors,
    actual: Tensors,
    tolerances: Mapping[str, Tolerance],
    inputs: Tensors = _NO_INPUTS,
) -> tuple[Mismatch, ...]:
    """Compare by name. A tensor that only one side has is a mismatch too.

    `inputs` are the request's, and are read only for a tolerance that has a `mask`.
    """
    found = [
        compare(name, tensor, actual[name], tolerances[name], inputs)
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


def compare(
    name: str, expected: Tensor, actual: Tensor, tolerance: Tolerance, inputs: Tensors = _NO_INPUTS
) -> Mismatch | None:
    same_rank = len(actual.shape) == len(expected.shape)
    same_shape = same_rank if tolerance.compare == "rank" else actual.shape == expected.shape
    if actual.type != expected.type or not same_shape:
        code = "shape-mismatch" if actual.type == expected.type else "type-mismatch"
        return Mismatch(name, code, f'"{name}" is {actual}, but {expected} was expected')
    if tolerance.compare != "values":
        held = tolerance.statistics
        return by_statistics(name, expected, actual, held) if held else None
    try:
        counted = _counted(expected, tolerance, inputs)
    except ValueError as error:
        return Mismatch(name, "invalid-tolerance", f'"{name}" cannot be compared: {error}')
    if not expected.size or _identical(expected, actual):
        return None
    expected, actual = aligned(expected, actual, tolerance, inputs)
    if tolerance.min_cosine is not None:
        return by_cosine(name, expected, actual, tolerance, counted)
    return by_value(name, expected, actual, tolerance, counted)


def aligned(
    expected: Tensor, actual: Tensor, tolerance: Tolerance, inputs: Tensors
) -> tuple[Tensor, Tensor]:
    """Both without what the tolerance does not count: masked positions, and the order of rows."""
    if (counted := _counted(expected, tolerance, inputs)) is not None:
        expected, actual = _blanked(expected, counted), _blanked(actual, counted)
    if tolerance.any_row_order and expected.shape:
        actual = in_order_of(expected, actual, tolerance)
    return expected, actual


def _counted(expected: Tensor, tolerance: Tolerance, inputs: Tensors) -> Array | None:
    """The positions that count, or None for all. Raise ValueError if the tolerance cannot apply."""
    if tolerance.min_cosine is not None and (
        expected.type is STRING or expected.shape[-1:] in ((), (1,))
    ):
        raise ValueError(
            f"min_cosine needs rows of two or more numbers, and it is {expected}. "
            "Name another `output` in the rule"
        )
    return None if tolerance.mask is None else _counted_positions(tolerance.mask, inputs, expected)


def _identical(one: Tensor, other: Tensor) -> bool:
    """A quick look, which gives up on large tensors."""
    if (
        isinstance(one.data, FileSpan)
        or isinstance(other.data, FileSpan)
        or len(one.data) > CHUNK_BYTES
    ):
        return False
    return bytes(one.data) == bytes(other.data) and one.strings == other.strings
