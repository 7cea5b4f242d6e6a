"""Turns what one model's requests found into outcomes, with all that helps to mend a failure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fixturegen.clients.redaction import SHORTEST_SECRET
from fixturegen.clients.refusals import Blocked
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.errors import EnvironmentFault, FixturegenError
from fixturegen.core.outcome import Outcome, expecting_failure
from fixturegen.replaying.diagnosis import Diagnosis
from fixturegen.replaying.selection import Selection
from fixturegen.store.fixtures import Fixture, record_of

_DAMAGED = ("altered", "unreadable", "lfs-pointer", "invalid-manifest", "newer-format")
_BAD_RULE = ("invalid-tolerance", "nothing-to-check")
_ROWS_SHOWN, _ROW_CHARACTERS = 5, 200


@dataclass(frozen=True)
class Finding:
    """What became of one request, before any [[xfail]] rule."""

    fixture: Fixture
    exchange: Exchange
    outcome: Outcome
    fault: FixturegenError | None = None
    checked: bool = False
    """Whether a reply was compared with the stored response."""
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    follows_failure: bool = False
    """Whether an earlier request of its sequence failed."""

    @property
    def is_about_model(self) -> bool:
        """Not so for a fault of the tree, of a rule, or of the way to the server."""
        blocked = isinstance(self.fault, Blocked | EnvironmentFault)
        return not blocked and self.outcome.code not in (*_DAMAGED, *_BAD_RULE)


def outcomes_of(selection: Selection, findings: Sequence[Finding]) -> list[Outcome]:
    """`findings` are those of one model."""
    traits = _telling_traits(findings)
    return [_outcome(selection, finding, traits) for finding in findings]


def _telling_traits(findings: Sequence[Finding]) -> list[str]:
    """Those that every failing case has, if cases without them pass. The narrowest ones."""
    good = [f for f in findings if f.exchange.response and f.is_about_model]
    failing = {f.fixture for f in good if f.fault}
    passing = {f.fixture for f in good if f.outcome.status == "passed"} - failing
    if not failing:
        return []
    shared = set.intersection(*(set(record_of(fixture).traits) for fixture in failing))
    harmless = Counter(trait for fixture in passing for trait in record_of(fixture).traits)
    fewest = min((harmless[trait] for trait in shared), default=0)
    return sorted(trait for trait in shared if harmless[trait] == fewest < len(passing))


def _outcome(selection: Selection, finding: Finding, traits: Sequence[str]) -> Outcome:
    fixture, sent, outcome = finding.fixture, finding.exchange, finding.outcome
    details: dict[str, Any] = {
        "model": fixture.model,
        "fixture": fixture.id,
        "format": sent.format,
        "encoding": sent.encoding,
        "negative": sent.negative,
    }
    if purpose := record_of(fixture).purpose:
        details["purpose"] = purpose
    if finding.is_about_model:
        if finding.fault and sent.response:
            outcome = _explained(finding, finding.fault, traits)
        reason = selection.config.replay_xfail_reason(fixture.model, fixture.case, sent)
        outcome = expecting_failure(outcome, reason)
    message = outcome.message
    if outcome.status == "failed":
        # What needs other cases, in flight or before it, does not show with this one alone.
        alone = selection.settings.concurrency == 1 and not finding.diagnosis.needs_others
        command = selection.settings.command(fixture.id if alone else fixture.model, sent.format)
        message += f"\nReproduce: {command}"
    message = selection.address.redacted(message, SHORTEST_SECRET)
    return replace(outcome, message=message, details=details | dict(outcome.details))


def _explained(finding: Finding, fault: FixturegenError, traits: Sequence[str]) -> Outcome:
    record, seen = record_of(finding.fixture), finding.diagnosis
    pattern = f"{seen.cause}: {seen.detail}" if seen.detail else seen.cause
    only = f"Only the cases with {' and '.join(traits)} fail" if traits else ""
    after = "An earlier case of its sequence failed first" if finding.follows_failure else ""
    advice = [seen.advice] if seen.advice else []
    # A pattern in the reply itself is the better evidence, unless it may be another's by chance.
    if not advice or seen.needs_others:
        advice += [record.traits[trait] for trait in traits]
    if not advice or not fault.mismatches:
        advice.append(fault.remedy)
    lines = [record.purpose, pattern, only, after, fault.problem]
    lines += [*_origins(record.provenance, seen.rows), *advice]
    details = {"cause": cause} if (cause := seen.cause or only) else {}
    return replace(finding.outcome, message="\n".join(filter(None, lines)), details=details)


def _origins(provenance: Sequence[str], wrong: Sequence[int]) -> list[str]:
    rows, lines = wrong or range(len(provenance)), []
    for row in rows[:_ROWS_SHOWN]:
        text = " ".join(provenance[row].split())
        text = text if len(text) <= _ROW_CHARACTERS else f"{text[:_ROW_CHARACTERS]}..."
        lines.append(f"{'Wrong row' if wrong else 'Row'} {row} is from {text}")
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"... and {len(rows) - _ROWS_SHOWN:,} more rows")
    return lines


def untested(model: str, outcomes: Sequence[Outcome]) -> Outcome:
    """For a model without a checked reply, given what became of its requests."""
    reasons = dict.fromkeys(o.message.partition("\n")[0] for o in outcomes if o.code != "skip-rule")
    lines = ["no reply of this model was checked:", *list(reasons)[:3]]
    remedy = "Build a format that the server takes, or leave the model out with a [[skip]] rule"
    return Outcome(model, "failed", "not-tested", "\n".join([*lines, remedy]))


def is_untested(findings: Sequence[Finding], outcomes: Sequence[Outcome]) -> bool:
    """Whether a model would pass without a checked reply, though no [[skip]] rule says so."""
    return (
        not any(finding.checked for finding in findings)
        and not any(outcome.status == "failed" for outcome in outcomes)
        and any(outcome.code != "skip-rule" for outcome in outcomes)
    )
