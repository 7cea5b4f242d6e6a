"""A tensor's values as the JSON of a REST body, and back."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw

from fixturegen.core.tensor import STRING, ElementType, Tensor
from fixturegen.protocols import v2_tensors
from fixturegen.protocols.large import LARGE_BYTES
from fixturegen.protocols.v2_tensors import DATATYPES
from fixturegen.tensors.arrays import flat_pieces
from fixturegen.tensors.spans import whole

_json = msgspec.json.encode
_COMMA = re.compile(b",")
_JSON_TYPES: dict[str, set[type]] = {
    "bool": {bool},
    "int": {int},
    "uint": {int},
    "float": {int, float},
    "string": {str},
}


def values_text(tensor: Tensor) -> Iterator[bytes]:
    if tensor.type is STRING:
        yield _json([text.decode() for text in tensor.strings])[1:-1]
        return
    # A float32 gets the digits of the equal float64. Its own shortest digits can round to a
    # neighbour in a reader that goes through float64, as most do.
    for index, piece in enumerate(flat_pieces(tensor)):
        yield (b"," if index else b"") + _json(piece.tolist())[1:-1]


def loads(text: Any) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(bytes(text))  # slower, but reads Triton's bare NaN and Infinity
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {str(error)[:200]}") from error


def from_data(data: Any, element: ElementType, shape: tuple[int, ...]) -> Tensor:
    if isinstance(data, Raw):
        with suppress(ValueError):  # reading it whole names the fault, or takes nested values
            if element is not STRING:
                return v2_tensors.from_raw(element, shape, _in_runs(memoryview(data), element))
        data = loads(data)
    return v2_tensors.from_values(element, shape, _flat(data, element, shape))


def _in_runs(text: memoryview, element: ElementType) -> memoryview:
    """The bytes of a flat list of numbers."""
    if text[0] != ord("["):
        raise ValueError
    numbers, start, end = bytearray(), 1, len(text) - 1
    while start < end:
        comma = _COMMA.search(text, start + LARGE_BYTES)
        stop = comma.start() if comma else end
        values = loads(b"[%b]" % bytes(text[start:stop]))
        if not set(map(type, values)) <= _JSON_TYPES[element.kind]:
            raise ValueError
        numbers += whole(v2_tensors.from_values(element, (len(values),), values).data)
        start = stop + 1
    return memoryview(numbers).toreadonly()


def _flat(data: Any, element: ElementType, shape: tuple[int, ...]) -> list[Any]:
    """JSON values may come flat, or nested as the shape says."""
    if data is None:
        if 0 in shape:
            return []
        raise ValueError("it has no data")
    values = data if isinstance(data, list) else [data]
    if values and isinstance(values[0], list):
        values = [values]
        for dim in shape:
            if not all(isinstance(row, list) and len(row) == dim for row in values):
                raise ValueError(f"its data is not nested as its shape {list(shape)} says")
            values = list(chain.from_iterable(values))
    fitting = _JSON_TYPES[element.kind]
    if not set(map(type, values)) <= fitting:
        odd = next(value for value in values if type(value) not in fitting)
        shown = "nested values" if isinstance(odd, list | dict) else json.dumps(odd)
        if len(shown) > 40:  # not cut short: a part of an echoed token would escape redaction
            shown = "a long string" if isinstance(odd, str) else "a long number"
        raise ValueError(f"it is {DATATYPES[element.name]}, but its data holds {shown}")
    return values
