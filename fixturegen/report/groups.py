"""Gathers the results that say the same, so that one cause is one entry in every report."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from fixturegen.core.outcome import Outcome, Report, failure

RUN = "(run)"
REPRODUCE = "Reproduce:"
FEW = 3
"""So many of a kind are shown one by one."""


@dataclass(frozen=True)
class FailureGroup:
    cause: str
    """Empty where the verb names none."""
    outcomes: list[Outcome]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(map(model_of, self.outcomes)))

    @property
    def has_one_cause(self) -> bool:
        return bool(self.cause) or len(set(map(_words, self.outcomes))) == 1

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(outcome.label for outcome in self.outcomes if outcome.label))


def with_run_error(report: Report) -> list[Outcome]:
    """The results, and the run's own error as one more, for readers that know only results."""
    return [*report.results, *([failure(RUN, report.error)] if report.error else [])]


def model_of(outcome: Outcome) -> str:
    """Where the verb does not say, the id without its case. That may be a folder of models."""
    if model := outcome.details.get("model"):
        return str(model)
    return outcome.id.rpartition("/")[0] or outcome.id


def failure_groups(outcomes: Iterable[Outcome]) -> list[FailureGroup]:
    """The run's own error first, and then the largest.

    Without a named cause, a model's failures with one code are alike, and so are those of several
    models that have the same words.
    """
    found: dict[object, list[Outcome]] = defaultdict(list)
    for outcome in sorted(outcomes, key=lambda outcome: not outcome.is_plain):
        if outcome.status == "failed":
            found[_cause(outcome) or (model_of(outcome), outcome.code)].append(outcome)
    groups: dict[object, FailureGroup] = {}
    for alike in found.values():
        cause = _cause(alike[0])
        key = cause or (alike[0].code, frozenset(map(_words, alike)))
        groups.setdefault(key, FailureGroup(cause, [])).outcomes.extend(alike)
    return sorted(groups.values(), key=lambda g: (g.outcomes[0].id != RUN, -len(g.outcomes)))


def _cause(outcome: Outcome) -> str:
    return str(outcome.details.get("cause") or "")


def _words(outcome: Outcome) -> str:
    """Without the lines that only say which case it is."""
    lines, purpose = outcome.message.split("\n"), outcome.details.get("purpose")
    return "\n".join(one for one in lines if one != purpose and not one.startswith(REPRODUCE))


def note_groups(outcomes: Iterable[Outcome]) -> list[list[Outcome]]:
    """Those that did not fail, by their status and their reason, notes and warnings."""
    groups: dict[object, list[Outcome]] = defaultdict(list)
    for one in outcomes:
        if one.status != "failed":
            reason = one.message.partition("\n")[0]
            groups[one.status, reason, one.notes, one.warnings].append(one)
    return list(groups.values())
