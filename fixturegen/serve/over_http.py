"""Both protocols' HTTP routes, on one port."""

import asyncio
import socket
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from fixturegen.core.case import ServedName
from fixturegen.serve import protocols
from fixturegen.serve.catalog import Catalog
from fixturegen.serve.refusal import Refusal, invalid, log, refusal_for

_THREADS = 4
_PROTOBUF = "application/octet-stream"
_ORT_ENCODINGS = {
    "application/json": "json",
    _PROTOBUF: "pb",
    "application/x-protobuf": "pb",
    "application/vnd.google.protobuf": "pb",
}


@contextmanager
def listening(catalogs: Mapping[str, Catalog], host: str, port: int, limit: int) -> Iterator[int]:
    """Serve in the background, and give the port. `host` is as in a URL."""
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    listener = socket.create_server((host.strip("[]"), port), family=family)
    app = web.Application(client_max_size=limit, middlewares=[_refusing])
    app.add_routes(_ort_routes(catalogs["ort"]) + _v2_routes(catalogs["v2"]))
    runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=1)
    # In a thread of its own, so that Ctrl-C never lands inside a handler.
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield listener.getsockname()[1]
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


@web.middleware
async def _refusing(request: web.Request, handler: Handler) -> web.StreamResponse:
    is_v2, said = request.path.startswith("/v2"), ""
    try:
        response = await handler(request)
    except Exception as error:
        if isinstance(error, web.HTTPException):
            problem = f"there is no {request.method} {request.path}"
            refusal = Refusal(error.status, "unknown-route", problem, "See docs/serve.md")
        else:
            refusal = refusal_for(error)
        status, said = refusal.status, str(refusal)
        body = {"error": said} if is_v2 else {"error_code": status, "error_message": said}
        response = web.json_response(body, status=status)
    if not is_v2:
        response.headers.update(protocols.request_ids(request.headers))
    log.info("%s %r %d%s", request.method, request.path, response.status, said and f" {said!r}")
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


def _route(request: web.Request) -> ServedName:
    return ServedName(request.match_info["name"], request.match_info.get("version", ""))


def _ort_routes(catalog: Catalog) -> list[web.RouteDef]:
    async def healthy(request: web.Request) -> web.Response:
        return web.Response(text="Healthy")

    async def predict(request: web.Request) -> web.Response:
        given = request.headers.get("Content-Type", "")
        accept = request.headers.get("Accept", "*/*")
        accept = _PROTOBUF if accept == "*/*" else accept
        for header, value in (("Content-Type", given), ("Accept", accept)):
            if value not in _ORT_ENCODINGS:
                raise invalid(f'{header} is "{value}"', f"Use one of {', '.join(_ORT_ENCODINGS)}")
        reply = await asyncio.to_thread(
            protocols.predict,
            catalog,
            await _body(request),
            request.headers,
            _route(request) if "name" in request.match_info else None,
            _ORT_ENCODINGS[given],
            _ORT_ENCODINGS[accept],
        )
        return web.Response(body=reply, content_type=accept)

    return [
        web.get("/", healthy),
        web.post("/score", predict),
        web.post("/v1/models/{name}:predict", predict),
        web.post("/v1/models/{name}/versions/{version}:predict", predict),
    ]


def _v2_routes(catalog: Catalog) -> list[web.RouteDef]:
    async def server(request: web.Request) -> web.Response:
        return web.json_response(protocols.server_metadata())

    async def health(request: web.Request) -> web.Response:
        return web.json_response({request.match_info["state"]: True})

    async def ready(request: web.Request) -> web.Response:
        route = _route(request)
        catalog.named(route.name, route.version)
        return web.json_response({"name": route.name, "ready": True})

    async def metadata(request: web.Request) -> web.Response:
        route = _route(request)
        return web.json_response(protocols.model_metadata(catalog, route.name, route.version))

    async def infer(request: web.Request) -> web.Response:
        reply, headers = await asyncio.to_thread(
            protocols.infer, catalog, await _body(request), request.headers, _route(request)
        )
        return web.Response(body=reply, headers=headers)

    routes = [web.get("/v2", server), web.get("/v2/health/{state:live|ready}", health)]
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [web.get(model, metadata), web.get(f"{model}/ready", ready)]
        routes.append(web.post(f"{model}/infer", infer))
    return routes
