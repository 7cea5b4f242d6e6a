"""The last guard before a report is shown: no credential that a text gives away gets through.

Those that only a verb can know, such as a header's value, are its own to hide.
"""

from dataclasses import is_dataclass
from typing import Any

from fixturegen.core.errors import FixturegenError
from fixturegen.core.outcome import Outcome, Report
from fixturegen.core.structs import replace


def without_secrets(report: Report) -> Report:
    error = report.error and masked_error(report.error)
    return Report(tuple(map(_masked_outcome, report.results)), _masked(report.warnings), error)


def masked_error(error: FixturegenError) -> FixturegenError:
    error.problem, error.remedy = _masked(error.problem), _masked(error.remedy)
    return error


def _masked_outcome(outcome: Outcome) -> Outcome:
    if not (outcome.message or outcome.warnings or outcome.notes):
        return outcome
    fields = ("message", "warnings", "notes", "details", "mismatches")
    return replace(outcome, **{name: _masked(getattr(outcome, name)) for name in fields})


def _masked(value: Any) -> Any:
    if isinstance(value, str):
        from fixturegen.core.secrets import masked  # a run with nothing to say spares its patterns

        return masked(value)
    if isinstance(value, dict):
        return {key: _masked(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_masked, value))
    if is_dataclass(value):
        return replace(value, **_masked(vars(value)))
    return value
