"""Values for an input that is a shape, an axis or a count, worked out from declared shapes."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from fixturegen.generate.synthesis.fills import Shape
from fixturegen.model.flow import Step

Solutions = Iterable[Sequence[float]]
_COMBINATIONS = 1000


@dataclass(frozen=True)
class Site:
    """A step with an operand of `count` elements. Unknown shapes are None."""

    step: Step
    count: int
    shape_of: Callable[[str], Shape | None]

    @property
    def data(self) -> Shape:
        return self.known(self.step.operand(0))

    @property
    def result(self) -> Shape:
        return self.known(self.step.outputs[0])

    def known(self, name: str) -> Shape:
        if (shape := self.shape_of(name)) is None:
            raise LookupError(name)
        return shape

    @property
    def axes(self) -> list[int]:
        """Those that the operand has an element for: the attribute's, else those that change."""
        if given := self.step.integers("axes"):
            return given
        return self.changed(self.count)

    def changed(self, count: int) -> list[int]:
        by_change = sorted(range(len(self.data)), key=lambda i: self.data[i] == self.result[i])
        return sorted(by_change[:count])


def _axis_sets(rank: int, count: int) -> Iterator[tuple[int, ...]]:
    return itertools.islice(itertools.combinations(range(rank), count), _COMBINATIONS)


def _dropped(larger: Shape, smaller: Shape, count: int) -> Solutions:
    """The axes without which, or with 1 for which, one shape is the other."""
    for axes in _axis_sets(len(larger), count):
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(larger))
        if smaller in (kept, tuple(size for i, size in enumerate(larger) if i not in axes)):
            yield axes


