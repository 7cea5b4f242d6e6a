"""The little of protobuf's wire format that streaming needs: find fields, and frame them."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}


class Field(NamedTuple):
    """Where a field lies: its tag starts at `tag`, and its value fills `start` to `end`."""

    number: int
    kind: int
    tag: int
    start: int
    end: int


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def integer(number: int, value: int) -> bytes:
    """A whole varint field."""
    return varint(number << 3 | VARINT) + varint(value)


def header(number: int, length: int) -> bytes:
    """What precedes `length` bytes in a length-delimited field."""
    return varint(number << 3 | BYTES) + varint(length)


def delimited(number: int, value: bytes) -> bytes:
    return header(number, len(value)) + value


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            raise ValueError("it is cut off")
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("it is not protobuf")


def fields(stream: BinaryIO, position: int, end: int) -> Iterator[Field]:
    """The fields of the message between two offsets, without reading their values."""
    while position < end:
        stream.seek(position)
        number, kind = divmod(_read_varint(stream), 8)
        if number == 0 or kind not in (VARINT, BYTES, *_FIXED_SIZES):
            raise ValueError("it is not protobuf")
        length = _read_varint(stream) if kind == BYTES else _FIXED_SIZES.get(kind, 0)
        start = stream.tell()
        if kind == VARINT:
            _read_varint(stream)
            length = stream.tell() - start
        if start + length > end:
            raise ValueError("it is cut off, or is not protobuf")
        yield Field(number, kind, position, start, start + length)
        position = start + length


def read(stream: BinaryIO, start: int, end: int) -> bytes:
    stream.seek(start)
    return stream.read(end - start)
