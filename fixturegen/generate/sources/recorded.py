"""A data set beside the model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.zoo.data_sets import DataSet
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.generate.context import BuildContext


class Recorded(Source, frozen=True):
    data: DataSet

    keys = ("outputs",)

    @property
    def files(self) -> tuple[str, ...]:
        return self.data.files

    @property
    def fault(self) -> Fault | None:
        return self.data.fault

    def drafts(self, context: "BuildContext") -> Iterator[Draft]:
        yield context.bind(self.data, context.rules_for(self).rule.outputs != "computed")


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    return [*found, *(Recorded(data.name, data) for data in model.data_sets)]
