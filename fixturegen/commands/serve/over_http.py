"""The APIs' HTTP routes, on one port."""

import asyncio
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

from aiohttp import web

from fixturegen.commands.serve.api import (
    Api,
    Call,
    Handler,
    Refusal,
    invalid,
    joined,
    log,
    refusal_for,
)
from fixturegen.core.case import ServedName
from fixturegen.core.secrets import masked_url


@contextmanager
def listening(apis: Sequence[Api], host: str, port: int, limit: int, threads: int) -> Iterator[int]:
    """Serve in the background, and give the port. `host` is as in a URL."""
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    listener = socket.create_server((host.strip("[]"), port), family=family)
    app = web.Application(client_max_size=limit, middlewares=[_unrouted(apis)])
    routes = {key: (api, handler) for api in apis for key, handler in api.routes().items()}
    app.add_routes(web.route(*key, partial(_respond, *route)) for key, route in routes.items())
    runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=1)
    # In a thread of its own, so that Ctrl-C never lands inside a handler.
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(threads))
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield listener.getsockname()[1]
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


def _unrouted(apis: Sequence[Api]) -> Any:
    @web.middleware
    async def middleware(request: web.Request, handler: Callable[..., Awaitable[Any]]) -> Any:
        if not (error := request.match_info.http_exception):
            return await handler(request)
        api = max(apis, key=lambda api: request.path.startswith(api.prefix) * len(api.prefix))
        problem = f"there is no {request.method} {masked_url(request.path)}"
        refusal = Refusal(error.status, "unknown-route", problem, "See docs/serve.md")
        return _sent(api, request, refusal)

    return middleware


async def _respond(api: Api, handler: Handler, request: web.Request) -> web.Response:
    def answer(body: bytes) -> web.Response:
        named = request.match_info
        model = ServedName(named["name"], named.get("version", "")) if "name" in named else None
        reply = handler(Call(body, request.headers, model, request.raw_path))
        return web.Response(body=joined(reply), headers=reply[1])

    try:
        if request.method != "POST":  # a probe must not wait behind the models
            return _sent(api, request, answer(b""))
        return _sent(api, request, await asyncio.to_thread(answer, await _body(request)))
    except Exception as error:
        return _sent(api, request, refusal_for(error))


def _sent(api: Api, request: web.Request, response: web.Response | Refusal) -> web.Response:
    said = ""
    if isinstance(response, Refusal):
        said = f" {str(response)!r}"
        response = web.json_response(api.error(response, request.path), status=response.status)
    response.headers.update(api.reply_headers(request.headers))
    log.info("%s %r %d%s", request.method, masked_url(request.path), response.status, said)
    return response


async def _body(request: web.Request) -> bytes:
    limit = request.client_max_size
    try:
        # Without a length, or with compression, aiohttp stops reading at the limit.
        if (request.content_length or 0) <= limit:
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        pass
    except (web.RequestPayloadError, ConnectionError) as error:
        raise invalid("the body is cut off, or is not encoded as its headers say") from error
    problem = f"the request is over {limit // 2**20} MiB"
    raise Refusal(413, "request-too-large", problem, "Serve with a higher --max-request-mib")
