"""Sends a good request, and checks its reply."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from fixturegen.clients.redaction import SHORTEST_SECRET, without_cut_secrets
from fixturegen.clients.refusals import refusal_fault, web_page_fault
from fixturegen.clients.transport import Reply, garbled
from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError
from fixturegen.core.mismatch import Mismatch
from fixturegen.formats.expectation import Expectation
from fixturegen.replaying.judge import expectation_of, mismatch_fault
from fixturegen.replaying.server import Server, limit_for
from fixturegen.store.fixtures import Fixture


class GoodRequest:
    """One stored request, and what became of it so far. Threads may share it."""

    def __init__(self, server: Server, fixture: Fixture, sent: Exchange, config: Config) -> None:
        self._server, self.fixture, self.exchange, self._config = server, fixture, sent, config
        self._body: bytes | None = None
        self._expected: Expectation | None = None
        self._last_right: object = None
        self.answered = self.checked = self.passed = self.resent = False
        self.seconds: list[float] = []
        """Of each right reply."""
        self.faults: list[FixturegenError] = []
        """The first, once for each wrong reply."""
        self.wrong_reply: Reply | None = None

    @property
    def expected(self) -> Expectation:
        if self._expected is None:
            self._expected = expectation_of(self.fixture, self.exchange, self._config)
        return self._expected

    def preload(self) -> None:
        """Hold both files. Otherwise only one is in memory at a time, which a large case needs."""
        with suppress(Fault):  # it comes again when the request is sent
            self._body, self._expected = self.fixture.read(self.exchange.request), self.expected

    def unload(self) -> None:
        self._body = self._expected = self._last_right = self.wrong_reply = None

    @cached_property
    def limit(self) -> int:
        return limit_for(self.fixture, self.exchange)

    @property
    def is_hopeless(self) -> bool:
        """Whether more attempts would only take time."""
        return bool(self.faults) and (self.faults[-1].code == "timeout" or not self.answered)

    def encoding_of(self, reply: Reply) -> str:
        if self._server.address.is_grpc:
            return self.exchange.encoding
        return self.expected.format.reply_encoding(reply.headers, self.exchange.encoding)

    def attempt(self, sequence_id: int) -> FixturegenError | None:
        """Send it once, and count the result."""
        reply = None
        try:
            body = self._body or self.fixture.read(self.exchange.request)
            reply = self._server.send(self.fixture, self.exchange, body, self.limit, sequence_id)
            self.resent |= reply.resent
            if reply.refusal:
                raise refusal_fault(reply, len(body))
            del body
            self.answered = True
            self._check(reply)
        except (Fault, EnvironmentFault) as fault:
            # Its frames hold the request and the reply.
            fault.__traceback__ = fault.__cause__ = fault.__context__ = None
            if not self.faults:
                self.wrong_reply = reply
            is_final = fault.code == "timeout" or isinstance(fault, EnvironmentFault)
            self.faults.append(fault if is_final or not self.faults else self.faults[-1])
            return fault
        self.seconds.append(reply.seconds)
        return None

    def _check(self, reply: Reply) -> None:
        expected, encoding = self.expected, self.encoding_of(reply)
        # The same bytes need no second look, which keeps the client out of the latencies.
        headers = [reply.headers.get(name) for name in expected.format.decoding_headers]
        if (seen := (reply.body, encoding, headers)) == self._last_right:
            return
        try:
            mismatches = expected.mismatches(reply.body, encoding, reply.headers)
        except ValueError as error:
            raise web_page_fault(reply) or garbled(self._server.address.quoted(error)) from error
        if mismatches and (page := web_page_fault(reply)):  # protobuf parses much that is not
            raise page
        self.checked = True
        if mismatches:
            raise mismatch_fault(expected, tuple(map(self._redacted, mismatches)))
        self._last_right = seen

    def _redacted(self, mismatch: Mismatch) -> Mismatch:
        def hide(text: str) -> str:
            address = self._server.address
            return without_cut_secrets(address.redacted(text, SHORTEST_SECRET), address.secrets)

        samples = tuple(replace(sample, actual=hide(sample.actual)) for sample in mismatch.samples)
        tensor, message = hide(mismatch.tensor), hide(mismatch.message)
        return replace(mismatch, tensor=tensor, message=message, samples=samples)


Dialogue = Sequence[GoodRequest]
"""A unit's requests in one encoding."""


def play(dialogue: Dialogue, server: Server) -> FixturegenError | None:
    """Send each in turn, under a new id, and give the first one's fault.

    A wrong reply does not end it, as the server frees a sequence only after its last request.
    """
    sequence_id, faults = server.new_sequence_id(), []
    for request in dialogue:
        faults.append(fault := request.attempt(sequence_id))
        if isinstance(fault, EnvironmentFault):
            raise fault
        if fault and fault.code == "timeout":
            break
    return faults[0]
