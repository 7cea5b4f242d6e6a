"""Results on stdout and progress on stderr: a bar on a terminal, plain lines elsewhere."""

import os
import re
import sys
from collections.abc import Callable
from typing import Any

import click

from fixturegen.core.errors import FixturegenError
from fixturegen.core.outcome import SUCCESSES, Outcome, Report

_COLOURS = {"failed": "red", "unsupported": "yellow", "xfailed": "yellow", "skipped": "cyan"}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_LFS_LISTED = 5


def printable(text: str) -> str:
    """One line in which no name can move the cursor or issue a command to a CI runner."""
    text = _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return re.sub(r"^(\s*):(?=:)", r"\1\\:", text).replace("##[", "##\\[")


def indented(text: str) -> str:
    return "\n".join(f"  {printable(line)}" for line in text.split("\n"))


def print_error(error: FixturegenError) -> None:
    label = click.style("ERROR", fg="red", bold=True)
    click.echo(f"{label}  [{error.code}]\n{indented(str(error))}", err=True)


class Console:
    """Shows a run as it goes. `verbosity` is -1 for -q and 1 for -v."""

    def __init__(self, verbosity: int = 0) -> None:
        self.verbosity = verbosity
        self._done = self._total = 0
        self._advance: Callable[[], None] | None = None
        self._bar: Any = None

    def start(self, total: int) -> None:
        """`total` steps of work are ahead."""
        self._total = total
        on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        if total and self.verbosity == 0 and on_terminal and not os.environ.get("CI"):
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            task = self._bar.add_task("", total=total)
            self._advance = lambda: self._bar.advance(task)
            self._bar.start()

    def step(self, name: str) -> None:
        """One step is done."""
        self._done += 1
        if self._advance:
            self._advance()
        elif self.verbosity >= 0:
            sys.stderr.write(f"[{self._done}/{self._total}] {printable(name)}\n")

    def note(self, text: str) -> None:
        if self.verbosity >= 0:
            print(printable(text), file=sys.stderr)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def show(self, report: Report) -> None:
        """The results that need attention, failures last, and then the counts."""
        pointers = [r for r in report.results if (r.status, r.code) == ("failed", "lfs-pointer")]
        grouped = {r.id for r in pointers} if len(pointers) > 1 and self.verbosity < 1 else set()
        above: list[str] = []
        for outcome in sorted(report.results, key=lambda outcome: outcome.status == "failed"):
            if outcome.id not in grouped and self._is_shown(outcome):
                title, *lines = self._block(outcome).split("\n")
                folded = lines == above and len(lines) > 2 and self.verbosity < 1
                click.echo("\n".join([title, *(["  As above"] if folded else lines)]))
                above = lines
        if grouped:
            click.echo(_lfs_summary(pointers))
        for warning in report.warnings if self.verbosity >= 0 else ():
            click.echo(f"warning: {printable(warning)}", err=True)
        if report.error:
            print_error(report.error)
        if report.results and (self.verbosity >= 0 or not report.ok):
            click.echo(summary_line(report))

    def _is_shown(self, outcome: Outcome) -> bool:
        if self.verbosity:
            return self.verbosity > 0 or outcome.status == "failed"
        return outcome.status not in SUCCESSES or bool(outcome.warnings or outcome.notes)

    def _block(self, outcome: Outcome) -> str:
        label = click.style(outcome.status.upper(), fg=_COLOURS.get(outcome.status, "green"))
        code = f"  [{outcome.code}]" if outcome.code and outcome.status != "skipped" else ""
        message = outcome.message
        if self.verbosity < 1 and outcome.status == "xfailed":
            message = message.partition("\n")[0]
        elif self.verbosity < 1 and outcome.status in SUCCESSES:
            message = ""
        texts = [message, *outcome.notes, *(f"warning: {text}" for text in outcome.warnings)]
        lines = [indented(text) for text in texts if text]
        return "\n".join([f"{label} {printable(outcome.id)}{code}", *lines])


def summary_line(report: Report) -> str:
    parts = [f"{count} {status}" for status, count in report.summary.items() if count]
    warned = sum(bool(outcome.warnings) for outcome in report.results)
    return ", ".join(parts) + (f" ({warned} with warnings)" if warned else "")


def _lfs_summary(pointers: list[Outcome]) -> str:
    lines = [outcome.message.partition("\n")[0] for outcome in pointers[:_LFS_LISTED]]
    if len(pointers) > _LFS_LISTED:
        lines.append(f"... and {len(pointers) - _LFS_LISTED} more, which -v lists")
    lines.append(pointers[0].message.rpartition("\n")[2])
    label = click.style("FAILED", fg="red")
    title = f"{label} {len(pointers)} models or cases were not fetched from Git LFS  [lfs-pointer]"
    return "\n".join([title, *map(indented, lines)])
