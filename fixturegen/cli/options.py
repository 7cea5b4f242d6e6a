"""Flags that several verbs share, and the reporting behind them."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fixturegen.core.errors import EnvironmentFault, FixturegenError
from fixturegen.core.outcome import Report
from fixturegen.report import files, github
from fixturegen.report.console import Console

FILE = click.Path(dir_okay=False)

config = click.option("--config", type=FILE, help="Rules file, instead of fixturegen.toml.")
only = click.option(
    "--only", metavar="GLOB", multiple=True, help="Only these model ids or id/case. Repeatable."
)
allow_library = click.option(
    "--allow-library", is_flag=True, help="Let a config inside ZOO load a library."
)
verbose = click.option("-v", "--verbose", is_flag=True, help="Say more, and show tracebacks.")


def examples(*commands: str) -> str:
    """An epilog that click does not rewrap."""
    return "\b\nExample:\n" + "\n".join(f"  {command}" for command in commands)


def reporting(verb: Callable[..., Report]) -> Callable[..., int]:
    """Give a verb the report flags. It takes `console`, and its Report decides the exit code."""

    @click.option("--json", "json_file", type=FILE, help="Write a JSON report.")
    @click.option("--junit", "junit_file", type=FILE, help="Write a JUnit XML report.")
    @click.option("--html", "html_file", type=FILE, help="Write a self-contained HTML report.")
    @click.option("-q", "--quiet", is_flag=True, help="Print failures only.")
    @verbose
    @functools.wraps(verb)
    def run(
        json_file: str | None,
        junit_file: str | None,
        html_file: str | None,
        quiet: bool,
        verbose: bool,
        **arguments: Any,
    ) -> int:
        name = click.get_current_context().info_name or ""
        console = Console(verbose - quiet)
        try:
            report = verb(console=console, **arguments)
        except FixturegenError as error:
            # Reports are written even now, so that CI cannot pick up those of an earlier run.
            report = Report((), error=error)
        finally:
            console.close()
        console.show(report)
        if os.environ.get("GITHUB_ACTIONS") == "true":
            for line in github.annotations(report):
                click.echo(line)
        if json_file:
            write_report(json_file, files.json_report(report))
        if junit_file:
            write_report(junit_file, files.junit_report(report, name))
        if html_file:
            from fixturegen.report.html import html_report

            write_report(html_file, html_report(report, name))
        return report.error.exit_code if report.error else int(not report.ok)

    return run


def write_report(path: str, text: str) -> None:
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text, "utf-8")
    except OSError as error:
        problem = f"cannot write the report {path}: {error.strerror}"
        raise EnvironmentFault("cannot-write", problem, "Choose another path") from error
