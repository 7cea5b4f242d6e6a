"""The Open Inference Protocol (KServe v2), which Triton, KServe and MLServer speak."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
from msgspec import Struct

from fixturegen.core.case import Exchange, ServedName, TensorCase
from fixturegen.core.errors import Unsupported
from fixturegen.core.lazy import lazy
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.protocols.base import (
    Body,
    Capture,
    Direction,
    Headers,
    Message,
    Protocol,
    Query,
    Request,
    Said,
    Target,
    path_segment,
    ready_by_status,
)
from fixturegen.tensors import wire

if TYPE_CHECKING:
    from google.protobuf import json_format

    from fixturegen.protocols import v2_grpc, v2_rest, v2_tensors
    from fixturegen.tensors import messages
else:  # naming a protocol must load neither NumPy nor protobuf
    json_format = lazy("google.protobuf.json_format")
    v2_grpc = lazy("fixturegen.protocols.v2_grpc")
    v2_rest = lazy("fixturegen.protocols.v2_rest")
    v2_tensors = lazy("fixturegen.protocols.v2_tensors")
    messages = lazy("fixturegen.tensors.messages")

GRPC_SERVICE = "inference.GRPCInferenceService"
_REST_ROUTES = {"ModelMetadata": "", "ModelConfig": "/config", "ModelReady": "/ready"}
_TENSORS, _SIXTH, _RAW_INPUTS = ((number, wire.BYTES) for number in (5, 6, 7))


class V2(Protocol):
    name, folder, encodings = "v2", "v2", ("pb", "json", "bin")
    names_model = lifts_scalars = True
    optional_encodings: ClassVar = {
        "bin": ("no-binary-extension", "the server neither declares nor takes the binary extension")
    }
    decoding_headers = ("inference-header-content-length",)
    messages: ClassVar = {r: f"inference.ModelInfer{r.title()}" for r in ("request", "response")}

    def routes(self, encoding: str, target: Target) -> tuple[str | None, str | None]:
        if encoding == "pb":
            return None, f"/{GRPC_SERVICE}/ModelInfer"
        return f"{model_path(target.served_as)}/infer", None

    def carried(
        self, case: TensorCase, target: Target
    ) -> tuple[TensorCase, Sequence[str], Sequence[str]]:
        if target.scalars_as_1d:
            case = replace(case, sample=_lifted(case.sample), answer=_lifted(case.answer))
        tensors = [(f'input "{name}"', tensor) for name, tensor in case.sample.items()]
        tensors += [(f'output "{name}"', tensor) for name, tensor in case.answer.items()]
        for what, tensor in tensors:
            if tensor.type.name not in v2_tensors.DATATYPES:
                raise Unsupported(
                    "unsupported-type",
                    f"{what} is {tensor}, and the v2 format has no datatype for {tensor.type.name}",
                    "Build it with --format ort, or add a [[skip]] rule",
                )
        warnings = [
            f"v2 has no .json files, as {what} holds {obstacle}, which JSON cannot carry portably"
            for what, tensor in tensors
            if (obstacle := v2_rest.json_obstacle(tensor, target.json_only))
        ][:1]
        return case, ("pb", "bin") if warnings else self.encodings, warnings

    def encode_request(self, request: Request, encoding: str, target: Target) -> Body:
        if encoding == "pb":
            return v2_grpc.encode_request(request, target.served_as), {}
        return v2_rest.encode_request(request, encoding == "bin")

    def encode_response(self, outputs: Tensors, encoding: str, target: Target) -> Body:
        model = target.served_as
        if encoding == "pb":
            return v2_grpc.encode_response(outputs, model), {}
        return v2_rest.encode_response(outputs, model, outputs if encoding == "bin" else ())

    # Over REST the headers, not `encoding`, say whether bytes follow the JSON: a server may answer
    # either kind of request with either kind of reply.
    def decode_request(
        self, data: bytes, encoding: str, headers: Headers
    ) -> "v2_tensors.InferRequest":
        if encoding == "pb":
            return v2_grpc.decode_request(data)
        return v2_rest.decode_request(data, headers)

    def decode_response(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        if encoding == "pb":
            return v2_grpc.decode_response(data)
        return v2_rest.decode_response(data, headers)

    def in_sequence(self, data: bytes, sent: Exchange, number: int) -> tuple[bytes, Exchange]:
        if sent.encoding == "pb":
            return v2_grpc.in_sequence(data, number), sent
        data, headers = v2_rest.in_sequence(data, sent.headers, number)
        return data, replace(sent, headers=headers)

    def renamed(self, data: bytes, sent: Exchange, model: ServedName) -> tuple[bytes, Exchange]:
        data = v2_grpc.renamed(data, model) if sent.encoding == "pb" else data
        return super().renamed(data, sent, model)

    def recognise(self, capture: Capture) -> Message | None:

        return _recognise(self, capture)

    def reply_encoding(self, headers: Headers, default: str) -> str:
        return "bin" if self.decoding_headers[0] in headers else "json"

    def recognition(self, grpc: bool) -> Query[bool]:
        if grpc:
            return grpc_query("ServerLive", lambda status, _: status == 200)
        return Query("/v2", lambda _, body: b'"extensions"' in body)

    def caches_replies(self, model: ServedName, grpc: bool) -> Query[bool]:

        return model_query("ModelConfig", model, grpc, partial(_read_caching, grpc))

    def server_ready(self, grpc: bool, layout: Any = None) -> Query[bool | None]:
        if grpc:
            return grpc_query("ServerReady", partial(_grpc_ready, "ServerReady"))
        return Query("/v2/health/ready", _ready)

    def model_ready(self, model: ServedName, grpc: bool) -> Query[bool | None]:
        read = partial(_grpc_ready, "ModelReady") if grpc else _ready
        return model_query("ModelReady", model, grpc, read)

    def declared_encodings(self, grpc: bool) -> Query[Sequence[str]] | None:
        def read(status: int | str, body: bytes) -> Sequence[str]:
            return ["bin"] if b'"binary_tensor_data"' in body else []

        return None if grpc else Query("/v2", read)

    def metadata(self, model: ServedName, grpc: bool) -> Query[Signature]:

        return model_query("ModelMetadata", model, grpc, partial(_read_signature, grpc))


PROTOCOL = V2()


def model_path(model: ServedName) -> str:
    version = f"/versions/{model.version}" if model.version else ""
    return f"/v2/models/{path_segment(model.name)}{version}"


def _lifted(tensors: Tensors) -> Tensors:
    """Triton has no rank 0, and declares a scalar as [1]."""
    return {name: replace(tensor, shape=tensor.shape or (1,)) for name, tensor in tensors.items()}


def _ready(status: int | str, body: bytes) -> bool | None:
    return status != 400 and ready_by_status(status, body)  # Triton says "not ready" with 400


def _grpc_ready(call: str, status: int | str, body: bytes) -> bool | None:
    if status == 200:
        return bool(messages.parse(f"inference.{call}Response", body).ready)
    return False if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED") else None


def model_query(
    call: str, model: ServedName, grpc: bool, read: Callable[[int | str, bytes], Said]
) -> Query[Said]:
    """`call` is gRPC's name for the question."""
    if grpc:
        return grpc_query(call, read, name=model.name, version=model.version)
    return Query(model_path(model) + _REST_ROUTES[call], read)


