"""Replays one fixture: an outcome for each of its requests."""

from collections.abc import Iterator

from fixturegen.clients.redaction import SHORTEST_SECRET
from fixturegen.clients.refusals import unavailable_fault
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.outcome import Outcome, expecting_failure, failure
from fixturegen.formats import format_named
from fixturegen.formats.base import GATEWAY_ERRORS
from fixturegen.replaying.good_request import GoodRequest
from fixturegen.replaying.selection import Selection
from fixturegen.replaying.server import Server
from fixturegen.store.fixtures import Fixture

# Faults of the tree or of the way to the server. No xfail rule covers them.
_NOT_THE_MODEL = ("altered", "unreadable", "invalid-manifest", "newer-format", "unavailable")
# How servers answer a body that they cannot parse.
_NOT_UNDERSTOOD = (400, 415, 422, 500, 501)
_RESENT = "a request was sent again, as the server closed a kept connection without a reply"


def replay_fixture(selection: Selection, server: Server, fixture: Fixture) -> Iterator[Outcome]:
    """If the server goes away, that request fails, and then EnvironmentFault is raised."""
    goods: dict[tuple[str, str], GoodRequest] = {}
    for sent in selection.exchanges(fixture):
        outcome_id, key, gone = f"{fixture.id}/{sent.request}", (sent.format, sent.encoding), None
        try:
            if sent.response:
                goods[key] = GoodRequest(server, fixture, sent, selection.config)
                outcome = _good(outcome_id, selection, server, goods[key])
                outcome = replace(outcome, warnings=(_RESENT,) if goods[key].resent else ())
            else:
                outcome = _bad(outcome_id, server, sent, fixture.read(sent.request), goods.get(key))
        except Fault as fault:
            outcome = failure(outcome_id, fault)
        except EnvironmentFault as fault:
            outcome, gone = (
                failure(outcome_id, _unhealthy(fault) if sent.negative else fault),
                fault,
            )
        if not gone and outcome.code not in _NOT_THE_MODEL:
            reason = selection.config.replay_xfail_reason(fixture.model, fixture.case, sent)
            outcome = expecting_failure(outcome, reason)
        yield _described(outcome, selection, fixture, sent)
        if gone:
            raise gone


def _good(outcome_id: str, selection: Selection, server: Server, good: GoodRequest) -> Outcome:
    try:
        if not selection.settings.repeat:
            good.once()
            return Outcome(outcome_id, "passed")
        timing = good.repeatedly(selection.settings.repeat, selection.settings.concurrency)
    except Fault as fault:
        if fault.code in ("connection-lost", "invalid-reply"):
            server.transport.reach()
        turned_down = fault.code == "connection-lost" or good.status in _NOT_UNDERSTOOD
        lack = format_named(good.exchange.format).optional_encodings.get(good.exchange.encoding)
        if lack and turned_down and not server.takes_encoding(good.exchange):
            return Outcome(outcome_id, "skipped", *lack)
        raise
    spread = ", ".join(f"{name} {ms:.2f}" for name, ms in timing["latency_ms"].items())
    note = f"{timing['requests']:,} replies, {timing['requests_per_second']:g}/s; ms: {spread}"
    return Outcome(outcome_id, "passed", details=timing, notes=(note,))


def _bad(
    outcome_id: str, server: Server, sent: Exchange, body: bytes, good: GoodRequest | None
) -> Outcome:
    # A server that lacks the model, or our credentials, refuses everything.
    if not good or not good.answered:
        problem = "not sent: the good request got no answer, so a refusal would prove nothing"
        return Outcome(outcome_id, "skipped", "inconclusive", problem)
    warnings: tuple[str, ...] = ()
    try:
        reply = server.send(sent, body, good.limit)
    except Fault as fault:
        if fault.code != "connection-lost":
            raise
        said, warnings = "", ("the server closed the connection instead of sending an error",)
    else:
        # Over gRPC, this is how a gateway reports a backend that the request has killed.
        # A rate limiter's 429 says nothing about the request either.
        if reply.status in (*GATEWAY_ERRORS, "UNAVAILABLE", 429):
            raise unavailable_fault(reply)
        if not reply.refusal or reply.status in range(400):
            problem = f"the server accepted a request that it must refuse ({sent.negative})"
            raise Fault("request-accepted", problem, "Make it check requests against the model")
        said = f"refused with {reply.refusal}"
    passed_before, good.answered = good.passed, False
    try:
        good.once()
    except Fault as fault:
        if fault.code == "connection-lost":
            server.transport.reach()
        if passed_before or not good.answered:
            good.passed = False
            raise _unhealthy(fault) from fault
    return Outcome(outcome_id, "passed", message=said, warnings=warnings)


def _unhealthy(fault: Fault | EnvironmentFault) -> Fault:
    problem = f"after this bad request, the good one fails:\n{fault.problem}"
    return Fault("server-unhealthy", problem, "See the server's log", fault.mismatches)


def _described(outcome: Outcome, selection: Selection, fixture: Fixture, sent: Exchange) -> Outcome:
    details = {
        "fixture": fixture.id,
        "format": sent.format,
        "encoding": sent.encoding,
        "negative": sent.negative,
    }
    message = outcome.message
    if outcome.status == "failed":
        command = selection.settings.command(fixture.id, sent.format)
        message += f"\nReproduce: {selection.address.redacted(command, SHORTEST_SECRET)}"
    return replace(outcome, message=message, details=details | dict(outcome.details))
