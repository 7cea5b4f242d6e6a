"""Inputs that are made up, or set by a rule."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.generate.context import BuildContext


class Synthetic(Source, frozen=True):
    index: int

    keys = ("dims", "inputs")
    purpose = "This case is an ordinary request, made up from the graph and the rules."

    def drafts(self, context: "BuildContext") -> Iterator[Draft]:
        yield context.make_up(self, self.name, self.index, {})


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    if found and not (rule.cases or rule.inputs):
        return found
    lengths = [len(sizes) for sizes in rule.dims.values() if isinstance(sizes, list)]
    made = [Synthetic(f"synthetic_{i}", i) for i in range(rule.cases or max(lengths, default=1))]
    taken = {source.name for source in found}
    return [*found, *(source for source in made if source.name not in taken)]
