"""The stored bad requests must be refused, and leave the server none the worse."""

from collections.abc import Iterator, Sequence

from fixturegen.checks.calls import Dialogue, Finding, play
from fixturegen.checks.server import Server
from fixturegen.core.case import Exchange
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError
from fixturegen.core.outcome import Outcome
from fixturegen.store.fixtures import Unit
from fixturegen.transport.refusals import Blocked, is_unavailable, unavailable_fault, web_page_fault


def bad_requests(server: Server, units: Sequence[Unit]) -> Iterator[Finding]:
    """Of a sequence, only the first case has any."""
    for dialogue in (dialogue for unit in units for dialogue in server.dialogues(unit)):
        fixture, good, healthy = dialogue[0].fixture, dialogue[0].exchange, dialogue[0].passed
        after = dialogue
        for sent in server.client.carried(fixture):
            if sent.response or (sent.format, sent.encoding) != (good.format, good.encoding):
                continue
            # A server that lacks the model, or our credentials, refuses everything.
            answered, after = after[0].answered, [call.fresh() for call in dialogue]
            try:
                yield Finding(fixture, sent, _refuse(sent, after, answered, healthy))
            except Fault as fault:
                yield Finding.failed(fixture, sent, fault)
                after = after if after[0].faults else dialogue
            except EnvironmentFault as fault:
                yield Finding.failed(fixture, sent, unhealthy(fault))
                raise
            healthy = healthy and not after[0].faults


def _refuse(sent: Exchange, after: Dialogue, answered: bool, healthy: bool) -> Outcome:
    """`after` starts with the good request that `sent` was made from."""
    good, client = after[0], after[0].client
    name, said, warnings = f"{good.fixture.id}/{sent.request}", "", tuple[str, ...]()
    if not answered:
        problem = "not sent: the good request got no answer, so a refusal would prove nothing"
        return Outcome(name, "skipped", "inconclusive", problem)
    try:
        body = good.fixture.read(sent.request)
        reply = client.send(good.fixture, sent, body, good.reply_limit, client.new_sequence_id())
    except Fault as fault:
        if fault.code != "connection-lost":
            raise
        warnings = ("the server closed the connection instead of sending an error",)
    else:
        # Over gRPC, this is how a gateway reports a backend that the request has killed.
        # A rate limiter says nothing about the request either.
        if is_unavailable(reply):
            raise unavailable_fault(reply)
        if not reply.refusal or reply.status in range(400):
            problem = f"the server accepted a request that it must refuse ({sent.negative})"
            remedy = "Make it check requests against the model"
            raise web_page_fault(reply) or Fault("request-accepted", problem, remedy)
        said = f"refused with {reply.refusal}"
    if fault_after := play(after):
        if fault_after.code == "connection-lost":
            client.transport.reach()
        if healthy or not good.answered:
            raise unhealthy(fault_after)
    return Outcome(name, "passed", message=said, warnings=warnings)


def unhealthy(fault: FixturegenError) -> Fault:
    problem = f"after this bad request, the good one fails:\n{fault.problem}"
    kind = Blocked if isinstance(fault, Blocked | EnvironmentFault) else Fault
    return kind("server-unhealthy", problem, "See the server's log", fault.mismatches)
