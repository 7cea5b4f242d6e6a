"""Keeps to a server's rate limit: waits as it asks, sends again, and then goes more slowly."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from fixturegen.core.errors import EnvironmentFault
from fixturegen.transport.address import Address
from fixturegen.transport.base import Reply, Transport
from fixturegen.transport.http import HttpTransport
from fixturegen.transport.refusals import is_about_size

_FIRST_GAP, _LONGEST_GAP = 0.1, 5.0
_RECOVERY = 0.9


def transport_to(address: Address) -> Transport:
    if not address.is_grpc:
        return _Paced(HttpTransport(address), address.connection.timeout)
    from fixturegen.transport.grpc import GrpcTransport  # grpc is slow to import

    return _Paced(GrpcTransport(address), address.connection.timeout)


class _Paced:
    """`patience` is how long it waits, in all, for a server that answers nothing meanwhile."""

    def __init__(self, inner: Transport, patience: float) -> None:
        self._inner, self._patience = inner, patience
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._gap = self._next = 0.0
        self._limited_since: float | None = None

    def send(
        self, route: str, body: bytes | None, headers: Mapping[str, str], limit: int, seconds: float
    ) -> Reply:
        while True:
            self._closed.wait(self._turn())
            reply = self._inner.send(route, body, headers, limit, seconds)
            if self._closed.is_set() or not self._must_retry(reply):
                return reply

    def _turn(self) -> float:
        with self._lock:
            now = time.monotonic()
            start = max(now, self._next)
            self._next = start + self._gap
        return start - now

    def _must_retry(self, reply: Reply) -> bool:
        asked = _retry_after(reply)
        limited = reply.status in (429, "RESOURCE_EXHAUSTED") and not is_about_size(reply)
        with self._lock:
            if not limited and not (reply.status == 503 and asked is not None):
                self._gap = self._gap * _RECOVERY if self._gap > _FIRST_GAP / 10 else 0
                self._limited_since = None if not reply.refusal else self._limited_since
                return False
            now, gap = time.monotonic(), min(max(2 * self._gap, _FIRST_GAP), _LONGEST_GAP)
            self._limited_since = self._limited_since or now
            if (resume := now + max(asked or 0, gap)) > self._limited_since + self._patience:
                self._gap = self._next = 0  # slowing down has not helped
                return False
            self._gap, self._next = gap, max(self._next, resume)
        return True

    def reach(self) -> None:
        self._inner.reach()

    def close(self) -> None:
        self._closed.set()
        self._inner.close()


def _retry_after(reply: Reply) -> float | None:
    with suppress(KeyError, InvalidHeader):
        return Retry().parse_retry_after(reply.headers["retry-after"])
    return None


_POLL_SECONDS = 0.1


def wait_for(
    is_ready: Callable[[float], bool],
    address: Address,
    seconds: float,
    watch: Callable[[], None] = lambda: None,
) -> None:
    """Raise EnvironmentFault if it is not up in time.

    `is_ready` is given the seconds that are left. `watch` may raise to end the wait.
    """
    deadline = time.monotonic() + seconds
    while True:
        watch()
        try:
            if is_ready(deadline - time.monotonic()):
                return
            problem = f"{address} is still not ready after {seconds:g} s"
            raise EnvironmentFault("not-ready", problem, "See its log, or raise --wait")
        except EnvironmentFault as fault:
            untrusted = fault.code == "tls-failed" and "verif" in fault.problem.lower()
            if untrusted or time.monotonic() >= deadline:
                raise
        time.sleep(_POLL_SECONDS)
