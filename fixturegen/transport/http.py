"""HTTP and HTTPS. No proxy is used and no redirect followed, so only the given address is used."""

import http.client
import io
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from urllib3 import BaseHTTPResponse, exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.transport.address import CLIENT_CERTIFICATE, Address, tls_context
from fixturegen.transport.base import Reply, garbled, timed_out, too_large

_CHUNK_BYTES = 2**18
_TEXT_BYTES = 2**16
_CONNECT_SECONDS = 10
_SMALLEST_LIMIT = 10**6  # nginx's default is 1 MiB
_ANSWERS = (200, 201)  # some frameworks answer every POST with 201
_ERRORS = (OSError, ValueError, http.client.HTTPException, exceptions.HTTPError)
_DROPPED = (ConnectionError, ssl.SSLEOFError)
_Request = tuple[str, bytes | None, Mapping[str, str]]


class _Dropped(Exception):
    """The connection ended before the first byte of a reply."""


class HttpTransport:
    def __init__(self, address: Address) -> None:
        self._address, self._timeout = address, address.connection.timeout
        self._tls = tls_context(address.connection) if address.is_secure else None
        self._idle: list[HTTPConnection] = []
        self._busy: set[socket.socket] = set()
        self._closed = self._answered = False

    def reach(self) -> None:
        self._connect().close()

    def close(self) -> None:
        self._closed = True
        for sock in list(self._busy):
            _cut(sock)
        while self._idle:
            self._idle.pop().close()

    def _connect(self) -> HTTPConnection:
        address = self._address.host, self._address.port
        seconds, name = min(self._timeout, _CONNECT_SECONDS), self._address.server_name
        connection = (
            HTTPSConnection(*address, timeout=seconds, ssl_context=self._tls, server_hostname=name)
            if self._tls
            else HTTPConnection(*address, timeout=seconds)
        )
        try:
            connection.connect()
        except _ERRORS as error:
            connection.close()
            raise self._address.unreachable(error.__cause__ or error) from error
        connection.timeout = self._timeout + 1  # the deadline in _attempt comes first
        return connection

    def send(
        self, route: str, body: bytes | None, headers: Mapping[str, str], limit: int, seconds: float
    ) -> Reply:
        request = route, body, headers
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
                    return self._attempt(kept, request, limit, seconds)
                except _Dropped:
                    if self._closed:
                        raise
            reply = self._attempt(self._connect(), request, limit, seconds)
            return replace(reply, resent=kept is not None)
        except _Dropped as error:
            problem = "the server closed the connection without a reply"
            remedy = "See the server's log, and check that this port speaks the URL's scheme"
            if len(body or b"") > _SMALLEST_LIMIT:
                remedy += f". Its limit on requests may be below these {len(body or b''):,} bytes"
            if self._tls and not self._answered:
                remedy += f". {CLIENT_CERTIFICATE}"
            raise Fault("connection-lost", problem, remedy) from error

    def _attempt(
        self, connection: HTTPConnection, request: _Request, limit: int, seconds: float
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
            response = self._response(connection, request)
            self._answered = True
            data = _read(response, limit)
            if late.is_set():
                raise timed_out(seconds)
            keep = response.status in _ANSWERS and connection.sock is not None
            # llama.cpp hangs up after a stream, and does not say so.
            keep = keep and "event-stream" not in response.headers.get("Content-Type", "")
            return self._reply(time.perf_counter() - start, response, data)
        except (_Dropped, *_ERRORS) as error:
            if late.is_set():
                raise timed_out(seconds) from error
            if isinstance(error, _Dropped):
                raise
            # Under TLS 1.3, the server judges our certificate only after the handshake.
            if isinstance(error, ssl.SSLError) and "ALERT" in str(error) and not self._answered:
                raise self._address.unreachable(error) from error
            raise garbled(self._address.quoted(f"{type(error).__name__}: {error}")) from error
        finally:
            deadline.cancel()
            self._busy.discard(sock)
            if keep:
                self._idle.append(connection)
            else:
                _cut(sock)
                connection.close()

    def _response(self, connection: HTTPConnection, request: _Request) -> BaseHTTPResponse:
        (path, body, stored), given = request, dict(self._address.headers)
        if authority := self._address.connection.authority:
            given["Host"] = authority
        replaced = {name.lower() for name in given}
        headers = {name: value for name, value in stored.items() if name.lower() not in replaced}
        # A server may refuse a large request, and hang up, before it has read all of it.
        with suppress(*_DROPPED):
            connection.request(
                "GET" if body is None else "POST",
                self._address.target(path),
                body,
                headers | given,
                preload_content=False,
            )
        try:
            return connection.getresponse()
        except _DROPPED as error:
            raise _Dropped from error

    def _reply(self, seconds: float, response: BaseHTTPResponse, data: bytes) -> Reply:
        headers = {name.lower(): value for name, value in response.headers.items()}
        if (status := response.status) not in _ANSWERS:
            said = self._address.quoted(data.decode(errors="replace"))
            return Reply(seconds, b"", headers, f"HTTP {status}: {said or 'no text'}", status)
        return Reply(seconds, data, headers)


def _read(response: BaseHTTPResponse, limit: int) -> bytes:
    if response.status not in _ANSWERS:
        with suppress(*_ERRORS):  # the status alone is the answer
            return response.read(_TEXT_BYTES)
        return b""
    if (response.length_remaining or 0) > limit:
        raise too_large(limit)
    data = io.BytesIO()  # which gives its bytes without a second copy
    while part := response.read(_CHUNK_BYTES):
        data.write(part)
        if data.tell() > limit:
            raise too_large(limit)
    return data.getvalue()


def _cut(sock: socket.socket) -> None:
    # Not SSLSocket's own method, which would take the TLS state from under the reading thread.
    with suppress(OSError):
        socket.socket.shutdown(sock, socket.SHUT_RDWR)
