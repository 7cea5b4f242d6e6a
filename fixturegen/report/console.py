"""Results and GitHub's annotations on stdout, and progress on stderr."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from fixturegen.core.errors import FixturegenError
from fixturegen.core.outcome import SUCCESSES, Outcome, Report
from fixturegen.core.wording import counted, first_few
from fixturegen.report.groups import (
    FEW,
    FailureGroup,
    failure_groups,
    note_groups,
    with_run_error,
)

_COLOURS = {"failed": "red", "unsupported": "yellow", "xfailed": "yellow", "skipped": "cyan"}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_LFS_LISTED = 5
_ANNOTATIONS = 10  # GitHub drops a step's errors past these
_SUMMED_UP = 20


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
        shown = list(filter(self._is_shown, report.results))
        shown.sort(key=lambda outcome: outcome.status == "failed")
        for entry in map(self._block, shown) if self.verbosity > 0 else self._entries(shown):
            click.echo(entry)
        for warning in report.warnings if self.verbosity >= 0 else ():
            click.echo(f"warning: {printable(warning)}", err=True)
        if report.error:
            print_error(report.error)
        if report.results and (self.verbosity >= 0 or not report.ok):
            click.echo(summary_line(report))

    def _entries(self, outcomes: Sequence[Outcome]) -> Iterator[str]:
        """One for each cause, however many cases show it."""
        for alike in note_groups(outcomes):
            if len(alike) > FEW:
                yield self._block(alike[0], first_few([one.id for one in alike], FEW))
            else:
                yield from map(self._block, alike)
        pointers = [one for one in outcomes if (one.status, one.code) == ("failed", "lfs-pointer")]
        if len(pointers) > 1:
            yield _lfs_summary(pointers)
            outcomes = [one for one in outcomes if one.code != "lfs-pointer"]
        for group in failure_groups(outcomes):
            if len(group.outcomes) > (1 if group.has_one_cause else FEW):
                yield f"{self._block(group.outcomes[0])}\n{indented(_likewise(group))}"
            else:
                yield from map(self._block, group.outcomes)

    def _is_shown(self, outcome: Outcome) -> bool:
        if self.verbosity:
            return self.verbosity > 0 or outcome.status == "failed"
        return outcome.status not in SUCCESSES or bool(outcome.warnings or outcome.notes)

    def _block(self, outcome: Outcome, name: str = "") -> str:
        label = click.style(outcome.status.upper(), fg=_COLOURS.get(outcome.status, "green"))
        code = f"  [{outcome.label}]" if outcome.label and outcome.status != "skipped" else ""
        message = outcome.message
        if self.verbosity < 1 and outcome.status == "xfailed":
            message = message.partition("\n")[0]
        elif self.verbosity < 1 and outcome.status in SUCCESSES:
            message = ""
        texts = [message, *outcome.notes, *(f"warning: {text}" for text in outcome.warnings)]
        lines = [indented(text) for text in texts if text]
        return "\n".join([f"{label} {printable(name or outcome.id)}{code}", *lines])


def summary_line(report: Report) -> str:
    parts = [f"{count} {status}" for status, count in report.summary.items() if count]
    warned = sum(bool(outcome.warnings) for outcome in report.results)
    return ", ".join(parts) + (f" ({warned} with warnings)" if warned else "")


def _likewise(group: FailureGroup) -> str:
    others, models = [one.id for one in group.outcomes[1:]], group.models
    where = f", in {first_few(models, 2 * FEW)}" if len(models) > 1 else ""
    return f"{len(others):,} more like this{where} (-v shows each): {first_few(others, FEW)}"


def annotations(report: Report) -> Iterator[str]:
    """For GitHub Actions: one for each cause. The last sums up those that it would not show."""
    groups = failure_groups(with_run_error(report))
    alone = len(groups) if len(groups) <= _ANNOTATIONS else _ANNOTATIONS - 1
    for group in groups[:alone]:
        first, *others = group.outcomes
        lines = [first.message, *([_likewise(group)] if others else [])]
        yield _annotation(_title(group), "\n".join(lines))
    if rest := groups[alone:]:
        lines = [_title(group) for group in rest[:_SUMMED_UP]]
        lines += ["... and more, which the log shows"] * (len(rest) > _SUMMED_UP)
        count = sum(len(group.outcomes) for group in rest)
        yield _annotation(counted(count, "more failure"), "\n".join(lines))


def _title(group: FailureGroup) -> str:
    return f"{first_few([one.id for one in group.outcomes], 1)} [{', '.join(group.labels)}]"


def _annotation(title: str, message: str) -> str:
    title, message = (
        "%0A".join(printable(line).replace("%", "%25") for line in text.split("\n"))
        for text in (title, message)
    )
    return f"::error title={title.replace(':', '%3A').replace(',', '%2C')}::{message}"


def _lfs_summary(pointers: list[Outcome]) -> str:
    lines = [outcome.message.partition("\n")[0] for outcome in pointers[:_LFS_LISTED]]
    if len(pointers) > _LFS_LISTED:
        lines.append(f"... and {len(pointers) - _LFS_LISTED} more, which -v lists")
    lines.append(pointers[0].message.rpartition("\n")[2])
    label = click.style("FAILED", fg="red")
    title = f"{label} {len(pointers)} models or cases were not fetched from Git LFS  [lfs-pointer]"
    return "\n".join([title, *map(indented, lines)])
