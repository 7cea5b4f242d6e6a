"""Failure annotations for GitHub Actions."""

from fixturegen.core.outcome import Report
from fixturegen.report.console import printable
from fixturegen.report.files import with_run_error


def annotations(report: Report) -> list[str]:
    return [
        f"::error title={_property(f'{outcome.id} [{outcome.code}]')}::{_data(outcome.message)}"
        for outcome in with_run_error(report)
        if outcome.status == "failed"
    ]


def _data(text: str) -> str:
    return "%0A".join(printable(line).replace("%", "%25") for line in text.split("\n"))


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
