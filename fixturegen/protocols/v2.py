"""The Open Inference Protocol (KServe v2), which Triton, KServe and MLServer speak."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from fixturegen.core.case import Exchange, ServedName, TensorCase
from fixturegen.core.errors import Unsupported
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.protocols.base import (
    Answer,
    Body,
    Capture,
    Headers,
    Message,
    Protocol,
    Query,
    Request,
    Target,
    path_segment,
    ready_by_status,
)

if TYPE_CHECKING:
    from fixturegen.protocols.v2_tensors import InferRequest

GRPC_SERVICE = "inference.GRPCInferenceService"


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
        from fixturegen.protocols.v2_rest import json_obstacle
        from fixturegen.protocols.v2_tensors import DATATYPES

        if target.scalars_as_1d:
            case = replace(case, sample=_lifted(case.sample), answer=_lifted(case.answer))
        tensors = [(f'input "{name}"', tensor) for name, tensor in case.sample.items()]
        tensors += [(f'output "{name}"', tensor) for name, tensor in case.answer.items()]
        for what, tensor in tensors:
            if tensor.type.name not in DATATYPES:
                raise Unsupported(
                    "unsupported-type",
                    f"{what} is {tensor}, and the v2 format has no datatype for {tensor.type.name}",
                    "Build it with --format ort, or add a [[skip]] rule",
                )
        warnings = [
            f"v2 has no .json files, as {what} holds {obstacle}, which JSON cannot carry portably"
            for what, tensor in tensors
            if (obstacle := json_obstacle(tensor, target.json_only))
        ][:1]
        return case, ("pb", "bin") if warnings else self.encodings, warnings

    def encode_request(self, request: Request, encoding: str, target: Target) -> Body:
        from fixturegen.protocols import v2_grpc, v2_rest

        if encoding == "pb":
            return v2_grpc.encode_request(request, target.served_as), {}
        return v2_rest.encode_request(request, encoding == "bin")

    def encode_response(self, outputs: Tensors, encoding: str, target: Target) -> Body:
        from fixturegen.protocols import v2_grpc, v2_rest

        model = target.served_as
        if encoding == "pb":
            return v2_grpc.encode_response(outputs, model), {}
        return v2_rest.encode_response(outputs, model, outputs if encoding == "bin" else ())

    # Over REST the headers, not `encoding`, say whether bytes follow the JSON: a server may answer
    # either kind of request with either kind of reply.
    def decode_request(self, data: bytes, encoding: str, headers: Headers) -> "InferRequest":
        from fixturegen.protocols import v2_grpc, v2_rest

        if encoding == "pb":
            return v2_grpc.decode_request(data)
        return v2_rest.decode_request(data, headers)

    def decode_response(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        from fixturegen.protocols import v2_grpc, v2_rest

        if encoding == "pb":
            return v2_grpc.decode_response(data)
        return v2_rest.decode_response(data, headers)

    def in_sequence(self, data: bytes, sent: Exchange, number: int) -> tuple[bytes, Exchange]:
        from fixturegen.protocols import v2_grpc, v2_rest

        if sent.encoding == "pb":
            return v2_grpc.in_sequence(data, number), sent
        data, headers = v2_rest.in_sequence(data, sent.headers, number)
        return data, replace(sent, headers=headers)

    def renamed(self, data: bytes, sent: Exchange, model: ServedName) -> tuple[bytes, Exchange]:
        from fixturegen.protocols import v2_grpc

        data = v2_grpc.renamed(data, model) if sent.encoding == "pb" else data
        return super().renamed(data, sent, model)

    def recognise(self, capture: Capture) -> Message | None:
        from fixturegen.protocols.v2_captures import recognise

        return recognise(self, capture)

    def reply_encoding(self, headers: Headers, default: str) -> str:
        return "bin" if self.decoding_headers[0] in headers else "json"

    def recognition(self, grpc: bool) -> Query[bool]:
        if grpc:
            return grpc_query("ServerLive", lambda status, _: status == 200)
        return Query("/v2", lambda _, body: b'"extensions"' in body)

    def caches_replies(self, model: ServedName, grpc: bool) -> Query[bool]:
        from fixturegen.protocols.v2_metadata import read_caching

        read = partial(read_caching, grpc)
        if grpc:
            return grpc_query("ModelConfig", read, name=model.name, version=model.version)
        return Query(f"{model_path(model)}/config", read)

    def server_ready(self, grpc: bool, layout: Any = None) -> Query[bool | None]:
        return _grpc_ready("ServerReady") if grpc else Query("/v2/health/ready", _ready)

    def model_ready(self, model: ServedName, grpc: bool) -> Query[bool | None]:
        if grpc:
            return _grpc_ready("ModelReady", name=model.name, version=model.version)
        return Query(f"{model_path(model)}/ready", _ready)

    def declared_encodings(self, grpc: bool) -> Query[Sequence[str]] | None:
        def read(status: int | str, body: bytes) -> Sequence[str]:
            return ["bin"] if b'"binary_tensor_data"' in body else []

        return None if grpc else Query("/v2", read)

    def metadata(self, model: ServedName, grpc: bool) -> Query[Signature]:
        from fixturegen.protocols.v2_metadata import read_signature

        read = partial(read_signature, grpc)
        if grpc:
            return grpc_query("ModelMetadata", read, name=model.name, version=model.version)
        return Query(model_path(model), read)


PROTOCOL = V2()


def model_path(model: ServedName) -> str:
    version = f"/versions/{model.version}" if model.version else ""
    return f"/v2/models/{path_segment(model.name)}{version}"


def _lifted(tensors: Tensors) -> Tensors:
    """Triton has no rank 0, and declares a scalar as [1]."""
    return {name: replace(tensor, shape=tensor.shape or (1,)) for name, tensor in tensors.items()}


def _ready(status: int | str, body: bytes) -> bool | None:
    return status != 400 and ready_by_status(status, body)  # Triton says "not ready" with 400


def _grpc_ready(call: str, **fields: str) -> Query[bool | None]:
    from fixturegen.tensors.messages import parse

    def read(status: int | str, body: bytes) -> bool | None:
        if status == 200:
            return bool(parse(f"inference.{call}Response", body).ready)
        return False if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED") else None

    return grpc_query(call, read, **fields)


def grpc_query(
    call: str, read: Callable[[int | str, bytes], Answer], **fields: str
) -> Query[Answer]:
    from fixturegen.tensors.messages import message_class

    request = message_class(f"inference.{call}Request")(**fields)
    return Query(f"/{GRPC_SERVICE}/{call}", read, request.SerializeToString())
