"""ONNX Runtime Server's protocol."""

from typing import TYPE_CHECKING, Any, ClassVar

from fixturegen.core.case import Exchange
from fixturegen.core.lazy import lazy
from fixturegen.core.tensor import Tensors
from fixturegen.protocols.base import (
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
from fixturegen.tensors.wire import BYTES

if TYPE_CHECKING:
    from fixturegen.protocols import ort_messages
else:  # naming a protocol must load neither NumPy nor protobuf
    ort_messages = lazy("fixturegen.protocols.ort_messages")

GRPC_METHOD = "/onnxruntime.server.PredictionService/Predict"
MODEL_HEADER = "fixturegen-model"
"""NAME or NAME/VERSION. Predict names no model, but `fixturegen serve` may hold many."""
_CONTENT_TYPES = {"pb": "application/x-protobuf", "json": "application/json"}


class Ort(Protocol):
    name, folder, encodings = "ort", "", ("pb", "json")
    messages: ClassVar = {
        r: f"onnxruntime.server.Predict{r.title()}" for r in ("request", "response")
    }
    mapped_encoding = "json"

    def routes(self, encoding: str, target: Target) -> tuple[str | None, str | None]:
        model = target.served_as
        version = f"/versions/{model.version}" if model.version else ""
        path = f"/v1/models/{path_segment(model.name)}{version}:predict"
        return path, GRPC_METHOD if encoding == "pb" else None

    def encode_request(self, request: Request, encoding: str, target: Target) -> Body:
        # Without Accept, the server answers a JSON request in protobuf.
        headers = dict.fromkeys(("Content-Type", "Accept"), _CONTENT_TYPES[encoding])
        return ort_messages.encode_request(request.inputs, request.outputs, encoding), headers

    def encode_response(self, outputs: Tensors, encoding: str, target: Target) -> Body:
        return ort_messages.encode_response(outputs, encoding), {}

    def decode_request(self, data: bytes, encoding: str, headers: Headers) -> Request:
        return ort_messages.decode_request(data, encoding)

    def decode_response(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        return ort_messages.decode_response(data, encoding)

    def recognise(self, capture: Capture) -> Message | None:
        fields, document = capture.fields, capture.document
        if fields == {(1, BYTES)}:
            return self.message("response", capture.data, "pb", {})
        if fields and fields <= {(2, BYTES), (3, BYTES)}:
            return self.message("request", capture.data, "pb", {})
        if "outputFilter" in document or isinstance(document.get("inputs"), dict):
            return self.message("request", capture.data, "json", {})
        if "inputs" not in document and isinstance(document.get("outputs"), dict):
            return self.message("response", capture.data, "json", {})
        return None

    def reply_encoding(self, headers: Headers, default: str) -> str:
        media_type = headers.get("content-type", "").lower()
        if "json" in media_type:
            return "json"
        return "pb" if "protobuf" in media_type or "octet-stream" in media_type else default

    def grpc_metadata(self, exchange: Exchange) -> list[tuple[str, str]]:
        model = (exchange.http_path or "").removeprefix("/v1/models/").removesuffix(":predict")
        return [(MODEL_HEADER, model.replace("/versions/", "/"))]

    def recognition(self, grpc: bool) -> Query[bool] | None:
        return None if grpc else Query("/", lambda _, body: body.strip() == b"Healthy")

    def server_ready(self, grpc: bool, layout: Any = None) -> Query[bool | None] | None:
        return None if grpc else Query("/", ready_by_status)


PROTOCOL = Ort()
