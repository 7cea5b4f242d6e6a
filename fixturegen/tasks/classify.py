"""Texts to labels with their scores."""

from collections.abc import Sequence
from typing import Literal

from fixturegen.config.rules import ModelRule
from fixturegen.core.sample import Answer, Item, Service
from fixturegen.tasks.base import Rival, answer_of
from fixturegen.tasks.scores import LabelTask, label_rivals
from fixturegen.tasks.text_samples import EXAMPLE
from fixturegen.tasks.texts import Steps, TextPipeline, require_tokenizer
from fixturegen.zoo.pretrained import ModelFolder


def activation_of(
    folder: ModelFolder, rule: ModelRule, labels: int
) -> Literal["none", "softmax", "sigmoid"]:
    """As transformers' pipelines choose it."""
    if rule.activation:
        return rule.activation
    if (kind := folder.config.get("problem_type")) == "regression":
        return "none"
    is_single = kind != "multi_label_classification" and labels > 1
    return "softmax" if is_single else "sigmoid"


class _Classifier(TextPipeline):
    def __init__(self, folder: ModelFolder, rule: ModelRule, service: Service) -> None:
        super().__init__(folder, rule, "ForSequenceClassification", prompt=rule.prompt or "")
        self._service = service

    def answer(self, steps: Steps, item: Item, /) -> Answer:
        return answer_of(self.network(self.feed(steps, item), steps.half).reshape(-1))

    def rivals(self) -> Sequence[Rival]:
        return [*label_rivals(self._service, self), *super().rivals()]


class ClassifyTexts(LabelTask):
    name, takes, noun = "classify", "text", "text"

    def describe(self, model_id: str, folder: ModelFolder, rule: ModelRule) -> Service | None:
        if folder.head != "ForSequenceClassification":
            return None
        require_tokenizer(folder)
        activation = activation_of(folder, rule, len(folder.labels))
        return Service("classify", "text", folder.labels, activation=activation)

    def example(self, service: Service) -> Item:
        return EXAMPLE

    def pipeline(self, folder: ModelFolder, rule: ModelRule, service: Service) -> _Classifier:
        return _Classifier(folder, rule, service)


TASK = ClassifyTexts()
