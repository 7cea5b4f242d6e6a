"""Runs a served model. It keeps nothing between runs: a request brings its sequence with it."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property

from fixturegen.config.lookup import Config
from fixturegen.core.errors import Unsupported
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import Engine
from fixturegen.model.graph import Graph
from fixturegen.model.onnx_model import Model, open_model
from fixturegen.model.randomness import has_random_operators
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.spans import detached
from fixturegen.triton.config import config_of
from fixturegen.triton.ensemble import as_served
from fixturegen.triton.served import Served
from fixturegen.triton.state import SequenceState
from fixturegen.zoo.found import ZooModel

_MARK = "\0"
"""Triton passes names as C strings, so no input has this in its name."""


def history(earlier: Sequence[Tensors], last: bool) -> Tensors:
    """What to add to a request's inputs, so that it is answered as the turn after these."""
    turns = {
        f"{_MARK}{index}{_MARK}{name}": tensor
        for index, inputs in enumerate(earlier)
        for name, tensor in inputs.items()
    }
    return turns | {_MARK: from_array([len(earlier), last])}


def _turns(inputs: Tensors) -> tuple[list[Tensors], bool]:
    """Each turn's inputs, and whether the sequence ends with them."""
    count, last = to_array(inputs[_MARK]).tolist() if _MARK in inputs else (0, True)
    earlier: list[Tensors] = [
        {key.removeprefix(mark): t for key, t in inputs.items() if key.startswith(mark)}
        for mark in (f"{_MARK}{index}{_MARK}" for index in range(count))
    ]
    return [*earlier, {key: t for key, t in inputs.items() if _MARK not in key}], bool(last)


class ServedEngine:
    def __init__(self, served: Served, load: Callable[[Graph], Engine]) -> None:
        self._served = served
        self._engines = {path: load(graph) for path, graph in served.graphs.items()}
        controls = (c.kind for model in served.config.onnx_models() for c in model.controls)
        self._id_could_show = "CORRID" in controls and not has_random_operators(served.graph)

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        reply = self._reply(inputs, outputs, 1)
        if self._id_could_show and detached(self._reply(inputs, outputs, 2)) != detached(reply):
            problem = "its outputs depend on the sequence's id, which is new in every replay"
            raise Unsupported("sequence-id", problem, "Add a [[skip]] rule")
        return reply

    def _reply(self, inputs: Tensors, outputs: Sequence[str], sequence_id: int) -> Tensors:
        turns, ends = _turns(inputs)
        moment = SequenceState(True, False, sequence_id, {})
        for number, turn in enumerate(turns, 1):
            moment.first, moment.last = number == 1, ends and number == len(turns)
            reply = self._served.answer(self._engines, turn, moment)
        return {name: reply[name] for name in outputs}


class ServedModel(Model):
    """Its signature and its engines are those of the model as Triton serves it."""

    def __init__(
        self, found: ZooModel, config: Config, served: Served, case: str | None = None
    ) -> None:
        super().__init__(found, config, served.graph, case)
        self.served, self.takes_sequences = served, served.config.takes_sequences
        self.fixed_dims, self.warnings = served.fixed_dims, served.warnings

    @classmethod
    def load(cls, found: ZooModel, config: Config) -> Model:
        triton = config_of(found)
        if not triton:
            return super().load(found, config)
        return cls(found, config, as_served(triton, found.repository))

    def _with_case(self, case: str | None) -> Model:
        return ServedModel(self.found, self.config, self.served, case)

    @property
    def files(self) -> tuple[str, ...]:
        paths = (os.path.join(self.found.repository, name) for name in self.served.files)
        return tuple(_way_to(path, self.found.folder) for path in paths)

    @property
    def max_batch(self) -> int | None:
        return self.served.max_rows

    @cached_property
    def unverified_signature(self) -> tuple[Signature, list[str]]:
        return self.graph.signature, []

    def _engine(self, load: Callable[[Graph], Engine]) -> Engine:
        return ServedEngine(self.served, load)


def open_as_served(
    found: ZooModel, config: Config, scratch: str | None = None
) -> AbstractContextManager[Model]:
    """A ServedModel if it lies in a Triton repository, and else the plain model."""
    return open_model(found, config, scratch, ServedModel)


def _way_to(path: str, folder: str) -> str:
    if (way := os.path.relpath(path, folder)).startswith(os.pardir):
        # From a folder that is a link, ".." leads elsewhere than its path says.
        above, name = os.path.split(path)
        way = os.path.relpath(os.path.join(os.path.realpath(above), name), os.path.realpath(folder))
    return way.replace(os.sep, "/")
