"""ONNX Runtime Server's routes."""

import uuid
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from fixturegen.commands.serve.api import Call, Handler, Refusal, invalid
from fixturegen.commands.serve.models import ModelApi
from fixturegen.core.case import ServedName
from fixturegen.protocols import ort, ort_messages
from fixturegen.protocols.base import Body, Headers

_CLIENT_ID = "x-ms-client-request-id"
_PROTOBUF = "application/octet-stream"
_ENCODINGS = {
    "application/json": "json",
    _PROTOBUF: "pb",
    "application/x-protobuf": "pb",
    "application/vnd.google.protobuf": "pb",
}


class OrtApi(ModelApi):
    def routes(self) -> Mapping[tuple[str, str], Handler]:
        return {
            ("GET", "/"): lambda _: ([b"Healthy"], {"Content-Type": "text/plain; charset=utf-8"}),
            ("POST", "/score"): self._post,
            ("POST", "/v1/models/{name}:predict"): self._post,
            ("POST", "/v1/models/{name}/versions/{version}:predict"): self._post,
        }

    def methods(self) -> Mapping[str, Handler]:
        return {ort.GRPC_METHOD: lambda call: self._predict(call, _PROTOBUF, _PROTOBUF)}

    def reply_headers(self, headers: Headers) -> dict[str, str]:
        ids, given = {"x-ms-request-id": str(uuid.uuid4())}, headers.get(_CLIENT_ID, "")
        return (
            ids | {_CLIENT_ID: given} if given and given.isascii() and given.isprintable() else ids
        )

    def error(self, refusal: Refusal, path: str) -> dict[str, Any]:
        return {"error_code": refusal.status, "error_message": str(refusal)}

    def _post(self, call: Call) -> Body:
        given, accept = call.headers.get("Content-Type", ""), call.headers.get("Accept", "*/*")
        accept = _PROTOBUF if accept == "*/*" else accept
        for header, value in (("Content-Type", given), ("Accept", accept)):
            if value not in _ENCODINGS:
                raise invalid(f'{header} is "{value}"', f"Use one of {', '.join(_ENCODINGS)}")
        return self._predict(call, given, accept)

    def _predict(self, call: Call, given: str, accept: str) -> Body:
        route = call.model
        if route is None and ort.MODEL_HEADER in call.headers:
            route = ServedName(*unquote(call.headers[ort.MODEL_HEADER]).split("/", 1))
        model = self.served.named(route.name, route.version) if route else None
        try:
            request = ort_messages.decode_request(call.body, _ENCODINGS[given])
        except ValueError as error:
            raise invalid(f"the body is no valid PredictRequest: {error}") from error
        outputs = self.served.answer(model or self.served.meant_by(request), request)
        return ort_messages.encode_response(outputs, _ENCODINGS[accept]), {"Content-Type": accept}
