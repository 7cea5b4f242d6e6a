"""A whole replay: check the files, then run the checks on one server, or on one for each model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby

from fixturegen import checks
from fixturegen.checks.calls import Finding
from fixturegen.checks.client import Client
from fixturegen.checks.readiness import wait_until_ready
from fixturegen.checks.server import Server
from fixturegen.commands.replay.launch import launch_words, launched
from fixturegen.commands.replay.results import outcomes_of, unchecked_cases
from fixturegen.commands.replay.selection import Selection, select
from fixturegen.commands.replay.settings import Settings
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError, UsageError
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.core.structs import replace
from fixturegen.report.console import Console
from fixturegen.store.fixtures import Unit


def run(settings: Settings, console: Console) -> Report:
    selection = select(settings)
    words = None if settings.launch is None else launch_words(selection)
    obstacles = {unit: selection.obstacles(unit) for unit in selection.units}
    sound = [unit for unit in selection.units if not obstacles[unit]]
    results = [*selection.left_out, *(each for found in obstacles.values() for each in found)]
    warnings = list(selection.warnings)
    error: FixturegenError | None = None
    console.start(len(sound))
    for group in [list(group) for _, group in groupby(sound, lambda unit: words and unit.folder)]:
        outcomes: list[Outcome] = []
        try:
            with launched(selection, words, group) if words else connected(selection, group) as to:
                outcomes, gone = replay_units(selection, to, group, console.step)
                warnings += to.warnings
                if gone:
                    raise gone  # so that a launched server's last words are added
        except (Fault, EnvironmentFault) as fault:
            if not outcomes and (words or isinstance(fault, Fault)):
                outcomes = [failure(f.id, fault) for unit in group for f in unit.fixtures]
            error = error or (fault if isinstance(fault, EnvironmentFault) else None)
        results += outcomes
    warnings = list(dict.fromkeys([*warnings, *unchecked_cases(results)]))
    if not error and all(outcome.status == "skipped" for outcome in results):
        error = _all_skipped()
    return Report(tuple(results), tuple(warnings), error)


def _all_skipped() -> Fault:
    problem = "every fixture was skipped, so nothing was tested"
    return Fault("no-fixtures", problem, "Check the [[skip]] rules")


@contextmanager
def connected(selection: Selection, units: Sequence[Unit]) -> Iterator[Server]:
    client = Client(selection.address, selection.config)
    with closing(client.transport):
        server = Server(client, selection.traffic, units)
        wait_until_ready(server, selection.settings.wait or 0)
        yield server


def replay_units(
    selection: Selection,
    server: Server,
    units: Sequence[Unit],
    step: Callable[[str], None] = lambda _: None,
) -> tuple[list[Outcome], EnvironmentFault | None]:
    """The outcomes of all checks, and why the server went away, if it did."""
    findings, gone = list[Finding](), None
    ahead = {unit.fixtures[0].path: unit for unit in units}
    try:
        for check in checks.CHECKS:
            for finding in check(server, units):
                findings.append(finding)
                if unit := ahead.pop(finding.fixture.path, None):
                    step(unit.id)
    except EnvironmentFault as fault:
        gone = fault
    return outcomes_of(selection, server, units, findings, gone), gone


class ModelByModel:
    """For a test runner: replays a model when the first of its units is asked for."""

    def __init__(self, settings: Settings) -> None:
        self.selection, self.stack = select(settings), ExitStack()
        self._server: Server | EnvironmentFault | None = None
        self._outcomes: dict[Unit, list[Outcome]] = {}
        if all(map(self.selection.skip_reason, self.selection.units)):
            raise _all_skipped()

    def outcomes(self, unit: Unit, of_model: Sequence[Unit]) -> list[Outcome]:
        """Those that concern the whole model come with the last unit that was sent."""
        if unit not in self._outcomes:
            self._outcomes |= {each: self.selection.obstacles(each) for each in of_model}
            if sound := [each for each in of_model if not self._outcomes[each]]:
                homes = {fixture.id: each for each in sound for fixture in each.fixtures}
                for outcome in self._replay(sound):
                    home = homes.get(outcome.details.get("fixture", outcome.id), sound[-1])
                    self._outcomes[home].append(outcome)
        return self._outcomes.pop(unit)

    def _replay(self, units: Sequence[Unit]) -> list[Outcome]:
        try:
            if self._server is None:
                all_units = self.selection.units
                self._server = self.stack.enter_context(connected(self.selection, all_units))
        except EnvironmentFault as fault:
            self._server = fault
        if isinstance(self._server, EnvironmentFault):
            return [failure(unit.fixtures[0].id, self._server) for unit in units]
        try:
            outcomes, gone = replay_units(self.selection, self._server, units)
        except UsageError as error:  # such as a service whose API cannot be found
            return [failure(unit.fixtures[0].id, error) for unit in units]
        said = [*self._server.warnings, *unchecked_cases(outcomes)]
        self._server.warnings.clear()
        if outcomes:
            outcomes[0] = replace(outcomes[0], warnings=(*outcomes[0].warnings, *said))
        return [*outcomes, *([failure(units[0].model, gone)] if gone else [])]
