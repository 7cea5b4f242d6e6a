"""A whole replay: check the files, then send them to one server, or to one for each model."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby

from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.replaying.fixture_run import replay_fixture
from fixturegen.replaying.own_server import launch_words, launched
from fixturegen.replaying.selection import Selection, select
from fixturegen.replaying.server import Server
from fixturegen.replaying.settings import Settings
from fixturegen.report.console import Console
from fixturegen.store.fixtures import Fixture


def run(settings: Settings, console: Console) -> Report:
    selection = select(settings)
    words = None if settings.launch is None else launch_words(selection)
    obstacles = [(fixture, selection.obstacle(fixture)) for fixture in selection.fixtures]
    results = [outcome for _, outcome in obstacles if outcome]
    sound = [fixture for fixture, outcome in obstacles if not outcome]
    groups = [list(group) for _, group in groupby(sound, lambda f: words and f.path.parent)]
    error: FixturegenError | None = None
    console.start(len(sound))
    for group in groups:
        left = list(group)
        try:
            with (
                launched(selection, words, group)
                if words
                else connected(selection, group) as server
            ):
                while left:
                    fixture = left.pop(0)
                    for outcome in replay_fixture(selection, server, fixture):
                        results.append(outcome)
                    console.step(fixture.id)
        except Fault as fault:
            results += [failure(fixture.id, fault) for fixture in left]
        except EnvironmentFault as fault:
            error = error or fault
            if words or len(left) < len(group):
                results += [_not_sent(fixture, fault, bool(words)) for fixture in left]
    if not error and all(outcome.status == "skipped" for outcome in results):
        remedy = "Check --format, the URL's scheme and the [[skip]] rules"
        error = Fault("no-fixtures", "every fixture was skipped, so nothing was tested", remedy)
    return Report(tuple(results), tuple(selection.warnings), error)


@contextmanager
def connected(selection: Selection, fixtures: Sequence[Fixture]) -> Iterator[Server]:
    server = Server(selection, selection.address, fixtures)
    with closing(server.transport):
        server.wait(selection.settings.wait or 0)
        yield server


def _not_sent(fixture: Fixture, fault: EnvironmentFault, own_server: bool) -> Outcome:
    if own_server:
        return failure(fixture.id, fault)
    return Outcome(fixture.id, "skipped", fault.code, "not sent, as the server went away")
