"""What a replay asks of a server. All checks are on by default, and run in this order."""

from collections.abc import Callable, Iterator, Sequence

from fixturegen.checks.answers import answers
from fixturegen.checks.bad_requests import bad_requests
from fixturegen.checks.batches import many_rows
from fixturegen.checks.calls import Finding
from fixturegen.checks.load import under_load
from fixturegen.checks.server import Server
from fixturegen.store.fixtures import Unit

Check = Callable[[Server, Sequence[Unit]], Iterator[Finding]]
"""It raises EnvironmentFault if the server goes away."""

CHECKS: tuple[Check, ...] = (
    answers,
    bad_requests,
    many_rows,
    under_load,
)
