"""One test for each case or sequence. Without --fixturegen, it adds and imports nothing."""

import argparse
import warnings
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from fixturegen.commands.replay.fixture import Fixture
    from fixturegen.commands.replay.run import ModelByModel
    from fixturegen.commands.replay.settings import Settings
    from fixturegen.core.outcome import Outcome
    from fixturegen.store.fixtures import Unit

_ARGUMENT = "fixturegen_case"
_FIXTURES: "pytest.StashKey[list[Fixture]]" = pytest.StashKey()
_REPLAYER: "pytest.StashKey[ModelByModel]" = pytest.StashKey()
_CHOSEN: "pytest.StashKey[dict[str, list[Unit]]]" = pytest.StashKey()
_TAKEN = pytest.StashKey[bool]()
_FILES = ("ca_file", "cert_file", "key_file")
_REPLAY_OPTIONS = ("format", "config", "header", *_FILES, "authority", "wait", "timeout")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fixturegen").addoption
    add("--fixturegen", metavar="OUT", help=f"Run tests that take `{_ARGUMENT}` on these fixtures.")
    add("--fixturegen-url", metavar="URL", help="Add a test that replays each fixture to URL.")
    add("--fixturegen-format", action="append", metavar="FORMAT", help="Only this protocol.")
    add("--fixturegen-config", metavar="FILE", help="Rules file, instead of fixturegen.toml.")
    add("--fixturegen-header", action="append", metavar="K:V", help="Send this header too.")
    add("--fixturegen-ca-file", metavar="FILE", help="Trust these PEM certificates for TLS.")
    add("--fixturegen-cert-file", metavar="FILE", help="Show this PEM client certificate for TLS.")
    add("--fixturegen-key-file", metavar="FILE", help="Its key, unless that file holds it too.")
    add("--fixturegen-authority", metavar="HOST", help="Ask for this host name at the URL.")
    add("--fixturegen-wait", type=float, metavar="S", help="Wait for the server's readiness.")
    add("--fixturegen-timeout", type=float, metavar="S", help="Limit for each reply.")
    add("--fixturegen-strict", action="store_true", help=argparse.SUPPRESS)  # it always is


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
    from fixturegen.commands.replay.fixture import open_fixtures
    from fixturegen.core.errors import FixturegenError

    try:
        with warnings.catch_warnings(record=True) as left_out:
            warnings.simplefilter("always")
            # Absolute, as a test may change the working directory.
            config.stash[_FIXTURES] = open_fixtures(config.invocation_params.dir / out)
        for warning in left_out:
            config.issue_config_time_warning(pytest.PytestWarning(str(warning.message)), 2)
        if not config.stash[_FIXTURES]:
            raise pytest.UsageError(f"[no-fixtures] {out} holds no fixture")
        if url is not None:
            from fixturegen.commands.replay.run import ModelByModel

            config.stash[_REPLAYER] = ModelByModel(_settings(config))
            config.add_cleanup(config.stash[_REPLAYER].stack.close)
    except FixturegenError as error:
        raise pytest.UsageError(f"[{error.code}] {error}") from None


def _settings(config: pytest.Config) -> "Settings":
    from fixturegen.commands.replay.settings import Settings
    from fixturegen.transport.address import parse_headers
    from fixturegen.transport.base import TIMEOUT, Connection

    given, here = config.option, config.invocation_params.dir
    files = {name: config.getoption(f"fixturegen_{name}") for name in _FILES}
    connection = Connection(
        given.fixturegen_url,
        headers=parse_headers(given.fixturegen_header or ()),
        timeout=TIMEOUT if given.fixturegen_timeout is None else given.fixturegen_timeout,
        authority=given.fixturegen_authority,
        **{name: file and str(here / file) for name, file in files.items()},
    )
    return Settings(
        str(here / given.fixturegen),
        connection,
        formats=tuple(given.fixturegen_format or ()),
        config=given.fixturegen_config,
        wait=given.fixturegen_wait,
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if _ARGUMENT in metafunc.fixturenames and (found := metafunc.config.stash.get(_FIXTURES, [])):
        metafunc.parametrize(_ARGUMENT, found, ids=[f.id for f in found], indirect=True)
        metafunc.config.stash[_TAKEN] = True


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    in_workers = config.pluginmanager.has_plugin("dsession")  # pytest-xdist collects there
    used = _TAKEN in config.stash or _REPLAYER in config.stash
    if _FIXTURES in config.stash and not used and not in_workers:
        lack = f"no test takes `{_ARGUMENT}`, and --fixturegen-url is not given"
        terminalreporter.write_line(f"fixturegen: no fixture was tested, as {lack}", yellow=True)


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


class _Tree(pytest.Collector):
    def collect(self) -> Iterator[pytest.Item]:
        from fixturegen.report.console import printable

        selection = self.config.stash[_REPLAYER].selection
        for text in selection.warnings:
            self.warn(pytest.PytestWarning(text))
        for outcome in selection.left_out:
            yield _LeftOut.from_parent(self, name=printable(outcome.id), outcome=outcome)
        for unit in selection.units:
            yield _Replay.from_parent(self, name=printable(unit.id), unit=unit)


class _LeftOut(pytest.Item):
    def __init__(self, *, outcome: "Outcome", **node: Any) -> None:
        super().__init__(**node)
        self._outcome = outcome

    def runtest(self) -> None:
        _conclude([self._outcome])

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.config.invocation_params.dir / self.config.option.fixturegen, 0, self.name


class _Replay(pytest.Item):
    def __init__(self, *, unit: "Unit", **node: Any) -> None:
        super().__init__(**node)
        self.unit = unit
        # So that -k with one case of a sequence chooses all of it.
        self.extra_keyword_matches.update(fixture.id for fixture in unit.fixtures)

    def runtest(self) -> None:
        from fixturegen.report.console import printable

        outcomes = self.config.stash[_REPLAYER].outcomes(self.unit, self._chosen_of_model())
        for outcome in outcomes:
            for text in outcome.warnings:
                self.warn(pytest.PytestWarning(printable(f"{outcome.id}: {text}")))
        _conclude(outcomes)

    def _chosen_of_model(self) -> "list[Unit]":
        if _CHOSEN not in self.config.stash:
            chosen = self.config.stash.setdefault(_CHOSEN, {})
            for item in self.session.items:
                if isinstance(item, _Replay):
                    chosen.setdefault(item.unit.folder, []).append(item.unit)
        return self.config.stash[_CHOSEN].get(self.unit.folder, [])

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.unit.fixtures[0].path, 0, self.name


def _conclude(outcomes: "list[Outcome]") -> None:
    from fixturegen.report.console import indented, printable

    if failed := [outcome for outcome in outcomes if outcome.status == "failed"]:
        blocks = [f"[{o.label}] {printable(o.id)}\n{indented(o.message)}" for o in failed]
        pytest.fail("\n".join(blocks), pytrace=False)
    reasons = {o.status: printable(o.message.partition("\n")[0]) for o in reversed(outcomes)}
    if "xfailed" in reasons:
        pytest.xfail(reasons["xfailed"])
    if "passed" not in reasons:
        pytest.skip(reasons.get("skipped", "it has no form for the server's route"))
