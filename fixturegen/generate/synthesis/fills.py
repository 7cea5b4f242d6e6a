"""Ways to fill a tensor, which give the same bits on every machine."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from fixturegen.core.tensor import STRING, ElementType, Tensor
from fixturegen.tensors.arrays import Array, dtype_of, from_array

Shape = tuple[int, ...]
_CHUNK = 2**20


@dataclass(frozen=True)
class Uniform:
    """Seeded values in [low, high); whole numbers if `whole`, or if the type has no others."""

    low: float
    high: float
    whole: bool = False


@dataclass(frozen=True)
class Cycle:
    """These values in row-major order, repeated as often as it takes."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class Count:
    """start, start + 1, ... along one axis, back to 0 at `bound`."""

    start: int
    bound: int
    axis: int = -1


@dataclass(frozen=True)
class Pick:
    """A seeded choice among these values, for each element."""

    values: tuple[Any, ...]


Fill = Uniform | Cycle | Count | Pick


def constant(value: Any) -> Cycle:
    return Cycle((value,))


def converted(values: Any, element: ElementType) -> Array:
    with np.errstate(all="ignore"):
        if element.native:
            return np.asarray(values).astype(dtype_of(element))
        return np.asarray(values, "f8" if element.inexact else "i8").astype(dtype_of(element))


def make(fill: Fill, element: ElementType, shape: Shape, seed: str) -> Tensor:
    size = math.prod(shape)
    if isinstance(fill, Count):
        along = [1] * len(shape)
        if shape:
            along[fill.axis] = shape[fill.axis]
        counted = (fill.start + np.arange(math.prod(along))) % fill.bound
        return from_array(np.broadcast_to(converted(counted, element).reshape(along), shape))
    if isinstance(fill, Cycle):
        values = _listed(fill.values, element)
        return from_array(np.tile(values, -(-size // max(len(values), 1)))[:size].reshape(shape))
    # NumPy keeps a bit generator's stream the same between releases, but not its distributions.
    stream = np.random.PCG64(xxhash.xxh3_128_intdigest(seed.encode("utf-8", "surrogatepass")))
    flat = np.empty(size, dtype_of(element))
    parts = flat.view(flat.real.dtype) if element.kind == "complex" else flat
    for start in range(0, len(parts), _CHUNK):
        words = stream.random_raw(min(_CHUNK, len(parts) - start))
        if isinstance(fill, Pick):
            drawn = _listed(fill.values, element)[words % np.uint64(len(fill.values))]
        elif element.inexact and not fill.whole:
            drawn = _fractions(words, fill, element).real
        else:
            drawn = _wholes(words, fill, element).real
        parts[start : start + len(words)] = drawn
    return from_array(flat.reshape(shape))


def _listed(values: tuple[Any, ...], element: ElementType) -> Array:
    if element is STRING:
        return np.array(values, object)
    return converted(np.array(values, "f8" if element.inexact else object), element)


def _wholes(words: Array, fill: Uniform, element: ElementType) -> Array:
    low, span = int(fill.low), int(fill.high) - int(fill.low)
    offsets = words % np.uint64(span) if span < 2**64 else words
    values = offsets + np.uint64(low % 2**64)
    return converted(values if element.name == "uint64" else values.view("i8"), element)


def _fractions(words: Array, fill: Uniform, element: ElementType) -> Array:
    unit = (words >> np.uint64(11)) * 2.0**-53
    values = converted(fill.low + unit * (fill.high - fill.low), element)
    # Rounding to a narrow type can land on or past either end.
    rounded = values.real.astype("f8")
    outside = ~((rounded >= fill.low) & (rounded < fill.high))
    if outside.any() and (spare := value_within(fill, element)) is not None:
        values[outside] = spare
    return values


def value_within(fill: Uniform, element: ElementType) -> float | None:
    """A number of this float type that lies in the range, if there is any."""
    near = converted(np.linspace(fill.low, fill.high, 9), element).real.astype("f8")
    return next((float(value) for value in near if fill.low <= value < fill.high), None)
