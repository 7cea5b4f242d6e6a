"""Recognises a message of the Open Inference Protocol that has lost its name and headers."""

import re
from contextlib import suppress
from typing import Any

from google.protobuf import json_format

from fixturegen.core.structs import replace
from fixturegen.protocols.base import Capture, Direction, Message, Protocol
from fixturegen.protocols.v2_rest import HEADER_LENGTH
from fixturegen.tensors import wire
from fixturegen.tensors.messages import message_class, parse

_TENSORS, _SIXTH, _RAW_INPUTS = ((number, wire.BYTES) for number in (5, 6, 7))


def recognise(v2: Protocol, capture: Capture) -> Message | None:
    if capture.fields & {_TENSORS, _SIXTH}:
        return _from_protobuf(v2, _role(v2, capture), capture.data)
    data, document = capture.data, capture.document
    role: Direction = "request" if "inputs" in document else "response"
    if not isinstance(tensors := document.get("inputs", document.get("outputs")), list):
        return None
    entries = [entry for entry in tensors if isinstance(entry, dict)]
    raw = any(re.fullmatch("raw_?(in|out)put_?contents", key.lower()) for key in document)
    if raw or any("contents" in entry for entry in entries):
        proto = json_format.Parse(data, message_class(v2.messages[role])())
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
    found = v2.message(role, data, "bin" if sizes else "json", {HEADER_LENGTH: str(length)})
    return replace(found, envelope=envelope)


def _role(v2: Protocol, capture: Capture) -> Direction | None:
    if _RAW_INPUTS in capture.fields or _TENSORS not in capture.fields:
        return "request"
    if _SIXTH in capture.fields:
        # It holds a response's raw values, or the outputs that a request with typed values wants.
        tensors = parse(v2.messages["response"], capture.data).outputs
        return "request" if any(tensor.contents.ByteSize() for tensor in tensors) else "response"
    name = capture.file_name.lower()
    return "request" if "request" in name else "response" if "response" in name else None


def _from_protobuf(v2: Protocol, role: Direction | None, data: bytes) -> Message:
    proto = parse(v2.messages[role or "request"], data)
    for name in ("inputs", "outputs", "raw_input_contents", "raw_output_contents"):
        with suppress(ValueError):
            proto.ClearField(name)
    envelope = json_format.MessageToDict(proto, preserving_proto_field_name=True)
    return replace(v2.message(role, data, "pb", {}), envelope=envelope)
