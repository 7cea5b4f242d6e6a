"""A request with the reply that it must get, the ways to send it, and what a check makes of it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fixturegen.checks.client import Client
from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError
from fixturegen.core.outcome import Outcome, failure
from fixturegen.core.tolerance import Mismatch, Precision
from fixturegen.protocols import protocol_named
from fixturegen.protocols.encoded import response_bytes
from fixturegen.protocols.expectation import BaseExpectation
from fixturegen.protocols.services.base import ServiceProtocol, is_service
from fixturegen.store.fixtures import Fixture
from fixturegen.tasks.expectation import ServiceExpectation
from fixturegen.transport.base import Reply, garbled, reply_limit
from fixturegen.transport.refusals import Blocked, refusal_fault, web_page_fault


@dataclass(frozen=True)
class Pattern:
    """What a wrong reply has in common with a known kind of fault."""

    cause: str = ""
    """The same words for every failure with this pattern."""
    detail: str = ""
    advice: str = ""
    rows: Sequence[int] = ()
    """Those of the case's provenance that are wrong. Empty if that is not known."""
    needs_others: bool = False
    """Whether it takes other cases to bring it about."""


@dataclass(frozen=True)
class Finding:
    """What a check found, before any [[xfail]] rule."""

    fixture: Fixture
    exchange: Exchange
    outcome: Outcome
    fault: FixturegenError | None = None
    compared: bool = False
    """Whether a reply of the model was compared with the right one."""
    pattern: Pattern = field(default_factory=Pattern)
    follows_failure: bool = False
    """Whether an earlier request of its sequence failed."""
    diagnosis: str | None = None
    check: str = ""
    """The name of a check whose result is about the whole model, and not one request."""
    beside: tuple[str, ...] = ()
    """The other models that it takes to bring a failure about."""
    expected: BaseExpectation | None = None
    """A service's, with what it saw, as its findings bear on each other."""

    @classmethod
    def failed(cls, fixture: Fixture, sent: Exchange, fault: FixturegenError) -> "Finding":
        return cls(fixture, sent, failure(f"{fixture.id}/{sent.request}", fault), fault)


class Call:
    """One good request, and what became of it so far. Threads may share it."""

    def __init__(self, client: Client, fixture: Fixture, sent: Exchange) -> None:
        self.client, self.fixture, self.exchange = client, fixture, sent
        self.id = f"{fixture.id}/{sent.request}"
        self._body: bytes | None = None
        self._expected: BaseExpectation | None = None
        self._last_right: object = None
        self.answered = self.compared = self.resent = False
        self.declined = ""
        """A note, if the server refused it as a healthy one may."""
        self.precision: Precision | None = None
        """The finest at which its first right reply passes."""
        self.seconds: list[float] = []
        """Of each right reply."""
        self.faults: list[FixturegenError] = []
        """The first, once for each wrong reply."""
        self.wrong_reply: Reply | None = None

    def fresh(self) -> "Call":
        return Call(self.client, self.fixture, self.exchange)

    @property
    def passed(self) -> bool:
        return bool(self.seconds) and not self.faults and not self.declined

    @property
    def expected(self) -> BaseExpectation:
        if self._expected is None:
            self._expected = expectation_of(self.fixture, self.exchange, self.client.config)
        return self._expected

    @property
    def reply_limit(self) -> int:
        return reply_limit(response_bytes(self.fixture, self.exchange.response or ""))

    def preload(self) -> None:
        """Hold both files. Otherwise only one is in memory at a time, which a large case needs."""
        with suppress(Fault):  # it comes again when the request is sent
            self._body = self._body or self.fixture.read(self.exchange.request)
            self._expected = self.expected

    def unload(self) -> None:
        self._body = self._expected = self._last_right = self.wrong_reply = None

    def encoding_of(self, reply: Reply) -> str:
        if self.client.address.is_grpc:
            return self.exchange.encoding
        form = protocol_named(self.exchange.format)
        return form.reply_encoding(reply.headers, self.exchange.encoding)

    def attempt(self, sequence_id: int) -> FixturegenError | None:
        """Send it once, and count the result."""
        reply = None
        try:
            body = self._body or self.fixture.read(self.exchange.request)
            limit = self.reply_limit
            reply = self.client.send(self.fixture, self.exchange, body, limit, sequence_id)
            self.resent |= reply.resent
            if not reply.refusal:
                del body
                self.answered = True
                self._judge(reply)
            elif excuse := self.expected.excuse(reply):
                self.declined = excuse
            else:
                raise refusal_fault(reply, len(body))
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

    def _judge(self, reply: Reply) -> None:
        expected, encoding = self.expected, self.encoding_of(reply)
        # The same bytes need no second look, which keeps the client out of the latencies.
        headers = [
            reply.headers.get(name)
            for name in protocol_named(self.exchange.format).decoding_headers
        ]
        if (seen := (reply.body, encoding, headers)) == self._last_right:
            return
        # A reply that has none of the outputs is not the model's, whatever its status.
        try:
            mismatches = expected.mismatches(reply.body, encoding, reply.headers)
        except ValueError as error:
            fault = garbled(self.client.address.quoted(error))
            if is_service(self.fixture):  # its API has been found, so the URL is right
                said = self.client.address.excerpt(reply.body)
                fault = Fault(fault.code, f"{fault.problem}: {said}", "See the server's log")
            if any(f'"{name}"' in str(error) for name in expected.names):
                raise fault from error
            raise web_page_fault(reply) or Blocked(*fault.args) from error
        if mismatches and all(_is_absent(name, mismatches) for name in expected.names):
            raise web_page_fault(reply) or Blocked(*mismatch_fault(expected, mismatches).args)
        self.compared = True
        if mismatches:
            raise mismatch_fault(expected, mismatches)
        if not self.seconds:
            self.precision = expected.finest_precision(reply.body, encoding, reply.headers)
        self._last_right = seen


