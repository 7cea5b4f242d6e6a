"""A tensor: type, shape and little-endian bytes."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct


class ElementType(Struct, frozen=True):
    code: int
    """The value of TensorProto.DataType."""
    name: str
    """The name in NumPy or ml_dtypes."""
    bits: int
    kind: Literal["float", "int", "uint", "bool", "complex", "string"]

    @property
    def native(self) -> bool:
        """Whether NumPy has this type without ml_dtypes."""
        return self.code <= 15

    @property
    def inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def whole_range(self) -> tuple[int, int]:
        """The [low, high) of an integer or bool type."""
        count = 2 if self.kind == "bool" else 2**self.bits
        return (-count // 2, count // 2) if self.kind == "int" else (0, count)

    def byte_size(self, count: int) -> int:
        return (count * self.bits + 7) // 8

    def __reduce__(self) -> tuple[object, tuple[int]]:
        return _by_code, (self.code,)  # types are compared by identity, in every process


def _by_code(code: int) -> ElementType:
    return BY_CODE[code]


_TYPES = (
    ElementType(1, "float32", 32, "float"),
    ElementType(2, "uint8", 8, "uint"),
    ElementType(3, "int8", 8, "int"),
    ElementType(4, "uint16", 16, "uint"),
    ElementType(5, "int16", 16, "int"),
    ElementType(6, "int32", 32, "int"),
    ElementType(7, "int64", 64, "int"),
    ElementType(8, "string", 0, "string"),
    ElementType(9, "bool", 8, "bool"),
    ElementType(10, "float16", 16, "float"),
    ElementType(11, "float64", 64, "float"),
    ElementType(12, "uint32", 32, "uint"),
    ElementType(13, "uint64", 64, "uint"),
    ElementType(14, "complex64", 64, "complex"),
    ElementType(15, "complex128", 128, "complex"),
    ElementType(16, "bfloat16", 16, "float"),
    ElementType(17, "float8_e4m3fn", 8, "float"),
    ElementType(18, "float8_e4m3fnuz", 8, "float"),
    ElementType(19, "float8_e5m2", 8, "float"),
    ElementType(20, "float8_e5m2fnuz", 8, "float"),
    ElementType(21, "uint4", 4, "uint"),
    ElementType(22, "int4", 4, "int"),
    ElementType(23, "float4_e2m1fn", 4, "float"),
    ElementType(24, "float8_e8m0fnu", 8, "float"),
    ElementType(25, "uint2", 2, "uint"),
    ElementType(26, "int2", 2, "int"),
    ElementType(27, "float6_e2m3fn", 6, "float"),
    ElementType(28, "float6_e3m2fn", 6, "float"),
)
BY_CODE = {element.code: element for element in _TYPES}
BY_NAME = {element.name: element for element in _TYPES}
STRING = BY_NAME["string"]


Buffer = bytes | memoryview


class FileSpan(Struct, frozen=True):
    """Bytes that still lie in a file, so that a large tensor can be streamed."""

    path: str
    offset: int
    length: int

    def __len__(self) -> int:
        return self.length


class Tensor(Struct, frozen=True):
    type: ElementType
    shape: tuple[int, ...]
    data: Buffer | FileSpan = b""
    """Row-major elements; types narrower than a byte are packed. Empty for strings."""
    strings: tuple[bytes, ...] = ()
    name: str | None = None
    """The name that it was recorded with, if any."""
    annotations: bytes = b""
    """A recorded TensorProto's doc string and metadata, serialised, to be passed on."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_utf8(self) -> bool:
        return all(text.decode("utf-8", "ignore").encode() == text for text in self.strings)

    def __str__(self) -> str:
        return describe(self.type.name, self.shape)


Tensors = Mapping[str, Tensor]


def blank(element: ElementType, shape: tuple[int, ...]) -> Tensor:
    """All zeros, or all empty strings."""
    count = math.prod(shape)
    strings = (b"",) * count if element.kind == "string" else ()
    return Tensor(element, shape, bytes(element.byte_size(count)), strings)


def describe(type_name: str, shape: Iterable[int | str | None]) -> str:
    """Such as float32[batch,3,?]."""
    return f"{type_name}[{','.join('?' if dim is None else str(dim) for dim in shape)}]"
