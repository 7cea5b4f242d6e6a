"""The Open Inference Protocol's routes."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import metadata
from typing import Any

from fixturegen.commands.serve.api import Call, Handler, Refusal, as_json, invalid
from fixturegen.commands.serve.models import ModelApi
from fixturegen.core.signature import Port
from fixturegen.protocols import v2, v2_grpc, v2_rest
from fixturegen.protocols.base import Body
from fixturegen.protocols.stored import StoredModel
from fixturegen.protocols.v2_tensors import DATATYPES, config_type
from fixturegen.tensors.messages import message_class, parse


def datatype(name: str, type_name: str | None) -> str:
    if type_name not in DATATYPES:
        problem = f'the v2 protocol has no datatype for "{name}", which is {type_name or "untyped"}'
        raise Refusal(400, "unsupported-type", problem, "Use the ort protocol")
    return DATATYPES[type_name]


def described(port: Port) -> dict[str, Any]:
    """As in a model's metadata, which cannot say that a rank is unknown."""
    dims = (None,) if port.shape is None else port.shape
    shape = [dim if isinstance(dim, int) else -1 for dim in dims]
    return {"name": port.name, "datatype": datatype(port.name, port.type), "shape": shape}


def model_config(model: StoredModel) -> dict[str, Any]:
    """Both the JSON of /config and the fields of a ModelConfig."""
    signature = model.signature
    rows = signature.max_batch_size or 0

    def listed(port: Port) -> dict[str, Any]:
        found = described(port)
        dims = found["shape"][bool(rows) :]
        return {"name": port.name, "data_type": config_type(found["datatype"]), "dims": dims}

    return {
        "name": model.served_as.name,
        "platform": "onnxruntime_onnx",
        "backend": "onnxruntime",
        "max_batch_size": rows,
        "input": [
            listed(port) | {"optional": port in signature.overridable}
            for port in (*signature.inputs, *signature.overridable)
        ],
        "output": list(map(listed, signature.outputs)),
        **({"sequence_batching": {}} if model.keeps_state else {}),
    }


# Triton's extensions that change what an output means, so that ignoring them would mislead.
_UNSERVED_PARAMETERS = {"classification", "shared_memory_region"}
Responder = Callable[[Any], Any]
"""Given what has a model's `name` and `version`, if the question is about one."""


class V2Api(ModelApi):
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
        self.served.named(asked.name, asked.version)
        return {"name": asked.name, "ready": True}

    def _is_ready(self, asked: Any) -> Any:
        try:
            return {"ready": bool(self._ready(asked))}
        except Refusal:
            return {"ready": False}

    def _metadata(self, asked: Any) -> Any:
        signature = self.served.named(asked.name, asked.version).signature
        return {
            "name": asked.name,
            "versions": self.served.versions(asked.name),
            "platform": "onnx_onnxv1",
            "inputs": list(map(described, signature.inputs)),
            "outputs": list(map(described, signature.outputs)),
        }

    def _config(self, asked: Any) -> Any:
        return model_config(self.served.named(asked.name, asked.version))

    def _index(self) -> Any:
        return [
            {"name": model.served_as.name, "version": model.version, "state": "READY"}
            for model in self.served.models
        ]

    def _infer(self, call: Call) -> Body:
        """REST has a route; gRPC names the model in the message."""
        route = call.model
        model = self.served.named(route.name, route.version) if route else None
        try:
            request = v2.PROTOCOL.decode_request(call.body, "json" if route else "pb", call.headers)
        except ValueError as error:
            raise invalid(f"the body is no valid inference request: {error}") from error
        model = model or self.served.named(request.model.name, request.model.version)
        if unserved := request.parameters & _UNSERVED_PARAMETERS:
            raise invalid(f'this server lacks the extension behind the parameter "{min(unserved)}"')
        outputs = self.served.answer(model, request)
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