def grpc_query(call: str, read: Callable[[int | str, bytes], Said], **fields: str) -> Query[Said]:
    request = messages.message_class(f"inference.{call}Request")(**fields)
    return Query(f"/{GRPC_SERVICE}/{call}", read, request.SerializeToString())


class _Port(Struct):
    name: str
    datatype: str
    shape: list[int]


class _Metadata(Struct):
    inputs: list[_Port] | None = None
    outputs: list[_Port] | None = None


def _read_signature(grpc: bool, status: int | str, body: bytes) -> Signature:
    """A datatype that the protocol lacks is undeclared. A server may list no tensors at all."""
    if status != 200:
        raise ValueError(f"the server answered {status}")
    try:
        if grpc:
            found = messages.parse("inference.ModelMetadataResponse", body)
        else:
            found = msgspec.json.decode(body, type=_Metadata)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
    return Signature(tuple(map(_port, found.inputs or ())), tuple(map(_port, found.outputs or ())))


class _Cache(Struct):
    enable: bool = False


class _Config(Struct):
    response_cache: _Cache | None = None


def _read_caching(grpc: bool, status: int | str, body: bytes) -> bool:
    """From Triton's configuration of a model."""
    if grpc:
        return bool(
            messages.parse("inference.ModelConfigResponse", body).config.response_cache.enable
        )
    with suppress(msgspec.DecodeError):
        cache = msgspec.json.decode(body, type=_Config).response_cache
        return bool(cache and cache.enable)
    return False


