"""Which rules apply to a model or case. Later rules win, key by key."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct, field, structs

from fixturegen.config.rules import ModelRule, Rule, Rules, ToleranceRule
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.elements import ElementType
from fixturegen.core.patterns import matches
from fixturegen.core.tolerance import Tolerance

AnyRule = TypeVar("AnyRule", bound=Rule)
_NO_RULE = ModelRule("**")


def _matching(rules: list[AnyRule], model_id: str, case: str | None) -> list[AnyRule]:
    return [rule for rule in rules if matches(rule.match, model_id, case)] if rules else []


class Config(Struct, frozen=True):
    rules: Rules = field(default_factory=Rules)
    path: str | None = None

    def resolve(self, file: str) -> str:
        """A path in a rule, which starts at the config's folder."""
        return os.path.join(os.path.dirname(self.path or ""), file.replace("\\", "/"))

    def skip_reason(self, model_id: str, case: str | None = None) -> str | None:
        rules = _matching(self.rules.skip, model_id, case)
        return rules[-1].reason if rules else None

    def build_xfail_reason(self, model_id: str, case: str | None = None) -> str | None:
        rules = [r for r in _matching(self.rules.xfail, model_id, case) if r.during == "build"]
        return rules[-1].reason if rules else None

    def replay_xfail_reason(self, model_id: str, case: str, exchange: Exchange) -> str | None:
        """A rule covers a request that must be refused only if its `negative` glob says so."""
        rules = [
            rule
            for rule in _matching(self.rules.xfail, model_id, case)
            if rule.during == "replay"
            and rule.format in (None, exchange.format)
            and rule.encoding in (None, exchange.encoding)
            and bool(rule.negative) == bool(exchange.negative)
            and matches(rule.negative or "", exchange.negative or "")
        ]
        return rules[-1].reason if rules else None

    def tolerance_rules(self, model_id: str, case: str) -> tuple[ToleranceRule, ...]:
        return tuple(_matching(self.rules.tolerance, model_id, case))

    def model_rules(self, model_id: str, case: str | None = None) -> tuple[ModelRule, ...]:
        return tuple(_matching(self.rules.model, model_id, case))

    def data_owner(self, ids: Sequence[str]) -> str | None:
        """The `file` of the last rule that matches a folder or one of its models."""
        rules = [r for r in self.rules.model if r.file and any(matches(r.match, i) for i in ids)]
        return rules[-1].file if rules else None

    def unmatched(self, ids: Sequence[tuple[str, str | None]]) -> list[str]:
        """A warning for each rule that can have no effect on any of these models and cases."""
        return [
            f'{self.path}: [[{table}]] rule {number} (match = "{rule.match}") matches {lack}'
            for table, rules in structs.asdict(self.rules).items()
            for number, rule in enumerate(rules, 1)
            if (lack := _lack(rule, ids))
        ]


def _lack(rule: Rule, ids: Sequence[tuple[str, str | None]]) -> str | None:
    def any_of(pairs: Iterable[tuple[str, str | None]]) -> bool:
        return any(matches(rule.match, *pair) for pair in pairs)

    if not any_of(ids):
        return "nothing"
    if isinstance(rule, ModelRule):
        if (rule.served_as or rule.cases or rule.file) and not any_of((m, None) for m, _ in ids):
            return "only cases, but `served_as`, `cases` and `file` are for a whole model"
        synthetic = ((m, case) for m, case in ids if case and case.startswith("synthetic_"))
        if (rule.dims or rule.inputs) and not any_of(synthetic):
            return "no synthetic case, so `dims` and `inputs` do nothing. Set `cases` for the model"
    return None


def merged(rules: Sequence[ModelRule], without: Iterable[str] = ()) -> ModelRule:
    """One rule that says what these say together. `dims` and `inputs` merge name by name."""
    if not rules:
        return _NO_RULE
    keys: dict[str, Any] = {}
    for rule in rules:
        for key, value in structs.asdict(rule).items():
            if isinstance(value, dict):
                keys[key] = keys.get(key, {}) | value
            elif value is not None:
                keys[key] = value
    for key in without:
        keys.pop(key, None)
    keys["match"] = "**"
    return ModelRule(**keys)


def adjusted(
    tolerance: Tolerance, rules: Iterable[ToleranceRule], output: str, element: ElementType
) -> Tolerance:
    """An output's tolerance under these rules."""
    for rule in rules:
        if rule.output in (None, output):
            keys = ["compare", "any_row_order", "mask"]
            # A rule meant for a model's scores must not let its class ids be off by one.
            if element.inexact or rule.output:
                keys += ["rtol", "atol", "max_differing", "min_cosine"]
            given = {key: value for key in keys if (value := getattr(rule, key)) is not None}
            if given.keys() & {"rtol", "atol", "min_cosine"}:
                given = {"measured": False, "min_cosine": None} | given
            tolerance = replace(tolerance, **given)
    return tolerance
