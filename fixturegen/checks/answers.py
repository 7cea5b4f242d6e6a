"""Each good request must get its response."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from fixturegen.checks.calls import Call, Dialogue, Finding, at_once, play
from fixturegen.checks.causes import with_causes
from fixturegen.checks.diagnosis import explained
from fixturegen.checks.server import Server
from fixturegen.core.errors import EnvironmentFault
from fixturegen.core.outcome import Outcome
from fixturegen.core.structs import replace
from fixturegen.protocols import protocol_named
from fixturegen.protocols.expectation import BaseExpectation
from fixturegen.protocols.services.base import is_service
from fixturegen.protocols.services.chat import STREAM
from fixturegen.store.fixtures import Unit
from fixturegen.transport.refusals import is_about_size

# How servers answer a body that they cannot parse.
_NOT_UNDERSTOOD = (400, 415, 422, 500, 501)
_RESENT = "a request was sent again, as the server closed a kept connection without a reply"
_RANKS = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}


def answers(server: Server, units: Sequence[Unit]) -> Iterator[Finding]:
    """Under --repeat and --concurrency, a model's cases in one encoding are in flight together."""
    for _, of_model in groupby(units, lambda unit: unit.folder):
        of_service, noted = list[Finding](), set[str]()
        for _, group in groupby(of_model, lambda unit: server.traffic.mixes or unit):
            by_file: dict[str, list[Dialogue]] = {}
            for dialogue in (each for unit in group for each in server.dialogues(unit)):
                by_file.setdefault(dialogue[0].exchange.request, []).append(dialogue)
            if any(map(_is_stalled_stream, of_service)):  # each other would wait as long
                streams = by_file.pop(f"request.{STREAM}.json", ())
                yield from (_given_up(each[0], "an earlier stream did not end") for each in streams)
            try:
                for finding in (f for own in by_file.values() for f in _findings(server, own)):
                    of_service += [finding] * bool(finding.expected)
                    if not (finding.expected and finding.fault):
                        yield _noting_once(finding, noted)
            except EnvironmentFault:
                yield from with_causes(of_service)
                raise
        yield from with_causes(of_service)


def _is_stalled_stream(finding: Finding) -> bool:
    return finding.exchange.encoding == STREAM and finding.outcome.code == "timeout"


def _given_up(call: Call, cause: str) -> Finding:
    outcome = Outcome(call.id, "skipped", "inconclusive", f"it was given up, as {cause}")
    return Finding(call.fixture, call.exchange, outcome, compared=call.compared)


def _noting_once(finding: Finding, noted: set[str]) -> Finding:
    notes = tuple(note for note in finding.outcome.notes if note not in noted)
    noted.update(notes if finding.expected else ())
    return replace(finding, outcome=replace(finding.outcome, notes=notes))


def _findings(server: Server, dialogues: Sequence[Dialogue]) -> Iterator[Finding]:
    count, gone = server.traffic.repeat or 1, None
    calls = [call for dialogue in dialogues for call in dialogue]
    # So that neither a latency nor a sequence, which a server soon gives up, waits for a file.
    for call in calls if count * len(calls) > 1 else ():
        call.preload()
    start = time.perf_counter()
    try:
        _repeat(dialogues, count, (server.traffic.mixes and server.traffic.concurrency) or 1)
    except EnvironmentFault as fault:
        gone = fault
    pace = (time.perf_counter() - start) / (sum(sum(call.seconds) for call in calls) or 1)
    for dialogue in dialogues:
        for at, call in enumerate(dialogue):
            if call.faults:
                try:
                    finding = _failed(server, call, contact=not gone)
                except EnvironmentFault as fault:
                    gone, finding = fault, Finding.failed(call.fixture, call.exchange, fault)
                follows = any(each.faults for each in dialogue[:at])
                yield replace(finding, follows_failure=follows, expected=_of_service(call))
            elif len(call.seconds) == count:
                yield replace(_passed(server, call, pace), expected=_of_service(call))
            elif not gone:
                yield _given_up(call, "another request of its sequence got no answer")
            call.unload()
    if gone:
        raise gone


def _of_service(call: Call) -> BaseExpectation | None:
    return call.expected if is_service(call.fixture) else None


def _repeat(dialogues: Sequence[Dialogue], count: int, concurrency: int) -> None:
    waiting, lock = (dialogue for _ in range(count) for dialogue in dialogues), threading.Lock()

    def work() -> None:
        try:
            while True:
                with lock:
                    if (dialogue := next(waiting, None)) is None:
                        return
                if not any(call.faults and not call.answered for call in dialogue):
                    play(dialogue)
        finally:  # if the server is gone, the other threads stop too
            with lock:
                waiting.close()

    if (threads := min(concurrency, count * len(dialogues))) > 1:
        at_once([work] * threads)
    else:
        work()


def _passed(server: Server, call: Call, pace: float) -> Finding:
    details: dict[str, Any] = {"precision": call.precision}
    notes = (call.declined,) if call.declined else call.expected.notes
    if server.traffic.repeat:
        details |= (timing := _latencies(call, server.traffic.concurrency or 1, pace))
        spread = ", ".join(f"{name} {ms:.2f}" for name, ms in timing["latency_ms"].items())
        notes = (
            f"{timing['requests']:,} replies, {timing['requests_per_second']:g}/s; ms: {spread}",
        )
    warnings = (_RESENT,) if call.resent else ()
    outcome = Outcome(call.id, "passed", warnings=warnings, details=details, notes=notes)
    return Finding(call.fixture, call.exchange, outcome, compared=call.compared)


def _latencies(call: Call, concurrency: int, pace: float) -> dict[str, Any]:
    """The report's fields. Calls that ran together share the elapsed time by their latencies."""
    times, count = sorted(call.seconds), len(call.seconds)
    return {
        "requests": count,
        "concurrency": concurrency,
        "requests_per_second": round(count / (pace * sum(times)), 1),
        "latency_ms": {
            name: round(1000 * times[max(math.ceil(rank * count / 100) - 1, 0)], 3)
            for name, rank in _RANKS.items()
        },
    }


def _failed(server: Server, call: Call, contact: bool) -> Finding:
    if gone := next((f for f in call.faults if isinstance(f, EnvironmentFault)), None):
        return Finding.failed(call.fixture, call.exchange, gone)
    if contact and call.faults[0].code in ("connection-lost", "invalid-reply"):
        server.client.transport.reach()
    if contact and (skipped := _lacks_encoding(server, call)):
        return Finding(call.fixture, call.exchange, skipped)
    wrong, total = len(call.faults), len(call.faults) + len(call.seconds)
    lead = f"{wrong:,} of {total:,} replies were wrong. The first:" if server.traffic.repeat else ""
    return explained(server, call, lead)


def _lacks_encoding(server: Server, call: Call) -> Outcome | None:
    sent, fault, reply = call.exchange, call.faults[0], call.wrong_reply
    turned_down = reply and reply.status in _NOT_UNDERSTOOD and not is_about_size(reply)
    if not turned_down and fault.code != "connection-lost":
        return None
    lack = protocol_named(sent.format).optional_encodings.get(sent.encoding)
    if not lack or server.tensors.takes_encoding(sent):
        return None
    said = f"It answered {reply.refusal}" if reply else "It closed the connection"
    outcome = Outcome(call.id, "skipped", lack[0], f"{lack[1]}. {said}")
    # A warning also shows where a skip does not: in the counts, and beside a passed pytest.
    crash = f"the server may have crashed on this encoding, and not just lack it. {said}"
    return outcome if reply and reply.status != 500 else replace(outcome, warnings=(crash,))
