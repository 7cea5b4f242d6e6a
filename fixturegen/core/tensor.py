"""A tensor: type, shape and little-endian bytes."""

import math
from collections.abc import Iterable, Mapping

from msgspec import Struct

from fixturegen.core.elements import ElementType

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
