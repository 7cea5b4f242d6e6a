"""Which rules apply to a model or case. Later rules win, key by key."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct, field, structs

from fixturegen.config.endpoint_rule import EndpointRule
from fixturegen.config.rules import BuildTable, ModelRule, Rule, SkipRule, ToleranceRule, XfailRule
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.elements import ElementType
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.patterns import folders_above, homes, matches
from fixturegen.core.tolerance import Tolerance

AnyRule = TypeVar("AnyRule", bound=Rule)
Ids = Sequence[tuple[str, str | None]]
_FOR_A_WHOLE_MODEL = (
    *("served_as", "cases", "file", "thorough", "steps", "carry"),
    *("data", "columns", "batch", "tokenizer", "prepare"),
)
_NO_RULE = ModelRule("**")


def _matching(rules: list[AnyRule], model_id: str, case: str | None) -> list[AnyRule]:
    return [rule for rule in rules if matches(rule.match, model_id, case)] if rules else []


class Rules(Struct, frozen=True):
    skip: list[SkipRule] = []
    xfail: list[XfailRule] = []
    tolerance: list[ToleranceRule] = []
    model: list[ModelRule] = []
    endpoint: list[EndpointRule] = []


class Config(Struct, frozen=True):
    rules: Rules = field(default_factory=Rules)
    path: str | None = None
    build: BuildTable = BuildTable()

    def by_model(self) -> Callable[[str], "Config"]:
        """Gives the rules that may concern a model, without a look at all the others."""
        filed: dict[str, list[tuple[int, str, Rule]]] = {}
        for table, rules in structs.asdict(self.rules).items():
            for number, rule in enumerate(rules):
                for folder in homes(rule.match):
                    filed.setdefault(folder, []).append((number, table, rule))

        def narrowed(model_id: str) -> Config:
            found = {e[:2]: e[2] for f in folders_above(model_id) for e in filed.get(f, ())}
            tables: dict[str, Any] = {}
            for (_, table), rule in sorted(found.items()):
                tables.setdefault(table, []).append(rule)
            return Config(Rules(**tables), self.path, self.build)

        return narrowed if filed else lambda _: self

    def require_formats(self, known: Sequence[str]) -> None:
        named = [rule.format for rule in self.rules.xfail if rule.format is not None]
        for name in (*named, *(self.build.formats or ())):
            if name not in known:
                problem = f'{self.path}: "{name}" is not a format'
                raise UsageError("invalid-config", problem, suggestion(name, known))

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

    def tolerance_rules(self, model_id: str, case: str | None) -> tuple[ToleranceRule, ...]:
        return tuple(_matching(self.rules.tolerance, model_id, case))

    def model_rules(self, model_id: str, case: str | None = None) -> tuple[ModelRule, ...]:
        return tuple(_matching(self.rules.model, model_id, case))

    def is_thorough(self, model_id: str) -> bool:
        said = [self.build.thorough, *(rule.thorough for rule in self.model_rules(model_id))]
        return next((value for value in reversed(said) if value is not None), False)

    def endpoint_rules(self, model_id: str) -> tuple[EndpointRule, ...]:
        return tuple(_matching(self.rules.endpoint, model_id, None))

    def data_owner(self, ids: Sequence[str]) -> str | None:
        """The `file` of the last rule that matches a folder or one of its models."""
        rules = [r for r in self.rules.model if r.file and any(matches(r.match, i) for i in ids)]
        return rules[-1].file if rules else None

    def unmatched(self, ids: Ids, made_up: Ids = ()) -> list[str]:
        """A warning for each rule that can have no effect on any of these models and cases.

        `made_up` are the cases that `dims` and `inputs` act on.
        """
        return [
            f'{self.path}: [[{table}]] rule {number} (match = "{rule.match}") matches {lack}'
            for table, rules in structs.asdict(self.rules).items()
            for number, rule in enumerate(rules, 1)
            if (lack := _lack(rule, ids, made_up))
        ]


def _lack(rule: Rule, ids: Ids, made_up: Ids) -> str | None:
    def any_of(pairs: Iterable[tuple[str, str | None]]) -> bool:
        return any(matches(rule.match, *pair) for pair in pairs)

    if not any_of(ids):
        return "nothing"
    if isinstance(rule, ModelRule):
        whole = [key for key in _FOR_A_WHOLE_MODEL if getattr(rule, key) not in (None, {})]
        if whole and not any_of((model_id, None) for model_id, _ in ids):
            return f"only cases, but `{whole[0]}` is for a whole model"
        if (rule.dims or rule.inputs) and not any_of(made_up):
            return "no synthetic case, so `dims` and `inputs` do nothing. Set `cases` for the model"
    return None


def merged(rules: Sequence[ModelRule], kept: Iterable[str] | None = None) -> ModelRule:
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
    if kept is not None:
        keys = {key: keys[key] for key in kept if key in keys}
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
