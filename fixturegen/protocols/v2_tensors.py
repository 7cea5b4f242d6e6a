"""What the encodings of the Open Inference Protocol share: datatypes and raw tensor bytes."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fixturegen.core.case import ServedName
from fixturegen.core.tensor import BY_NAME, STRING, Buffer, ElementType, Tensor, describe
from fixturegen.protocols.base import InSequence, Piece, Request
from fixturegen.protocols.large import LARGE_BYTES
from fixturegen.tensors.arrays import dtype_of

DATATYPES = {
    "bool": "BOOL",
    **{f"{sign}int{n}": f"{sign.upper()}INT{n}" for sign in ("", "u") for n in (8, 16, 32, 64)},
    "float16": "FP16",
    "float32": "FP32",
    "float64": "FP64",
    "bfloat16": "BF16",  # Triton's addition
    "string": "BYTES",
}
_ELEMENTS = {datatype: BY_NAME[name] for name, datatype in DATATYPES.items()}
_LENGTH = struct.Struct("<I")
_NO_MODEL = ServedName("")


class InferRequest(Request, frozen=True):
    """A request with what a server needs to answer it."""

    model: ServedName = _NO_MODEL
    """Only gRPC has it in the message."""
    id: str = ""
    binary: frozenset[str] | None = frozenset()
    """The outputs wanted as bytes over REST. None is all."""
    parameters: frozenset[str] = frozenset()
    """The keys of the parameters of its outputs."""


def sequence_parameters(place: InSequence | None) -> dict[str, int | str]:
    if not place:
        return {}
    return {"sequence_id": place.id, "sequence_start": place.start, "sequence_end": place.end}


def sequence_of(parameters: Mapping[str, Any]) -> InSequence | None:
    """As for Triton, an id of 0 or "" is none."""
    given = parameters.get("sequence_id", 0)
    flags = [parameters.get(key, False) for key in ("sequence_start", "sequence_end")]
    if type(given) not in (int, str) or not all(isinstance(flag, bool) for flag in flags):
        raise ValueError(
            "its sequence_id must be an integer or a string, "
            "and its sequence_start and sequence_end booleans"
        )
    return InSequence(given, *flags) if given else None


def raw_pieces(tensor: Tensor) -> list[Piece]:
    """Little-endian and row-major, with a uint32 length before each string."""
    if tensor.type is not STRING:
        return [tensor.data]
    return [b"".join(_LENGTH.pack(len(text)) + text for text in tensor.strings)]


def config_type(datatype: str) -> str:
    """As Triton's model configuration names it."""
    return "TYPE_STRING" if datatype == "BYTES" else f"TYPE_{datatype}"


def element_of(datatype: str) -> ElementType:
    if datatype not in _ELEMENTS:
        raise ValueError(f'its datatype "{datatype[:40]}" is none of {", ".join(_ELEMENTS)}')
    return _ELEMENTS[datatype]


def require_distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f'it names "{name}" twice')
        seen.add(name)


def from_raw(element: ElementType, shape: tuple[int, ...], data: Buffer) -> Tensor:
    if element is STRING:
        return from_values(element, shape, _split(data, math.prod(shape)))
    if len(data) != (needed := element.byte_size(math.prod(shape))):
        what = describe(element.name, shape)
        raise ValueError(f"{what} needs {needed} bytes, but it has {len(data)}")
    return Tensor(element, shape, bytes(data) if len(data) < LARGE_BYTES else data)


def _split(data: Buffer, most: int) -> list[bytes]:
    strings: list[bytes] = []
    end = 0
    while end < len(data):
        if len(strings) == most:
            raise ValueError(f"it has bytes left after its {most} strings")
        start = end + _LENGTH.size
        if start > len(data) or (end := start + _LENGTH.unpack_from(data, end)[0]) > len(data):
            raise ValueError("one of its strings is cut off")
        strings.append(bytes(data[start:end]))
    return strings


def from_values(element: ElementType, shape: tuple[int, ...], values: Sequence[object]) -> Tensor:
    """From flat values of the element's kind. One that is out of range is refused, not wrapped."""
    if len(values) != (needed := math.prod(shape)):
        what = describe(element.name, shape)
        raise ValueError(f"{what} needs {needed} values, but it has {len(values)}")
    if element is STRING:
        texts = tuple(text if isinstance(text, bytes) else str(text).encode() for text in values)
        return Tensor(element, shape, strings=texts)
    try:
        with np.errstate(over="raise"):
            # Through a list: NumPy checks the range of Python's integers, but wraps an array's.
            given = np.array(list(values), np.float64 if element.inexact else dtype_of(element))
            array = given.astype(dtype_of(element))
    except (OverflowError, FloatingPointError) as error:
        raise ValueError(f"it has values that do not fit {element.name}") from error
    return Tensor(element, shape, array.tobytes())
