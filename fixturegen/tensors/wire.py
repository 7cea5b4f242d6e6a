"""The little of protobuf's wire format that streaming needs: find fields, and frame them."""

from collections.abc import Container, Iterator
from functools import lru_cache
from typing import BinaryIO

from msgspec import Struct

KINDS = VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_SMALL = [bytes([value]) for value in range(0x80)]
_CONTINUING = bytes(range(0x80, 0x100))
_WINDOW = 1024
_LONGEST_HEAD = 22  # a tag, a length and the padding
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}


class Field(Struct, frozen=True, gc=False):
    """Where a field lies: its tag starts at `tag`, and its value fills `start` to `end`."""

    number: int
    kind: int
    tag: int
    start: int
    end: int


def varint(value: int) -> bytes:
    if value < 0x80:
        return _SMALL[value]
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


@lru_cache(1024)  # tags and dims repeat
def integer(number: int, value: int) -> bytes:
    """A whole varint field."""
    return varint(number << 3 | VARINT) + varint(value)


@lru_cache(1024)
def header(number: int, length: int) -> bytes:
    """What precedes `length` bytes in a length-delimited field."""
    return varint(number << 3 | BYTES) + varint(length)


def delimited(number: int, value: bytes) -> bytes:
    return header(number, len(value)) + value


def _varint_at(data: bytes, at: int) -> tuple[int, int]:
    """A varint's value, and the offset after it."""
    value = shift = 0
    for byte in data[at : at + 10]:
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return value, at
    raise ValueError("it is cut off, or is not protobuf")


def fields(stream: BinaryIO, position: int, end: int) -> Iterator[Field]:
    """The fields of the message between two offsets, without reading their values."""
    window, base, refill = b"", 0, -1
    while position < end:
        if position > refill:
            # The padding is a varint that never ends, so reading past the file's end is an error.
            base, window = position, read(stream, position, position + _WINDOW) + b"\x80\x80"
            refill = base + max(0, len(window) - _LONGEST_HEAD)
        at = position - base
        tag, at = (window[at], at + 1) if window[at] < 0x80 else _varint_at(window, at)
        kind = tag & 7
        if kind in (BYTES, VARINT):
            value, after = (window[at], at + 1) if window[at] < 0x80 else _varint_at(window, at)
            at, length = (after, value) if kind == BYTES else (at, after - at)
        else:
            length = _FIXED_SIZES.get(kind, -1)
        if tag < 8 or length < 0:
            raise ValueError("it is not protobuf")
        start = base + at
        if start + length > end:
            raise ValueError("it is cut off, or is not protobuf")
        yield Field(tag >> 3, kind, position, start, start + length)
        position = start + length


def split(
    stream: BinaryIO, start: int, end: int, taken: Container[tuple[int, int]]
) -> tuple[list[Field], bytes]:
    """A message's fields of these numbers and kinds, unread, and the bytes of all the others."""
    found, rest = [], bytearray()
    for field in fields(stream, start, end):
        if (field.number, field.kind) in taken:
            found.append(field)
            if field.tag > start:
                rest += read(stream, start, field.tag)
            start = field.end
    return found, bytes(rest + read(stream, start, end) if end > start else rest)


def count_varints(stream: BinaryIO, start: int, end: int) -> int:
    """Each ends in the one byte that is below 0x80."""
    parts = (read(stream, at, min(at + 2**20, end)) for at in range(start, end, 2**20))
    return sum(len(part.translate(None, _CONTINUING)) for part in parts)


def read(stream: BinaryIO, start: int, end: int) -> bytes:
    stream.seek(start)
    return stream.read(end - start)
