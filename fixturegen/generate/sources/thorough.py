"""A suite of cases that each probe one thing, starting from the model's other cases."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.generate.context import BuildContext

NAME = "(suite)"


class Thorough(Source, frozen=True):
    others: tuple[Source, ...]

    @property
    def is_group(self) -> bool:
        return True

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(name for other in self.others for name in other.files)

    @property
    def config_files(self) -> tuple[str, ...]:
        return tuple(name for other in self.others for name in other.config_files)

    @property
    def keys(self) -> tuple[str, ...]:
        return ("dims", "inputs", "carry", *(key for other in self.others for key in other.keys))

    @property
    def settings(self) -> object:
        return [(other.name, other.settings) for other in self.others]

    def drafts(self, shop: "BuildContext") -> Iterator[Draft]:
        from fixturegen.generate.suite.start import suite_drafts

        return suite_drafts(shop, self, self.others)


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    return [*found, Thorough(NAME, tuple(found))] if config.is_thorough(model.id) else found
