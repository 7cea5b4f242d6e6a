"""What HTTP and gRPC have in common.

A transport raises EnvironmentFault if it cannot reach the server, and Fault for a broken reply.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.limits import MESSAGE_BYTES

GATEWAY_ERRORS = (502, 503, 504)
_REPLY_BYTES = 16 * 2**20
_REPLY_GROWTH = 32  # pretty-printed JSON against packed bytes


@dataclass(frozen=True)
class Reply:
    seconds: float
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Those of an HTTP reply, with names in lower case."""
    refusal: str | None = None
    """The status and the server's words, unless it answered the request."""
    status: int | str = 200
    resent: bool = False
    """Whether the server closed a kept connection on the first attempt."""


class Transport(Protocol):
    def send(
        self, route: str, body: bytes | None, headers: Mapping[str, str], limit: int, seconds: float
    ) -> Reply:
        """`route` is a gRPC method, or an HTTP path, which is fetched with GET if there is no body.

        `limit` is the size past which a reply is not read.
        """

    def reach(self) -> None:
        """Raise EnvironmentFault unless the server takes connections."""

    def close(self) -> None:
        """End the connections, and any request in flight."""


def reply_limit(stored_bytes: int) -> int:
    # A power of two, as gRPC needs a channel for each limit.
    return min(
        MESSAGE_BYTES, 1 << (max(_REPLY_BYTES, stored_bytes * _REPLY_GROWTH) - 1).bit_length()
    )


def too_large(limit: int) -> Fault:
    problem = f"the reply has over {limit:,} bytes, far more than the stored response"
    remedy = "This limit is fixturegen's, and follows from the stored response: no setting raises "
    remedy += "it. Check which model the server runs under this name"
    return Fault("reply-too-large", problem, remedy)


def timed_out(seconds: float) -> Fault:
    problem = f"no complete reply came within {seconds:g} s"
    return Fault("timeout", problem, "See the server's log, or raise --timeout")


def garbled(cause: str) -> Fault:
    remedy = "Check that the URL's scheme and port are those of this protocol"
    return Fault("invalid-reply", f"the reply cannot be decoded: {cause}", remedy)


TIMEOUT = 60.0
MAX_SECONDS = 86_400
FLAGS = ("ca_file", "cert_file", "key_file", "authority", "timeout")
"""The fields that are a flag's value as it stands, and hold no secret."""


@dataclass(frozen=True)
class Connection:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | None = None
    timeout: float = TIMEOUT
    authority: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        require_range("timeout", self.timeout, 0.001, MAX_SECONDS)


def require_range(flag: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise invalid(f"--{flag} is {value}", f"Give a number from {low} to {high:,}")


def invalid(problem: str, remedy: str) -> UsageError:
    return UsageError("invalid-option", problem, remedy)
