"""Runs the model on one guess after another, until its outputs make a good fixture."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fixturegen.core.sample import Oracle
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.generate.synthesis.fills import Fill
from fixturegen.generate.synthesis.guesses import Guesses
from fixturegen.generate.synthesis.judge import Flaws, judge
from fixturegen.generate.synthesis.sizes import Sizes
from fixturegen.model.engine import EngineError

TRIES = 64
_COMPLETED_RUNS = 16  # a run that completes costs far more than one that fails
_RESTORING_TRIES = 8
_LEVELS = 6

TensorOracle = Oracle[Tensors, Tensors]
"""It raises EngineError for a request that the model refuses."""
Choice = Mapping[str, int]
"""For each input, which of its fills; the first if it is not listed."""


@dataclass(frozen=True, eq=False)
class Layout:
    sizes: Sizes
    guesses: Mapping[str, Guesses]

    def fills(self, choice: Choice) -> dict[str, Fill]:
        return {
            name: guesses.fills[min(choice.get(name, 0), len(guesses.fills) - 1)]
            for name, guesses in self.guesses.items()
        }


@dataclass(frozen=True)
class Found:
    layout: Layout
    choice: Choice
    inputs: Tensors
    flaws: Flaws


class Search:
    def __init__(
        self,
        signature: Signature,
        make: Callable[[Layout, Choice], Tensors],
        oracle: TensorOracle,
    ) -> None:
        self._signature, self._make, self._oracle = signature, make, oracle
        self._tried: set[object] = set()
        self._completed = 0
        self.best: Found | None = None
        self.error: EngineError | MemoryError | None = None
        """Why the first run failed."""

    @property
    def tries(self) -> int:
        return len(self._tried)

    @property
    def is_hopeless(self) -> bool:
        """Whether the engine lacks something that the model needs, whatever its inputs."""
        return not self.best and getattr(self.error, "unimplemented", False)

    def explore(self, layouts: Sequence[Layout]) -> None:
        for layout, choice in self._candidates(layouts):
            self._try(layout, choice)
            flawless = self.best is not None and not any(self.best.flaws.penalty)
            spent = self.tries >= TRIES or self._completed >= _COMPLETED_RUNS
            if flawless or spent or self.is_hopeless:
                break
        # Most inputs were changed along with the one at fault, and can have their first guess back.
        for name in list(self.best.choice)[:_RESTORING_TRIES] if self.best else ():
            assert self.best
            self._try(self.best.layout, {**self.best.choice, name: 0}, wins_ties=True)

    def try_sizes(self, layouts: Sequence[Layout]) -> None:
        for layout in layouts:
            if not self.best:
                self._try(layout, {})

    def _candidates(self, layouts: Sequence[Layout]) -> Iterator[tuple[Layout, Choice]]:
        for layout in layouts:
            yield layout, {}
            flaws = self.best.flaws if self.best else None
            if flaws and not flaws.misshapen:  # other sizes will not cure NaN
                break
        layout = self.best.layout if self.best else layouts[0]
        yield from _together(layout)
        # Then one input at a time, those that the graph says most about first.
        names = sorted(layout.guesses, key=lambda name: not layout.guesses[name].informed)
        for level in range(1, _LEVELS):
            for name in names[:_RESTORING_TRIES]:
                yield layout, {**(self.best.choice if self.best else {}), name: level}
        for layout in () if self.best else layouts[1:]:
            yield from _together(layout)

    def _try(self, layout: Layout, choice: Choice, *, wins_ties: bool = False) -> None:
        key = (tuple(layout.sizes.shapes.items()), tuple(layout.fills(choice).values()))
        if key in self._tried:
            return
        self._tried.add(key)
        inputs = self._make(layout, choice)
        try:
            outputs = self._oracle(inputs)
        except (EngineError, MemoryError) as error:  # a wrong guess can ask for any amount
            self.error = self.error or error
            return
        self._completed += 1
        flaws = judge(self._signature, inputs, outputs)
        if (
            self.best is None
            or flaws.penalty < self.best.flaws.penalty
            or (wins_ties and flaws.penalty == self.best.flaws.penalty)
        ):
            self.best = Found(layout, choice, inputs, flaws)


def _together(layout: Layout) -> Iterator[tuple[Layout, Choice]]:
    """Move all inputs that the graph says nothing about down their lists, then the others."""
    for informed in (False, True):
        names = [name for name, guesses in layout.guesses.items() if guesses.informed == informed]
        for level in range(1, _LEVELS):
            yield layout, dict.fromkeys(names, level)
