"""Replays one unit at a time, in whatever order a test runner asks for them."""

from collections.abc import Sequence
from contextlib import ExitStack

from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.outcome import Outcome, failure
from fixturegen.replaying.findings import Finding, is_untested, outcomes_of, untested
from fixturegen.replaying.replayer import Replayer
from fixturegen.replaying.run import connected
from fixturegen.replaying.selection import select
from fixturegen.replaying.settings import Settings
from fixturegen.replaying.units import Unit
from fixturegen.store.fixtures import record_of


class Piecemeal:
    """Shares one connection, and one wait for readiness, among the units."""

    def __init__(self, settings: Settings) -> None:
        self.selection, self.stack = select(settings), ExitStack()
        self._replayer: Replayer | None = None
        self._never_up: EnvironmentFault | None = None
        self._ahead: set[Unit] = set()
        self._done: dict[Unit, tuple[list[Finding], list[Outcome]]] = {}
        units = [unit for unit in self.selection.units if not self.selection.skip_reason(unit)]
        if not any(map(self.selection.good_exchanges, units)):
            problem = "no fixture that is not skipped has a request in the chosen formats"
            raise Fault("no-fixtures", f"{problem} for this URL's scheme")

    def outcomes(self, unit: Unit, of_model: Sequence[Unit]) -> list[Outcome]:
        """The unit's, and a `not-tested` one if no unit in `of_model` gets a checked reply.

        The other units are replayed ahead of their turn where this one's result depends on them.
        """
        if unit not in self._ahead:
            self._done[unit] = self._replay(unit)
        self._ahead.discard(unit)
        findings, unsent = self._done[unit]
        own = outcomes_of(self.selection, findings) + unsent
        has_traits = any(f.fault and record_of(f.fixture).traits for f in findings)
        if not has_traits and not is_untested(findings, own):
            return own
        rest, all_unsent = list[Finding](), list(unsent)
        for other in of_model:
            if other != unit:
                if other not in self._done:
                    self._done[other] = self._replay(other)
                    self._ahead.add(other)
                rest += self._done[other][0]
                all_unsent += self._done[other][1]
        everything = outcomes_of(self.selection, findings + rest)
        own = everything[: len(findings)] + unsent
        if is_untested(findings + rest, everything + all_unsent):
            own.append(untested(unit.model, own))
        return own

    def _replay(self, unit: Unit) -> tuple[list[Finding], list[Outcome]]:
        """What its requests found, or else why none was sent."""
        if obstacles := self.selection.obstacles(unit):
            return [], obstacles
        if not self._replayer and not self._never_up:
            try:
                server = self.stack.enter_context(connected(self.selection, self.selection.units))
                self._replayer = Replayer(self.selection, server)
            except EnvironmentFault as fault:
                self._never_up = fault
        if not self._replayer:
            assert self._never_up
            return [], [failure(unit.id, self._never_up)]
        return self._replayer.replay([unit])[0], []
