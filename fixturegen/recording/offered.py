"""What an Open Inference Protocol server says of its models."""

from collections.abc import Iterator
from typing import Any

import msgspec
from google.protobuf import json_format
from msgspec import Struct

from fixturegen.core.case import ServedName
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.signature import Port, Signature
from fixturegen.formats.base import Query
from fixturegen.formats.v2 import FORMAT, grpc_query, model_path
from fixturegen.recording.link import Link
from fixturegen.tensors.messages import message_class, parse

_BY_HAND = "Record its /v2/models/NAME/infer with --requests, from bodies that you write"


class _Entry(Struct):
    name: str
    state: str = ""
    reason: str = ""


class _Names(Struct):
    models: list[str]


def listed_models(link: Link) -> dict[str, str | None] | None:
    """Each name, with the reason if no version is ready. None if the server keeps no list."""

    def entries(status: int | str, body: bytes) -> Any:
        if status in (401, 403, "UNAUTHENTICATED", "PERMISSION_DENIED"):
            raise ValueError("it takes credentials")
        if status == 200 and link.address.is_grpc:
            return parse("inference.RepositoryIndexResponse", body).models
        return _decoded(body, list[_Entry]) if status == 200 else None

    def names(status: int | str, body: bytes) -> list[_Entry] | None:
        found = _decoded(body, _Names) if status == 200 else None
        return found and [_Entry(name, "READY") for name in found.models]

    if link.address.is_grpc:
        found = link.query(grpc_query("RepositoryIndex", entries))
    else:
        found = link.query(Query("/v2/repository/index", entries, b"{}"), post=True)
        if found is None:
            found = link.query(Query("/v2/models", names))  # KServe's own
    if found is None:
        return None
    ready = {entry.name for entry in found if entry.state == "READY"}
    return {
        entry.name: None if entry.name in ready else entry.reason or "it is not loaded"
        for entry in sorted(found, key=lambda entry: entry.name)
    }


def _decoded(body: bytes, shape: Any) -> Any:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.DecodeError:  # another kind of server may have a page at this path
        return None


class NotRecordable(Exception):
    """The model is sound, but single requests cannot test it."""


def signature_of(link: Link, model: ServedName) -> Signature:
    signature = link.query(FORMAT.metadata(model, link.address.is_grpc))
    config = _config(link, model)
    for name, part in _with_steps(link, model, config, set()):
        whose = "it" if name == model.name else f'its step "{name}"'
        if part.HasField("sequence_batching"):
            raise NotRecordable(
                f"{whose} is a sequence model, whose answers depend on earlier requests. "
                "Run `fixturegen build` on the model repository to get whole sequences"
            )
        if part.model_transaction_policy.decoupled:
            raise NotRecordable(f"{whose} is decoupled, so it answers with a stream")
    if not (signature.inputs and signature.outputs):
        problem = "the server's metadata for it does not list its inputs and outputs"
        raise Fault("no-metadata", problem, _BY_HAND)
    for port in (port for port in signature.inputs if port.type is None):
        problem = f'input "{port.name}" has a datatype that the protocol does not define'
        raise Unsupported("unsupported-type", problem, _BY_HAND)
    if config is None or config.max_batch_size < 1:
        return signature
    inputs, outputs = (tuple(map(_batched, side)) for side in (signature.inputs, signature.outputs))
    return Signature(inputs, outputs, max_batch_size=config.max_batch_size)


def _batched(port: Port) -> Port:
    free = port.shape and port.shape[0] is None
    return replace(port, shape=("batch", *(port.shape or ())[1:])) if free else port


def _config(link: Link, model: ServedName) -> Any:
    """Triton's configuration, or None from a server that has none."""

    def read(status: int | str, body: bytes) -> Any:
        if status != 200:
            return None
        if link.address.is_grpc:
            return parse("inference.ModelConfigResponse", body).config
        try:
            empty = message_class("inference.ModelConfig")()
            return json_format.Parse(body, empty, ignore_unknown_fields=True)
        except json_format.Error as error:
            raise ValueError(f"the model's config: {error}") from error

    if link.address.is_grpc:
        return link.query(grpc_query("ModelConfig", read, name=model.name, version=model.version))
    return link.query(Query(f"{model_path(model)}/config", read))


def _with_steps(
    link: Link, model: ServedName, config: Any, seen: set[str]
) -> Iterator[tuple[str, Any]]:
    """The model's configuration, and those of all that it calls as an ensemble."""
    if config is None:
        return
    yield model.name, config
    seen.add(model.name)
    for step in config.ensemble_scheduling.step:
        if step.model_name not in seen:
            called = ServedName(step.model_name)
            yield from _with_steps(link, called, _config(link, called), seen)
