"""A suite of cases that each probe one thing, starting from the model's other cases."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.store.manifest import SUITE
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.generate.context import BuildContext

NAME = SUITE
_NOT_FETCHED = ("lfs-pointer", "empty-file", "missing-external-data")
_GIVEN = 8  # cases that are looked at


class Thorough(Source, frozen=True):
    others: tuple[Source, ...]

    is_group = True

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

    def drafts(self, context: "BuildContext") -> Iterator[Draft]:
        rules, given = context.rules_for(self), islice(_usable(context, self.others), _GIVEN)
        return context.input_maker.suite(rules, given, context.taken, context.warnings)


def _usable(context: "BuildContext", sources: Sequence[Source]) -> Iterator[Draft]:
    for source in sources:
        if context.model.config.skip_reason(context.model.found.id, source.name):
            continue
        try:
            if source.fault:
                raise source.fault
            yield from islice(source.drafts(context), _GIVEN // 2)
        except Fault as fault:
            # Its old fixtures stay, and so must the suite that came from them.
            if source.is_group or fault.code in _NOT_FETCHED:
                problem = f'the suite starts from "{source.name}", which has failed'
                raise Fault(fault.code, problem, "Mend that first") from fault


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    return [*found, Thorough(NAME, tuple(found))] if config.is_thorough(model.id) else found
