"""Sends a fixture's requests to one address, and asks the server about itself."""

import itertools
import secrets
from contextlib import suppress

from fixturegen.config.lookup import Config, merged
from fixturegen.core.case import Exchange, ServedName
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.secrets import with_variables
from fixturegen.core.structs import replace
from fixturegen.protocols import protocol_named
from fixturegen.protocols.base import Answer, Query
from fixturegen.protocols.encoded import response_bytes
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.transport.address import Address
from fixturegen.transport.base import Reply, reply_limit
from fixturegen.transport.pacing import transport_to

PROBE_SECONDS = 5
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
        self._tried: dict[object, Reply | Fault] = {}
        # From a random start, so that runs that share a server do not share a sequence.
        self._sequence_ids = itertools.count(secrets.randbelow(_LAST_ID))

    def new_sequence_id(self) -> int:
        return next(self._sequence_ids) % _LAST_ID + 1

    def send(
        self, fixture: Fixture, sent: Exchange, body: bytes, limit: int, sequence_id: int
    ) -> Reply:
        if self._tried and (tried := self._tried.pop(_key(fixture, sent, body), None)):
            if isinstance(tried, Fault):
                raise tried
            return tried
        form = protocol_named(sent.format)
        if (model := served_as(self.config, fixture)) != manifest_of(fixture).served_as:
            body, sent = form.renamed(body, sent, model)
        if record_of(fixture).turn:
            body, sent = form.in_sequence(body, sent, sequence_id)
        if not form.carries_tensors:
            body = with_variables(body)
        route, headers = sent.http_path, sent.headers
        if self.address.is_grpc:
            route, headers = sent.grpc_method, dict(form.grpc_metadata(sent))
        reply = self.transport.send(route or "", body, headers, limit, self._timeout)
        if not reply.refusal:
            self.answered.add((sent.format, sent.encoding))
        return reply

    def trial(self, fixture: Fixture, sent: Exchange, final: bool = True) -> Reply | None:
        """Send a good request to learn about the server.

        Its reply is kept for the check of that request, as a server's first may be its only wrong
        one. Unless it is `final`, a refusal is not kept.
        """
        got: Reply | Fault
        limit = reply_limit(response_bytes(fixture, sent.response or ""))
        body = fixture.read(sent.request)
        try:
            got = self.send(fixture, sent, body, limit, self.new_sequence_id())
        except Fault as fault:
            got = fault
        reply = got if isinstance(got, Reply) else None
        if not record_of(fixture).turn and (final or (reply and not reply.refusal)):
            self._tried[_key(fixture, sent, body)] = got
        return reply

    def poll(self, query: Query[Answer], seconds: float) -> Answer:
        reply = self._get(query, seconds)
        return query.read(reply.status, reply.body)

    def ask(self, query: Query[Answer] | None) -> Answer | None:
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

    def _get(self, query: Query[Answer], seconds: float) -> Reply:
        body = query.body if self.address.is_grpc else None
        return self.transport.send(query.path, body, {}, reply_limit(0), seconds)


def _key(fixture: Fixture, sent: Exchange, body: bytes) -> object:
    return fixture.path, sent.request, hash(body)
