"""The JSON and JUnit reports."""

import json
from typing import Any

from fixturegen.core.outcome import SUCCESSES, Outcome, Report
from fixturegen.report.console import printable
from fixturegen.report.groups import with_run_error


def json_report(report: Report) -> str:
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
            ElementTree.SubElement(
                test,
                "failure" if outcome.status == "failed" else "skipped",
                type=outcome.code or outcome.status,
                message=printable(outcome.message.partition("\n")[0]),
            ).text = text(outcome.message)
        if lines := [*outcome.notes, *(f"warning: {warning}" for warning in outcome.warnings)]:
            ElementTree.SubElement(test, "system-out").text = text("\n".join(lines))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
