"""Flags that several verbs share, and the reporting behind them."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from fixturegen.core.errors import EnvironmentFault, FixturegenError
from fixturegen.core.outcome import Report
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
            from fixturegen.report.github import annotations

            for line in annotations(report):
                click.echo(line)
        if json_file or junit_file or html_file:
            _write_reports(report, name, json_file, junit_file, html_file)
        return report.error.exit_code if report.error else int(not report.ok)

    return run


def _write_reports(
    report: Report, verb: str, json_file: str | None, junit_file: str | None, html_file: str | None
) -> None:
    from fixturegen.report import files

    if json_file:
        write_report(json_file, files.json_report(report))
    if junit_file:
        write_report(junit_file, files.junit_report(report, verb))
    if html_file:
        from fixturegen.report.html import html_report

        write_report(html_file, html_report(report, verb))


def write_report(path: str, text: str) -> None:
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        problem = f"cannot write the report {path}: {error.strerror}"
        raise EnvironmentFault("cannot-write", problem, "Choose another path") from error
