"""Runs a served model. It keeps nothing between runs: a request brings its sequence with it."""

from collections.abc import Callable, Sequence

from fixturegen.core.errors import Unsupported
from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import Engine
from fixturegen.model.graph import Graph
from fixturegen.model.randomness import has_random_operators
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.spans import detached
from fixturegen.triton.served import Served
from fixturegen.triton.state import Moment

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
        moment = Moment(True, False, sequence_id, {})
        for number, turn in enumerate(turns, 1):
            moment.first, moment.last = number == 1, ends and number == len(turns)
            reply = self._served.answer(self._engines, turn, moment)
        return {name: reply[name] for name in outputs}
