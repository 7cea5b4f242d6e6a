"""Flags that several verbs share, and the reporting behind them."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import click

from fixturegen.core.errors import FixturegenError, UsageError, internal_error
from fixturegen.core.outcome import Report, without_secrets
from fixturegen.report.console import Console, annotations
from fixturegen.report.files import KINDS, ReportFiles, empty_reports
from fixturegen.transport.base import FLAGS, TIMEOUT, Connection

FILE = click.Path(dir_okay=False)
_STARTED = "fixturegen.started"

config = click.option("--config", type=FILE, help="Rules file, instead of fixturegen.toml.")
only = click.option(
    "--only", metavar="GLOB", multiple=True, help="Only these model ids or id/case. Repeatable."
)
allow_library = click.option(
    "--allow-library", is_flag=True, help="Let a config inside ZOO load a library."
)
verbose = click.option("-v", "--verbose", is_flag=True, help="Say more, and show tracebacks.")


def stacked(*flags: Callable[[Any], Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """One decorator for these, in this order."""
    return lambda verb: functools.reduce(lambda done, flag: flag(done), reversed(flags), verb)


def timeout(meaning: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def seconds(text: str) -> float:
        if not (value := float(text)) > 0:  # which NaN is not
            raise ValueError("it must be above 0")
        return value

    return click.option(
        "--timeout", metavar="S", type=seconds, default=600, show_default=True, help=meaning
    )


def examples(*commands: str) -> str:
    """An epilog that click does not rewrap."""
    return "\b\nExample:\n" + "\n".join(f"  {command}" for command in commands)


def reporting(verb: Callable[..., Report]) -> Callable[..., int]:
    """Give a verb the report flags. It takes `console`, and its Report decides the exit code."""

    @click.option("--json", type=FILE, help="Write a JSON report.")
    @click.option("--junit", type=FILE, help="Write a JUnit XML report.")
    @click.option("--html", type=FILE, help="Write a self-contained HTML report.")
    @click.option("--markdown", type=FILE, help="Write a short report for a pull request.")
    @click.option("-q", "--quiet", is_flag=True, help="Print failures only.")
    @verbose
    @functools.wraps(verb)
    def run(quiet: bool, verbose: bool, **arguments: Any) -> int:
        context = click.get_current_context()
        context.meta[_STARTED] = True
        paths = {kind: path for kind in KINDS if (path := arguments.pop(kind))}
        files, console = ReportFiles(paths, context.info_name or ""), Console(verbose - quiet)
        try:
            files.clear()
            report = verb(console=console, **arguments)
        except FixturegenError as error:
            report = Report((), error=error)
        except BaseException as error:
            with suppress(FixturegenError):
                files.write(without_secrets(Report((), error=_cut_short(error))))
            raise
        finally:
            console.close()
        report = without_secrets(report)
        try:
            _show(report, console)
        finally:  # also if the reader of a pipe has left
            files.write(report)
        return report.error.exit_code if report.error else int(not report.ok)

    return run


def empty_reports_of(error: click.UsageError, words: Sequence[str]) -> None:
    """A command line that is refused must not leave an earlier run's reports either."""
    context = error.ctx
    if context and _STARTED not in context.meta:
        takes = {parameter.name for parameter in context.command.params}
        named = re.findall(f"\0--(?:{'|'.join(KINDS)})[=\0]([^\0]+)", "\0".join(["", *words]))
        empty_reports(named if takes >= set(KINDS) else ())


def _show(report: Report, console: Console) -> None:
    console.show(report)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for line in annotations(report):
            click.echo(line)


def _cut_short(error: BaseException) -> FixturegenError:
    if isinstance(error, click.ClickException):
        return UsageError("invalid-option", error.format_message())
    if isinstance(error, Exception):
        return internal_error(error)
    return FixturegenError("interrupted", "the run was stopped before its end", "Run it again")


def connecting(verb: Callable[..., Report]) -> Callable[..., Report]:
    """Turn `url` and these flags into the verb's `connection`. It goes below `reporting`."""

    @click.option("--header", multiple=True, metavar="K:V", help="Send this too. Repeatable.")
    @click.option("--ca-file", type=FILE, help="Trust these PEM certificates for TLS.")
    @click.option("--cert-file", type=FILE, help="Show this PEM client certificate for TLS.")
    @click.option("--key-file", type=FILE, help="Its key, unless --cert-file holds that too.")
    @click.option(
        "--authority", metavar="HOST", help="Ask for this host name, but connect to the URL's."
    )
    @click.option(
        "--timeout", default=TIMEOUT, metavar="S", show_default=True, help="Limit for each reply."
    )
    @functools.wraps(verb)
    def run(url: str, header: tuple[str, ...], **arguments: Any) -> Report:
        from fixturegen.transport.address import parse_headers

        given = {name: arguments.pop(name) for name in FLAGS}
        return verb(connection=Connection(url, parse_headers(header), **given), **arguments)

    return run
