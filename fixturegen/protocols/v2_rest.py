"""The REST bodies: JSON, and the binary extension, which is JSON followed by tensor bytes."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct

from fixturegen.core.case import ServedName
from fixturegen.core.tensor import STRING, ElementType, Tensor, Tensors
from fixturegen.protocols import v2_tensors
from fixturegen.protocols.base import Body, Request
from fixturegen.protocols.large import LARGE_BYTES
from fixturegen.protocols.v2_tensors import DATATYPES, InferRequest, raw_pieces
from fixturegen.tensors.arrays import flat_pieces
from fixturegen.tensors.spans import whole
from fixturegen.tensors.tensorproto import checked_shape

_json = msgspec.json.encode
HEADER_LENGTH = "Inference-Header-Content-Length"
_COMMA = re.compile(b",")
_JSON_TYPES: dict[str, set[type]] = {
    "bool": {bool},
    "int": {int},
    "uint": {int},
    "float": {int, float},
    "string": {str},
}


def json_obstacle(tensor: Tensor, takes_float16: bool = False) -> str | None:
    """What a tensor holds that has no JSON form which all servers read alike."""
    if tensor.type is STRING:
        return None if tensor.is_utf8 else "strings that are not UTF-8"
    excepted = takes_float16 and tensor.type.name == "float16"
    if tensor.type.inexact and tensor.type.bits < 32 and not excepted:
        return f"{tensor.type.name} values"
    if tensor.type.inexact and not all(np.isfinite(p).all() for p in flat_pieces(tensor)):
        return "NaN or infinity"
    if tensor.type.kind == "bool" and any(p.view(np.uint8).max() > 1 for p in flat_pieces(tensor)):
        return "booleans other than 0 and 1"
    return None


def encode_request(request: Request, binary: bool) -> Body:
    wish = {"parameters": {"binary_data": True}} if binary else {}
    envelope: dict[str, object] = {"outputs": [{"name": name, **wish} for name in request.outputs]}
    if request.sequence:
        envelope["parameters"] = v2_tensors.sequence_parameters(request.sequence)
    return _body(envelope, "inputs", request.inputs, request.inputs if binary else None)


def in_sequence(
    data: bytes, headers: Mapping[str, str], number: int
) -> tuple[bytes, dict[str, str]]:
    length = int(headers.get(HEADER_LENGTH, len(data)))
    document: dict[str, Any] = msgspec.json.decode(data[:length], type=dict[str, msgspec.Raw])
    document["parameters"] = msgspec.json.decode(document["parameters"]) | {"sequence_id": number}
    head = _json(document)
    changed = {HEADER_LENGTH: str(len(head))} if HEADER_LENGTH in headers else {}
    return head + data[length:], {**headers, **changed}


def encode_response(
    outputs: Tensors, model: ServedName, binary: Collection[str], request_id: str = ""
) -> Body:
    """`binary` names the outputs that go as bytes."""
    optional = {"model_version": model.version, "id": request_id}
    envelope = {"model_name": model.name} | {key: text for key, text in optional.items() if text}
    return _body(envelope, "outputs", outputs, binary or None)


def _body(
    envelope: Mapping[str, object], key: str, tensors: Tensors, binary: Collection[str] | None
) -> Body:
    raw = {name: raw_pieces(tensor) for name, tensor in tensors.items() if name in (binary or ())}
    text = _document(envelope, key, tensors, {name: sum(map(len, raw[name])) for name in raw})
    if binary is None:
        return text, {"Content-Type": "application/json"}
    head = b"".join(text)
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(head))}
    return [head, *chain.from_iterable(raw.values())], headers


def _document(
    envelope: Mapping[str, object], key: str, tensors: Tensors, sizes: Mapping[str, int]
) -> Iterator[bytes]:
    yield _json({**envelope, key: []}).removesuffix(b"]}")
    for index, (name, tensor) in enumerate(tensors.items()):
        entry = {"name": name, "shape": tensor.shape, "datatype": DATATYPES[tensor.type.name]}
        yield b"," if index else b""
        if name in sizes:
            yield _json({**entry, "parameters": {"binary_data_size": sizes[name]}})
        else:
            yield _json({**entry, "data": []}).removesuffix(b"]}")
            yield from _values_text(tensor)
            yield b"]}"
    yield b"]}"


class _Parameters(Struct):
    binary_data_size: int | None = None


class _Entry(Struct):
    name: str
    shape: list[int]
    datatype: str
    data: Any = None
    parameters: _Parameters | None = None


class _Wanted(Struct):
    name: str
    parameters: dict[str, Any] | None = None


class _Request(Struct):
    inputs: list[_Entry]
    outputs: list[_Wanted] | None = None
    id: str | None = None
    parameters: dict[str, Any] | None = None


class _Response(Struct):
    outputs: list[_Entry]


def decode_request(data: bytes, headers: Mapping[str, str]) -> InferRequest:
    message, tail = _parse(data, headers, _Request, "inputs")
    if message.id and message.id.encode(errors="ignore").decode() != message.id:
        raise ValueError("its id holds half of a surrogate pair, so no reply could repeat it")
    v2_tensors.require_distinct(output.name for output in message.outputs or ())
    wanted = {output.name: output.parameters or {} for output in message.outputs or ()}
    parameters = message.parameters or {}
    if not isinstance(by_default := parameters.get("binary_data_output", False), bool):
        raise ValueError("its binary_data_output is no boolean")
    binary = frozenset(name for name in wanted if wanted[name].get("binary_data", by_default))
    return InferRequest(
        _tensors(message.inputs, tail),
        tuple(wanted),
        v2_tensors.sequence_of(parameters),
        id=message.id or "",
        binary=None if by_default and not wanted else binary,
        parameters=frozenset(chain.from_iterable(wanted.values())),
    )


def decode_response(data: bytes, headers: Mapping[str, str]) -> Tensors:
    message, tail = _parse(data, headers, _Response, "outputs")
    return _tensors(message.outputs, tail)


def _parse(
    data: bytes, headers: Mapping[str, str], shape: type[Struct], key: str
) -> tuple[Any, memoryview]:
    folded = {key.lower(): value for key, value in headers.items()}
    given = folded.get(HEADER_LENGTH.lower(), str(len(data))).strip()
    if not given.isdecimal() or len(given) > 18 or int(given) > len(data):
        raise ValueError(f'its {HEADER_LENGTH} is "{given[:40]}", but it has {len(data)} bytes')
    text, tail = memoryview(data)[: int(given)], memoryview(data)[int(given) :]
    try:
        return msgspec.convert(_lazily(text, key) or _loads(text), shape), tail
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def _lazily(text: memoryview, key: str) -> dict[str, Any] | None:
    """A large document with each `data` unread, as a list takes 32 bytes for each number."""
    if len(text) < LARGE_BYTES:
        return None
    try:
        fields = msgspec.json.decode(text, type=dict[str, Raw])
        entries = msgspec.json.decode(fields.pop(key), type=list[dict[str, Raw]])
    except (msgspec.DecodeError, ValueError, KeyError, RecursionError):
        return None
    tensors = [{k: v if k == "data" else _loads(v) for k, v in e.items()} for e in entries]
    return {name: _loads(value) for name, value in fields.items()} | {key: tensors}


def _tensors(entries: Sequence[_Entry], tail: memoryview) -> Tensors:
    v2_tensors.require_distinct(entry.name for entry in entries)
    tensors = {}
    for entry in entries:
        size = entry.parameters.binary_data_size if entry.parameters else None
        try:
            element, shape = v2_tensors.element_of(entry.datatype), checked_shape(entry.shape)
            if size is None:
                tensors[entry.name] = _from_data(entry.data, element, shape)
            elif _has_data(entry):
                raise ValueError("it has both data and a binary_data_size")
            elif not 0 <= size <= len(tail):
                raise ValueError(f"its binary_data_size is {size}, but {len(tail)} bytes are left")
            else:
                tensors[entry.name] = v2_tensors.from_raw(element, shape, tail[:size])
                tail = tail[size:]
        except ValueError as error:
            raise ValueError(f'tensor "{entry.name}": {error}') from error
    if tail:
        raise ValueError(f"it has {len(tail)} bytes that belong to no tensor")
    return tensors


def _has_data(entry: _Entry) -> bool:
    return (_loads(entry.data) if isinstance(entry.data, Raw) else entry.data) not in (None, [])


def _values_text(tensor: Tensor) -> Iterator[bytes]:
    if tensor.type is STRING:
        yield _json([text.decode() for text in tensor.strings])[1:-1]
        return
    # A float32 gets the digits of the equal float64. Its own shortest digits can round to a
    # neighbour in a reader that goes through float64, as most do.
    for index, piece in enumerate(flat_pieces(tensor)):
        yield (b"," if index else b"") + _json(piece.tolist())[1:-1]


def _loads(text: Any) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(bytes(text))  # slower, but reads Triton's bare NaN and Infinity
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {str(error)[:200]}") from error


def _from_data(data: Any, element: ElementType, shape: tuple[int, ...]) -> Tensor:
    if isinstance(data, Raw):
        with suppress(ValueError):  # reading it whole names the fault, or takes nested values
            if element is not STRING:
                return v2_tensors.from_raw(element, shape, _in_runs(memoryview(data), element))
        data = _loads(data)
    return v2_tensors.from_values(element, shape, _flat(data, element, shape))


def _in_runs(text: memoryview, element: ElementType) -> memoryview:
    """The bytes of a flat list of numbers."""
    if text[0] != ord("["):
        raise ValueError
    numbers, start, end = bytearray(), 1, len(text) - 1
    while start < end:
        comma = _COMMA.search(text, start + LARGE_BYTES)
        stop = comma.start() if comma else end
        values = _loads(b"[%b]" % bytes(text[start:stop]))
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
