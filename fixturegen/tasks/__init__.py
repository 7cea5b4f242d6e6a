"""What services do with a model. Each listed module has a `TASK`."""

from functools import cache
from importlib import import_module
from typing import cast

from fixturegen.config.lookup import Config, merged
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Unsupported
from fixturegen.core.sample import Service
from fixturegen.core.structs import replace
from fixturegen.tasks.base import Task, rule_to_fill
from fixturegen.zoo.pretrained import CONFIG, ModelFolder

MODULES = (
    "predict",
    "generate",
    "rerank",
    "classify",
    "pictures",
    "embed",
)
"""In the order in which they are asked whether a folder is theirs."""


@cache
def tasks() -> list[Task]:
    return [cast(Task, import_module(f"{__name__}.{name}").TASK) for name in MODULES]


def task_of(service: Service) -> Task:
    return next(
        task for task in tasks() if (task.name, task.takes) == (service.task, service.takes)
    )


def rule_of(model_id: str, config: Config) -> ModelRule:
    """With a path to its labels that can be opened."""
    rule = merged(config.model_rules(model_id))
    return replace(rule, labels=rule.labels and config.resolve(rule.labels))


def describe(model_id: str, folder: ModelFolder, rule: ModelRule) -> Service | None:
    """None for a bare graph that is no service. It reads no weights, and may raise Unsupported."""
    for task in tasks():
        if rule.task in (None, task.name) and (service := task.describe(model_id, folder, rule)):
            return service
    if rule.task:
        problem = f'a rule says task = "{rule.task}", but {folder.weights} has no files for that'
        raise Unsupported(
            "unknown-task", problem, "Put its config and tokenizer or processor there"
        )
    if CONFIG not in folder.files:
        return None
    kind = (folder.config.get("architectures") or [folder.config.get("model_type")])[0]
    problem = f"{folder.path} holds a {kind}, whose task is none that fixturegen can tell"
    names = " | ".join(dict.fromkeys(task.name for task in tasks()))
    raise Unsupported("unknown-task", problem, rule_to_fill(model_id, f'task = "{names}"'))
