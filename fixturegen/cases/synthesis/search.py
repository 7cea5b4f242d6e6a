"""Runs the model on one guess after another, until its outputs make a good fixture."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fixturegen.cases.synthesis.guesses import Guesses
from fixturegen.cases.synthesis.judge import Verdict, judge
from fixturegen.cases.synthesis.recipes import Recipe
from fixturegen.cases.synthesis.sizes import Sizes
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.engines.base import EngineError

TRIES = 64
_COMPLETED_RUNS = 16  # a run that completes costs far more than one that fails
_RESTORING_TRIES = 8
_LEVELS = 6

Choice = Mapping[str, int]
"""For each input, which of its recipes; the first if it is not listed."""


@dataclass(frozen=True, eq=False)
class Plan:
    sizes: Sizes
    guesses: Mapping[str, Guesses]

    def recipes(self, choice: Choice) -> dict[str, Recipe]:
        return {
            name: guesses.recipes[min(choice.get(name, 0), len(guesses.recipes) - 1)]
            for name, guesses in self.guesses.items()
        }


@dataclass(frozen=True)
class Found:
    plan: Plan
    choice: Choice
    inputs: Tensors
    outputs: Tensors
    verdict: Verdict


class Search:
    def __init__(
        self,
        signature: Signature,
        make: Callable[[Plan, Choice], Tensors],
        run: Callable[[Tensors], Tensors],
    ) -> None:
        self._signature, self._make, self._run = signature, make, run
        self._tried: set[object] = set()
        self._completed = 0
        self.best: Found | None = None
        self.error: EngineError | MemoryError | None = None
        """Why the first run failed."""

    @property
    def tries(self) -> int:
        return len(self._tried)

    def explore(self, plans: Sequence[Plan]) -> None:
        for plan, choice in self._candidates(plans):
            self._try(plan, choice)
            flawless = self.best is not None and not any(self.best.verdict.penalty)
            hopeless = not self.best and getattr(self.error, "unimplemented", False)
            if flawless or hopeless or self.tries >= TRIES or self._completed >= _COMPLETED_RUNS:
                break
        # Most inputs were changed along with the one at fault, and can have their first guess back.
        for name in list(self.best.choice)[:_RESTORING_TRIES] if self.best else ():
            assert self.best
            self._try(self.best.plan, {**self.best.choice, name: 0}, wins_ties=True)

    def _candidates(self, plans: Sequence[Plan]) -> Iterator[tuple[Plan, Choice]]:
        for plan in plans:
            yield plan, {}
            verdict = self.best.verdict if self.best else None
            if verdict and not verdict.misshapen:  # other sizes will not cure NaN
                break
        plan = self.best.plan if self.best else plans[0]
        yield from _together(plan)
        # Then one input at a time, those that the graph says most about first.
        names = sorted(plan.guesses, key=lambda name: not plan.guesses[name].informed)
        for level in range(1, _LEVELS):
            for name in names[:_RESTORING_TRIES]:
                yield plan, {**(self.best.choice if self.best else {}), name: level}
        for plan in () if self.best else plans[1:]:
            yield from _together(plan)

    def _try(self, plan: Plan, choice: Choice, *, wins_ties: bool = False) -> None:
        key = (tuple(plan.sizes.shapes.items()), tuple(plan.recipes(choice).values()))
        if key in self._tried:
            return
        self._tried.add(key)
        inputs = self._make(plan, choice)
        try:
            outputs = self._run(inputs)
        except (EngineError, MemoryError) as error:  # a wrong guess can ask for any amount
            self.error = self.error or error
            return
        self._completed += 1
        verdict = judge(self._signature, inputs, outputs)
        if (
            self.best is None
            or verdict.penalty < self.best.verdict.penalty
            or (wins_ties and verdict.penalty == self.best.verdict.penalty)
        ):
            self.best = Found(plan, choice, inputs, outputs, verdict)


def _together(plan: Plan) -> Iterator[tuple[Plan, Choice]]:
    """Move all inputs that the graph says nothing about down their lists, then the others."""
    for informed in (False, True):
        names = [name for name, guesses in plan.guesses.items() if guesses.informed == informed]
        for level in range(1, _LEVELS):
            yield plan, dict.fromkeys(names, level)
