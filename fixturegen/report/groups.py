"""Gathers the failures that have one cause."""

from collections.abc import Iterable
from dataclasses import dataclass

from fixturegen.core.outcome import Outcome


@dataclass(frozen=True)
class AlikeFailures:
    cause: str
    """Empty where only the model and the code are known to be shared."""
    outcomes: list[Outcome]

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(map(model_of, self.outcomes)))

    @property
    def codes(self) -> list[str]:
        return list(dict.fromkeys(outcome.code for outcome in self.outcomes if outcome.code))


def model_of(outcome: Outcome) -> str:
    """Where the verb does not say, the id without its case. That may be a folder of models."""
    if model := outcome.details.get("model"):
        return str(model)
    return outcome.id.rpartition("/")[0] or outcome.id


def failure_groups(outcomes: Iterable[Outcome]) -> list[AlikeFailures]:
    """The run's own error first, and then the largest."""
    groups: dict[object, AlikeFailures] = {}
    for outcome in outcomes:
        if outcome.status == "failed":
            cause = str(outcome.details.get("cause") or "")
            key = cause or (model_of(outcome), outcome.code)
            groups.setdefault(key, AlikeFailures(cause, [])).outcomes.append(outcome)
    return sorted(groups.values(), key=lambda g: (g.outcomes[0].id != "(run)", -len(g.outcomes)))
