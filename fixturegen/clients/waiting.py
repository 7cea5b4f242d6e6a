"""Waits for a server to come up."""

import time
from collections.abc import Callable

from fixturegen.clients.address import Address
from fixturegen.core.errors import EnvironmentFault

_POLL_SECONDS = 0.1


def wait_for(
    is_ready: Callable[[float], bool],
    address: Address,
    seconds: float,
    watch: Callable[[], None] = lambda: None,
) -> None:
    """Raise EnvironmentFault if it is not up in time.

    `is_ready` is given the seconds that are left. `watch` may raise to end the wait.
    """
    deadline = time.monotonic() + seconds
    while True:
        watch()
        try:
            if is_ready(deadline - time.monotonic()):
                return
            problem = f"{address} is still not ready after {seconds:g} s"
            raise EnvironmentFault("not-ready", problem, "See its log, or raise --wait")
        except EnvironmentFault as fault:
            untrusted = fault.code == "tls-failed" and "verif" in fault.problem.lower()
            if untrusted or time.monotonic() >= deadline:
                raise
        time.sleep(_POLL_SECONDS)
