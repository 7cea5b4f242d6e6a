"""Lays an input over an output, so that its zeros mark positions that do not count."""

import re

import numpy as np

from fixturegen.core.errors import suggestion
from fixturegen.core.tensor import STRING, Tensor, Tensors
from fixturegen.tensors.arrays import Array, from_array, to_array, widened

# As in PyTorch. A plain "padding_mask" may be either way round.
_MARKS_PADDING = re.compile(r"key_?padding_?mask|(^|_)is_?pad", re.I)
_OTHER_MASK = "Name an input that is 0 at padding and positive elsewhere"


def counted_positions(mask_name: str, inputs: Tensors, output: Tensor) -> Array:
    """Booleans in the output's shape. Raise ValueError, with a remedy, if the mask does not fit.

    The mask lies on the first axes only. To look for other axes of the same sizes would let a
    chance of one case decide which values go unchecked.
    """
    if mask_name not in inputs:
        raise ValueError(f'the request has no input "{mask_name}". {suggestion(mask_name, inputs)}')
    mask = inputs[mask_name]
    if mask.type is STRING:
        raise ValueError(f'the mask "{mask_name}" holds strings. Name an input of numbers')
    if _MARKS_PADDING.search(mask_name):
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


def blanked(tensor: Tensor, counted: Array) -> Tensor:
    """The tensor with one and the same value wherever a position does not count."""
    values = to_array(tensor).copy()
    values[~counted] = "" if tensor.type is STRING else 0
    return from_array(values)
