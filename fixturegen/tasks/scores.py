"""Compares labels with their scores, however few of them a reply gives, and however rounded."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import ClassVar

import numpy as np

from fixturegen.core.sample import Answer, Item, Mistake, Oracle, Service
from fixturegen.core.structs import replace
from fixturegen.tasks.base import Rival, Task, answer_of, finite, numbers_of
from fixturegen.tensors.arrays import Array

_HALF_STEP = 5e-4
"""Of a float16, as a share of the value."""
_LEAST_SCORE = 5e-5
_SHOWN = 3
MISLABELLED = "The server gives the right scores under the wrong labels"
LABEL_ONLY = "the reply has no number for a score, so only its label is judged"


def sigmoid(logits: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def activated(service: Service, logits: Array) -> Array:
    if service.activation == "softmax":
        return np.asarray(np.exp(logits - np.logaddexp.reduce(logits)))
    return sigmoid(logits) if service.activation == "sigmoid" else logits


def rounding_of(scores: Array) -> Array:
    """How far a reply may have rounded: to float16, and to four decimals or as few as two."""
    with np.errstate(all="ignore"):
        steps = (
            step
            for step in (1e-2, 1e-3)
            if np.allclose(scores, (scores / step).round() * step, 1e-6, 0)
        )
        return np.asarray(0.6 * next(steps, 1e-4) + _HALF_STEP * np.abs(scores))


@cache
def _places(labels: tuple[str, ...]) -> dict[str, list[int]]:
    """ImageNet has two names twice."""
    places: dict[str, list[int]] = {}
    for place, label in enumerate(labels):
        places.setdefault(label, []).append(place)
    return places


class LabelTask(Task):
    """A pipeline answers with a number for each label, before the service's activation."""

    least_bounds: ClassVar = {"float32": 4e-3, "float16": 0.04, "int8": 1.0}
    telling_scores: ClassVar = 1
    """Fewer, or as many that are rounded away, may be the right ones by chance."""

    def distance(self, one: Answer, other: Answer) -> float:
        shifts = numbers_of(one) - numbers_of(other)
        return finite(np.ptp(shifts) if shifts.size > 1 else abs(shifts[0]))

    def served(self, service: Service, answer: Answer) -> Answer:
        scores = activated(service, numbers_of(answer))
        top = service.labels[int(scores.argmax())] if service.labels else None
        return Answer(answer_of(scores).numbers, service.labels, top)

    def _readings(
        self, service: Service, want: Answer, given: Array, bound: float
    ) -> Iterator[tuple[Array, Array, Array]]:
        """What a healthy server may call a score, how far noise moves each, and its rounding."""
        logits, slack = numbers_of(want), rounding_of(given)
        if service.activation != "none":
            scores = activated(service, logits)
            yield scores, bound * scores * (1 - scores), slack
            in_percent = 100 * rounding_of(given / 100) if (given > 1).any() else slack
            yield 100 * scores, 100 * bound * scores * (1 - scores), in_percent
        if service.activation == "none" or not want.detail.get("activated"):
            yield logits, np.full(logits.shape, bound), slack

    def gap(self, service: Service, want: Answer, got: Answer, bound: float) -> float:
        places, given = _places(service.labels), numbers_of(got)
        if not places.keys() >= {*got.labels, *filter(None, [got.top])}:
            return np.inf
        gaps = []
        for scores, noise, slack in self._readings(service, want, given, bound):
            if len(given) == len(scores) and got.labels == service.labels:
                errors = list(np.abs(given - scores) / (noise + slack))
            else:
                errors = [
                    min(abs(score - scores[at]) / (noise[at] + room) for at in places[label])
                    for label, score, room in zip(got.labels, given, slack, strict=True)
                ]
            gaps.append(finite(np.max(errors, initial=0)))
        return max(min(gaps), _outranked(service, numbers_of(want), got, bound))

    def mistake(self, service: Service, want: Answer, got: Answer, bound: float) -> Mistake | None:
        scores, given = activated(service, numbers_of(want)), numbers_of(got)
        passes = self.gap(service, want, got, bound) <= 1
        if passes or not given.size:
            return Mistake(None, LABEL_ONLY) if passes and not given.size else None
        for other in ("softmax", "sigmoid"):
            if self.gap(replace(service, activation=other), want, got, bound) <= 1:
                asks = f"The model asks for {service.activation}, as a rule's `activation` can say"
                return Mistake("activation", f"The server applies a {other}. {asks}")
        is_whole = got.best_few or given.size >= scores.size
        if not is_whole or len(set(given)) < min(self.telling_scores, scores.size):
            return None
        best, given = np.sort(scores)[::-1][: given.size], np.sort(given)[::-1]
        noise = bound * (best * (1 - best) if service.activation != "none" else 1)
        if best.shape == given.shape and (np.abs(best - given) <= noise + rounding_of(given)).all():
            return Mistake("labels", MISLABELLED)
        return None

    def evidence(self, service: Service, want: Answer, got: Answer) -> str:
        return f"server: {_listed(got)}; model: {_listed(self.served(service, want))}"


def _outranked(service: Service, logits: Array, got: Answer, bound: float) -> float:
    """By how many bounds a label that the reply passes over beats one that it picks."""
    places, lead = _places(service.labels), 0.0
    if service.activation == "softmax":  # scores that round to 0 tie, and come in any order
        logits = np.maximum(logits, np.logaddexp.reduce(logits) + np.log(_LEAST_SCORE))
    for picked in ([got.top] if got.top else [], got.labels if got.best_few else []):
        if picked:
            weakest = min(logits[places[label]].max() for label in picked)
            rest = np.delete(logits, [at for label in picked for at in places[label]])
            lead = max(lead, float(rest.max(initial=-np.inf) - weakest))
    return lead / bound


def _listed(answer: Answer) -> str:
    pairs = sorted(zip(numbers_of(answer), answer.labels, strict=False), reverse=True)[:_SHOWN]
    scores = [f"{label} {score:.4g}" for score, label in pairs]
    is_first = pairs and pairs[0][1] == answer.top
    return " and ".join([*([answer.top] if answer.top and not is_first else []), *scores])


def label_rivals(service: Service, oracle: Oracle[Item, Answer]) -> list[Rival]:
    """The mistakes that are made after the network."""

    def after(change: Callable[[Array], Array], **detail: bool) -> Oracle[Item, Answer]:
        def answer(item: Item) -> Answer:
            right = oracle(item)
            return replace(answer_of(change(numbers_of(right))), detail=right.detail | detail)

        return answer

    # Read as logits, this rival's numbers would be the right scores.
    again = after(
        lambda x: activated(service, x),
        **{"activated": True} if service.activation != "none" else {},
    )

    twice = f"The server applies the {service.activation} twice"
    shifted = "The server's labels are off by one place"
    return [
        Rival("activated_twice", "activation", twice, again),
        Rival("labels_shifted", "labels", shifted, after(lambda x: np.roll(x, 1))),
        *(
            [Rival("labels_back", "labels", shifted, after(lambda x: np.roll(x, -1)))]
            * (len(service.labels) > 2)
        ),
    ]
