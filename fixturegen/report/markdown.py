"""The Markdown report: the worst first, and short enough for a comment on a pull request."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fixturegen.core.outcome import SUCCESSES, Outcome, Report
from fixturegen.core.wording import counted, first_few
from fixturegen.report.console import printable, summary_line
from fixturegen.report.groups import (
    REPRODUCE,
    FailureGroup,
    failure_groups,
    model_of,
    with_run_error,
)

# Together they keep a report under GitHub's 65,536 characters for a comment.
_GROUPS, _ROWS, _NAMES, _LINES, _CAVEATS = 8, 20, 4, 6, 8
_NAME_LENGTH, _LINE_LENGTH, _COMMAND_LENGTH = 100, 300, 1000

_ESCAPED_BAR = "\\|"

Moved = tuple[Outcome, Mapping[str, Any]]


def markdown_report(report: Report, verb: str) -> str:
    verdict = ("passed", "failed") if verb != "diff" or report.error else ("passed", "changed")
    outcomes = with_run_error(report)
    blocks = [f"<!-- fixturegen {verb} -->\n### fixturegen {verb}: {verdict[not report.ok]}"]
    if report.results:
        blocks.append(summary_line(report))
    blocks += _movements(outcomes)
    groups = failure_groups(sorted(outcomes, key=_largest_share, reverse=True))
    if verb == "diff":
        groups.sort(key=lambda group: _largest_share(group.outcomes[0]), reverse=True)
    for group in groups[:_GROUPS]:
        blocks += _failures(group)
    if rest := sum(len(group.outcomes) for group in groups[_GROUPS:]):
        blocks.append(f"Not shown: {counted(rest, 'more failure')}. `--html` shows all.")
    blocks += _caveats(report)
    if verb != "diff":  # its notes are in the table
        blocks += _figures(report)
    return "\n\n".join(blocks) + "\n"


def _cut(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str, length: int = _NAME_LENGTH) -> str:
    """Only in code does GitHub leave alone all of @names, #numbers, addresses and :emoji:."""
    text = _cut(text, length) or " "
    padding = " " if "`" in text else ""
    return f"{_ticks(text, 1)}{padding}{text}{padding}{_ticks(text, 1)}"


def _fenced(lines: Sequence[str], commands: Sequence[str] = ()) -> str:
    """A command that is cut would not run, so it is whole or left out."""
    shown = [_cut(line, _LINE_LENGTH) for line in lines[:_LINES]]
    if len(lines) > _LINES:
        shown.append(f"... and {counted(len(lines) - _LINES, 'more line')}")
    shown += [one for one in map(printable, commands) if len(one) <= _COMMAND_LENGTH]
    fence = _ticks("\n".join(shown), 3)
    return "\n".join([f"{fence}text", *shown, fence])


def _listed(names: Sequence[str]) -> str:
    return first_few(names, _NAMES, _code)


def _share(moved: Mapping[str, Any]) -> float:
    """The largest change, as a share of the output's largest magnitude."""
    return moved["largest"] / moved["scale"] if moved["largest"] and moved["scale"] else math.inf


def _largest_share(outcome: Outcome) -> float:
    """A failure that no number describes counts as the worst, but a new case as the mildest."""
    shares = (_share(one) for one in outcome.details.get("moved", ()) if not one["tolerated"])
    return max(shares, default=0.0 if outcome.code == "added" else math.inf)


