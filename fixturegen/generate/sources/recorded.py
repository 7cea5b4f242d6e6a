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

    @property
    def files(self) -> tuple[str, ...]:
        return self.data.files

    @property
    def keys(self) -> tuple[str, ...]:
        return ("outputs",)

    @property
    def fault(self) -> Fault | None:
        return self.data.fault

    def drafts(self, context: "BuildContext") -> Iterator[Draft]:
        from fixturegen.generate.bind import bind

        model = context.model.for_case(self.name)
        with_outputs = context.rules_for(self).rule.outputs != "computed"
        if model.served:
            from fixturegen.generate.served import bind_served

            yield bind_served(model.served, model.found.folder, self.data, with_outputs)
        else:
            signature = model.signature if context.verify else model.unverified_signature[0]
            yield bind(model.found.folder, self.data, signature, with_outputs)


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    return [*found, *(Recorded(data.name, data) for data in model.data_sets)]
