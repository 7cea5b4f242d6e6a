"""The Open Inference Protocol's routes."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import metadata
from typing import Any

from fixturegen.commands.serve.face import Call, Face, Handler, as_json
from fixturegen.commands.serve.refusal import Refusal, invalid
from fixturegen.commands.serve.v2_config import datatype, described, model_config
from fixturegen.protocols import v2, v2_grpc, v2_rest
from fixturegen.protocols.base import Body
from fixturegen.tensors.messages import message_class, parse

# Triton's extensions that change what an output means, so that ignoring them would mislead.
_UNSERVED_PARAMETERS = {"classification", "shared_memory_region"}
Responder = Callable[[Any], Any]
"""Given what has a model's `name` and `version`, if the question is about one."""


class V2Face(Face):
    prefix = "/v2"

    def routes(self) -> Mapping[tuple[str, str], Handler]:
        queries: dict[str, Responder] = {
            "/v2": _server_metadata,
            "/v2/health/live": lambda _: {"live": True},
            "/v2/health/ready": lambda _: {"ready": True},
        }
        routes: dict[tuple[str, str], Handler] = {
            ("POST", "/v2/repository/index"): lambda _: as_json(self._index())
        }
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
            queries |= {model: self._metadata, f"{model}/ready": self._ready}
            queries[f"{model}/config"] = self._config
            routes["POST", f"{model}/infer"] = self._infer
        return routes | {("GET", path): partial(_over_rest, q) for path, q in queries.items()}

    def methods(self) -> Mapping[str, Handler]:
        queries: dict[str, Responder] = {
            "ServerLive": lambda _: {"live": True},
            "ServerReady": lambda _: {"ready": True},
            "ServerMetadata": _server_metadata,
            "ModelReady": self._is_ready,
            "ModelMetadata": self._metadata,
            "ModelConfig": lambda asked: {"config": self._config(asked)},
            "RepositoryIndex": lambda _: {"models": self._index()},
        }
        methods: dict[str, Handler] = {n: partial(_over_grpc, n, q) for n, q in queries.items()}
        methods["ModelInfer"] = self._infer
        return {f"/{v2.GRPC_SERVICE}/{name}": method for name, method in methods.items()}

    def _ready(self, asked: Any) -> Any:
        self.catalog.named(asked.name, asked.version)
        return {"name": asked.name, "ready": True}

    def _is_ready(self, asked: Any) -> Any:
        try:
            return {"ready": bool(self._ready(asked))}
        except Refusal:
            return {"ready": False}

    def _metadata(self, asked: Any) -> Any:
        signature = self.catalog.named(asked.name, asked.version).signature
        return {
            "name": asked.name,
            "versions": self.catalog.versions(asked.name),
            "platform": "onnx_onnxv1",
            "inputs": list(map(described, signature.inputs)),
            "outputs": list(map(described, signature.outputs)),
        }

    def _config(self, asked: Any) -> Any:
        return model_config(self.catalog.named(asked.name, asked.version))

    def _index(self) -> Any:
        return [
            {"name": model.served_as.name, "version": model.version, "state": "READY"}
            for model in self.catalog.models
        ]

    def _infer(self, call: Call) -> Body:
        """REST has a route; gRPC names the model in the message."""
        route = call.model
        model = self.catalog.named(route.name, route.version) if route else None
        try:
            request = v2.PROTOCOL.decode_request(call.body, "json" if route else "pb", call.headers)
        except ValueError as error:
            raise invalid(f"the body is no valid inference request: {error}") from error
        model = model or self.catalog.named(request.model.name, request.model.version)
        if unserved := request.parameters & _UNSERVED_PARAMETERS:
            raise invalid(f'this server lacks the extension behind the parameter "{min(unserved)}"')
        outputs = self.catalog.answer(model, request)
        binary = outputs.keys() if request.binary is None else request.binary
        for name, tensor in outputs.items():
            datatype(name, tensor.type.name)
            if route and name not in binary and (obstacle := v2_rest.json_obstacle(tensor)):
                problem = f'output "{name}" holds {obstacle}, which JSON cannot carry portably'
                remedy = "Ask for it with binary_data, or use gRPC"
                raise Refusal(400, "no-json-form", problem, remedy)
        if route is None:
            return v2_grpc.encode_response(outputs, model.served_as, request.id), {}
        return v2_rest.encode_response(outputs, model.served_as, binary, request.id)


FACE = V2Face


def _over_rest(reply: Responder, call: Call) -> Body:
    return as_json(reply(call.model))


def _over_grpc(name: str, reply: Responder, call: Call) -> Body:
    try:
        request = parse(f"inference.{name}Request", call.body)
    except ValueError as error:
        raise invalid(f"the message is no {name}Request: {error}") from error
    return [message_class(f"inference.{name}Response")(**reply(request)).SerializeToString()], {}


def _server_metadata(_: object) -> Any:
    version = metadata.version("onnx-fixturegen")
    return {"name": "fixturegen", "version": version, "extensions": ["binary_tensor_data"]}
