"""Reads a large protobuf message without the copies that the stock parser makes."""

import io
from itertools import islice

from fixturegen.tensors import wire

LARGE_BYTES = 2**20
_MOST_FIELDS = 10_000  # past that, a loop in Python is too slow


def is_bulky(data: bytes) -> bool:
    """Whether a few fields hold many bytes."""
    if len(data) < LARGE_BYTES:
        return False
    return not any(islice(wire.fields(io.BytesIO(data), 0, len(data)), _MOST_FIELDS, None))


def split(data: bytes, number: int, within: slice | None = None) -> tuple[list[slice], bytes]:
    """Where the values of a length-delimited field lie, and the bytes of all other fields."""
    start, end = (within.start, within.stop) if within else (0, len(data))
    found, rest = wire.split(io.BytesIO(data), start, end, {(number, wire.BYTES)})
    return [slice(field.start, field.end) for field in found], rest
