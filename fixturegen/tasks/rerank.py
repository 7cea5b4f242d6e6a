"""A query and documents to scores, with a cross-encoder."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fixturegen.config.rules import ModelRule
from fixturegen.core.sample import Answer, Item, Pair, Service
from fixturegen.core.structs import replace
from fixturegen.tasks.base import Probe, Rival, Task, answer_of, finite, numbers_of, quoted
from fixturegen.tasks.scores import rounding_of, sigmoid
from fixturegen.tasks.text_samples import EXAMPLE
from fixturegen.tasks.texts import Steps, TextPipeline, is_short, require_tokenizer
from fixturegen.zoo.pretrained import ModelFolder

_QUERY = "who never paid the invoice"
"""Long texts answer it only after their mood has changed, so a cut shows."""
# A score near 0 or 1 hides a mistake, so some documents answer their queries in part.
_PAIRS = (
    ("how long to boil an egg", "boil the egg for seven minutes and then cool it in water"),
    ("how long to boil an egg", "eggs can be fried or boiled and keep for weeks"),
    ("when does the museum open", "the museum has a cafe that is open to everyone"),
    ("what is the capital of peru", "lima is a large city on the coast"),
    ("is the bridge closed", "roadworks on the bridge will go on until spring"),
)
_ODD_PAIRS = (
    ("Where is the CAFÉ in Zürich?", "Our Café is near the station in ZÜRICH."),
    ("Где находится вокзал?", "Вокзал находится в центре города."),
    ("회의는 언제 시작합니까", "오늘 회의는 세 시에 시작합니다"),
)


class _Reranker(TextPipeline):
    def item_of(self, text: str) -> Item:
        return Pair(_QUERY, text)

    def answer(self, steps: Steps, item: Item, /) -> Answer:
        assert isinstance(item, Pair)
        pair = Pair(item.document, item.query) if steps.own.get("swapped") else item
        logit = self.network(self.feed(steps, pair), steps.half).reshape(-1)[-1:].astype(float)
        return answer_of(sigmoid(sigmoid(logit)) if steps.own.get("twice") else logit)

    def probes(self, data: Sequence[str]) -> Sequence[Probe]:
        own = [
            Probe(f"pair_{n}", Pair(*p), "a question and an answer") for n, p in enumerate(_PAIRS)
        ]
        own += [
            Probe(f"odd_pair_{n}", Pair(*pair), "a query that is not plain ASCII", "tokenisation")
            for n, pair in enumerate(_ODD_PAIRS)
        ]
        return [*super().probes(data), *(replace(p, size=self.count(p.item)) for p in own)]

    def rivals(self) -> Sequence[Rival]:
        swapped = "The server swaps the query and the document"
        untyped = "The server loses the token types, which tell the query from the document"
        twice = "The server applies the sigmoid twice"
        return [
            Rival("swapped", "pairs", swapped, self.changed(own={"swapped": True}), is_short),
            Rival("no_types", "pairs", untyped, self.changed(lost="token_type_ids"), is_short),
            Rival("sigmoid_twice", "activation", twice, self.changed(own={"twice": True})),
            *super().rivals(),
        ]


class Rerank(Task):
    """The unit is the logit. A server may give that, or its sigmoid."""

    name, takes, noun = "rerank", "pair", "document"
    least_bounds: ClassVar = {"float32": 4e-3, "float16": 0.04, "int8": 1.0}

    def describe(self, model_id: str, folder: ModelFolder, rule: ModelRule) -> Service | None:
        if folder.head != "ForSequenceClassification" or len(folder.labels) != 1:
            return None
        require_tokenizer(folder)
        return Service("rerank", "pair", activation="sigmoid")

    def example(self, service: Service) -> Item:
        return Pair(_QUERY, EXAMPLE)

    def pipeline(self, folder: ModelFolder, rule: ModelRule, service: Service) -> _Reranker:
        return _Reranker(folder, rule, folder.head, prompt=rule.prompt or "")

    def distance(self, one: Answer, other: Answer) -> float:
        return finite(np.abs(numbers_of(one) - numbers_of(other)).max())

    def gap(self, service: Service, want: Answer, got: Answer, bound: float) -> float:
        logit, given = numbers_of(want), numbers_of(got)
        if given.shape != logit.shape:
            return np.inf
        score, slack = sigmoid(logit), rounding_of(given)
        as_logit = abs(given - logit) / (bound + slack)
        as_score = abs(given - score) / (bound * score * (1 - score) + slack)
        return finite(np.minimum(as_logit, as_score)[0])

    def evidence(self, service: Service, want: Answer, got: Answer) -> str:
        logit, given = numbers_of(want)[0], ", ".join(f"{score:.5g}" for score in numbers_of(got))
        return f"score {given}, for the logit {logit:.5g} or its sigmoid {sigmoid(logit):.5g}"

    def shown(self, item: Item) -> str:
        assert isinstance(item, Pair)
        return f"{quoted(item.query)} with {quoted(item.document)}"


TASK = Rerank()
