"""Checks a suite against the faults that any server can have."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from fixturegen.core.case import BatchAxes, TensorCase
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors, blank
from fixturegen.core.tolerance import Tolerance
from fixturegen.generate.suite.axes import Axes
from fixturegen.generate.synthesis.search import TensorOracle
from fixturegen.model.engine import EngineError
from fixturegen.processes.child import Died
from fixturegen.tensors.arrays import from_array, take_rows, to_array
from fixturegen.tensors.compare import compare

_NAMED = 8


def fails(case: TensorCase, reply: Tensors) -> bool:
    """Here a case has a tolerance only for the outputs whose values are compared."""
    return any(_refuses(case, name, reply[name]) for name in case.tolerance)


def _refuses(case: TensorCase, name: str, reply: Tensor) -> bool:
    return compare(name, case.answer[name], reply, case.tolerance[name], case.sample) is not None


def has_tied_scores(outputs: Tensors) -> bool:
    """Whether a class is chosen among equal scores, which no nudge of a string would show."""
    rows = {tensor.size for tensor in outputs.values() if not tensor.type.inexact}
    for tensor in outputs.values():
        scores = tensor.type.name in ("float32", "float64") and len(tensor.shape) == 2
        if scores and tensor.shape[0] in rows and tensor.shape[1] > 1:
            second, best = np.sort(to_array(tensor))[:, -2:].T
            if np.isclose(second, best, 1e-6, 0).any():
                return True
    return False


class Strength:
    """The tensors that a server could lose, or always answer alike, and still pass."""

    def __init__(
        self, inputs: Sequence[str], flags: Collection[str], oracle: TensorOracle, fed: bool
    ) -> None:
        self._oracle, self._fed = oracle, fed
        self._first: TensorCase | None = None
        self._unnoticed = [(name, False) for name in inputs] + [(name, True) for name in flags]
        """Each with whether it is lost as ones, as a mask that is rebuilt, or else as zeros."""
        self._blank: set[str] = set()
        self._constant: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._unnoticed) + len(self._blank) + len(self._constant)

    def add(self, case: TensorCase) -> bool:
        """Whether the suite is stronger for it. If not, it need not be kept."""
        if not self._first:
            self._blank = set(case.tolerance)
            self._constant = set(case.tolerance) if self._fed else set()
        before = self.count
        for name in self._blank & case.tolerance.keys():
            if _refuses(case, name, blank(case.answer[name].type, case.answer[name].shape)):
                self._blank.remove(name)
        for name in self._constant & case.tolerance.keys():
            if self._first and _differs(case, name, self._first.answer[name]):
                self._constant.remove(name)
        self._unnoticed = [loss for loss in self._unnoticed if not self._notices(case, *loss)]
        self._first = self._first or case
        return self.count < before

    def _notices(self, case: TensorCase, name: str, as_ones: bool) -> bool:
        sent = case.sample[name]
        lost = from_array(np.ones_like(to_array(sent))) if as_ones else blank(sent.type, sent.shape)
        if not case.tolerance:  # all outputs are random, so nothing could show
            return True
        if not compare(name, case.sample[name], lost, Tolerance()):
            return False
        try:
            return fails(case, self._oracle({**case.sample, name: lost}))
        except (EngineError, Died):
            return True

    def warnings(self) -> Iterator[str]:
        remedy = "Give the model real inputs, as `data` or a test data set"
        for role, names, flaw in (
            ("output", self._blank, "is empty or near zero in every case"),
            ("output", self._constant - self._blank, "is the same in every case"),
            (
                "input",
                {name for name, _ in self._unnoticed},
                "can be lost without a change to any output",
            ),
        ):
            ordered = sorted(names)
            for name in ordered[:_NAMED]:
                yield f'weak-fixture: {role} "{name}" {flaw}\n{remedy}'
            if rest := ordered[_NAMED:]:
                yield f"weak-fixture: the same holds for {len(rest)} more {role}s"


def _differs(case: TensorCase, name: str, first: Tensor) -> bool:
    """Repeated to this case's shape, so that more of one constant is no difference."""
    own = case.answer[name]
    if not (own.size and first.size):
        return own.size != first.size
    return _refuses(case, name, from_array(np.resize(to_array(first), own.shape)))


def batch_dependent(case: TensorCase, axes: Axes, oracle: TensorOracle) -> list[str]:
    """The outputs in which a row of this batch, sent alone, gets another result."""
    places, rows = _batch_of(case, axes)
    found: set[str] = set()
    for row in range(rows):
        inputs = take_rows(case.sample, places, [row])
        try:
            alone = oracle(inputs)
        except (EngineError, Died):
            return []
        for name, limit in case.tolerance.items():
            whole, part = case.answer[name], alone[name]
            sizes = list(zip(whole.shape, part.shape, strict=False))
            changed = [pair for pair in sizes if pair[0] != pair[1]]
            if len(whole.shape) == len(part.shape) and changed == [(rows, 1)]:
                own = take_rows({name: whole}, {name: sizes.index((rows, 1))}, [row])[name]
                if compare(name, own, part, _doubled(limit), inputs):
                    found.add(name)
    return sorted(found)


def batch_axes(
    case: TensorCase, axes: Axes, oracle: TensorOracle, most_rows: int | None
) -> BatchAxes | None:
    """None unless batches made of the case's rows give just those rows of its outputs."""
    places, rows = _batch_of(case, axes)
    if not rows or any(limit.float16 and limit.float16.ties for limit in case.tolerance.values()):
        return None
    count = rows + 1 if rows != most_rows else rows - 1
    found: dict[str, int] = {}
    for picks in (np.arange(count)[::-1] % rows, np.zeros(count, int)):
        inputs = take_rows(case.sample, places, picks)
        try:
            outputs = oracle(inputs)
        except (EngineError, Died):
            return None
        for name, limit in case.tolerance.items():
            whole, got = case.answer[name], outputs[name]
            sizes = list(zip(whole.shape, got.shape, strict=False))
            if (rows, count) in sizes:
                found[name] = sizes.index((rows, count))
            if limit.columns and found.get(name) == len(whole.shape) + limit.axis:
                return None
            expected = take_rows({name: whole}, found, picks)[name]
            if compare(name, expected, got, _doubled(limit), inputs):
                return None
    return BatchAxes(places, found) if found else None


def _batch_of(case: TensorCase, axes: Axes) -> tuple[dict[str, int], int]:
    """The batch axis of each input that has one, and the number of rows."""
    places = {name: at for name in case.sample if (at := axes.batch_place(name)) is not None}
    return places, next(case.sample[name].shape[at] for name, at in places.items())


def _doubled(limit: Tolerance) -> Tolerance:
    """For two results that each have their noise."""
    return replace(limit, atol=2 * limit.atol, columns=tuple(2 * atol for atol in limit.columns))