def mismatch_fault(expected: BaseExpectation, mismatches: tuple[Mismatch, ...]) -> Fault:
    # A rule that cannot apply comes first, so that no [[xfail]] rule hides it.
    mismatches = tuple(sorted(mismatches, key=lambda m: m.code != "invalid-tolerance"))
    remedy = "Check which model the server runs, and how it maps the outputs"
    if mismatches[0].code == "invalid-tolerance":
        remedy = ""  # its message has one
    problem = "\n".join(mismatch.message for mismatch in mismatches[:20])
    if len(mismatches) > 20:
        problem += f"\n... and {len(mismatches) - 20:,} more outputs"
    return Fault(mismatches[0].code, problem, expected.remedy or remedy, mismatches)


def _is_absent(output: str, mismatches: Sequence[Mismatch]) -> bool:
    """In a server's own JSON, an output is a pointer, and goes with any field above it."""
    gone = (m.tensor for m in mismatches if m.code == "missing-output" or not m.tensor)
    return any(f"{output}/".startswith(f"{name}/") for name in gone)


Dialogue = Sequence[Call]
"""A unit's requests in one encoding."""


def calls_of(client: Client, fixture: Fixture, name: str) -> dict[str, Call]:
    """A fixture's good requests in one protocol, by file."""
    good = (sent for sent in client.carried(fixture) if sent.response and sent.format == name)
    return {sent.request: Call(client, fixture, sent) for sent in good}


def expectation_of(fixture: Fixture, sent: Exchange, config: Config) -> BaseExpectation:
    protocol = protocol_named(sent.format)
    if isinstance(protocol, ServiceProtocol):
        return ServiceExpectation(protocol, fixture, sent, config)
    return protocol.expectation(fixture, sent, config)


def play(dialogue: Dialogue) -> FixturegenError | None:
    """Send each in turn, under a new sequence id, and give the first one's fault.

    A wrong reply does not end it, as the server frees a sequence only after its last request.
    """
    if any(call.faults and call.faults[-1].code == "timeout" for call in dialogue):
        return dialogue[0].faults[-1] if dialogue[0].faults else None
    sequence_id, faults = dialogue[0].client.new_sequence_id(), []
    for call in dialogue:
        faults.append(fault := call.attempt(sequence_id))
        if isinstance(fault, EnvironmentFault):
            raise fault
        if fault and fault.code == "timeout":
            break
    return faults[0]


def at_once(jobs: Sequence[Callable[[], object]]) -> None:
    """Run each in a thread of its own, from the same moment. Raise the first one's error."""
    errors: list[BaseException] = []
    start = threading.Barrier(len(jobs))

    def run(job: Callable[[], object]) -> None:
        try:
            start.wait()
            job()
        except BaseException as error:
            errors.append(error)

    # Daemons: on Ctrl-C, closing the transport ends them.
    threads = [threading.Thread(target=run, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
