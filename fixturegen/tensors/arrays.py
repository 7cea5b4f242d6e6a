"""Tensors to NumPy arrays and back, bit for bit."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from fixturegen.core.tensor import BY_NAME, STRING, Buffer, ElementType, Tensor, Tensors
from fixturegen.tensors.spans import chunks, whole

Array = npt.NDArray[Any]


@cache
def dtype_of(element: ElementType) -> np.dtype[Any]:
    if element is STRING:
        return np.dtype(object)
    if element.native:
        return np.dtype(element.name)
    import ml_dtypes  # takes about a second, so only the types that need it pay

    scalar: type[np.generic] = getattr(ml_dtypes, element.name)
    return np.dtype(scalar)


def pack_bits(codes: Array, bits: int) -> bytes:
    """Pack the low bits of each byte, lowest first."""
    spread = np.unpackbits(codes.reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return np.packbits(spread, bitorder="little").tobytes()


def _elements(data: Buffer, element: ElementType, count: int) -> Array:
    if element.bits >= 8:
        return np.frombuffer(data, dtype_of(element))
    spread = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
    rows = spread[: count * element.bits].reshape(count, element.bits)
    return np.packbits(rows, axis=1, bitorder="little").reshape(count).view(dtype_of(element))


def to_array(tensor: Tensor) -> Array:
    """Strings become `str` objects; bytes that are not UTF-8 survive as surrogates."""
    if tensor.type is STRING:
        texts = [text.decode("utf-8", "surrogateescape") for text in tensor.strings]
        return np.array(texts, object).reshape(tensor.shape)
    return _elements(whole(tensor.data), tensor.type, tensor.size).reshape(tensor.shape)


def flat_pieces(tensor: Tensor) -> Iterator[Array]:
    """The flattened values in pieces, so that a large tensor never sits in memory twice."""
    if tensor.type.bits < 8:
        yield to_array(tensor).reshape(-1)
    else:
        yield from (np.frombuffer(chunk, dtype_of(tensor.type)) for chunk in chunks(tensor.data))


def from_array(values: npt.ArrayLike) -> Tensor:
    """Raise ValueError for a dtype that ONNX lacks."""
    array = np.asarray(values)
    if array.dtype.kind in "OSUT":
        return Tensor(STRING, array.shape, strings=tuple(map(_utf8, array.reshape(-1).tolist())))
    element = _element_of(array.dtype)
    if element is None:
        raise ValueError(f"ONNX has no element type for {array.dtype}")
    flat = np.ascontiguousarray(array, dtype_of(element)).reshape(-1).view(np.uint8)
    data = flat.data if element.bits >= 8 else pack_bits(flat, element.bits)
    return Tensor(element, array.shape, data)


@cache  # NumPy works a name out slowly
def _element_of(dtype: np.dtype[Any]) -> ElementType | None:
    return BY_NAME.get(dtype.name)


def _utf8(text: object) -> bytes:
    if isinstance(text, bytes):
        return text
    if isinstance(text, str):
        return text.encode("utf-8", "surrogateescape")
    raise ValueError(f"an object array holds {type(text).__name__}, not strings")


def take_rows(tensors: Tensors, axes: Mapping[str, int], rows: npt.ArrayLike) -> Tensors:
    """A batch of these rows, along each tensor's axis. A tensor that has none stays as it is."""
    picks = np.asarray(rows, np.intp)
    return {
        name: from_array(to_array(tensor).take(picks, axes[name])) if name in axes else tensor
        for name, tensor in tensors.items()
    }


def widened(values: Array, element: ElementType) -> Array:
    """The same numbers in the widest NumPy type of their kind, where arithmetic is safe."""
    wide = {"float": "f8", "complex": "c16", "int": "i8", "uint": "u8", "bool": "u8"}
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return values.astype(wide[element.kind])
