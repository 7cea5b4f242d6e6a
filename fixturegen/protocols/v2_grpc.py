"""ModelInferRequest and ModelInferResponse, framed here so that large tensors stream."""

from collections.abc import Sequence
from typing import Any

from fixturegen.core.case import ServedName
from fixturegen.core.tensor import Buffer, Tensor, Tensors
from fixturegen.protocols import large, v2_tensors
from fixturegen.protocols.base import Piece, Request, require_sendable
from fixturegen.protocols.v2_tensors import DATATYPES, InferRequest
from fixturegen.tensors import wire
from fixturegen.tensors.messages import message_class, parse
from fixturegen.tensors.tensorproto import checked_shape

_REQUEST, _RESPONSE = "inference.ModelInferRequest", "inference.ModelInferResponse"
_RAW_INPUTS, _RAW_OUTPUTS = 7, 6
_PARAMETERS = {bool: "bool_param", int: "int64_param", str: "string_param"}
_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "INT64": "int64_contents",
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


def encode_request(request: Request, model: ServedName) -> Sequence[Piece]:
    inputs = request.inputs
    head = message_class(_REQUEST)(
        model_name=model.name,
        model_version=model.version,
        parameters={
            key: {_PARAMETERS[type(value)]: value}
            for key, value in v2_tensors.sequence_parameters(request.sequence).items()
        },
        inputs=_described(inputs),
        outputs=[{"name": name} for name in request.outputs],
    )
    data = head.SerializeToString(deterministic=True)
    return require_sendable("request", [data, *_raw(_RAW_INPUTS, inputs)])


def in_sequence(data: bytes, number: int) -> bytes:
    message = parse(_REQUEST, data)
    message.parameters["sequence_id"].int64_param = number
    return bytes(message.SerializeToString())


def renamed(data: bytes, model: ServedName) -> bytes:
    message = parse(_REQUEST, data)
    message.model_name, message.model_version = model.name, model.version
    return bytes(message.SerializeToString())


def encode_response(outputs: Tensors, model: ServedName, request_id: str = "") -> Sequence[Piece]:
    head = message_class(_RESPONSE)(
        model_name=model.name,
        model_version=model.version,
        id=request_id,
        outputs=_described(outputs),
    )
    return require_sendable("response", [head.SerializeToString(), *_raw(_RAW_OUTPUTS, outputs)])


def _described(tensors: Tensors) -> list[dict[str, object]]:
    return [
        {"name": name, "datatype": DATATYPES[tensor.type.name], "shape": tensor.shape}
        for name, tensor in tensors.items()
    ]


def _raw(number: int, tensors: Tensors) -> list[Piece]:
    pieces: list[Piece] = []
    for raw in map(v2_tensors.raw_pieces, tensors.values()):
        pieces += [wire.header(number, sum(map(len, raw))), *raw]
    return pieces


def decode_request(data: bytes) -> InferRequest:
    message, raw = _parse(_REQUEST, data, _RAW_INPUTS)
    outputs = tuple(output.name for output in message.outputs)
    v2_tensors.require_distinct(outputs)
    given = message.parameters.items()
    parameters = {key: value for key, choice in given for _, value in choice.ListFields()}
    return InferRequest(
        _tensors(message.inputs, raw or message.raw_input_contents),
        outputs,
        v2_tensors.sequence_of(parameters),
        ServedName(message.model_name, message.model_version),
        message.id,
        parameters=frozenset(key for output in message.outputs for key in output.parameters),
    )


def decode_response(data: bytes) -> Tensors:
    message, raw = _parse(_RESPONSE, data, _RAW_OUTPUTS)
    return _tensors(message.outputs, raw or message.raw_output_contents)


def _parse(name: str, data: bytes, raw_field: int) -> tuple[Any, list[Buffer]]:
    """The raw contents of a large message come apart from it, as views."""
    places, rest = large.split(data, raw_field) if large.is_bulky(data) else ([], data)
    return parse(name, rest), [memoryview(data)[place] for place in places]


def _tensors(entries: Any, raw: Sequence[Buffer]) -> Tensors:
    v2_tensors.require_distinct(entry.name for entry in entries)
    if raw and len(raw) != len(entries):
        raise ValueError(f"it has {len(entries)} tensors, but raw contents for {len(raw)}")
    tensors = {}
    for index, entry in enumerate(entries):
        try:
            tensors[entry.name] = _tensor(entry, raw[index] if raw else None)
        except ValueError as error:
            raise ValueError(f'tensor "{entry.name}": {error}') from error
    return tensors


def _tensor(entry: Any, raw: Buffer | None) -> Tensor:
    element, shape = v2_tensors.element_of(entry.datatype), checked_shape(entry.shape)
    typed = {field.name: values for field, values in entry.contents.ListFields()}
    if raw is not None:
        if typed:
            raise ValueError("it has both raw and typed contents")
        return v2_tensors.from_raw(element, shape, raw)
    values = typed.pop(_CONTENTS.get(entry.datatype), ())
    if typed:
        raise ValueError(f"it is {entry.datatype}, but has values in {min(typed)}")
    return v2_tensors.from_values(element, shape, values)
