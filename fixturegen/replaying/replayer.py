"""Replays units of one model: a finding for each of their requests."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from fixturegen.clients.refusals import Blocked, is_about_size
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError
from fixturegen.core.outcome import Outcome, failure
from fixturegen.formats import format_named
from fixturegen.replaying.bad_request import refuse, unhealthy
from fixturegen.replaying.declared import beside_ours
from fixturegen.replaying.diagnosis import Diagnoser, Diagnosis
from fixturegen.replaying.findings import Finding
from fixturegen.replaying.good_request import Dialogue, GoodRequest, play
from fixturegen.replaying.selection import Selection
from fixturegen.replaying.server import Server
from fixturegen.replaying.traffic import latencies, repeat
from fixturegen.replaying.units import Unit
from fixturegen.store.fixtures import Fixture

# How servers answer a body that they cannot parse.
_NOT_UNDERSTOOD = (400, 415, 422, 500, 501)
_RESENT = "a request was sent again, as the server closed a kept connection without a reply"


class Replayer:
    def __init__(self, selection: Selection, server: Server) -> None:
        self._selection, self._server = selection, server
        self._diagnoser = Diagnoser(selection.config)

    def replay(self, units: Sequence[Unit]) -> tuple[list[Finding], EnvironmentFault | None]:
        """Under --repeat, they are in flight together. The fault is why the server went away."""
        by_file: dict[str, list[Dialogue]] = defaultdict(list)
        for unit in units:
            for sent in self._selection.good_exchanges(unit):
                pairs = zip(unit.fixtures, sent, strict=True)
                dialogue = [GoodRequest(self._server, *p, self._selection.config) for p in pairs]
                by_file[sent[0].request].append(dialogue)
        findings, gone = list[Finding](), None
        try:
            for dialogues in by_file.values():
                for finding in self._good(dialogues):
                    findings.append(finding)
            for unit in units:
                for finding in self._bad(unit.fixtures[0], by_file):
                    findings.append(finding)
        except EnvironmentFault as fault:
            gone = fault
        places = {f: place for place, f in enumerate(f for unit in units for f in unit.fixtures)}
        return sorted(findings, key=lambda finding: places[finding.fixture]), gone

    def _good(self, dialogues: Sequence[Dialogue]) -> Iterator[Finding]:
        settings, gone = self._selection.settings, None
        requests = [request for dialogue in dialogues for request in dialogue]
        # So that neither a latency nor a sequence, which a server soon gives up, waits for a file.
        for request in requests if settings.repeat or len(requests) > 1 else ():
            request.preload()
        start = time.perf_counter()
        try:
            if settings.repeat:
                repeat(self._server, dialogues, settings.repeat, settings.concurrency)
            else:
                for dialogue in dialogues:
                    play(dialogue, self._server)
        except EnvironmentFault as fault:
            gone = fault
        busy = sum(sum(request.seconds) for request in requests)
        pace = (time.perf_counter() - start) / (busy or 1)
        for dialogue in dialogues:
            for at, request in enumerate(dialogue):
                if request.faults:
                    try:
                        finding = self._failed(request, contact=not gone)
                    except EnvironmentFault as fault:
                        gone, finding = fault, _finding(request.fixture, request.exchange, fault)
                    yield replace(finding, follows_failure=any(r.faults for r in dialogue[:at]))
                elif len(request.seconds) == (settings.repeat or 1):
                    yield self._passed(request, pace)
                elif not gone:
                    yield _cut_short(request)
                request.unload()
        if gone:
            raise gone

    def _passed(self, request: GoodRequest, pace: float) -> Finding:
        settings, request.passed = self._selection.settings, True
        outcome = Outcome(_id(request.fixture, request.exchange), "passed")
        if settings.repeat:
            timing = latencies(request, settings.concurrency, pace * sum(request.seconds))
            spread = ", ".join(f"{name} {ms:.2f}" for name, ms in timing["latency_ms"].items())
            rate = f"{timing['requests']:,} replies, {timing['requests_per_second']:g}/s"
            outcome = replace(outcome, details=timing, notes=(f"{rate}; ms: {spread}",))
        outcome = replace(outcome, warnings=(_RESENT,) if request.resent else ())
        return Finding(request.fixture, request.exchange, outcome, checked=True)

    def _failed(self, request: GoodRequest, contact: bool) -> Finding:
        fixture, sent, reply = request.fixture, request.exchange, request.wrong_reply
        fault, diagnosis = request.faults[0], Diagnosis()
        if gone := next((f for f in request.faults if isinstance(f, EnvironmentFault)), None):
            return _finding(fixture, sent, gone)
        if contact and fault.code in ("connection-lost", "invalid-reply"):
            self._server.transport.reach()
        if contact and (skipped := self._lacks_encoding(request)):
            return Finding(fixture, sent, skipped)
        problem = fault.problem
        if reply and fault.mismatches:
            diagnosis = self._diagnoser.diagnose(request, reply, fault.mismatches)
        elif contact and reply and reply.refusal and not isinstance(fault, Blocked):
            if reply.status == 404 and (prefix := self._server.address.prefix):
                problem += f"\nThe URL's path, {prefix}, goes before each fixture's own path. "
                problem += "Should the URL be the server's root?"
            problem += "" if is_about_size(reply) else beside_ours(self._server, fixture, sent)
        if self._selection.settings.repeat:
            wrong, total = len(request.faults), len(request.faults) + len(request.seconds)
            problem = f"{wrong:,} of {total:,} replies were wrong. The first:\n{problem}"
        fault = type(fault)(fault.code, problem, fault.remedy, fault.mismatches)
        return replace(_finding(fixture, sent, fault), checked=request.checked, diagnosis=diagnosis)

    def _lacks_encoding(self, request: GoodRequest) -> Outcome | None:
        sent, fault, reply = request.exchange, request.faults[0], request.wrong_reply
        turned_down = reply and reply.status in _NOT_UNDERSTOOD and not is_about_size(reply)
        if not turned_down and fault.code != "connection-lost":
            return None
        lack = format_named(sent.format).optional_encodings.get(sent.encoding)
        if not lack or self._server.takes_encoding(sent):
            return None
        said = f"It answered {reply.refusal}" if reply else "It closed the connection"
        outcome = Outcome(_id(request.fixture, sent), "skipped", lack[0], f"{lack[1]}. {said}")
        # A warning also shows where a skip does not: in the counts, and beside a passed pytest.
        crash = f"the server may have crashed on this encoding, and not just lack it. {said}"
        return outcome if reply and reply.status != 500 else replace(outcome, warnings=(crash,))

    def _bad(self, fixture: Fixture, by_file: dict[str, list[Dialogue]]) -> Iterator[Finding]:
        """Of a sequence, only the first case has bad requests."""
        bad = [sent for sent in self._selection.exchanges(fixture) if not sent.response]
        own = (d for found in by_file.values() for d in found if bad and d[0].fixture == fixture)
        dialogues = {_route(dialogue[0].exchange): dialogue for dialogue in own}
        for sent in bad:
            dialogue = dialogues.get(_route(sent), ())
            try:
                outcome = refuse(_id(fixture, sent), self._server, sent, dialogue)
            except Fault as fault:
                yield _finding(fixture, sent, fault)
            except EnvironmentFault as fault:
                yield _finding(fixture, sent, unhealthy(fault))
                raise
            else:
                yield Finding(fixture, sent, outcome)
        for request in (request for dialogue in dialogues.values() for request in dialogue):
            request.unload()


def _id(fixture: Fixture, sent: Exchange) -> str:
    return f"{fixture.id}/{sent.request}"


def _route(sent: Exchange) -> tuple[str | None, ...]:
    return sent.format, sent.encoding, sent.http_path


def _finding(fixture: Fixture, sent: Exchange, fault: FixturegenError) -> Finding:
    return Finding(fixture, sent, failure(_id(fixture, sent), fault), fault)


def _cut_short(request: GoodRequest) -> Finding:
    problem = "its sequence was given up, as another request of it got no answer"
    outcome = Outcome(_id(request.fixture, request.exchange), "skipped", "inconclusive", problem)
    return Finding(request.fixture, request.exchange, outcome, checked=request.checked)