def _movements(outcomes: Sequence[Outcome]) -> Iterator[str]:
    """A row for each output of each model, with the largest figures of any of its cases."""

    def severity(entry: Moved) -> tuple[bool, float]:
        return not entry[1]["tolerated"], _share(entry[1])

    by_output: dict[tuple[str, str], list[Moved]] = {}
    for outcome in outcomes:
        for moved in outcome.details.get("moved", ()):
            by_output.setdefault((model_of(outcome), moved["name"]), []).append((outcome, moved))
    ranked = sorted(by_output.values(), key=lambda all_: max(map(severity, all_)), reverse=True)
    if not ranked:
        return
    rows = [
        "| Model | Output | Largest change | Of its scale | Cases beyond tolerance | Worst case |",
        "|---|---|--:|--:|--:|---|",
    ]
    other_requests = Counter(model_of(o) for o in outcomes if o.details.get("comparable") is False)
    cases = Counter(model_of(o) for o in outcomes if o.code not in ("added", "removed"))
    cases -= other_requests
    for entries in ranked[:_ROWS]:
        outcome, moved = max(entries, key=severity)
        model, share = model_of(outcome), max(_share(one) for _, one in entries)
        sizes = [one["largest"] for _, one in entries]
        beyond = sum(not one["tolerated"] for _, one in entries)
        unsized = "text" if moved["scale"] is None else "NaN or infinity"
        cells = [
            _code(model),
            _code(moved["name"]),
            unsized if None in sizes else f"{max(sizes):.3g}",
            f"{share * 100:.3g}%" if share < 10 else f"{share:.3g} times" * (share < math.inf),
            f"{beyond:,} of {cases[model]:,}"
            + (f", and {lost:,} not comparable" if (lost := other_requests[model]) else ""),
            _code(outcome.id.removeprefix(f"{model}/")),
        ]
        rows.append(f"| {' | '.join(cell.replace('|', _ESCAPED_BAR) for cell in cells)} |")
    yield "\n".join(rows)
    if len(ranked) > _ROWS:
        yield f"Not shown: {counted(len(ranked) - _ROWS, 'more output')} that moved less."


def _failures(group: FailureGroup) -> Iterator[str]:
    first, *others = group.outcomes
    if others:
        where = f"**{counted(len(group.outcomes), 'failure')}** in {_listed(group.models)}"
    else:
        where = f"**Failed:** {_code(first.id)}"
    yield f"{where} ({_listed(group.labels)})" if group.labels else where
    said = first.message.split("\n")
    cause = next(
        (line for line in said if group.cause and line.startswith(group.cause)), group.cause
    )
    lines = [cause, first.id if others else "", str(first.details.get("purpose") or ""), *said]
    commands = [line for line in said[-1:] if line.startswith(REPRODUCE)]
    yield _fenced(
        [line for line in dict.fromkeys(lines) if line and line not in commands], commands
    )
    if others:
        yield f"Also {_listed([outcome.id for outcome in others])}."


def _figures(report: Report) -> Iterator[str]:
    """What successes have to tell, such as times or drift."""
    ids: dict[str, list[str]] = {}
    for outcome in report.results:
        numbers = [f"{key} {n:.4g}" for key, n in outcome.details.items() if isinstance(n, float)]
        if outcome.status in SUCCESSES and (outcome.notes or numbers):
            for line in outcome.notes or [", ".join(numbers)]:
                ids.setdefault(line, []).append(outcome.id)
    if ids:
        yield _fenced([f"{first_few(names, 1)}: {line}" for line, names in ids.items()])


def _caveats(report: Report) -> Iterator[str]:
    """What did not fail, but was not tested either, or came with a warning."""
    caveats: dict[tuple[str, str], list[str]] = {("warning", text): [] for text in report.warnings}
    for outcome in report.results:
        found = [("warning", text) for text in outcome.warnings]
        if outcome.status not in (*SUCCESSES, "failed"):
            found.append((outcome.status, outcome.message))
        for kind, text in found:
            caveats.setdefault((kind, text.partition("\n")[0]), []).append(outcome.id)
    lines = [
        f"- {kind}: {_code(text, _LINE_LENGTH)}{f' ({_listed(ids)})' if ids else ''}"
        for (kind, text), ids in list(caveats.items())[:_CAVEATS]
    ]
    if len(caveats) > _CAVEATS:
        lines.append(f"- and {len(caveats) - _CAVEATS:,} more")
    if lines:
        yield "\n".join(lines)
