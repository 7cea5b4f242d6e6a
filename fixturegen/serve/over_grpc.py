"""Both protocols' gRPC services, on one port."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from fixturegen.formats import ort, v2
from fixturegen.serve import protocols
from fixturegen.serve.catalog import Catalog
from fixturegen.serve.refusal import Refusal, invalid, log, refusal_for
from fixturegen.tensors.messages import message_class, parse

_THREADS = 4
_CODES = {400: grpc.StatusCode.INVALID_ARGUMENT, 404: grpc.StatusCode.NOT_FOUND}
Method = Callable[[bytes, Any], bytes]


@contextmanager
def listening(catalogs: Mapping[str, Catalog], host: str, port: int, limit: int) -> Iterator[int]:
    """Serve in the background, and give the port. `host` is as in a URL."""
    # Under gRPC's default, two servers could share a port, and each get some of the requests.
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", limit)]
    server = grpc.server(ThreadPoolExecutor(_THREADS), _services(catalogs), options=options)
    try:
        port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError as error:
        raise OSError("the port is taken, or the address is not this machine's") from error
    server.start()
    try:
        yield port
    finally:
        server.stop(grace=1).wait()


def _services(catalogs: Mapping[str, Catalog]) -> list[Any]:
    catalog = catalogs["v2"]

    def predict(data: bytes, context: Any) -> bytes:
        headers = dict(context.invocation_metadata())
        context.send_initial_metadata(tuple(protocols.request_ids(headers).items()))
        return protocols.predict(catalogs["ort"], data, headers)

    def model_ready(request: Any) -> dict[str, Any]:
        try:
            return {"ready": bool(catalog.named(request.name, request.version))}
        except Refusal:
            return {"ready": False}

    queries: dict[str, Callable[[Any], dict[str, Any]]] = {
        "ServerLive": lambda _: {"live": True},
        "ServerReady": lambda _: {"ready": True},
        "ServerMetadata": lambda _: protocols.server_metadata(),
        "ModelReady": model_ready,
        "ModelMetadata": lambda ask: protocols.model_metadata(catalog, ask.name, ask.version),
    }
    inference = {name: _query(name, reply) for name, reply in queries.items()}
    inference["ModelInfer"] = lambda data, _: protocols.infer(catalog, data, {})[0]
    _, ort_service, ort_method = ort.GRPC_METHOD.split("/")
    services: dict[str, dict[str, Method]] = {
        v2.GRPC_SERVICE: inference,
        ort_service: {ort_method: predict},
    }
    return [
        grpc.method_handlers_generic_handler(
            service, {name: _handler(name, method) for name, method in methods.items()}
        )
        for service, methods in services.items()
    ]


def _query(name: str, reply: Callable[[Any], dict[str, Any]]) -> Method:
    def method(data: bytes, context: Any) -> bytes:
        try:
            request = parse(f"inference.{name}Request", data)
        except ValueError as error:
            raise invalid(f"the message is no {name}Request: {error}") from error
        response = message_class(f"inference.{name}Response")(**reply(request))
        return bytes(response.SerializeToString())

    return method


def _handler(name: str, method: Method) -> Any:
    def handle(data: bytes, context: Any) -> Any:
        try:
            reply = method(data, context)
        except Exception as error:
            refusal = refusal_for(error)
            log.info("gRPC %s %r", name, str(refusal))
            return context.abort(_CODES.get(refusal.status, grpc.StatusCode.INTERNAL), str(refusal))
        log.info("gRPC %s OK", name)
        return reply

    return grpc.unary_unary_rpc_method_handler(handle)
