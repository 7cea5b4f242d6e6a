"""Talks to the server that is recorded, and repeats each request to see what changes."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec import Struct

from fixturegen.core.errors import Fault
from fixturegen.protocols.base import Query, Said
from fixturegen.transport.address import Address
from fixturegen.transport.base import GATEWAY_ERRORS, Reply, garbled
from fixturegen.transport.pacing import transport_to, wait_for
from fixturegen.transport.refusals import Blocked, is_about_size, refusal_fault

Content = TypeVar("Content")

REPLY_BYTES = 256 * 2**20
ROUNDS = 5
_PAUSE_SECONDS = 1.1  # before the second round, so that a clock in whole seconds moves


def _refused(reply: Reply, sent_bytes: int) -> Fault:
    """Replay knows its requests to be good, and its remedies name flags that `record` lacks."""
    fault = refusal_fault(reply, sent_bytes)
    if isinstance(fault, Blocked) or is_about_size(reply):
        return fault
    remedy = "Check the URL, the model's name and the request, and see the server's log"
    return Fault(fault.code, f"the server refused: {reply.refusal}", remedy)


class Client:
    def __init__(self, address: Address) -> None:
        self.address = address
        self._transport = transport_to(address)

    def close(self) -> None:
        self._transport.close()

    def _send(self, route: str, body: bytes | None, headers: Mapping[str, str]) -> Reply:
        seconds = self.address.connection.timeout
        try:
            return self._transport.send(route, body, headers, REPLY_BYTES, seconds)
        except Fault as fault:
            if fault.code != "reply-too-large":
                raise
            problem = f"the reply is over {REPLY_BYTES >> 20} MiB, the limit for a recording"
            raise Fault(fault.code, problem, "Ask for less at once") from fault

    def answer(self, route: str, body: bytes, headers: Mapping[str, str]) -> "Timed[Reply]":
        """Raise a Fault for anything but an answer."""
        reply = self._send(route, body, headers)
        if reply.refusal:
            raise _refused(reply, len(body))
        return Timed(reply, time.time() - reply.seconds, reply.seconds)

    def query(self, query: Query[Said], *, post: bool = False) -> Said:
        reply = self._send(query.path, query.body if post or self.address.is_grpc else None, {})
        try:
            return query.read(reply.status, reply.body)
        except ValueError as error:
            raise _refused(reply, 0) if reply.refusal else self.garbled(error) from error

    def garbled(self, error: Exception) -> Fault:
        return garbled(self.address.quoted(error))

    def is_loading(self, route: str, body: bytes, headers: Mapping[str, str]) -> bool:
        """For a server that has no route to say so."""
        return self._send(route, body, headers).status in GATEWAY_ERRORS

    def wait(
        self,
        seconds: float,
        ready: Query[bool | None] | None,
        is_loading: Callable[[], bool] = lambda: False,
    ) -> None:
        """Raise EnvironmentFault if it is not up in time."""

        def is_ready(_: float) -> bool:
            self._transport.reach()
            with suppress(Fault):
                return not seconds or (
                    self.query(ready) is not False if ready else not is_loading()
                )
            return False

        wait_for(is_ready, self.address, seconds)


class Timed(Struct, Generic[Content], frozen=True):
    """An answer, and when it was asked for."""

    content: Content
    sent: float
    """In seconds since 1970."""
    seconds: float
    """Until the reply had come."""


def ask_repeatedly(
    cases: Iterable[str],
    ask: Callable[[str], Timed[Content]],
    round_done: Callable[[], None] = lambda: None,
) -> tuple[dict[str, list[Timed[Content]]], dict[str, Fault]]:
    """The answers by case, and the fault of each case that failed even once."""
    answers: dict[str, list[Timed[Content]]] = {case: [] for case in cases}
    faults = {}
    for number in range(ROUNDS):
        for case in list(answers):
            if number == 1:
                first = answers[case][0]
                time.sleep(max(0, first.sent + first.seconds + _PAUSE_SECONDS - time.time()))
            try:
                answers[case].append(ask(case))
            except Fault as fault:
                faults[case] = fault
                del answers[case]
        round_done()
    return answers, faults
