"""Turns each case of another source into steps, each fed with the state of the one before."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.generate.sources.data import Data
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.generate.context import BuildContext


class Steps(Source, frozen=True):
    start: Source

    is_group = True

    @property
    def files(self) -> tuple[str, ...]:
        return self.start.files

    @property
    def config_files(self) -> tuple[str, ...]:
        return self.start.config_files

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.start.keys, "steps", "carry")

    @property
    def settings(self) -> object:
        return self.start.settings

    @property
    def fault(self) -> Fault | None:
        return self.start.fault

    def drafts(self, context: "BuildContext") -> Iterator[Draft]:
        from fixturegen.generate.sources.unrolling import unrolled

        rule, start = context.rules_for(self).rule, self.start
        if isinstance(start, Data):  # a recording goes on, which a draft alone cannot tell
            starts = ((draft, batch.windows) for draft, batch in start.with_batches(context))
        else:
            starts = ((draft, None) for draft in start.drafts(context))
        for number, (draft, windows) in enumerate(starts, 1):
            if number * (rule.steps or 1) > limits.DATA_CASES:
                problem = f'"{self.name}" would make more than {limits.DATA_CASES:,} steps in all'
                raise Fault("too-large", problem, "Set fewer `steps`, or a larger `batch`")
            yield from unrolled(context.model, draft, rule, windows)


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    return [Steps(source.name, source) for source in found] if rule.steps else found
