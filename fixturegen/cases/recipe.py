"""Which cases a model gets, and under which rules. Planning uses this, so it imports no engine."""

from msgspec import Struct

from fixturegen.config.lookup import Config, merged
from fixturegen.config.rules import ModelRule, ToleranceRule
from fixturegen.core.patterns import is_literal
from fixturegen.zoo.data_sets import DataSet
from fixturegen.zoo.walk import ZooModel


class Recipe(Struct, frozen=True):
    """Everything that decides a case, apart from the model."""

    name: str
    source: DataSet | int
    """The recorded data, or the number of a synthetic case."""
    rule: ModelRule
    tolerance_rules: tuple[ToleranceRule, ...]
    files: dict[str, str]
    """Where each file that the rule names is."""
    meant: frozenset[str]
    """The inputs, dims and outputs in rules that name this model without a wildcard."""


def recipes(model: ZooModel, config: Config) -> list[Recipe]:
    sources: dict[str, DataSet | int] = {data.name: data for data in model.data_sets}
    rule = merged(config.model_rules(model.id))
    if rule.cases or rule.inputs or not sources:
        lengths = [len(sizes) for sizes in rule.dims.values() if isinstance(sizes, list)]
        for index in range(rule.cases or max(lengths, default=1)):
            sources.setdefault(f"synthetic_{index}", index)
    return [_recipe(model.id, name, source, config) for name, source in sources.items()]


def _recipe(model_id: str, name: str, source: DataSet | int, config: Config) -> Recipe:
    rules, tolerance_rules = (
        config.model_rules(model_id, name),
        config.tolerance_rules(model_id, name),
    )
    # Keys that cannot change this case are dropped, so that editing them does not rebuild it.
    unused = (
        "cases",
        "file",
        "served_as",
        *(() if isinstance(source, int) else ("dims", "inputs")),
    )
    rule = merged(rules, without=unused)
    named = [rule.library, rule.labels]
    named += [file for spec in rule.inputs.values() for file in (spec.file, spec.image)]
    meant = {key for r in rules if is_literal(r.match) for key in (*r.dims, *r.inputs)}
    meant |= {r.output for r in tolerance_rules if is_literal(r.match) and r.output}
    files = {file: config.resolve(file) for file in named if file}
    return Recipe(name, source, rule, tolerance_rules, files, frozenset(meant))
