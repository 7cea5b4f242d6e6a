"""The report files of one run. A report replaces only a report that fixturegen wrote."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TextIO

from fixturegen.core.errors import EnvironmentFault, FixturegenError, UsageError
from fixturegen.core.outcome import Report

KINDS = ("json", "junit", "html", "markdown")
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
                _write(path, _rendered(kind, report, self._verb))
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


def _rendered(kind: str, report: Report, verb: str) -> str:
    if kind == "html":
        from fixturegen.report.html import html_report

        return html_report(report, verb)
    if kind == "markdown":
        from fixturegen.report.markdown import markdown_report

        return markdown_report(report, verb)
    from fixturegen.report.files import json_report, junit_report

    return json_report(report) if kind == "json" else junit_report(report, verb)
