"""Sends a fixture's requests to one address, and asks the server about itself."""

import itertools
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from fixturegen.config.lookup import Config, merged
from fixturegen.core.case import Exchange, ServedName
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.structs import replace
from fixturegen.protocols import protocol_named
from fixturegen.protocols.base import Query, Said
from fixturegen.protocols.encoded import response_bytes
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.transport.address import Address
from fixturegen.transport.base import Reply, reply_limit
from fixturegen.transport.pacing import transport_to

PROBE_SECONDS = 5
Keep = Literal["any", "answer"] | None
"""Which reply to a trial is kept for that request's check: a first may be the only wrong one."""
_LAST_ID = 2**31 - 1  # a model may take its sequence's id as an int32


def served_as(config: Config, fixture: Fixture) -> ServedName:
    stored = manifest_of(fixture).served_as
    name = merged(config.model_rules(fixture.model)).served_as
    return replace(stored, name=name) if name else stored


class Client:
    def __init__(self, address: Address, config: Config) -> None:
        self.address, self.config = address, config
        self.transport, self._timeout = transport_to(address), address.connection.timeout
        self.answered: set[tuple[str, str]] = set()
        """The formats and encodings in which the server has answered a request."""
        self._asked: dict[tuple[str, bytes], Reply | None] = {}
        self._kept: dict[object, Reply | Fault] = {}
        # From a random start, so that runs that share a server do not share a sequence.
        self._sequence_ids = itertools.count(secrets.randbelow(_LAST_ID))

    def carried(self, fixture: Fixture) -> list[Exchange]:
        """Its requests that this transport takes."""
        grpc = self.address.is_grpc
        return [
            e for e in fixture.exchanges if (e.grpc_method if grpc else e.http_path) is not None
        ]

    def new_sequence_id(self) -> int:
        return next(self._sequence_ids) % _LAST_ID + 1

    def send(
        self,
        fixture: Fixture,
        sent: Exchange,
        body: bytes,
        limit: int,
        sequence_id: int,
        keep: Keep = None,
    ) -> Reply:
        form = protocol_named(sent.format)
        if (model := served_as(self.config, fixture)) != manifest_of(fixture).served_as:
            body, sent = form.renamed(body, sent, model)
        if record_of(fixture).turn:
            body, sent = form.in_sequence(body, sent, sequence_id)
        body = form.outgoing(body, sent)
        route, headers = sent.http_path, sent.headers
        if self.address.is_grpc:
            route, headers = sent.grpc_method, dict(form.grpc_metadata(sent))
        reply = self._post(route or "", body, headers, limit, keep)
        if not reply.refusal:
            self.answered.add((sent.format, sent.encoding))
        return reply

    def _post(
        self, route: str, body: bytes, headers: Mapping[str, str], limit: int, keep: Keep
    ) -> Reply:
        key = (route, hash(body), *headers.values()) if keep or self._kept else None
        got = self._kept.pop(key, None)
        try:
            got = got or self.transport.send(route, body, headers, limit, self._timeout)
        except Fault as fault:
            got = fault
        if keep == "any" or (keep and isinstance(got, Reply) and not got.refusal):
            self._kept[key] = got
        if isinstance(got, Fault):
            raise got
        return got

    def trial(self, fixture: Fixture, sent: Exchange, keep: Keep = "any") -> Reply | None:
        """Send a good request to learn about the server."""
        limit = reply_limit(response_bytes(fixture, sent.response or ""))
        body, keep = fixture.read(sent.request), None if record_of(fixture).turn else keep
        with suppress(Fault):
            return self.send(fixture, sent, body, limit, self.new_sequence_id(), keep)
        return None

    def try_route(self, route: str, body: bytes, headers: Mapping[str, str]) -> Reply | None:
        with suppress(Fault):
            return self._post(route, body, headers, reply_limit(0), "any")
        return None

    def poll(self, query: Query[Said], seconds: float) -> Said:
        reply = self._get(query, seconds)
        return query.read(reply.status, reply.body)

    def ask(self, query: Query[Said] | None) -> Said | None:
        """What the server says of itself, if anything. Each question is put once."""
        if query is None:
            return None
        if (key := (query.path, query.body)) not in self._asked:
            self._asked[key] = None
            with suppress(Fault, EnvironmentFault):
                self._asked[key] = self._get(query, min(self._timeout, PROBE_SECONDS))
        with suppress(ValueError):
            return query.read(reply.status, reply.body) if (reply := self._asked[key]) else None
        return None

    def _get(self, query: Query[Said], seconds: float) -> Reply:
        body = query.body if self.address.is_grpc else None
        return self.transport.send(query.path, body, {}, reply_limit(0), seconds)
