"""Reads a file of any kind that we know, by its content: git and captures keep no useful name."""

import io
import json
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from google.protobuf import json_format

from fixturegen.core import sniff
from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.engines.graph import Graph, load_graph
from fixturegen.formats import format_named
from fixturegen.tensors import wire
from fixturegen.tensors.messages import message_class, parse
from fixturegen.tensors.tensorproto import load_tensor, parse_tensor

STDIN = "-"
Role = Literal["request", "response"]
_CLASSES = {"ort": "onnxruntime.server.Predict", "v2": "inference.ModelInfer"}
_HTTP_HEAD = re.compile(rb"(?:HTTP/[\d.]+ \d{3}[^\n]*\n(?:[^\r\n]+\r?\n)*\r?\n)*")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{\s*[\"}]")
_FIELDS_SEEN = 100_000
_MODEL_GRAPH = (7, wire.BYTES)
_V2_TENSORS, _V2_SIXTH, _V2_RAW_INPUTS = ((number, wire.BYTES) for number in (5, 6, 7))


@dataclass(frozen=True)
class Message:
    format: str
    encoding: str
    role: Role | None
    """None for a v2 message whose bytes are both a request and a response."""
    tensors: Tensors
    wanted: tuple[str, ...] = ()
    envelope: dict[str, Any] = field(default_factory=dict)
    """Its other fields, such as the model's name."""

    def __str__(self) -> str:
        return f"{self.format} {self.role or 'request or response'} ({self.encoding})"


Document = Graph | Tensor | Message


def shown(path: str) -> str:
    return "standard input" if path == STDIN else path


def read_bytes(path: str) -> bytes:
    try:
        if path != STDIN and os.path.getsize(path) > MESSAGE_BYTES:
            raise _too_large(path)
        with open(
            sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN
        ) as file:
            data = file.read() if os.path.isfile(path) else file.read(MESSAGE_BYTES + 1)
    except OSError as error:
        raise unreadable(shown(path), error) from error
    if len(data) > MESSAGE_BYTES:
        raise _too_large(path)
    return data


def _too_large(path: str) -> Fault:
    return Fault("too-large", f"{shown(path)} has 2 GiB or more", "Use a smaller encoding of it")


def read_document(path: str, data: bytes | None = None) -> Document:
    """`data` is the file's content, if that has been read already."""
    on_disk = path != STDIN and os.path.isfile(path)
    if on_disk and path.lower().endswith(".onnx"):
        return load_graph(path)
    data = read_bytes(path) if data is None else data
    sniff.require_content(shown(path), data[: sniff.HEAD_BYTES])
    try:
        body = _unwrapped(data)
        if _is_json(body):
            return _from_json(body, path)
        fields = _fields(body)
        if (2, wire.VARINT) in fields:
            return load_tensor(path) if on_disk and body is data else parse_tensor(body)
        if (1, wire.VARINT) in fields and _MODEL_GRAPH in fields:
            if not on_disk:
                raise ValueError("it seems to be a model, which must be given as a file")
            return load_graph(path)
        return _from_protobuf(body, fields, path)
    except (ValueError, RecursionError, json_format.Error) as error:
        kind = sniff.other_kind(data[: sniff.HEAD_BYTES])
        cause = f"it is {kind}" if kind and not _is_json(data) else str(error)[:300]
        raise Fault(
            "unrecognised-file",
            f"{shown(path)} is no sound model, tensor, request or response: {cause}",
            "Check that it is whole and not compressed, or copy or capture it again",
        ) from error


def proto_json(data: bytes, message: Message) -> str:
    """A protobuf message in the JSON mapping that grpcurl takes."""
    proto = parse(_class_name(message.format, message.role), _unwrapped(data))
    return json.dumps(json_format.MessageToDict(proto), sort_keys=True)


def _class_name(format_name: str, role: Role | None) -> str:
    return _CLASSES[format_name] + (role or "request").title()


def _unwrapped(data: bytes) -> bytes:
    """Undo what a capture adds: the headers of `curl -i`, a gRPC frame, PowerShell's UTF-16."""
    if data.startswith(b"\xff\xfe"):
        return data.decode("utf-16").encode()
    if data[0] == 0 and int.from_bytes(data[1:5], "big") == len(data) - 5:
        return data[5:]
    head = _HTTP_HEAD.match(data)
    return data[head.end() :] if head and head.end() else data


def _is_json(data: bytes) -> bool:
    # An ort response with an entry of 123 bytes starts with "\n{" too, but goes on with "\n".
    return bool(_JSON_START.match(data)) and not _is_map_entry(data)


def _is_map_entry(data: bytes) -> bool:
    return data.startswith(b"\n{\n") and len(data) > 4 and data[4 + data[3] :][:1] == b"\x12"


def _fields(data: bytes) -> set[tuple[int, int]]:
    found = islice(wire.fields(io.BytesIO(data), 0, len(data)), _FIELDS_SEEN)
    return {(entry.number, entry.kind) for entry in found}


def _from_protobuf(data: bytes, fields: set[tuple[int, int]], path: str) -> Message:
    if not fields & {_V2_TENSORS, _V2_SIXTH}:
        if fields == {(1, wire.BYTES)}:
            return _decoded("ort", "pb", "response", data)
        if fields and fields <= {(2, wire.BYTES), (3, wire.BYTES)}:
            return _decoded("ort", "pb", "request", data)
        raise ValueError("it holds no tensor")
    role = _v2_role(data, fields, path)
    proto = parse(_class_name("v2", role), data)
    return _v2_message(proto, role, data, "pb")


def _v2_role(data: bytes, fields: set[tuple[int, int]], path: str) -> Role | None:
    if _V2_RAW_INPUTS in fields or _V2_TENSORS not in fields:
        return "request"
    if _V2_SIXTH in fields:
        # It holds a response's raw values, or the outputs that a request with typed values wants.
        tensors = parse(_class_name("v2", "response"), data).outputs
        return "request" if any(tensor.contents.ByteSize() for tensor in tensors) else "response"
    name = os.path.basename(path).lower()
    return "request" if "request" in name else "response" if "response" in name else None


def _v2_message(proto: Any, role: Role | None, data: bytes, encoding: str) -> Message:
    for name in ("inputs", "outputs", "raw_input_contents", "raw_output_contents"):
        with suppress(ValueError):
            proto.ClearField(name)
    envelope = json_format.MessageToDict(proto, preserving_proto_field_name=True)
    found = _decoded("v2", "pb", role, data)
    return Message("v2", encoding, role, found.tensors, found.wanted, envelope)


def _from_json(data: bytes, path: str) -> Message:
    data = data.removeprefix(b"\xef\xbb\xbf")
    text = data.decode("utf-8", "surrogateescape")
    document, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    role: Role = "request" if {"inputs", "outputFilter"} & set(document) else "response"
    tensors = document.get("inputs" if role == "request" else "outputs")
    if isinstance(tensors, dict) or "outputFilter" in document:
        return _decoded("ort", "json", role, data)
    if not isinstance(tensors, list):
        if said := document.get("error") or document.get("error_message"):
            problem = f"{shown(path)} is a server's error: {json.dumps(said)[:1000]}"
            raise Fault("error-reply", problem, "Mend what the server names, and send it again")
        raise ValueError('it is JSON without "inputs" or "outputs"')
    entries = [entry for entry in tensors if isinstance(entry, dict)]
    raw = any(re.fullmatch("raw_?(in|out)put_?contents", key.lower()) for key in document)
    if raw or any("contents" in entry for entry in entries):
        proto = json_format.Parse(text, message_class(_class_name("v2", role))())
        return _v2_message(proto, role, proto.SerializeToString(), "protobuf JSON")
    envelope = {key: value for key, value in document.items() if key not in ("inputs", "outputs")}
    parameters = [entry.get("parameters") for entry in entries]
    sizes = [
        p["binary_data_size"] for p in parameters if isinstance(p, dict) and "binary_data_size" in p
    ]
    if not sizes:
        return _decoded("v2", "json", role, data, envelope=envelope)
    # The HTTP header that says where the JSON ends is gone. White space after it is ambiguous:
    # it could be values, so the sizes decide.
    length = len(text[:end].encode("utf-8", "surrogateescape"))
    if all(isinstance(size, int) for size in sizes):
        length = max(length, len(data) - sum(sizes))
    return _decoded(
        "v2", "bin", role, data, {"Inference-Header-Content-Length": str(length)}, envelope
    )


def _decoded(
    name: str,
    encoding: str,
    role: Role | None,
    data: bytes,
    headers: dict[str, str] | None = None,
    envelope: dict[str, Any] | None = None,
) -> Message:
    codec, headers, envelope = format_named(name), headers or {}, envelope or {}
    if role == "response":
        tensors = codec.decode_response(data, encoding, headers)
        return Message(name, encoding, role, tensors, (), envelope)
    request = codec.decode_request(data, encoding, headers)
    return Message(name, encoding, role, request.inputs, request.outputs, envelope)
