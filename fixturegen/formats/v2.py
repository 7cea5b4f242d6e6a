"""The Open Inference Protocol (KServe v2), which Triton, KServe and MLServer speak."""

from collections.abc import Iterable, Mapping, Sequence

from fixturegen.core.case import Case, Exchange, ServedName
from fixturegen.core.copying import replace
from fixturegen.core.errors import Unsupported
from fixturegen.core.tensor import Tensors
from fixturegen.formats import v2_grpc, v2_rest
from fixturegen.formats.base import Encoded, Piece, Target
from fixturegen.formats.v2_tensors import DATATYPES, InferRequest, raw_pieces

__all__ = [
    "DATATYPES",
    "GRPC_METHOD",
    "GRPC_SERVICE",
    "as_sent",
    "decode_request",
    "decode_response",
    "encode",
    "encode_request",
    "raw_pieces",
]

GRPC_SERVICE = "inference.GRPCInferenceService"
GRPC_METHOD = f"/{GRPC_SERVICE}/ModelInfer"


def encode(case: Case, target: Target) -> Encoded:
    inputs, outputs = as_sent(case.inputs, target), as_sent(case.outputs, target)
    tensors = [(f'input "{name}"', tensor) for name, tensor in inputs.items()]
    tensors += [(f'output "{name}"', tensor) for name, tensor in outputs.items()]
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
        if (obstacle := v2_rest.json_obstacle(tensor))
    ][:1]
    model = target.served_as
    version = f"/versions/{model.version}" if model.version else ""
    files: dict[str, Iterable[Piece]] = {}
    exchanges = []
    for encoding in ("pb", "bin") if warnings else ("pb", "json", "bin"):
        request, response = f"v2/request.{encoding}", f"v2/response.{encoding}"
        files[request], headers = encode_request(inputs, list(outputs), encoding, model)
        files[response], response_headers = _encode_response(outputs, encoding, model)
        exchanges.append(
            Exchange(
                "v2",
                encoding,
                request,
                response,
                http_path=None if encoding == "pb" else f"/v2/models/{model.name}{version}/infer",
                grpc_method=GRPC_METHOD if encoding == "pb" else None,
                headers=headers,
                response_headers=response_headers,
            )
        )
    return Encoded(files, exchanges, warnings)


def as_sent(tensors: Tensors, target: Target) -> Tensors:
    """Triton has no rank 0, and declares a scalar as [1]."""
    if not target.scalars_as_1d:
        return tensors
    return {name: replace(tensor, shape=tensor.shape or (1,)) for name, tensor in tensors.items()}


def encode_request(
    inputs: Tensors, outputs: Sequence[str], encoding: str, model: ServedName
) -> v2_rest.Body:
    if encoding == "pb":
        return v2_grpc.encode_request(inputs, outputs, model), {}
    return v2_rest.encode_request(inputs, outputs, encoding == "bin")


def _encode_response(outputs: Tensors, encoding: str, model: ServedName) -> v2_rest.Body:
    if encoding == "pb":
        return v2_grpc.encode_response(outputs, model), {}
    return v2_rest.encode_response(outputs, model, outputs if encoding == "bin" else ())


# Over REST the headers, not `encoding`, say whether bytes follow the JSON: a server may answer
# either kind of request with either kind of reply.
def decode_request(data: bytes, encoding: str, headers: Mapping[str, str]) -> InferRequest:
    if encoding == "pb":
        return v2_grpc.decode_request(data)
    return v2_rest.decode_request(data, headers)


def decode_response(data: bytes, encoding: str, headers: Mapping[str, str]) -> Tensors:
    if encoding == "pb":
        return v2_grpc.decode_response(data)
    return v2_rest.decode_response(data, headers)
