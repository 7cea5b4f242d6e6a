"""What the server offers of one protocol, and why it refuses, whichever transport asks."""

import json
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fixturegen.core.case import ServedName
from fixturegen.core.errors import FixturegenError
from fixturegen.protocols.base import Body, Headers
from fixturegen.tensors.spans import whole

log = logging.getLogger("fixturegen.serve")
_TEXT_BYTES = 2000  # percent-encoded, this still fits gRPC's 8 KiB of trailers


class Refusal(Exception):
    """`status` is HTTP's."""

    def __init__(self, status: int, code: str, problem: str, remedy: str = "") -> None:
        text = f"[{code}] {problem}" + (f". {remedy}" if remedy else "")
        cut = text.encode("utf-8", "backslashreplace")[:_TEXT_BYTES]
        super().__init__(cut.decode("utf-8", "ignore"))
        self.status = status


def invalid(problem: str, remedy: str = "") -> Refusal:
    return Refusal(400, "invalid-request", problem, remedy)


def refusal_for(error: Exception) -> Refusal:
    """Whatever one request raises, the server answers it and goes on."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, FixturegenError):
        return Refusal(500, error.code, error.problem, error.remedy)
    log.info("a request failed", exc_info=error)
    remedy = "Serve with -v, and report the traceback"
    return Refusal(500, "internal-error", f"{type(error).__name__}: {error}", remedy)


class Call(NamedTuple):
    body: bytes
    headers: Headers
    model: ServedName | None = None
    """From the `{name}` and `{version}` of an HTTP route."""
    path: str = ""
    """As it was sent, with its query."""


Handler = Callable[[Call], Body]


class Api:
    prefix = "/"
    """A path that no route has is refused by the first API with the longest such prefix."""

    def routes(self) -> Mapping[tuple[str, str], Handler]:
        """By HTTP method and path."""
        return {}

    def methods(self) -> Mapping[str, Handler]:
        """By gRPC method."""
        return {}

    def reply_headers(self, headers: Headers) -> dict[str, str]:
        """For every reply to a request with these, even a refusal."""
        return {}

    def error(self, refusal: Refusal, path: str) -> dict[str, Any]:
        return {"error": str(refusal)}


def as_json(document: object) -> Body:
    return [json.dumps(document).encode()], {"Content-Type": "application/json; charset=utf-8"}


def joined(body: Body) -> bytes:
    return b"".join(map(whole, body[0]))
