"""Which rules apply to a model or case. Later rules win, key by key."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from msgspec import Struct, field, structs

from fixturegen.config.endpoint_rule import EndpointRule
from fixturegen.config.rules import BuildTable, ModelRule, Rule, SkipRule, ToleranceRule, XfailRule
from fixturegen.core.case import Exchange
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.patterns import folders_above, homes, matches
from fixturegen.core.structs import replace
from fixturegen.core.tensor import ElementType
from fixturegen.core.tolerance import Tolerance

AnyRule = TypeVar("AnyRule", bound=Rule)
Id = tuple[str, str | None]
Ids = Sequence[Id]
_FOR_A_WHOLE_MODEL = (
    *("served_as", "cases", "file", "thorough", "steps", "carry"),
    *("data", "columns", "batch", "tokenizer", "prepare"),
    *("task", "pooling", "normalize", "max_tokens", "prompt", "activation"),
)
_NO_RULE = ModelRule("**")
_FEW = 8


class Rules(Struct, frozen=True):
    skip: list[SkipRule] = []
    xfail: list[XfailRule] = []
    tolerance: list[ToleranceRule] = []
    model: list[ModelRule] = []
    endpoint: list[EndpointRule] = []


class Config(Struct, frozen=True, dict=True):
    rules: Rules = field(default_factory=Rules)
    path: str | None = None
    build: BuildTable = BuildTable()

    @cached_property
    def _filed(self) -> dict[int, dict[str, list[int]]]:
        """For each long table, by its `id`, the places of the rules that concern each folder."""
        tables: dict[int, dict[str, list[int]]] = {}
        for rules in structs.astuple(self.rules):
            for place, rule in enumerate(rules if len(rules) > _FEW else ()):
                for folder in homes(rule.match):
                    tables.setdefault(id(rules), {}).setdefault(folder, []).append(place)
        return tables

    def _near(self, rules: list[AnyRule], *model_ids: str) -> list[AnyRule]:
        """Those that may concern these models, without a look at all the others."""
        if len(rules) <= _FEW:
            return rules
        filed = self._filed[id(rules)]
        folders = (folder for model_id in model_ids for folder in folders_above(model_id))
        return [rules[place] for place in sorted({p for f in folders for p in filed.get(f, ())})]

    def _matching(self, rules: list[AnyRule], model_id: str, case: str | None) -> list[AnyRule]:
        near = rules and self._near(rules, model_id)
        return near and [rule for rule in near if matches(rule.match, model_id, case)]

    def narrowed(self, model_id: str) -> "Config":
        """Small enough to travel with each job."""
        if not self._filed:
            return self
        tables = (self._near(rules, model_id) for rules in structs.astuple(self.rules))
        return Config(Rules(*tables), self.path, self.build)

    def require_formats(self, known: Sequence[str]) -> None:
        named = [rule.format for rule in self.rules.xfail if rule.format is not None]
        for name in (*named, *(self.build.formats or ())):
            if name not in known:
                problem = f'{self.path}: "{name}" is not a format'
                raise UsageError("invalid-config", problem, suggestion(name, known))

    def label(self, table: str, number: int, rule: Rule) -> str:
        return f'{self.path}: [[{table}]] rule {number} (match = "{rule.match}")'

    def resolve(self, file: str) -> str:
        """A path in a rule, which starts at the config's folder."""
        return os.path.join(os.path.dirname(self.path or ""), file.replace("\\", "/"))

    def skip_reason(self, model_id: str, case: str | None = None) -> str | None:
        rules = self._matching(self.rules.skip, model_id, case)
        return rules[-1].reason if rules else None

    def build_xfail_reason(self, model_id: str, case: str | None = None) -> str | None:
        rules = [r for r in self._matching(self.rules.xfail, model_id, case) if r.during == "build"]
        return rules[-1].reason if rules else None

    def replay_xfail_rules(self, model_id: str, case: str, exchange: Exchange) -> list[XfailRule]:
        """A rule covers a request that must be refused only if its `negative` glob says so."""
        return [
            rule
            for rule in self._matching(self.rules.xfail, model_id, case)
            if rule.during == "replay"
            and rule.format in (None, exchange.format)
            and rule.encoding in (None, exchange.encoding)
            and bool(rule.negative) == bool(exchange.negative)
            and matches(rule.negative or "", exchange.negative or "")
        ]

    def tolerance_rules(self, model_id: str, case: str | None) -> tuple[ToleranceRule, ...]:
        return tuple(self._matching(self.rules.tolerance, model_id, case))

    def model_rules(self, model_id: str, case: str | None = None) -> tuple[ModelRule, ...]:
        return tuple(self._matching(self.rules.model, model_id, case))

    def is_thorough(self, model_id: str) -> bool:
        for rule in reversed(self.model_rules(model_id)):
            if rule.thorough is not None:
                return rule.thorough
        return bool(self.build.thorough)

    def endpoint_rules(self, model_id: str) -> tuple[EndpointRule, ...]:
        return tuple(self._matching(self.rules.endpoint, model_id, None))

    def data_owner(self, ids: Sequence[str]) -> str | None:
        """The `file` of the last rule that matches a folder or one of its models."""
        near = self._near(self.rules.model, *ids)
        rules = [r for r in near if r.file and any(matches(r.match, i) for i in ids)]
        return rules[-1].file if rules else None

    def unmatched(self, ids: Ids, made_up: Ids = ()) -> list[str]:
        """A warning for each rule that can have no effect on any of these models and cases.

        `made_up` are the cases that `dims` and `inputs` act on.
        """
        if not any(structs.astuple(self.rules)):
            return []
        known, synthetic = _by_folder(ids), set(made_up)
        return [
            f"{self.label(table, number, rule)} matches {lack}"
            for table, rules in structs.asdict(self.rules).items()
            for number, rule in enumerate(rules, 1)
            if (lack := _lack(rule, known, synthetic))
        ]


