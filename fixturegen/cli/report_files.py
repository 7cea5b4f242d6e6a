"""The report files of one run."""

import os
from collections.abc import Mapping
from contextlib import suppress

import click

from fixturegen.core.errors import EnvironmentFault, FixturegenError
from fixturegen.core.outcome import Report

KINDS = ("json", "junit", "html", "markdown")


class ReportFiles:
    def __init__(self, paths: Mapping[str, str], context: click.Context) -> None:
        """`paths` are by flag."""
        self._asked, self._context = paths, context
        self._allowed: dict[str, str] = {}
        self._in_run_folders: set[str] = set()

    def clear(self) -> None:
        """Empty the reports of an earlier run, so that not even a kill leaves them looking current.

        Raise a UsageError for a path that a report must not take.
        """
        if not self._asked:
            return
        from fixturegen.cli.report_paths import RunFiles, refusals

        run = RunFiles.of(self._context, self._asked)
        refused = refusals(self._asked, run)
        self._allowed = {flag: path for flag, path in self._asked.items() if flag not in refused}
        for flag, path in self._allowed.items():
            with suppress(OSError):  # `write` will say why
                if os.path.isfile(path):
                    os.truncate(path, 0)
                if run.holds(path):
                    self._in_run_folders.add(flag)
        for error in refused.values():
            raise error

    def write(self, report: Report) -> None:
        """Write all that can be written, and then raise the first error."""
        errors: list[FixturegenError] = []
        for flag, path in self._allowed.items():
            try:
                if flag in self._in_run_folders and os.path.isfile(path) and os.path.getsize(path):
                    from fixturegen.cli.report_paths import refusal

                    errors.append(refusal(flag, path, "a file that this run wrote"))
                    continue
                text = _rendered(flag, report, self._context.info_name or "")
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                with open(path, "w", encoding="utf-8") as file:
                    file.write(text)
            except OSError as error:
                problem = f"cannot write the report {path}: {error.strerror}"
                errors.append(EnvironmentFault("cannot-write", problem, "Choose another path"))
        if errors:
            raise errors[0]


def _rendered(flag: str, report: Report, verb: str) -> str:
    if flag == "--html":
        from fixturegen.report.html import html_report

        return html_report(report, verb)
    if flag == "--markdown":
        from fixturegen.report.markdown import markdown_report

        return markdown_report(report, verb)
    from fixturegen.report.files import json_report, junit_report

    return json_report(report) if flag == "--json" else junit_report(report, verb)
