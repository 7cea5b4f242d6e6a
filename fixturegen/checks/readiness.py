"""Waits until a server and its models say that they are ready."""

from collections.abc import Callable
from typing import Any

from fixturegen.checks.calls import calls_of
from fixturegen.checks.client import PROBE_SECONDS, served_as
from fixturegen.checks.server import Server
from fixturegen.core.case import Exchange
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.protocols import SERVICES, protocol_named
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.transport.base import GATEWAY_ERRORS
from fixturegen.transport.pacing import wait_for


def wait_until_ready(
    server: Server, seconds: float, watch: Callable[[], None] = lambda: None
) -> None:
    """Raise EnvironmentFault if it is not up in time. `watch` may raise to end the wait."""
    client = server.client
    if not seconds:
        client.transport.reach()
        return
    protocols = [_Readiness(server, name) for name in server.candidates]
    # One that tells of each model speaks for all.
    protocols.sort(key=lambda protocol: not protocol.loading)

    def is_ready(left: float) -> bool:
        client.transport.reach()
        states = (protocol.poll(min(PROBE_SECONDS, max(left, 1))) for protocol in protocols)
        return next((state for state in states if state is not None), True)

    try:
        wait_for(is_ready, client.address, seconds, watch)
    except EnvironmentFault as fault:
        # The models that are still missing then fail one by one, in the server's words.
        if fault.code != "not-ready":
            raise
        if not any(protocol.is_up_in_part for protocol in protocols):
            asked = [query.path for protocol in protocols for query in protocol.probes][:3]
            problem = fault.problem + "".join(f"\nIt was asked at {path}" for path in asked)
            raise EnvironmentFault(fault.code, problem, fault.remedy) from None


class _Readiness:
    """As one protocol tells it."""

    def __init__(self, server: Server, name: str) -> None:
        self._server, self._form, client = server, protocol_named(name), server.client
        units = server.units if name in SERVICES else server.tensors.units
        grpc, firsts = (
            client.address.is_grpc,
            {unit.folder: unit.fixtures[0] for unit in units[::-1]},
        )
        probes = (self._form.server_ready(grpc, self._layout(f)) for f in firsts.values())
        self.probes = list({query.path: query for query in probes if query}.values())
        models = (
            (f, self._form.model_ready(served_as(client.config, f), grpc)) for f in firsts.values()
        )
        self.loading = {fixture: query for fixture, query in models if query}
        self.is_up_in_part = False

    def _layout(self, fixture: Fixture) -> Any:
        """An [[endpoint]] rule's `ready` wins over the stored one."""
        rules = self._server.client.config.endpoint_rules(fixture.model)
        paths = [rule.ready for rule in rules if rule.ready]
        return {"ready": paths[-1]} if paths else record_of(fixture).layout.get(self._form.name)

    def poll(self, seconds: float) -> bool | None:
        """None if the server has no such routes."""
        client = self._server.client
        if not self.probes and not self._form.carries_tensors:
            # A server with its own JSON may have no route to say so, but answers 503 meanwhile.
            first = next(self._server.tensors.first_requests(self._form.name), None)
            return None if not first else self._status(*first) not in GATEWAY_ERRORS
        try:
            if not (answers := {client.poll(query, seconds) for query in self.probes} - {None}):
                return None
            self.is_up_in_part |= (ready := all(answers))
            # MLServer is "ready" before it has begun to load, and knows no model until then.
            for fixture, query in list(self.loading.items()):
                state = client.poll(query, seconds)
                if state or (state is None and ready and self._answers(fixture)):
                    del self.loading[fixture]
                    self.is_up_in_part = True
        except (Fault, ValueError):
            return False
        return ready and not self.loading

    def _answers(self, fixture: Fixture) -> bool:
        own = self._server.tensors.in_format(fixture, self._form.name)
        calls = calls_of(self._server.client, own, self._form.name).values() if own else ()
        return any(self._status(call.fixture, call.exchange) == 200 for call in calls)

    def _status(self, fixture: Fixture, sent: Exchange) -> int | str | None:
        reply = self._server.client.trial(fixture, sent, "answer")
        return reply.status if reply else None
