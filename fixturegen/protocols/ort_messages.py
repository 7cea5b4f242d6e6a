"""PredictRequest and PredictResponse, as protobuf and as JSON.

The bytes are written here, not by protobuf, so that large tensors stream and maps keep graph order.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pybase64

from fixturegen.core.lazy import lazy
from fixturegen.core.tensor import STRING, Tensor, Tensors
from fixturegen.protocols import large
from fixturegen.protocols.base import Piece, Request, require_sendable
from fixturegen.tensors import tensorproto, wire
from fixturegen.tensors.messages import message_class, parse
from fixturegen.tensors.spans import chunks

if TYPE_CHECKING:
    from google.protobuf import json_format
else:  # most builds write all their JSON without it
    json_format = lazy("google.protobuf.json_format")

_OUTPUTS, _INPUTS, _OUTPUT_FILTER = 1, 2, 3
_KEY, _VALUE = 1, 2


def encode_request(inputs: Tensors, outputs: Sequence[str], encoding: str) -> Iterator[Piece]:
    if encoding == "json":
        return _json_message("inputs", inputs, f', "outputFilter": {json.dumps(list(outputs))}')
    wanted = [wire.delimited(_OUTPUT_FILTER, name.encode()) for name in outputs]
    return iter(require_sendable("request", _map(_INPUTS, inputs) + wanted))


def encode_response(outputs: Tensors, encoding: str) -> Iterator[Piece]:
    if encoding == "json":
        return _json_message("outputs", outputs, "")
    return iter(require_sendable("response", _map(_OUTPUTS, outputs)))


def _map(number: int, tensors: Tensors) -> list[Piece]:
    pieces: list[Piece] = []
    for name, tensor in tensors.items():
        value = tensor_pieces(tensor)
        size = sum(map(len, value))
        head = wire.delimited(_KEY, name.encode()) + wire.header(_VALUE, size)
        pieces += [wire.header(number, len(head) + size) + head, *value]
    return pieces


def tensor_pieces(tensor: Tensor) -> list[Piece]:
    """A TensorProto, with its fields in the order in which protobuf writes them."""
    head = [wire.integer(tensorproto.DIMS, dim) for dim in tensor.shape]
    head.append(wire.integer(tensorproto.DATA_TYPE, tensor.type.code))
    head += [wire.delimited(tensorproto.STRING_DATA, text) for text in tensor.strings]
    if tensor.name is not None:
        head.append(wire.delimited(tensorproto.NAME, tensor.name.encode()))
    if tensor.type is not STRING:
        head.append(wire.header(tensorproto.RAW_DATA, len(tensor.data)))
    return [b"".join(head), tensor.data, tensor.annotations]


def _json_message(key: str, tensors: Tensors, tail: str) -> Iterator[Piece]:
    """What json.dumps makes of protobuf's JSON mapping, with enums as numbers."""
    yield f'{{"{key}": {{'.encode()
    for index, (name, tensor) in enumerate(tensors.items()):
        text = f"{', ' if index else ''}{json.dumps(name)}: {{"
        if tensor.shape:
            text += '"dims": ["' + '", "'.join(map(str, tensor.shape)) + '"], '
        text += f'"dataType": {tensor.type.code}'
        if tensor.strings:
            strings = list(map(pybase64.b64encode_as_string, tensor.strings))
            text += f', "stringData": {json.dumps(strings)}'
        if tensor.name is not None:
            text += f', "name": {json.dumps(tensor.name)}'
        yield text.encode()
        if tensor.type is not STRING:
            yield b', "rawData": "'
            yield from map(pybase64.b64encode, chunks(tensor.data))
            yield b'"'
        if tensor.annotations:
            proto = parse("onnx.TensorProto", tensor.annotations)
            extra = json_format.MessageToDict(proto, use_integers_for_enums=True)
            yield f", {json.dumps(extra)[1:-1]}".encode()
        yield b"}"
    yield f"}}{tail}}}".encode()


def decode_request(data: bytes, encoding: str) -> Request:
    inputs, message = _decode("PredictRequest", _INPUTS, data, encoding)
    return Request(inputs, tuple(message.output_filter))


def decode_response(data: bytes, encoding: str) -> Tensors:
    return _decode("PredictResponse", _OUTPUTS, data, encoding)[0]


def _decode(name: str, number: int, data: bytes, encoding: str) -> tuple[Tensors, Any]:
    """The tensors of the map with this field number, and the message for its other fields."""

    def entries(message: Any) -> Any:
        return getattr(message, message.DESCRIPTOR.fields_by_number[number].name)

    if encoding == "json" or not large.is_bulky(data):
        message = _parse(name, data, encoding)
        found = entries(message)
        return _tensors(found, lambda key: found[key].SerializeToString()), message
    places, rest = large.split(data, number)
    values, view = {}, memoryview(data)
    for place in places:
        parts, head = large.split(data, _VALUE, place)
        for key in entries(_parse(name, wire.delimited(number, head), encoding)):
            values[key] = [view[part] for part in parts]
    return _tensors(values, lambda key: b"".join(values[key])), _parse(name, rest, encoding)


def _parse(name: str, data: bytes, encoding: str) -> Any:
    full_name = f"onnxruntime.server.{name}"
    if encoding != "json":
        return parse(full_name, data)
    try:
        text = data.decode("utf-8-sig")
        if not text.lstrip().startswith("{"):
            raise ValueError("it is not a JSON object")
        return json_format.Parse(text, message_class(full_name)(), ignore_unknown_fields=True)
    except (json_format.ParseError, RecursionError) as error:
        raise ValueError(str(error)[:300]) from error


def _tensors(names: Iterable[str], serialised: Callable[[str], bytes]) -> Tensors:
    tensors = {}
    for name in sorted(names):  # a map's own order differs between processes
        try:
            tensors[name] = tensorproto.parse_tensor(serialised(name))
        except ValueError as error:
            raise ValueError(f'tensor "{name}": {error}') from error
    return tensors
