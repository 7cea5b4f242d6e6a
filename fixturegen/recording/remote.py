"""A model that only a server can run, so that it gets its cases as a zoo's model does."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from fixturegen.clients.refusals import Blocked
from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.engines.base import Engine, EngineError
from fixturegen.engines.graph import Graph
from fixturegen.engines.model import Model
from fixturegen.formats.base import Request, Target
from fixturegen.formats.v2 import FORMAT
from fixturegen.formats.v2_rest import json_obstacle
from fixturegen.recording.link import Link
from fixturegen.tensors.messages import message_class
from fixturegen.tensors.spans import whole
from fixturegen.zoo.found import ZooModel


class RemoteEngine:
    def __init__(self, link: Link, served_as: ServedName, signature: Signature) -> None:
        self.served_as, self.signature, self._link = served_as, signature, link

    @cached_property
    def _takes_binary(self) -> bool:
        declared = FORMAT.declared_encodings(False)
        return bool(declared and self._link.query(declared))

    def ask(self, inputs: Tensors) -> Tensors:
        """Raise a Fault unless the server answers with all its outputs."""
        link, target = self._link, Target(self.served_as)
        if link.address.is_grpc:
            encoding = "pb"
        else:  # KServe takes the binary extension without declaring it
            plain = not self._takes_binary and not any(map(json_obstacle, inputs.values()))
            encoding = "json" if plain else "bin"
        wanted = tuple(port.name for port in self.signature.outputs)
        pieces, headers = FORMAT.encode_request(Request(inputs, wanted), encoding, target)
        route = next(filter(None, FORMAT.routes(encoding, target)))
        reply = link.answer(route, b"".join(map(whole, pieces)), headers)
        try:
            outputs = FORMAT.decode_response(reply.body, encoding, reply.headers)
            if lacking := [name for name in wanted if name not in outputs]:
                raise ValueError(f'it lacks the output "{lacking[0]}"')
        except ValueError as error:
            raise link.garbled(error) from error
        return outputs

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        """For the search of inputs, to which a refusal says that it must guess again."""
        most = self.signature.max_batch_size
        if most and any(tensor.shape[:1] > (most,) for tensor in inputs.values()):
            raise EngineError(f"the server's max_batch_size for it is {most}")
        try:
            answered = self.ask(inputs)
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
