"""The models of an Open Inference Protocol server: what it says of them, and their answers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec
from google.protobuf import json_format
from msgspec import Struct

from fixturegen.commands.record.client import Client, Timed
from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.graph import Graph
from fixturegen.model.onnx_model import Model
from fixturegen.protocols.base import Query, Request, Target
from fixturegen.protocols.v2 import PROTOCOL, grpc_query, model_query
from fixturegen.protocols.v2_rest import json_obstacle
from fixturegen.tensors.messages import message_class, parse
from fixturegen.tensors.spans import whole
from fixturegen.transport.refusals import Blocked
from fixturegen.zoo.found import ZooModel

_BY_HAND = "Record its /v2/models/NAME/infer with --requests, from bodies that you write"


class _Entry(Struct):
    name: str
    state: str = ""
    reason: str = ""


class _Names(Struct):
    models: list[str]


def listed_models(client: Client) -> dict[str, str | None] | None:
    """Each name, with the reason if no version is ready. None if the server keeps no list."""

    def entries(status: int | str, body: bytes) -> Any:
        if status in (401, 403, "UNAUTHENTICATED", "PERMISSION_DENIED"):
            raise ValueError("it takes credentials")
        if status == 200 and client.address.is_grpc:
            return parse("inference.RepositoryIndexResponse", body).models
        return _decoded(body, list[_Entry]) if status == 200 else None

    def names(status: int | str, body: bytes) -> list[_Entry] | None:
        found = _decoded(body, _Names) if status == 200 else None
        return found and [_Entry(name, "READY") for name in found.models]

    if client.address.is_grpc:
        found = client.query(grpc_query("RepositoryIndex", entries))
    else:
        found = client.query(Query("/v2/repository/index", entries, b"{}"), post=True)
        if found is None:
            found = client.query(Query("/v2/models", names))  # KServe's own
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


def signature_of(client: Client, model: ServedName) -> Signature:
    signature = client.query(PROTOCOL.metadata(model, client.address.is_grpc))
    config = _config(client, model)
    for name, part in _with_steps(client, model, config, set()):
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


def _config(client: Client, model: ServedName) -> Any:
    """Triton's configuration, or None from a server that has none."""

    def read(status: int | str, body: bytes) -> Any:
        if status != 200:
            return None
        if client.address.is_grpc:
            return parse("inference.ModelConfigResponse", body).config
        try:
            empty = message_class("inference.ModelConfig")()
            return json_format.Parse(body, empty, ignore_unknown_fields=True)
        except json_format.Error as error:
            raise ValueError(f"the model's config: {error}") from error

    return client.query(model_query("ModelConfig", model, client.address.is_grpc, read))


def _with_steps(
    client: Client, model: ServedName, config: Any, seen: set[str]
) -> Iterator[tuple[str, Any]]:
    """The model's configuration, and those of all that it calls as an ensemble."""
    if config is None:
        return
    yield model.name, config
    seen.add(model.name)
    for step in config.ensemble_scheduling.step:
        if step.model_name not in seen:
            called = ServedName(step.model_name)
            yield from _with_steps(client, called, _config(client, called), seen)


class RemoteEngine:
    def __init__(self, client: Client, served_as: ServedName, signature: Signature) -> None:
        self.served_as, self.signature, self._client = served_as, signature, client

    @cached_property
    def _takes_binary(self) -> bool:
        declared = PROTOCOL.declared_encodings(False)
        return bool(declared and self._client.query(declared))

    def ask(self, inputs: Tensors) -> Timed[Tensors]:
        """Raise a Fault unless the server answers with all its outputs."""
        client, target = self._client, Target(self.served_as)
        if client.address.is_grpc:
            encoding = "pb"
        else:  # KServe takes the binary extension without declaring it
            plain = not self._takes_binary and not any(map(json_obstacle, inputs.values()))
            encoding = "json" if plain else "bin"
        wanted = tuple(port.name for port in self.signature.outputs)
        pieces, headers = PROTOCOL.encode_request(Request(inputs, wanted), encoding, target)
        route = next(filter(None, PROTOCOL.routes(encoding, target)))
        timed = client.answer(route, b"".join(map(whole, pieces)), headers)
        reply = timed.content
        try:
            outputs = PROTOCOL.decode_response(reply.body, encoding, reply.headers)
            if lacking := [name for name in wanted if name not in outputs]:
                raise ValueError(f'it lacks the output "{lacking[0]}"')
        except ValueError as error:
            raise client.garbled(error) from error
        return Timed(outputs, timed.sent, timed.seconds)

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        """For the search of inputs, to which a refusal says that it must guess again."""
        most = self.signature.max_batch_size
        if most and any(tensor.shape[:1] > (most,) for tensor in inputs.values()):
            raise EngineError(f"the server's max_batch_size for it is {most}")
        try:
            answered = self.ask(inputs).content
        except Fault as fault:
            if fault.code != "request-refused" or isinstance(fault, Blocked):
                raise
            raise EngineError(fault.problem) from fault
        return {name: answered[name] for name in outputs}


class RemoteModel(Model):
    """Its graph has no nodes: only inputs, and the outputs that are not `changing`."""

    def __init__(self, engine: RemoteEngine, config: Config, changing: Collection[str]) -> None:
        steady = tuple(port for port in engine.signature.outputs if port.name not in changing)
        signature = replace(engine.signature, outputs=steady or engine.signature.outputs)
        proto = message_class("onnx.ModelProto")()
        for port in signature.inputs:
            proto.graph.input.add(name=port.name)
        for port in signature.outputs:
            proto.graph.output.add(name=port.name)
        name, self._remote = engine.served_as.name, engine
        graph = Graph(name, proto, frozenset(), signature, ())
        super().__init__(ZooModel(name, "", ""), config, graph)

    def for_case(self, case: str | None) -> Model:
        return self

    def _engine(self, load: Callable[[Graph], Engine]) -> Engine:
        return self._remote

    @property
    def max_batch(self) -> int | None:
        return self.signature.max_batch_size

    @cached_property
    def signature(self) -> Signature:
        return self.graph.signature
