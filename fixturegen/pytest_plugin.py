"""One test for each fixture. Until --fixturegen is given, it adds no test and imports nothing."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from fixturegen.core.outcome import Outcome
    from fixturegen.replaying.server import Server
    from fixturegen.replaying.settings import Settings
    from fixturegen.store.fixtures import Fixture

_ARGUMENT = "fixturegen_case"
_FIXTURES = pytest.StashKey["list[Fixture]"]()
_REPLAYER = pytest.StashKey["_Replayer"]()
_REPLAY_OPTIONS = ("format", "config", "header", "ca_file", "wait", "timeout")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fixturegen").addoption
    add("--fixturegen", metavar="OUT", help=f"Run tests that take `{_ARGUMENT}` on these fixtures.")
    add("--fixturegen-url", metavar="URL", help="Add a test that replays each fixture to URL.")
    add("--fixturegen-format", action="append", metavar="FORMAT", help="Only this protocol.")
    add("--fixturegen-config", metavar="FILE", help="Rules file, instead of fixturegen.toml.")
    add("--fixturegen-header", action="append", metavar="K:V", help="Send this header too.")
    add("--fixturegen-ca-file", metavar="FILE", help="Trust these PEM certificates for TLS.")
    add("--fixturegen-wait", type=float, metavar="S", help="Wait for the server's readiness.")
    add("--fixturegen-timeout", type=float, metavar="S", help="Limit for each reply.")


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    out, url = config.option.fixturegen, config.option.fixturegen_url
    if url is not None and out is None:
        raise pytest.UsageError("--fixturegen-url needs --fixturegen=OUT")
    for name in _REPLAY_OPTIONS if url is None else ():
        if config.getoption(f"fixturegen_{name}") is not None:
            raise pytest.UsageError(f"--fixturegen-{name.replace('_', '-')} needs --fixturegen-url")
    if out is None:
        return
    from fixturegen.core.errors import FixturegenError
    from fixturegen.store.fixtures import open_fixtures

    try:
        # Absolute, as a test may change the working directory.
        config.stash[_FIXTURES] = open_fixtures(config.invocation_params.dir / out)
        if not config.stash[_FIXTURES]:
            raise pytest.UsageError(f"[no-fixtures] {out} holds no fixture")
        if url is not None:
            config.stash[_REPLAYER] = _Replayer(_settings(config))
            config.add_cleanup(config.stash[_REPLAYER].stack.close)
    except FixturegenError as error:
        raise pytest.UsageError(f"[{error.code}] {error}") from None


def _settings(config: pytest.Config) -> "Settings":
    from fixturegen.clients.address import parse_headers
    from fixturegen.clients.connection import TIMEOUT, Connection
    from fixturegen.replaying.settings import Settings

    given, here = config.option, config.invocation_params.dir
    connection = Connection(
        given.fixturegen_url,
        headers=parse_headers(given.fixturegen_header or ()),
        ca_file=given.fixturegen_ca_file and str(here / given.fixturegen_ca_file),
        timeout=TIMEOUT if given.fixturegen_timeout is None else given.fixturegen_timeout,
    )
    out, formats = str(here / given.fixturegen), tuple(given.fixturegen_format or ())
    return Settings(
        out, connection, formats, config=given.fixturegen_config, wait=given.fixturegen_wait
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _ARGUMENT in metafunc.fixturenames and (found := metafunc.config.stash.get(_FIXTURES, [])):
        metafunc.parametrize(_ARGUMENT, found, ids=[f.id for f in found], indirect=True)


@pytest.fixture
def fixturegen_case(request: pytest.FixtureRequest) -> Any:
    """Each case of the tree that --fixturegen names, in turn."""
    if not hasattr(request, "param"):  # a skip would let a misconfigured CI pass
        pytest.fail(f"a test that takes `{_ARGUMENT}` needs --fixturegen=OUT", pytrace=False)
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if isinstance(collector, pytest.Session) and _REPLAYER in collector.config.stash:
        report.result.append(_Tree.from_parent(collector, name="fixturegen", nodeid="fixturegen"))
    return report


class _Replayer:
    """Shares one connection, and one wait for readiness, among the tests."""

    def __init__(self, settings: "Settings") -> None:
        from fixturegen.core.errors import EnvironmentFault
        from fixturegen.replaying.selection import select

        self.selection, self.stack = select(settings), ExitStack()
        self._server: Server | None = None
        self._never_up: EnvironmentFault | None = None
        if not any(map(self.selection.exchanges, self.selection.fixtures)):
            problem = "no fixture has a request in the chosen formats for this URL's scheme"
            raise pytest.UsageError(f"[no-fixtures] {problem}")

    def outcomes(self, fixture: "Fixture") -> "list[Outcome]":
        from fixturegen.core.errors import EnvironmentFault
        from fixturegen.core.outcome import failure
        from fixturegen.replaying.fixture_run import replay_fixture
        from fixturegen.replaying.run import connected

        if obstacle := self.selection.obstacle(fixture):
            return [obstacle]
        if self._never_up:
            return [failure(fixture.id, self._never_up)]
        outcomes = []
        try:
            if not self._server:
                self._server = self.stack.enter_context(
                    connected(self.selection, self.selection.fixtures)
                )
            for outcome in replay_fixture(self.selection, self._server, fixture):
                outcomes.append(outcome)
        except EnvironmentFault as fault:
            if not self._server:
                self._never_up = fault
                outcomes.append(failure(fixture.id, fault))
        return outcomes


class _Tree(pytest.Collector):
    def collect(self) -> Iterator[pytest.Item]:
        from fixturegen.report.console import printable

        selection = self.config.stash[_REPLAYER].selection
        for text in selection.warnings:
            self.warn(pytest.PytestWarning(text))
        for fixture in selection.fixtures:
            yield _Replay.from_parent(self, name=printable(fixture.id), fixture=fixture)


class _Replay(pytest.Item):
    def __init__(self, *, fixture: "Fixture", **node: Any) -> None:
        super().__init__(**node)
        self._fixture = fixture

    def runtest(self) -> None:
        from fixturegen.report.console import indented, printable

        outcomes = self.config.stash[_REPLAYER].outcomes(self._fixture)
        for outcome in outcomes:
            for text in outcome.warnings:
                self.warn(pytest.PytestWarning(printable(f"{outcome.id}: {text}")))
        if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
            blocks = [f"[{o.code}] {printable(o.id)}\n{indented(o.message)}" for o in failed]
            pytest.fail("\n".join(blocks), pytrace=False)
        reasons = {o.status: printable(o.message.partition("\n")[0]) for o in reversed(outcomes)}
        if "xfailed" in reasons:
            pytest.xfail(reasons["xfailed"])
        if "passed" not in reasons:
            pytest.skip(reasons["skipped"])

    def reportinfo(self) -> tuple[Any, int, str]:
        return self._fixture.path, 0, self.name
