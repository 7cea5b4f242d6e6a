"""HTTP and HTTPS. No proxy is used and no redirect followed, so only the given address is used."""

import http.client
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from urllib3 import BaseHTTPResponse, exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from fixturegen.core.case import Exchange, ServedName
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.replaying.endpoint import Endpoint
from fixturegen.replaying.transport import Reply, garbled, timed_out, too_large

_CHUNK_BYTES = 2**18
_TEXT_BYTES = 2**16
_CONNECT_SECONDS = 10
_ERRORS = (OSError, ValueError, http.client.HTTPException, exceptions.HTTPError)
_DROPPED = (ConnectionError, ssl.SSLEOFError)


class _Dropped(Exception):
    """The connection ended before the first byte of a reply."""


class HttpTransport:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint, self._timeout = endpoint, timeout
        self._tls = None
        if endpoint.is_secure:
            self._tls = ssl.create_default_context(cafile=endpoint.ca_file)
        self._idle: list[HTTPConnection] = []
        self._busy: set[socket.socket] = set()
        self._closed = False

    def send(self, exchange: Exchange, body: bytes, limit: int) -> Reply:
        return self._request(exchange.http_path or "", self._timeout, limit, exchange, body)

    def reach(self) -> None:
        self._connect().close()

    def ready(self, format_name: str, model: ServedName | None, seconds: float) -> bool | None:
        path = "/v2/health/ready" if format_name == "v2" else "/"
        if model:
            version = f"/versions/{model.version}" if model.version else ""
            path = f"/v2/models/{model.name}{version}/ready"
        status = self._request(path, seconds, _TEXT_BYTES).status
        # Triton says "not ready" with 400.
        if status in (502, 503, 504) or (format_name, status) == ("v2", 400):
            return False
        return status == 200 or None

    def declares_binary(self) -> bool:
        return b'"binary_tensor_data"' in self._request("/v2", self._timeout, _TEXT_BYTES).body

    def close(self) -> None:
        self._closed = True
        for sock in list(self._busy):
            _cut(sock)
        while self._idle:
            self._idle.pop().close()

    def _connect(self) -> HTTPConnection:
        address = self._endpoint.host, self._endpoint.port
        seconds = min(self._timeout, _CONNECT_SECONDS)
        connection = (
            HTTPSConnection(*address, timeout=seconds, ssl_context=self._tls)
            if self._tls
            else HTTPConnection(*address, timeout=seconds)
        )
        try:
            connection.connect()
        except _ERRORS as error:
            connection.close()
            raise self._endpoint.unreachable(error.__cause__ or error) from error
        connection.timeout = self._timeout + 1  # the deadline in _attempt comes first
        return connection

    def _request(
        self, path: str, seconds: float, limit: int, sent: Exchange | None = None, body: bytes = b""
    ) -> Reply:
        kept = None
        with suppress(IndexError):
            kept = self._idle.pop()
        if kept and not kept.is_connected:
            kept.close()
            kept = None
        try:
            if kept:
                # A server may close a kept connection at any time. Only that is tried again.
                try:
                    return self._attempt(kept, path, seconds, limit, sent, body)
                except _Dropped:
                    if self._closed:
                        raise
            reply = self._attempt(self._connect(), path, seconds, limit, sent, body)
            return replace(reply, resent=kept is not None)
        except _Dropped as error:
            problem = "the server closed the connection without a reply"
            remedy = "See the server's log, and check that this port speaks the URL's scheme"
            raise Fault("connection-lost", problem, remedy) from error

    def _attempt(
        self,
        connection: HTTPConnection,
        path: str,
        seconds: float,
        limit: int,
        sent: Exchange | None,
        body: bytes,
    ) -> Reply:
        sock, late, keep = connection.sock, threading.Event(), False
        assert sock

        def expire() -> None:
            late.set()
            _cut(sock)

        # A socket's own timeout starts again with each byte, so a dripping reply would never end.
        deadline = threading.Timer(seconds, expire)
        deadline.daemon = True
        deadline.start()
        self._busy.add(sock)
        try:
            start = time.perf_counter()
            response = self._response(connection, path, sent, body)
            data = _read(response, limit)
            if late.is_set():
                raise timed_out(seconds)
            keep = response.status == 200 and connection.sock is not None
            return self._reply(time.perf_counter() - start, response, data, sent)
        except (_Dropped, *_ERRORS) as error:
            if late.is_set():
                raise timed_out(seconds) from error
            if isinstance(error, _Dropped):
                raise
            raise garbled(self._endpoint.quoted(f"{type(error).__name__}: {error}")) from error
        finally:
            deadline.cancel()
            self._busy.discard(sock)
            if keep:
                self._idle.append(connection)
            else:
                _cut(sock)
                connection.close()

    def _response(
        self, connection: HTTPConnection, path: str, sent: Exchange | None, body: bytes
    ) -> BaseHTTPResponse:
        given = {name.lower() for name in self._endpoint.headers}
        stored = sent.headers.items() if sent else ()
        headers = {name: value for name, value in stored if name.lower() not in given}
        # A server may refuse a large request, and hang up, before it has read all of it.
        with suppress(*_DROPPED):
            connection.request(
                "POST" if sent else "GET",
                self._endpoint.prefix + path,
                body if sent else None,
                headers | dict(self._endpoint.headers),
                preload_content=False,
            )
        try:
            return connection.getresponse()
        except _DROPPED as error:
            raise _Dropped from error

    def _reply(
        self, seconds: float, response: BaseHTTPResponse, data: bytes, sent: Exchange | None
    ) -> Reply:
        if (status := response.status) != 200:
            said = self._endpoint.quoted(data.decode(errors="replace"))
            return Reply(seconds, refusal=f"HTTP {status}: {said or 'no text'}", status=status)
        headers = {name.lower(): value for name, value in response.headers.items()}
        encoding = encoding_of(sent.format, headers, sent.encoding) if sent else "json"
        return Reply(seconds, data, encoding, headers)


def encoding_of(format_name: str, headers: Mapping[str, str], default: str) -> str:
    """What a reply's headers, in lower case, say that it is. It need not be the request's."""
    if format_name == "v2":
        return "bin" if "inference-header-content-length" in headers else "json"
    media_type = headers.get("content-type", "").lower()
    if "json" in media_type:
        return "json"
    return "pb" if "protobuf" in media_type or "octet-stream" in media_type else default


def _read(response: BaseHTTPResponse, limit: int) -> bytes:
    if response.status != 200:
        with suppress(*_ERRORS):  # the status alone is the answer
            return response.read(_TEXT_BYTES)
        return b""
    if (response.length_remaining or 0) > limit:
        raise too_large(limit)
    parts, size = [], 0
    while part := response.read(_CHUNK_BYTES):
        parts.append(part)
        if (size := size + len(part)) > limit:
            raise too_large(limit)
    return b"".join(parts)


def _cut(sock: socket.socket) -> None:
    # Not SSLSocket's own method, which would take the TLS state from under the reading thread.
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)
