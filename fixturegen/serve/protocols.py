"""What each protocol answers, whichever transport asks."""

import uuid
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

from fixturegen.core.case import ServedName
from fixturegen.core.signature import Port
from fixturegen.formats import ort_messages, v2, v2_grpc, v2_rest
from fixturegen.formats.base import Piece
from fixturegen.formats.ort import MODEL_HEADER
from fixturegen.formats.v2_tensors import DATATYPES
from fixturegen.serve.catalog import Catalog
from fixturegen.serve.refusal import Refusal, invalid
from fixturegen.tensors.spans import whole

_CLIENT_ID = "x-ms-client-request-id"
# Triton's extensions that change what an output means, so that ignoring them would mislead.
_UNSERVED_PARAMETERS = {"classification", "shared_memory_region"}


def _joined(pieces: Iterable[Piece]) -> bytes:
    return b"".join(map(whole, pieces))


def request_ids(headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that ONNX Runtime Server puts on every reply."""
    ids = {"x-ms-request-id": str(uuid.uuid4())}
    given = headers.get(_CLIENT_ID)
    return ids | {_CLIENT_ID: given} if given and given.isascii() and given.isprintable() else ids


def predict(
    catalog: Catalog,
    data: bytes,
    headers: Mapping[str, str],
    route: ServedName | None = None,
    encoding: str = "pb",
    reply_encoding: str = "pb",
) -> bytes:
    if route is None and MODEL_HEADER in headers:
        route = ServedName(*headers[MODEL_HEADER].split("/", 1))
    model = catalog.named(route.name, route.version) if route else None
    try:
        request = ort_messages.decode_request(data, encoding)
    except ValueError as error:
        raise invalid(f"the body is no valid PredictRequest: {error}") from error
    outputs = catalog.answer(model or catalog.meant_by(request), request)
    return _joined(ort_messages.encode_response(outputs, reply_encoding))


def infer(
    catalog: Catalog, data: bytes, headers: Mapping[str, str], route: ServedName | None = None
) -> tuple[bytes, dict[str, str]]:
    """The reply and its HTTP headers. REST has a `route`; gRPC names the model in the message."""
    model = catalog.named(route.name, route.version) if route else None
    try:
        request = v2.FORMAT.decode_request(data, "json" if route else "pb", headers)
    except ValueError as error:
        raise invalid(f"the body is no valid inference request: {error}") from error
    model = model or catalog.named(request.model.name, request.model.version)
    if unserved := request.parameters & _UNSERVED_PARAMETERS:
        raise invalid(f'this server lacks the extension behind the parameter "{min(unserved)}"')
    outputs = catalog.answer(model, request)
    binary = outputs.keys() if request.binary is None else request.binary
    for name, tensor in outputs.items():
        _datatype(name, tensor.type.name)
        if route and name not in binary and (obstacle := v2_rest.json_obstacle(tensor)):
            problem = f'output "{name}" holds {obstacle}, which JSON cannot carry portably'
            raise Refusal(400, "no-json-form", problem, "Ask for it with binary_data, or use gRPC")
    if route is None:
        return _joined(v2_grpc.encode_response(outputs, model.served_as, request.id)), {}
    pieces, reply_headers = v2_rest.encode_response(outputs, model.served_as, binary, request.id)
    return _joined(pieces), reply_headers


def _datatype(name: str, type_name: str | None) -> str:
    if type_name not in DATATYPES:
        problem = f'the v2 protocol has no datatype for "{name}", which is {type_name or "untyped"}'
        raise Refusal(400, "unsupported-type", problem, "Use the ort protocol")
    return DATATYPES[type_name]


def server_metadata() -> dict[str, Any]:
    version = metadata.version("onnx-fixturegen")
    return {"name": "fixturegen", "version": version, "extensions": ["binary_tensor_data"]}


def model_metadata(catalog: Catalog, name: str, version: str) -> dict[str, Any]:
    signature = catalog.named(name, version).signature
    return {
        "name": name,
        "versions": catalog.versions(name),
        "platform": "onnx_onnxv1",
        "inputs": list(map(_port, signature.inputs)),
        "outputs": list(map(_port, signature.outputs)),
    }


def _port(port: Port) -> dict[str, Any]:
    # The protocol cannot say that a rank is unknown.
    dims = (None,) if port.shape is None else port.shape
    shape = [dim if isinstance(dim, int) else -1 for dim in dims]
    return {"name": port.name, "datatype": _datatype(port.name, port.type), "shape": shape}