def _by_folder(ids: Ids) -> dict[str, list[Id]]:
    filed: dict[str, list[Id]] = {}
    for pair in ids:
        for folder in folders_above(pair[0]):
            filed.setdefault(folder, []).append(pair)
    return filed


def _lack(rule: Rule, known: dict[str, list[Id]], made_up: set[Id]) -> str | None:
    def near() -> Iterable[Id]:
        return (pair for folder in homes(rule.match) for pair in known.get(folder, ()))

    def any_of(pairs: Iterable[Id]) -> bool:
        return any(matches(rule.match, *pair) for pair in pairs)

    if not any_of(near()):
        return "nothing"
    if isinstance(rule, ModelRule):
        whole = [key for key in _FOR_A_WHOLE_MODEL if getattr(rule, key) not in (None, {})]
        if whole and not any_of((model_id, None) for model_id, _ in near()):
            return f"only cases, but `{whole[0]}` is for a whole model"
        if (rule.dims or rule.inputs) and not any_of(filter(made_up.__contains__, near())):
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
            keys = ["compare", "any_row_order", "mask", "precision"]
            # A rule meant for a model's scores must not let its class ids be off by one.
            if element.inexact or rule.output:
                keys += ["rtol", "atol", "max_differing", "min_cosine"]
            given = {key: value for key in keys if (value := getattr(rule, key)) is not None}
            if given.keys() & {"rtol", "atol", "min_cosine"}:
                # The user's own numbers hold at every precision.
                own: dict[str, Any] = {k: given[k] for k in ("rtol", "atol") if k in given}
                own |= {"max_gain": None} | ({"columns": ()} if "atol" in own else {})
                for name, bound in (("float16", tolerance.float16), ("int8", tolerance.int8)):
                    given[name] = bound and replace(bound, **own)
                given = {"measured": False, "min_cosine": None} | own | given
            if rule.compare:
                given["statistics"] = None
            tolerance = replace(tolerance, **given)
    return tolerance
