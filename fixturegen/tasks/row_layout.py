"""Reads from a graph how it takes rows, and where it gives their answers."""

from fixturegen.config.rules import ModelRule, toml_key
from fixturegen.model.columns import Columns
from fixturegen.model.flow import Flow
from fixturegen.model.graph import load_graph
from fixturegen.model.uses import comes_from
from fixturegen.tasks.base import (
    rule_to_fill,
)
from fixturegen.tasks.row_samples import Field
from fixturegen.zoo.pretrained import ModelFolder


class Layout:
    """Which columns a graph takes, and which of its values are the answer."""

    def __init__(self, folder: ModelFolder, rule: ModelRule) -> None:
        """Raise ValueError if it is no model of rows."""
        self.graph = graph = load_graph(folder.weights)
        self.flow, self.ports = Flow(graph), graph.signature.inputs
        self.names: dict[str, list[str]] = {}
        for port in self.ports:
            stated = rule.columns.get(port.name)
            names = stated if isinstance(stated, list) else [port.name]
            is_flat = port.is_tensor and port.shape and len(port.shape) <= 2
            if not is_flat or (*(port.shape or ()), 1)[1] not in (len(names), None):
                raise ValueError(f'nothing names each column of its input "{port.name}" ({port})')
            self.names[port.name] = names
        if sum(map(len, self.names.values())) < (1 if rule.task else 2):
            raise ValueError("it has no named columns")
        self.known = Columns(self.flow, {name: len(own) for name, own in self.names.items()})
        self.fields = [
            Field(name, (port.name, at), port.element, self.known)
            for port in self.ports
            for at, name in enumerate(self.names[port.name])
        ]
        self._find_answer(rule)

    def _find_answer(self, rule: ModelRule) -> None:
        outputs, steps = self.graph.signature.outputs, self.flow.steps
        kinds = {port.name: port.element.kind for port in outputs if port.is_tensor}
        scores = [step.inputs[0] for step in steps if step.op == "ZipMap"]
        scores = scores or [name for name, kind in kinds.items() if kind == "float"]
        tops = [name for name, kind in kinds.items() if kind != "float"]
        if len(scores) != 1 or len(tops) > 1:
            raise ValueError("it does not give one set of numbers, with or without a label")
        self.scores, self.top = scores[0], next(iter(tops), None)
        # The last list is the model's own. Those before it may be of its members.
        lists = [a for s in steps for k, a in s.attributes.items() if k.startswith("classlabels")]
        self.labels = tuple(
            label
            for own in lists[-1:]
            for label in (*(text.decode() for text in own.strings), *map(str, own.ints))
        )
        width = (self.flow.shape(self.scores) or (None, None))[1:] or (1,)
        is_chance = any(comes_from(self.flow, self.scores, op) for op in ("Softmax", "Sigmoid"))
        is_activated = rule.activation not in (None, "none")
        if not self.labels and (is_chance or is_activated) and isinstance(width[0], int):
            self.labels = tuple(map(str, range(max(width[0], 2))))
        if self.top and not self.labels:
            self.labels = self._labels_looked_up(self.top)

    def _labels_looked_up(self, top: str) -> tuple[str, ...]:
        """Where the label is an ArgMax that picks from a list of classes."""
        moves = frozenset({"Identity", "Cast", "Reshape", "Squeeze", "ArrayFeatureExtractor"})
        *_, source = self.flow.sources(top, moves | {"Gather"})
        if (classes := self.flow.constant(source)) is None:
            raise ValueError(f'it does not list the classes of "{top}"')
        return tuple(map(str, classes.reshape(-1).tolist()))


def columns_rule(model_id: str, folder: ModelFolder) -> str | None:
    """The rule that names a graph's columns, if it takes them as a matrix."""
    ports = load_graph(folder.weights).signature.inputs
    keys = [
        f'columns.{toml_key(port.name)} = ["first", "second"]  # all, in the model\'s order'
        for port in ports
        if port.shape and len(port.shape) == 2 and port.shape[1] != 1
    ]
    return rule_to_fill(model_id, 'task = "predict"', *keys) if keys else None
