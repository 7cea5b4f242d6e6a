"""Sends a request that the server must refuse, and checks that it is none the worse for it."""

from fixturegen.clients.refusals import Blocked, is_unavailable, unavailable_fault, web_page_fault
from fixturegen.core.case import Exchange
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError
from fixturegen.core.outcome import Outcome
from fixturegen.replaying.good_request import Dialogue, play
from fixturegen.replaying.server import Server


def refuse(outcome_id: str, server: Server, sent: Exchange, dialogue: Dialogue) -> Outcome:
    """`dialogue` starts with the good request that `sent` was made from, if there is one."""
    # A server that lacks the model, or our credentials, refuses everything.
    if not dialogue or not (good := dialogue[0]).answered:
        problem = "not sent: the good request got no answer, so a refusal would prove nothing"
        return Outcome(outcome_id, "skipped", "inconclusive", problem)
    warnings: tuple[str, ...] = ()
    try:
        body = good.fixture.read(sent.request)
        reply = server.send(good.fixture, sent, body, good.limit, server.new_sequence_id())
    except Fault as fault:
        if fault.code != "connection-lost":
            raise
        said, warnings = "", ("the server closed the connection instead of sending an error",)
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
    passed_before, good.answered = good.passed, False
    after = play(dialogue, server)
    good.passed = after is None
    if after and after.code == "connection-lost":
        server.transport.reach()
    if after and (passed_before or not good.answered):
        raise unhealthy(after)
    return Outcome(outcome_id, "passed", message=said, warnings=warnings)


def unhealthy(fault: FixturegenError) -> Fault:
    problem = f"after this bad request, the good one fails:\n{fault.problem}"
    kind = Blocked if isinstance(fault, Blocked | EnvironmentFault) else Fault
    return kind("server-unhealthy", problem, "See the server's log", fault.mismatches)
