"""What every job yields and every reporter reads."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Literal, get_args

from fixturegen.core.errors import FixturegenError, Unsupported
from fixturegen.core.sample import Items
from fixturegen.core.structs import replace
from fixturegen.core.tolerance import Mismatch

Status = Literal["built", "unchanged", "passed", "skipped", "xfailed", "unsupported", "failed"]
SUCCESSES = ("built", "unchanged", "passed")


@dataclass(frozen=True)
class Outcome:
    """The result for one case, or for a whole model."""

    id: str
    status: Status
    code: str | None = None
    message: str = ""
    warnings: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """The verb's own fields of the JSON report, such as `verified_by`."""
    notes: tuple[str, ...] = ()
    """Lines that show on the console even for a success."""
    mismatches: tuple[Mismatch, ...] = ()
    items: Items = ()
    """The texts, pictures or rows that a service got wrong."""
    is_plain: bool = False
    """Whether nothing is odd about its sample, so that it shows a shared cause best."""

    @property
    def label(self) -> str | None:
        """What a report calls it: the mistake if that is known, and else the code."""
        return self.details.get("diagnosis") or self.code


@dataclass(frozen=True)
class Report:
    """The results of one run."""

    results: tuple[Outcome, ...]
    warnings: tuple[str, ...] = ()
    """Those that concern the run, not one case."""
    error: FixturegenError | None = None
    """Why the run as a whole failed, such as that it made no fixture."""

    @property
    def summary(self) -> dict[str, int]:
        counts = Counter(outcome.status for outcome in self.results)
        return {status: counts[status] for status in get_args(Status)}

    @property
    def ok(self) -> bool:
        return self.error is None and not self.summary["failed"]


def failure(outcome_id: str, fault: FixturegenError) -> Outcome:
    status: Status = "unsupported" if isinstance(fault, Unsupported) else "failed"
    return Outcome(outcome_id, status, fault.code, str(fault), mismatches=fault.mismatches)


def strictly(outcome: Outcome) -> Outcome:
    """The outcome under --strict."""
    if outcome.status == "unsupported":
        return replace(outcome, status="failed")
    if outcome.status in SUCCESSES and outcome.warnings:
        message = "--strict makes a warning a failure\nMend its cause, or add a [[skip]] rule"
        return replace(outcome, status="failed", code="strict-warning", message=message)
    return outcome


def expecting_failure(outcome: Outcome, reason: str | None) -> Outcome:
    """The outcome under an xfail rule with this reason, if there is one."""
    if reason is None or outcome.status == "skipped":
        return outcome
    if outcome.status in SUCCESSES:
        message = f"passed, but is expected to fail: {reason}\nRemove its [[xfail]] rule"
        return replace(outcome, status="failed", code="unexpected-pass", message=message)
    return replace(outcome, status="xfailed", message=f"{reason}\n{outcome.message}")


def without_secrets(report: Report) -> Report:
    """The last guard before a report is shown, for any credential that a text gives away.

    Those that only a verb can know, such as a header's value, are its own to hide.
    """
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
