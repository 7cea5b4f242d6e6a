"""What every task offers: its reference, its samples, its rivals and its comparison."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import numpy.typing as npt

from fixturegen.config.rules import ModelRule, toml_value
from fixturegen.core.sample import (
    Answer,
    Diagnosis,
    Item,
    ItemKind,
    Mistake,
    Oracle,
    Service,
    TaskName,
)
from fixturegen.core.tolerance import Precision
from fixturegen.tensors.arrays import Array
from fixturegen.zoo.pretrained import ModelFolder

_SHOWN_CHARACTERS = 70


@dataclass(frozen=True)
class Probe:
    """An item that a suite may send, as a case of its own."""

    name: str
    item: Item
    holds: str
    """Ends the sentence "This case holds"."""
    suspects: Diagnosis | None = None
    may_refuse: bool = False
    spare: bool = False
    """Whether it is kept only if a rival needs it."""
    size: int = 0
    provenance: str = ""
    """Where in the user's data it came from."""
    immune_to: Diagnosis | None = None


@dataclass(frozen=True)
class Batch:
    """Probes that are also sent in one request."""

    name: str
    probes: Sequence[str]
    holds: str
    grows: bool = False
    """Whether a replay makes its large batches from these."""


@dataclass(frozen=True)
class Rival:
    """The reference with one mistake."""

    name: str
    diagnosis: Diagnosis | None
    """None for a difference that a healthy server may have."""
    sentence: str
    oracle: Oracle[Item, Answer]
    on: Callable[[Probe], bool] = lambda probe: True
    """Which probes it is worth running on."""


class Pipeline(ABC):
    """A model's own pipeline. It is the oracle of its task."""

    warnings: Sequence[str] = ()

    @abstractmethod
    def __call__(self, item: Item, /) -> Answer: ...

    @abstractmethod
    def healthy(self) -> Sequence[Oracle[Item, Answer]]:
        """The same with the noise of other sound servers, such as float16."""

    @abstractmethod
    def probes(self, data: Sequence[str]) -> Sequence[Probe]:
        """With those of the user's files in `data`. The first holds the task's example."""

    @abstractmethod
    def rivals(self) -> Sequence[Rival]: ...

    def batches(self, probes: Mapping[str, Probe]) -> Sequence[Batch]:
        return ()


class Task(ABC):
    """All but `pipeline` works without the model, and so must load no engine."""

    name: ClassVar[TaskName]
    takes: ClassVar[ItemKind]
    noun: ClassVar[str]
    """What messages call an item."""
    data_file: ClassVar = "texts.txt"
    """The kind of file that `data` may name."""
    plain_share: ClassVar = 0.51
    """Of the plain items, that must pass before a failure is put down to an item's oddity."""
    least_bounds: ClassVar[Mapping[Precision, float]]
    """In the unit of `distance`. A noisy model widens them."""
    wide_gap: ClassVar[float] = 3
    """A probe tells a rival apart if its answer lies this many bounds from the right one."""

    @abstractmethod
    def describe(self, model_id: str, folder: ModelFolder, rule: ModelRule) -> Service | None:
        """None if the model has another task. Raise Unsupported where its folder is silent."""

    @abstractmethod
    def example(self, service: Service) -> Item:
        """A plain item, with which a server's API is tried."""

    @abstractmethod
    def pipeline(self, folder: ModelFolder, rule: ModelRule, service: Service) -> Pipeline: ...

    @abstractmethod
    def distance(self, one: Answer, other: Answer) -> float:
        """Between two answers of a pipeline."""

    @abstractmethod
    def gap(self, service: Service, want: Answer, got: Answer, bound: float) -> float:
        """How far a reply's answer is from a pipeline's. Up to 1 passes."""

    @abstractmethod
    def evidence(self, service: Service, want: Answer, got: Answer) -> str:
        """The two in a few words."""

    def served(self, service: Service, answer: Answer) -> Answer:
        """A pipeline's answer as a reply holds it."""
        return answer

    def likeness(self, service: Service, rival: Answer, got: Answer, bound: float) -> float:
        """As `gap`, but it may pass over a second mistake that has a name of its own."""
        return self.gap(service, rival, got, bound)

    def mistake(self, service: Service, want: Answer, got: Answer, bound: float) -> Mistake | None:
        """One that the two answers show without a rival. It may be a harmless one."""
        return None

    def shown(self, item: Item) -> str:
        return quoted(str(item))


def quoted(text: str) -> str:
    """Short, with what cannot be seen written as an escape."""
    short = text if len(text) <= _SHOWN_CHARACTERS else f"{text[: _SHOWN_CHARACTERS - 3]}..."
    spelt = json.dumps(short, ensure_ascii=False)
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in spelt)


def answer_of(numbers: npt.ArrayLike) -> Answer:
    return Answer(np.asarray(numbers, "<f4").tobytes())


def numbers_of(answer: Answer) -> Array:
    return np.frombuffer(answer.numbers, "<f4").astype(float)


def finite(gap: float) -> float:
    """NaN must not pass for a small gap."""
    return float(gap) if np.isfinite(gap) else np.inf


def rule_to_fill(model_id: str, *keys: str) -> str:
    lines = "Put this in fixturegen.toml, and fill it in:", "[[model]]"
    return "\n".join([*lines, f"match = {toml_value(model_id)}", *keys])
