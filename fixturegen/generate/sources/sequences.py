"""Sequences of several requests, for a model whose state the server keeps."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core.case import Turn
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.model.engine import EngineError
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.generate.context import BuildContext

# Two, of unequal length, so that a server which mixes their states shows it.
_LENGTHS = (4, 3)
# Apart from the numbers of other made-up cases, and a multiple of any short list of `dims`, so
# that the turns have the same sizes.
_STRIDE = 5040
_LATER_TURN = {"state": "Check that the server keeps each sequence's state between its requests"}


def as_sequence(name: str, drafts: Sequence[Draft]) -> list[Draft]:
    """These requests as the turns of one sequence."""
    from fixturegen.triton.engine import history

    turns = [Turn(name, index, index == len(drafts) - 1) for index in range(len(drafts))]
    sent = [draft.inputs for draft in drafts]
    return [
        replace(draft, turn=turn, unsent=history(sent[: turn.index], turn.last), computed={})
        for draft, turn in zip(drafts, turns, strict=True)
    ]


class Sequences(Source, frozen=True):
    is_group = True
    keys = ("dims", "inputs")

    def drafts(self, context: "BuildContext") -> Iterator[Draft]:
        try:
            made = [self._sequence(context, number) for number in range(len(_LENGTHS))]
        except (Fault, EngineError) as error:  # its other cases may have real data, and be sound
            context.warnings.append(f"no sequence of several requests could be made up\n{error}")
            return
        for turns in made:
            yield from turns

    def _sequence(self, context: "BuildContext", number: int) -> list[Draft]:
        name, length, drafts = f"sequence_{number}", _LENGTHS[number], []
        for index in range(length):
            seed = _STRIDE * (1 + sum(_LENGTHS[:number]) + index)
            draft = context.make_up(self, f"{name}_turn_{index}", seed, {})
            purpose = f"This case is request {index + 1} of {length} in a sequence."
            drafts.append(replace(draft, purpose=purpose, traits=_LATER_TURN if index else {}))
        turns = as_sequence(name, drafts)
        context.model.run(
            {**turns[-1].inputs, **turns[-1].unsent}
        )  # none is of use without the rest
        return turns


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    wanted = model.triton and model.triton.takes_sequences
    return [*found, Sequences("sequences")] if wanted else found
