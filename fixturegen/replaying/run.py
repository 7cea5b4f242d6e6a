"""A whole replay: check the files, then send them to one server, or to one for each model."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby

from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.core.wording import first_few
from fixturegen.replaying.findings import Finding, is_untested, outcomes_of, untested
from fixturegen.replaying.own_server import launch_words, launched
from fixturegen.replaying.replayer import Replayer
from fixturegen.replaying.selection import Selection, select
from fixturegen.replaying.server import Server
from fixturegen.replaying.settings import Settings
from fixturegen.replaying.units import Unit
from fixturegen.report.console import Console

_MODELS_NAMED = 20


def run(settings: Settings, console: Console) -> Report:
    selection = select(settings)
    words = None if settings.launch is None else launch_words(selection)
    obstacles = {unit: selection.obstacles(unit) for unit in selection.units}
    sound = [unit for unit in selection.units if not obstacles[unit]]
    findings: dict[str, list[Finding]] = defaultdict(list)
    unsent: list[Outcome] = []
    error: FixturegenError | None = None
    console.start(len(sound))
    for group in [list(group) for _, group in groupby(sound, lambda unit: words and unit.folder)]:
        left = dict.fromkeys(fixture for unit in group for fixture in unit.fixtures)
        count = len(left)
        try:
            with launched(selection, words, group) if words else connected(selection, group) as to:
                for finding in _findings(Replayer(selection, to), group, settings, console):
                    findings[str(finding.fixture.path.parent)].append(finding)
                    left.pop(finding.fixture, None)
        except Fault as fault:
            unsent += [failure(fixture.id, fault) for fixture in left]
        except EnvironmentFault as fault:
            error = error or fault
            if words or len(left) < count:
                unsent += [_not_sent(fixture.id, fault, bool(words)) for fixture in left]
    outcomes = {folder: outcomes_of(selection, found) for folder, found in findings.items()}
    results = [*selection.left_out, *(o for found in obstacles.values() for o in found)]
    results += [*(o for found in outcomes.values() for o in found), *unsent]
    if not error and all(outcome.status == "skipped" for outcome in results):
        remedy = "Check --format, the URL's scheme and the [[skip]] rules"
        error = Fault("no-fixtures", "every fixture was skipped, so nothing was tested", remedy)
    lacking, warnings = [], list(selection.warnings)
    for folder, of_model in groupby(selection.units if not error else (), lambda unit: unit.folder):
        units = list(of_model)
        own = [*outcomes.get(folder, ()), *(o for unit in units for o in obstacles[unit])]
        if is_untested(findings[folder], own):
            lacking.append(untested(units[0].model, own))
    if cases := _not_carried(outcomes.values(), {outcome.id for outcome in lacking}):
        listed = first_few(cases, _MODELS_NAMED)
        warnings.append(f"the server takes no encoding of {listed}, so nothing was checked there")
    if settings.strict:
        return Report((*results, *lacking), tuple(warnings), error)
    names = [outcome.id for outcome in (*selection.left_out, *lacking)]
    return Report(tuple(results), (*warnings, *_not_checked(names)), error)


@contextmanager
def connected(selection: Selection, units: Sequence[Unit]) -> Iterator[Server]:
    server = Server(selection, selection.address, units)
    with closing(server.transport):
        server.wait(selection.settings.wait or 0)
        yield server


def _findings(
    replayer: Replayer, units: Sequence[Unit], settings: Settings, console: Console
) -> Iterator[Finding]:
    for _, group in groupby(units, lambda u: u.folder if settings.concurrency > 1 else u):
        together = list(group)
        findings, gone = replayer.replay(together)
        yield from findings
        if gone:
            raise gone
        for unit in together:
            console.step(unit.id)


def _not_sent(fixture_id: str, fault: EnvironmentFault, own_server: bool) -> Outcome:
    if own_server:
        return failure(fixture_id, fault)
    return Outcome(fixture_id, "skipped", fault.code, "not sent, as the server went away")


def _not_carried(by_model: Iterable[Sequence[Outcome]], named: Container[str]) -> list[str]:
    """The cases whose every request was skipped, in models that are not `named` already."""
    statuses: dict[str, set[str]] = defaultdict(set)
    for outcome in (outcome for outcomes in by_model for outcome in outcomes):
        if outcome.details["model"] not in named and outcome.code != "inconclusive":
            statuses[outcome.details["fixture"]].add(outcome.status)
    return [case for case, seen in statuses.items() if seen == {"skipped"}]


def _not_checked(names: Sequence[str]) -> list[str]:
    listed = first_few(names, _MODELS_NAMED)
    return [f"no reply was checked for {listed}. --strict makes that a failure"] if names else []
