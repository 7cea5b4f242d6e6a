"""Checks a suite against the faults that any server can have."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from msgspec import Struct

from fixturegen.core.case import BatchAxes
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors, blank
from fixturegen.core.tolerance import Tolerance
from fixturegen.generate.suite.axes import Axes
from fixturegen.model.engine import EngineError
from fixturegen.processes.child import Died
from fixturegen.tensors.arrays import Array, from_array, to_array
from fixturegen.tensors.compare import compare

Run = Callable[[Tensors], Tensors]
_NAMED = 8


class Probed(Struct, frozen=True):
    inputs: Tensors
    outputs: Tensors
    tolerance: dict[str, Tolerance]
    """Of the outputs whose values are compared."""

    def tells(self, name: str, reply: Tensor) -> bool:
        """Whether it fails a server that gives this for the output."""
        return (
            compare(name, self.outputs[name], reply, self.tolerance[name], self.inputs) is not None
        )

    @property
    def has_tied_scores(self) -> bool:
        """Whether a class is chosen among equal scores, which no nudge of a string would show."""
        exact = [tensor for tensor in self.outputs.values() if not tensor.type.inexact]
        rows = {tensor.size for tensor in exact}
        for tensor in self.outputs.values():
            scores = tensor.type.name in ("float32", "float64") and len(tensor.shape) == 2
            if scores and tensor.shape[0] in rows and tensor.shape[1] > 1:
                second, best = np.sort(to_array(tensor))[:, -2:].T
                if np.isclose(second, best, 1e-6, 0).any():
                    return True
        return False

    def fails(self, reply: Tensors) -> bool:
        return any(self.tells(name, reply[name]) for name in self.tolerance)


class Strength:
    """The tensors that a server could lose, or always answer alike, and still pass."""

    def __init__(self, inputs: Sequence[str], flags: Collection[str], run: Run, fed: bool) -> None:
        self._run, self._fed = run, fed
        self._first: Probed | None = None
        self._unheard = [(name, False) for name in inputs] + [(name, True) for name in flags]
        """Each with whether it is lost as ones, as a mask that is rebuilt, or else as zeros."""
        self._blank: set[str] = set()
        self._constant: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._unheard) + len(self._blank) + len(self._constant)

    def add(self, case: Probed) -> bool:
        """Whether the suite is stronger for it. If not, it need not be kept."""
        if not self._first:
            self._blank = set(case.tolerance)
            self._constant = set(case.tolerance) if self._fed else set()
        before = self.count
        for name in self._blank & case.tolerance.keys():
            if case.tells(name, blank(case.outputs[name].type, case.outputs[name].shape)):
                self._blank.remove(name)
        for name in self._constant & case.tolerance.keys():
            if self._first and _differs(case, name, self._first.outputs[name]):
                self._constant.remove(name)
        self._unheard = [loss for loss in self._unheard if not self._heard(case, *loss)]
        self._first = self._first or case
        return self.count < before

    def _heard(self, case: Probed, name: str, as_ones: bool) -> bool:
        sent = case.inputs[name]
        lost = from_array(np.ones_like(to_array(sent))) if as_ones else blank(sent.type, sent.shape)
        if not case.tolerance:  # all outputs are random, so nothing could show
            return True
        if not compare(name, case.inputs[name], lost, Tolerance()):
            return False
        try:
            return case.fails(self._run({**case.inputs, name: lost}))
        except (EngineError, Died):
            return True

    def warnings(self) -> Iterator[str]:
        remedy = "Give the model real inputs, as `data` or a test data set"
        for role, names, flaw in (
            ("output", self._blank, "is empty or near zero in every case"),
            ("output", self._constant - self._blank, "is the same in every case"),
            (
                "input",
                {name for name, _ in self._unheard},
                "can be lost without a change to any output",
            ),
        ):
            ordered = sorted(names)
            for name in ordered[:_NAMED]:
                yield f'weak-fixture: {role} "{name}" {flaw}\n{remedy}'
            if rest := ordered[_NAMED:]:
                yield f"weak-fixture: the same holds for {len(rest)} more {role}s"


def _differs(case: Probed, name: str, first: Tensor) -> bool:
    """Repeated to this case's shape, so that more of one constant is no difference."""
    own = case.outputs[name]
    if not (own.size and first.size):
        return own.size != first.size
    return case.tells(name, from_array(np.resize(to_array(first), own.shape)))


def batch_dependent(case: Probed, axes: Axes, run: Run) -> list[str]:
    """The outputs in which a row of this batch, sent alone, gets another result."""
    places = {name: axes.batch_place(name) for name in case.inputs}
    rows = next(case.inputs[name].shape[at] for name, at in places.items() if at is not None)
    found: set[str] = set()
    for row in range(rows):
        inputs = {
            name: _picked(tensor, [row], places[name]) for name, tensor in case.inputs.items()
        }
        try:
            alone = run(inputs)
        except (EngineError, Died):
            return []
        for name, limit in case.tolerance.items():
            whole, part = case.outputs[name], alone[name]
            sizes = list(zip(whole.shape, part.shape, strict=False))
            changed = [pair for pair in sizes if pair[0] != pair[1]]
            if len(whole.shape) == len(part.shape) and changed == [(rows, 1)]:
                own = _picked(whole, [row], sizes.index((rows, 1)))
                if compare(name, own, part, _doubled(limit), inputs):
                    found.add(name)
    return sorted(found)


def batch_axes(case: Probed, axes: Axes, run: Run, most_rows: int | None) -> BatchAxes | None:
    """None unless batches made of the case's rows give just those rows of its outputs."""
    places = {name: at for name in case.inputs if (at := axes.batch_place(name)) is not None}
    rows = next(case.inputs[name].shape[at] for name, at in places.items())
    if not rows or any(limit.float16 and limit.float16.ties for limit in case.tolerance.values()):
        return None
    count = rows + 1 if rows != most_rows else rows - 1
    found: dict[str, int] = {}
    for picks in (np.arange(count)[::-1] % rows, np.zeros(count, int)):
        inputs = {n: _picked(t, picks, places.get(n)) for n, t in case.inputs.items()}
        try:
            outputs = run(inputs)
        except (EngineError, Died):
            return None
        for name, limit in case.tolerance.items():
            whole, got = case.outputs[name], outputs[name]
            sizes = list(zip(whole.shape, got.shape, strict=False))
            if (rows, count) in sizes:
                found[name] = sizes.index((rows, count))
            if limit.columns and found.get(name) == len(whole.shape) + limit.axis:
                return None
            if compare(name, _picked(whole, picks, found.get(name)), got, _doubled(limit), inputs):
                return None
    return BatchAxes(places, found) if found else None


def _doubled(limit: Tolerance) -> Tolerance:
    """For two results that each have their noise."""
    return replace(limit, atol=2 * limit.atol, columns=tuple(2 * atol for atol in limit.columns))


def _picked(tensor: Tensor, rows: Array | list[int], place: int | None) -> Tensor:
    return tensor if place is None else from_array(to_array(tensor).take(rows, place))