def _port(port: _Port) -> Port:
    shape = tuple(dim if dim >= 0 else None for dim in port.shape)
    named = (name for name, datatype in v2_tensors.DATATYPES.items() if datatype == port.datatype)
    return Port(port.name, next(named, None), shape)


def _recognise(v2: Protocol, capture: Capture) -> Message | None:
    """A message that has lost its name and its headers."""
    if capture.fields & {_TENSORS, _SIXTH}:
        return _from_protobuf(v2, _role(v2, capture), capture.data)
    data, document = capture.data, capture.document
    role: Direction = "request" if "inputs" in document else "response"
    if not isinstance(tensors := document.get("inputs", document.get("outputs")), list):
        return None
    entries = [entry for entry in tensors if isinstance(entry, dict)]
    raw = any(re.fullmatch("raw_?(in|out)put_?contents", key.lower()) for key in document)
    if raw or any("contents" in entry for entry in entries):
        proto = json_format.Parse(data, messages.message_class(v2.messages[role])())
        return replace(
            _from_protobuf(v2, role, proto.SerializeToString()), encoding="protobuf JSON"
        )
    envelope = {key: value for key, value in document.items() if key not in ("inputs", "outputs")}
    parameters = [entry.get("parameters") for entry in entries]
    sizes: list[Any] = [
        p["binary_data_size"] for p in parameters if isinstance(p, dict) and "binary_data_size" in p
    ]
    # The HTTP header that says where the JSON ends is gone. White space after it is ambiguous:
    # it could be values, so the sizes decide.
    length = capture.document_bytes
    if all(isinstance(size, int) for size in sizes):
        length = max(length, len(data) - sum(sizes))
    found = v2.message(role, data, "bin" if sizes else "json", {v2_rest.HEADER_LENGTH: str(length)})
    return replace(found, envelope=envelope)


def _role(v2: Protocol, capture: Capture) -> Direction | None:
    if _RAW_INPUTS in capture.fields or _TENSORS not in capture.fields:
        return "request"
    if _SIXTH in capture.fields:
        # It holds a response's raw values, or the outputs that a request with typed values wants.
        tensors = messages.parse(v2.messages["response"], capture.data).outputs
        return "request" if any(tensor.contents.ByteSize() for tensor in tensors) else "response"
    name = capture.file_name.lower()
    return "request" if "request" in name else "response" if "response" in name else None


def _from_protobuf(v2: Protocol, role: Direction | None, data: bytes) -> Message:
    proto = messages.parse(v2.messages[role or "request"], data)
    for name in ("inputs", "outputs", "raw_input_contents", "raw_output_contents"):
        with suppress(ValueError):
            proto.ClearField(name)
    envelope = json_format.MessageToDict(proto, preserving_proto_field_name=True)
    return replace(v2.message(role, data, "pb", {}), envelope=envelope)
