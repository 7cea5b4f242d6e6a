"""Reads a file of any kind that we know, by its content: git and captures keep no useful name."""

import io
import json
import os
import re
import sys
from itertools import islice

from google.protobuf import json_format

from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.files import other_kind, require_content
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.tensor import Tensor
from fixturegen.model.graph import Graph, load_graph
from fixturegen.protocols import NAMES, protocol_named
from fixturegen.protocols.base import Capture, Message
from fixturegen.protocols.json.layout import NAME as OWN_JSON
from fixturegen.protocols.services.base import CASE_FILE
from fixturegen.tensors import wire
from fixturegen.tensors.messages import parse
from fixturegen.tensors.tensorproto import load_tensor, parse_tensor
from fixturegen.zoo.found import is_model

STDIN = "-"
_HTTP_HEAD = re.compile(rb"(?:HTTP/[\d.]+ \d{3}[^\n]*\n(?:[^\r\n]+\r?\n)*\r?\n)*")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{\s*[\"}]")
_FIELDS_SEEN = 100_000
_MODEL_GRAPH = (7, wire.BYTES)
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
    if on_disk and is_model(path):
        return load_graph(path)
    data = read_bytes(path) if data is None else data
    require_content(shown(path), data)
    try:
        body = _unwrapped(data)
        place = os.path.dirname(os.path.abspath(path))
        of_service = os.path.isfile(os.path.join(place, CASE_FILE))
        folder = OWN_JSON if of_service else os.path.basename(place)
        if on_disk and (message := untyped_message(path, body, folder)):
            return message
        if _is_json(body):
            return _from_json(body, path)
        fields = _fields(body)
        if (2, wire.VARINT) in fields:
            return load_tensor(path) if on_disk and body is data else parse_tensor(body)
        if (1, wire.VARINT) in fields and _MODEL_GRAPH in fields:
            if not on_disk:
                raise ValueError("it seems to be a model, which must be given as a file")
            return load_graph(path)
        if message := _recognised(Capture(body, os.path.basename(path), fields)):
            return message
        raise ValueError("it holds no tensor")
    except (ValueError, RecursionError, json_format.Error) as error:
        kind = other_kind(data)
        cause = f"it is {kind}" if kind and not _is_json(data) else str(error)[:300]
        raise Fault(
            "unrecognised-file",
            f"{shown(path)} is no sound model, tensor, request or response: {cause}",
            "Check that it is whole and not compressed, or copy or capture it again",
        ) from error


def untyped_message(path: str, data: bytes, folder: str | None = None) -> Message | None:
    """Any JSON may be of such a format, so the names of the file and its folder must say so."""
    named = re.search(r"(request|response)\.(\w+)$", path)
    for format in map(protocol_named, NAMES):
        fits = format.untyped and folder in (None, format.folder)
        if fits and named and named[2] in format.encodings:
            return format.message(
                "request" if named[1] == "request" else "response", data, named[2], {}
            )
    return None


def proto_json(data: bytes, message: Message) -> str:
    """A protobuf message in the JSON mapping that grpcurl takes."""
    proto = parse(
        protocol_named(message.format).messages[message.role or "request"], _unwrapped(data)
    )
    return json.dumps(json_format.MessageToDict(proto), sort_keys=True)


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


def _fields(data: bytes) -> frozenset[tuple[int, int]]:
    found = islice(wire.fields(io.BytesIO(data), 0, len(data)), _FIELDS_SEEN)
    return frozenset((entry.number, entry.kind) for entry in found)


def _from_json(data: bytes, path: str) -> Message:
    data = data.removeprefix(b"\xef\xbb\xbf")
    text = data.decode("utf-8", "surrogateescape")
    document, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    length = len(text[:end].encode("utf-8", "surrogateescape"))
    if message := _recognised(Capture(data, os.path.basename(path), frozenset(), document, length)):
        return message
    if said := document.get("error") or document.get("error_message"):
        problem = f"{shown(path)} is a server's error: {json.dumps(said)[:1000]}"
        raise Fault("error-reply", problem, "Mend what the server names, and send it again")
    raise ValueError('it is JSON without "inputs" or "outputs"')


def _recognised(capture: Capture) -> Message | None:
    return next(filter(None, (protocol_named(name).recognise(capture) for name in NAMES)), None)
