"""Inputs of other signs and scales, on which an export is compared but nothing is recorded."""

import re

import numpy as np

from fixturegen.convert.importing.examples import Arrays, Feed, uniform
from fixturegen.tensors.arrays import Array

# The positive ones are for a model that takes a logarithm or a root of its input.
_SPANS = {
    "probe_signed": (-4, 4),
    "probe_small": (-0.002, 0.002),
    "probe_large": (-256, 256),
    "probe_small_positive": (0, 0.002),
    "probe_large_positive": (0, 256),
}
_WORD = "[A-Z]?[a-z]+|[A-Z]+"
_GEOMETRY = re.compile("(mask|b?box|roi|shape|size|scale|len|length|info)(s|es)?")


def probes(first: Arrays) -> dict[str, Feed]:
    """By name. Integers, masks, boxes and sizes keep their values, as most others are invalid."""
    free = [
        name
        for name, array in first.items()
        if array.dtype.kind == "f" and array.size
        if not any(_GEOMETRY.fullmatch(word.lower()) for word in re.findall(_WORD, name))
    ]
    return {
        probe: Feed(
            first | {name: _spread(first[name], *span, at) for at, name in enumerate(free, 1000)},
            f"made-up inputs from {span[0]} to {span[1]} ({probe})",
        )
        for probe, span in _SPANS.items()
        if free
    }


def _spread(like: Array, low: float, high: float, seed: int) -> Array:
    values = np.asarray(low + (high - low) * uniform(like.shape, seed), like.dtype)
    if low < 0:  # so that even a single number is negative
        values.flat[0] = -abs(values.flat[0])
    return values
