"""The rules that apply to one case. Planning uses this, so it imports no engine."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from fixturegen.cases.sources.base import Source
from fixturegen.config.lookup import Config, merged
from fixturegen.config.rules import ModelRule, ToleranceRule
from fixturegen.core.errors import Fault, nearest, suggestion
from fixturegen.core.patterns import is_literal

_FOR_EVERY_CASE = ("providers", "library", "labels", "labels_output", "top_class")


class Recipe(Struct, frozen=True):
    rule: ModelRule
    tolerance_rules: tuple[ToleranceRule, ...]
    files: dict[str, str]
    """Where each file that the rule names is."""
    meant: frozenset[str]
    """The inputs, dims and outputs in rules that name this model without a wildcard."""

    def unknown(self, kind: str, names: Iterable[str], valid: Sequence[str]) -> list[str]:
        """Refuse a name that the model lacks. A glob may cover other models too, so it warns."""
        warnings = []
        for name in names:
            if name not in valid:
                problem = f'a rule names the {kind} "{name}", which this model does not have'
                if name in self.meant:
                    raise Fault("unknown-name", problem, suggestion(name, valid))
                if nearest(name, valid):
                    warnings.append(f"{problem}. {suggestion(name, valid)}")
        return warnings


_WITHOUT_RULES = Recipe(merged(()), (), {}, frozenset())


def recipe_for(config: Config, model_id: str, source: Source, case: str | None) -> Recipe:
    if not (config.rules.model or config.rules.tolerance or source.config_files):
        return _WITHOUT_RULES
    rules = config.model_rules(model_id, case)
    tolerance_rules = config.tolerance_rules(model_id, case)
    rule = merged(rules, (*_FOR_EVERY_CASE, *source.keys))
    named = [rule.library, rule.labels, *source.config_files]
    named += [file for spec in rule.inputs.values() for file in (spec.file, spec.image)]
    meant = {key for r in rules if is_literal(r.match) for key in (*r.dims, *r.inputs)}
    meant |= {r.output for r in tolerance_rules if is_literal(r.match) and r.output}
    files = {file: config.resolve(file) for file in named if file}
    return Recipe(rule, tolerance_rules, files, frozenset(meant))
