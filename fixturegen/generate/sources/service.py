"""The suite of a model as a service, which takes texts, pictures, rows or turns."""

from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.data import locate
from fixturegen.generate.sources.base import Source
from fixturegen.zoo.found import ZooModel
from fixturegen.zoo.pretrained import ModelFolder

NAME = "(service)"
KEYS = ("task", "pooling", "normalize", "max_tokens", "prompt", "activation", "columns", "inputs")


class ServiceSource(Source, frozen=True):
    """Its cases come from the model's own pipeline, and so not from `drafts`."""

    folder: ModelFolder
    data: tuple[str, ...]
    problem: Fault | None
    is_optional: bool
    """Whether nobody asked for it, and the model has tensor fixtures whatever becomes of it."""
    is_guess: bool = False
    """Whether it is a bare graph, of which only its signature can tell if it takes rows."""
    shares_data: bool = False
    """Whether its tensor cases read `data` too, and so report the problem in a whole build."""

    @property
    def is_group(self) -> bool:
        return True

    @property
    def files(self) -> tuple[str, ...]:
        return self.folder.files

    @property
    def config_files(self) -> tuple[str, ...]:
        return self.data

    @property
    def keys(self) -> tuple[str, ...]:
        return KEYS

    @property
    def fault(self) -> Fault | None:
        return None if self.shares_data else self.problem


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    has_graph = model.is_graph or model.file.endswith(".onnx")
    is_guess = not (model.pretrained or rule.task)
    if model.archive or model.triton or (is_guess and not _may_take_rows(model, rule)):
        return found
    if has_graph and not (rule.task or config.is_thorough(model.id)):
        return found
    named = (each.data or [] for each in config.model_rules(model.id))
    patterns = [one for data in named for one in ([data] if isinstance(data, str) else data)]
    files, faults = locate.data_files(patterns, config)
    problem = next(iter(faults.values()), None)
    folder = ModelFolder(model.folder, model.pretrained or (model.file,))
    is_optional = has_graph and not rule.task
    own = ServiceSource(NAME, folder, tuple(files), problem, is_optional, is_guess, model.is_graph)
    return [*found, own]


def _may_take_rows(model: ZooModel, rule: ModelRule) -> bool:
    """Not if its rules feed or run it in a way that a row cannot say."""
    is_special = rule.inputs or rule.prepare or rule.library or rule.providers or rule.carry
    return model.file.endswith(".onnx") and not (model.part_of or is_special or rule.steps)
