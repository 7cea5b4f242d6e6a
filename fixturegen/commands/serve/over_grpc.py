"""The APIs' gRPC services, on one port."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from fixturegen.commands.serve.api import Api, Call, Handler, joined, log, refusal_for

_CODES = {400: grpc.StatusCode.INVALID_ARGUMENT, 404: grpc.StatusCode.NOT_FOUND}


@contextmanager
def listening(apis: Sequence[Api], host: str, port: int, limit: int, threads: int) -> Iterator[int]:
    """Serve in the background, and give the port. `host` is as in a URL."""
    # Under gRPC's default, two servers could share a port, and each get some of the requests.
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", limit)]
    services = [_service(api, *method) for api in apis for method in api.methods().items()]
    server = grpc.server(ThreadPoolExecutor(threads), services, options=options)
    try:
        port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError as error:
        raise OSError("the port is taken, or the address is not this machine's") from error
    server.start()
    try:
        yield port
    finally:
        server.stop(grace=1).wait()


def _service(api: Api, path: str, handler: Handler) -> Any:
    _, service, name = path.split("/")

    def handle(data: bytes, context: Any) -> Any:
        headers = dict(context.invocation_metadata())
        if own := api.reply_headers(headers):
            context.send_initial_metadata(tuple(own.items()))
        try:
            reply = joined(handler(Call(data, headers)))
        except Exception as error:
            refusal = refusal_for(error)
            log.info("gRPC %s %r", name, str(refusal))
            return context.abort(_CODES.get(refusal.status, grpc.StatusCode.INTERNAL), str(refusal))
        log.info("gRPC %s OK", name)
        return reply

    method = grpc.unary_unary_rpc_method_handler(handle)
    return grpc.method_handlers_generic_handler(service, {name: method})