def _pads(site: Site) -> Solutions:
    growth = [site.result[axis] - site.data[axis] for axis in site.changed(site.count // 2)]
    yield [size // 2 for size in growth] + [size - size // 2 for size in growth]


def _scales(site: Site) -> Solutions:
    # Half an element more, where rounding down would lose the last one.
    pairs = [(site.result[axis], site.data[axis]) for axis in site.axes]
    yield [new / old if new % old == 0 else (new + 0.5) / old for new, old in pairs]


def _blocks(site: Site) -> Solutions:
    area = site.data[1] // site.result[1]
    divisors = [size for size in range(1, min(area, 64) + 1) if area % size == 0]
    blocks = itertools.islice(itertools.product(divisors, repeat=site.count), _COMBINATIONS)
    return (block for block in blocks if math.prod(block) == area)


def _frame_step(site: Site) -> Solutions:
    frames, bins = site.result[1:3]
    length = 2 * (bins - 1) if site.step.integer("onesided", 1) else bins
    yield [max((site.data[1] - length) // max(frames - 1, 1), 1)]


def _split(site: Site) -> Solutions:
    yield [site.known(name)[site.step.integer("axis", 0)] for name in site.step.outputs]


def _last_axis(site: Site) -> Solutions:
    yield [site.result[site.step.integer("axis", -1)]]


def _result(site: Site) -> Solutions:
    yield site.result[-site.count :]


def _resized(site: Site) -> Solutions:
    yield [site.result[axis] for axis in site.axes]


def _time_steps(site: Site) -> Solutions:
    yield [site.data[site.step.integer("layout", 0)]]


def _fixed(*options: Sequence[float]) -> Callable[[Site], Solutions]:
    return lambda site: options


def _counting(site: Site) -> Solutions:
    yield range(site.count)


def _flattened(site: Site) -> Solutions:
    yield [0] * (site.count - 1) + [-1]
    yield [1] * (site.count - 1) + [-1]


_Solver = Callable[[Site], Solutions]
_ONES, _ZEROS, _TWOS = _fixed([1]), _fixed([0]), _fixed([2])
# Each solver in turn; one that needs an undeclared shape is passed over.
_SOLVERS: dict[tuple[str, int], tuple[_Solver, ...]] = {
    ("Reshape", 1): (_result, _flattened),
    ("Expand", 1): (_result, _ONES),
    ("ConstantOfShape", 0): (_result, _TWOS),
    ("MaxUnpool", 2): (_result,),
    ("HannWindow", 0): (_result,),
    ("HammingWindow", 0): (_result,),
    ("BlackmanWindow", 0): (_result,),
    ("Tile", 1): (lambda s: [[n // o for n, o in zip(s.result, s.data, strict=True)]], _TWOS),
    ("Squeeze", 1): (lambda s: _dropped(s.data, s.result, s.count), _counting),
    ("Unsqueeze", 1): (lambda s: _dropped(s.result, s.data, s.count), _counting),
    ("Reduce", 1): (lambda s: _dropped(s.data, s.result, s.count), _counting),
    ("Slice", 1): (_ZEROS,),
    ("Slice", 2): (_resized, _TWOS),
    ("Slice", 3): (lambda s: [s.axes], _counting),
    ("Slice", 4): (_ONES,),
    ("Pad", 1): (_pads, _ONES, _ZEROS),
    ("Pad", 3): (lambda s: [s.axes], _counting),
    ("Resize", 1): (lambda s: [[0] * (s.count // 2) + [1] * (s.count // 2)],),
    ("Resize", 2): (_scales, lambda s: [[1, 1] + [2] * (s.count - 2)], _ONES),
    ("Resize", 3): (_resized, lambda s: [s.data[-s.count :]]),
    ("Upsample", 1): (_scales, lambda s: [[1, 1] + [2] * (s.count - 2)], _ONES),
    ("CenterCropPad", 1): (_resized,),
    ("Col2Im", 1): (_result,),
    ("Col2Im", 2): (_blocks,),
    ("AffineGrid", 1): (lambda s: [[s.result[0], 3, *s.result[1:-1]]],),
    ("Split", 1): (_split,),
    ("TopK", 1): (_last_axis, _TWOS, _ONES),
    ("OneHot", 1): (_last_axis, _fixed([8])),
    ("OneHot", 2): (_fixed([0, 1]),),
    ("CumSum", 1): (_ZEROS,),
    ("CumProd", 1): (_ZEROS,),
    ("Trilu", 1): (_ZEROS,),
    ("DFT", 1): (lambda s: [[s.result[s.step.integer("axis", 1)]]], _fixed([8])),
    ("DFT", 2): (_ONES,),
    ("STFT", 1): (_frame_step, _TWOS),
    ("STFT", 3): (lambda s: [[2 * (s.result[2] - 1)], [s.result[2]]], _fixed([4])),
    ("MelWeightMatrix", 0): (lambda s: [s.result[1:]], _fixed([8])),
    ("MelWeightMatrix", 1): (lambda s: [[2 * (s.result[0] - 1)]], _fixed([16])),
    ("MelWeightMatrix", 2): (_fixed([8192]),),
    ("MelWeightMatrix", 3): (_ZEROS,),
    ("MelWeightMatrix", 4): (_fixed([4096]),),
    ("Range", 0): (_ONES,),
    ("Range", 1): (lambda s: [[1 + s.result[0]]], _fixed([8])),
    ("Range", 2): (_ONES,),
    ("NonMaxSuppression", 2): (
        lambda s: [[s.result[0] // math.prod(s.known(s.step.operand(1))[:2])]],
        _fixed([3]),
    ),
    ("NonMaxSuppression", 3): (_fixed([0.5]),),
    ("NonMaxSuppression", 4): (_fixed([0], [-1]),),
    ("Compress", 1): (
        lambda s: [[i < s.result[s.step.integer("axis", 0)] for i in range(s.count)]],
    ),
    ("LSTM", 4): (_time_steps, _ONES),
    ("GRU", 4): (_time_steps, _ONES),
    ("RNN", 4): (_time_steps, _ONES),
    ("ReverseSequence", 1): (lambda s: [[s.data[s.step.integer("time_axis", 0)]]], _ONES),
    ("Attention", 6): (lambda s: [[s.known(s.step.operand(1))[-2]]], _ONES),
    ("TensorScatter", 2): (_ZEROS,),
    ("Dropout", 1): (_fixed([0.5]),),
    ("Dropout", 2): (_ZEROS,),
    ("Loop", 0): (_fixed([3]),),
    ("Loop", 1): (_ONES,),
}


def _solvers(op: str, position: int) -> tuple[_Solver, ...]:
    return _SOLVERS.get(("Reduce" if op.startswith("Reduce") else op, position), ())


def is_operand(op: str, position: int) -> bool:
    return bool(_solvers(op, position))


def solve(site: Site, position: int) -> list[tuple[float, ...]]:
    """Values that may suit this operand, the best first."""
    found: list[tuple[float, ...]] = []
    for solver in _solvers(site.step.op, position):
        try:
            found += map(tuple, itertools.islice(solver(site), 4))
        except (LookupError, ArithmeticError, ValueError):
            continue  # a shape is undeclared, or does not suit the operator
    return [values for values in found if values and len(values) in (1, site.count)]
