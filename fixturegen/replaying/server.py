"""A server under test: whether it is ready, and which encodings it takes."""

import itertools
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from fixturegen.clients.address import Address
from fixturegen.clients.transport import Reply, reply_limit, transport_to
from fixturegen.clients.waiting import wait_for
from fixturegen.core.case import Exchange, ServedName
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.signature import Signature
from fixturegen.formats import NAMES, format_named
from fixturegen.formats.base import GATEWAY_ERRORS, Answer, Query
from fixturegen.replaying.judge import format_of
from fixturegen.replaying.selection import Selection
from fixturegen.replaying.units import Unit
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.store.hashing import stamp_of

_PROBE_SECONDS = 5
_ENCODING_PROBES = 8
_LAST_ID = 2**31 - 1  # a model may take its sequence's id as an int32
_Loading = dict[ServedName, tuple[Query[bool | None], Fixture, Exchange]]


def limit_for(fixture: Fixture, sent: Exchange) -> int:
    """The size past which a reply to this good request is not read."""
    return reply_limit(stamp_of(str(fixture.path / (sent.response or "")))[0])


class Server:
    def __init__(self, selection: Selection, address: Address, units: Sequence[Unit]) -> None:
        self.address, self._served_as, self._config = address, selection.served_as, selection.config
        self.transport, self._timeout = transport_to(address), address.connection.timeout
        pairs = ((u.fixtures[0], sent[0]) for u in units for sent in selection.good_exchanges(u))
        self._good = [(f, sent) for f, sent in pairs if sent.format in NAMES]
        self._takes: dict[tuple[str, str], bool] = {}
        self._metadata: dict[tuple[str, ServedName], Signature | None] = {}
        # From a random start, so that runs that share a server do not share a sequence.
        self._sequence_ids = itertools.count(secrets.randbelow(_LAST_ID))

    def new_sequence_id(self) -> int:
        return next(self._sequence_ids) % _LAST_ID + 1

    def send(
        self, fixture: Fixture, sent: Exchange, body: bytes, limit: int, sequence_id: int
    ) -> Reply:
        codec = format_of(fixture, sent)
        if (model := self._served_as(fixture)) != manifest_of(fixture).served_as:
            body, sent = codec.renamed(body, sent, model)
        if record_of(fixture).turn:
            body, sent = codec.in_sequence(body, sent, sequence_id)
        route, headers = sent.http_path, sent.headers
        if self.address.is_grpc:
            route, headers = sent.grpc_method, dict(codec.grpc_metadata(sent))
        reply = self.transport.send(route or "", body, headers, limit, self._timeout)
        if not reply.refusal:
            self._takes[sent.format, sent.encoding] = True
        return reply

    def ask(self, query: Query[Answer] | None, seconds: float) -> Answer | None:
        if query is None:
            return None
        body = query.body if self.address.is_grpc else None
        reply = self.transport.send(query.path, body, {}, reply_limit(0), seconds)
        return query.read(reply.status, reply.body)

    def metadata(self, fixture: Fixture, sent: Exchange) -> Signature | None:
        """What it declares of this fixture's model, if anything."""
        if (key := (sent.format, self._served_as(fixture))) not in self._metadata:
            self._metadata[key] = None
            query = format_named(sent.format).metadata(key[1], self.address.is_grpc)
            with suppress(Fault, EnvironmentFault, ValueError):
                self._metadata[key] = self.ask(query, min(self._timeout, _PROBE_SECONDS))
        return self._metadata[key]

    def takes_encoding(self, sent: Exchange) -> bool:
        """KServe takes the binary extension without declaring it, so some requests are tried."""
        if (key := (sent.format, sent.encoding)) not in self._takes:
            query = format_named(sent.format).declared_encodings(self.address.is_grpc)
            alike = {f.model: (f, e) for f, e in self._good if (e.format, e.encoding) == key}
            declared = False
            with suppress(Fault, ValueError):
                declared = sent.encoding in (self.ask(query, self._timeout) or ())
            self._takes[key] = declared or any(
                self._answers(*pair) for pair in list(alike.values())[:_ENCODING_PROBES]
            )
        return self._takes[key]

    def wait(self, seconds: float, watch: Callable[[], None] = lambda: None) -> None:
        """Raise EnvironmentFault if it is not up in time. `watch` may raise to end the wait."""
        if not seconds:
            self.transport.reach()
            return
        probes, loading = self._probes()
        models, up_in_part = len(loading), False

        def is_ready(left: float) -> bool:
            nonlocal up_in_part
            self.transport.reach()
            ready = self._poll(probes, loading, min(_PROBE_SECONDS, max(left, 1)))
            up_in_part = ready or len(loading) < models
            if not probes:
                return not self._is_loading()
            return ready is None or (ready and not loading)

        try:
            wait_for(is_ready, self.address, seconds, watch)
        except EnvironmentFault as fault:
            # The models that are still missing then fail one by one, in the server's words.
            if fault.code != "not-ready":
                raise
            if not up_in_part:
                asked = "".join(f"\nIt was asked at {query.path}" for query in probes[:3])
                raise EnvironmentFault(fault.code, fault.problem + asked, fault.remedy) from None

    def _probes(self) -> tuple[list[Query[bool | None]], _Loading]:
        """Those for the server and for each model. A format that has both speaks for all."""
        grpc, loading = self.address.is_grpc, _Loading()
        for fixture, sent in self._good:
            model = self._served_as(fixture)
            if query := format_named(sent.format).model_ready(model, grpc):
                loading[model] = query, fixture, sent
        queries = (
            format_named(sent.format).server_ready(grpc, self._layout(fixture, sent))
            for *_, fixture, sent in loading.values() or self._good
        )
        return list({query.path: query for query in queries if query}.values()), loading

    def _layout(self, fixture: Fixture, sent: Exchange) -> Any:
        """An [[endpoint]] rule's `ready` wins over the stored one."""
        paths = [rule.ready for rule in self._config.endpoint_rules(fixture.model) if rule.ready]
        return {"ready": paths[-1]} if paths else record_of(fixture).layout.get(sent.format)

    def _is_loading(self) -> bool:
        """A server with its own JSON may have no route to say so, but answers 503 meanwhile."""
        own = (pair for pair in self._good if format_named(pair[1].format).uses_endpoints)
        reply = (pair := next(own, None)) and self._trial(*pair)
        return reply is not None and reply.status in GATEWAY_ERRORS

    def _poll(
        self, probes: list[Query[bool | None]], loading: _Loading, seconds: float
    ) -> bool | None:
        """The server's readiness. Models that are ready leave `loading`."""
        try:
            answers = {self.ask(query, seconds) for query in probes} - {None}
            ready = all(answers) if answers else None
            # MLServer is "ready" before it has begun to load, and knows no model until then.
            for model, (query, fixture, sent) in list(loading.items()) if answers else ():
                state = self.ask(query, seconds)
                if state or (state is None and ready and self._answers(fixture, sent)):
                    del loading[model]
        except (Fault, ValueError):
            return False
        return ready

    def _answers(self, fixture: Fixture, exchange: Exchange) -> bool:
        return (reply := self._trial(fixture, exchange)) is not None and not reply.refusal

    def _trial(self, fixture: Fixture, exchange: Exchange) -> Reply | None:
        with suppress(Fault):
            limit, body = limit_for(fixture, exchange), fixture.read(exchange.request)
            return self.send(fixture, exchange, body, limit, self.new_sequence_id())
        return None
