"""The report files of one run. A report replaces only a report that fixturegen wrote."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from fixturegen.core.errors import EnvironmentFault, FixturegenError, UsageError
from fixturegen.core.lazy import lazy
from fixturegen.core.outcome import SUCCESSES, Outcome, Report
from fixturegen.report.console import printable
from fixturegen.report.groups import with_run_error

if TYPE_CHECKING:
    from fixturegen.report import html, markdown
else:
    html, markdown = lazy("fixturegen.report.html"), lazy("fixturegen.report.markdown")

_START_OF_REPORT = re.compile(
    rb'\{\s*"version": 1,\s*"summary": \{\s*"built"'
    rb'|<\?xml [^>]*>\s*<testsuites>\s*<testsuite [^>]*name="fixturegen '
    rb"|<!doctype html>.*<title>fixturegen [\w-]+: (passed|failed)</title>"
    rb"|<!-- fixturegen [\w-]+ -->\s*### fixturegen ",
    re.S,
)


class ReportFiles:
    def __init__(self, paths: Mapping[str, str], verb: str) -> None:
        """`paths` are by kind."""
        self._paths, self._verb = dict(paths), verb

    def clear(self) -> None:
        """Empty the earlier reports, and raise a UsageError for a path that holds anything else."""
        clashes = {kind: clash for kind in self._paths if (clash := self._clash(kind))}
        empty_reports(self._paths.values())
        for kind in clashes:
            del self._paths[kind]
        for clash in clashes.values():
            raise clash

    def write(self, report: Report) -> None:
        """Write all that can be written, and then raise the first error."""
        errors: list[FixturegenError] = []
        for kind, path in self._paths.items():
            if clash := self._clash(kind):  # the run itself may have put a file there
                errors.append(clash)
                continue
            try:
                _write(path, _RENDERERS[kind](report, self._verb))
            except OSError as error:
                problem = f"cannot write the report {path}: {error.strerror}"
                errors.append(EnvironmentFault("cannot-write", problem, "Choose another path"))
        if errors:
            raise errors[0]

    def _clash(self, kind: str) -> UsageError | None:
        path = self._paths[kind]
        if _is_shared(path):
            return None
        twins = [other for other, at in self._paths.items() if other != kind and _same(path, at)]
        if twins:
            found = f"the file of --{twins[0]}"
        elif os.path.isfile(path) and os.path.getsize(path) and not _is_report(path):
            found = "not a report that fixturegen wrote"
        else:
            return None
        problem = f"--{kind} would write its report over {path}, which is {found}"
        return UsageError("report-clash", problem, "Give the report a path of its own")


def empty_reports(paths: Iterable[str]) -> None:
    """So that not even a kill leaves an earlier run's reports looking current."""
    for path in paths:
        if not _is_shared(path) and _is_report(path):
            with suppress(OSError):  # writing it will say why
                os.truncate(path, 0)


def _is_report(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return bool(_START_OF_REPORT.match(file.read(1024)))
    return False


def _is_shared(path: str) -> bool:
    """Whether others write there too, so that a report is added and replaces nothing."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    device = os.path.exists(path) and not os.path.isfile(path)
    return device or bool(_own_stream(path)) or bool(summary and _same(path, summary))


def _own_stream(path: str) -> TextIO | None:
    """As /dev/stdout is, which may lead to a log file."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            if os.path.samestat(os.stat(path), os.fstat(stream.fileno())):
                return stream
    return None


def _same(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def _write(path: str, text: str) -> None:
    if stream := _own_stream(path):
        stream.flush()
        stream.buffer.write(text.encode())
        stream.flush()
        return
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, "a" if _is_shared(path) else "w", encoding="utf-8") as file:
        file.write(f"\n{text}" if os.path.isfile(path) and file.tell() else text)


def json_report(report: Report, verb: str = "") -> str:
    error = report.error and {"code": report.error.code, "message": str(report.error)}
    document = {
        "version": 1,
        "summary": report.summary,
        "results": [_result(outcome) for outcome in report.results],
        "warnings": report.warnings,
        "error": error,
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _result(outcome: Outcome) -> dict[str, Any]:
    keys = ("id", "status", "code", "message", "warnings")
    return {key: getattr(outcome, key) for key in keys} | dict(outcome.details)


def junit_report(report: Report, verb: str) -> str:
    from xml.etree import ElementTree

    def text(lines: str) -> str:
        return "\n".join(map(printable, lines.split("\n")))

    outcomes = with_run_error(report)
    failures = sum(outcome.status == "failed" for outcome in outcomes)
    passes = sum(outcome.status in SUCCESSES for outcome in outcomes)
    counts = {"tests": len(outcomes), "failures": failures, "errors": 0}
    counts["skipped"] = len(outcomes) - failures - passes
    root = ElementTree.Element("testsuites")
    attributes = {key: str(count) for key, count in counts.items()}
    suite = ElementTree.SubElement(root, "testsuite", attributes, name=f"fixturegen {verb}")
    for outcome in outcomes:
        test = ElementTree.SubElement(
            suite, "testcase", classname=f"fixturegen.{verb}", name=printable(outcome.id)
        )
        if outcome.status not in SUCCESSES:
            named = f"[{outcome.label}] " * (outcome.label != outcome.code)
            ElementTree.SubElement(
                test,
                "failure" if outcome.status == "failed" else "skipped",
                type=outcome.code or outcome.status,
                message=printable(named + outcome.message.partition("\n")[0]),
            ).text = text(outcome.message)
        if lines := [*outcome.notes, *(f"warning: {warning}" for warning in outcome.warnings)]:
            ElementTree.SubElement(test, "system-out").text = text("\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


_RENDERERS: dict[str, Callable[[Report, str], str]] = {
    "json": json_report,
    "junit": junit_report,
    "html": lambda report, verb: html.html_report(report, verb),
    "markdown": lambda report, verb: markdown.markdown_report(report, verb),
}
KINDS = tuple(_RENDERERS)
