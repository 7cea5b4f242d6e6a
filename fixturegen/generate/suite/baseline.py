"""Finds the sizes and ranges at which a model's replies are steady, and follow its inputs."""

from collections.abc import Iterator

from fixturegen.generate.calibrate import Calibration
from fixturegen.generate.suite.analysis import ModelAnalysis
from fixturegen.generate.suite.axes import Axis, Resizing
from fixturegen.generate.suite.compose import RequestSpec, compose
from fixturegen.generate.synthesis.judge import judge
from fixturegen.model.engine import EngineError
from fixturegen.processes.child import Died
from fixturegen.protocols.stored import digest

_RANGES = ((0, 1), (0.5, 1), (0, 255), (128, 255), (-8, 8), (-0.1, 0.1))
_FAILS, _CONSTANT, _UNSTABLE, _GOOD = range(4)


class Baseline:
    """The usual sizes, and others that differ from them in one way."""

    def __init__(self, analysis: ModelAnalysis, usual: Resizing, most_rows: int | None) -> None:
        self.analysis, self.usual, self.most_rows = analysis, usual, most_rows
        self.batch, self.past = analysis.axes.free("batch"), analysis.axes.free("past")

    def size(self, axis: Axis) -> int:
        return self.usual.get(axis, axis.size)

    def sized(self, rows: int | None = None, *changes: Resizing) -> Resizing:
        sizes = dict(self.usual)
        if rows:
            sizes |= dict.fromkeys(self.batch, min(rows, self.most_rows or rows))
        for change in changes:
            sizes |= change
        return sizes

    def batched(self, rows: int, *changes: Resizing) -> list[Resizing]:
        """Some decoders take several rows only with no cache, or with one new token."""
        others: list[Resizing] = [{}]
        if self.past:
            others += [dict.fromkeys(self.analysis.axes.free("sequence"), 1)]
            others += [dict.fromkeys(self.past, 0)]
        return [self.sized(rows, other, *changes) for other in others]


def _candidates(analysis: ModelAnalysis, large: bool) -> Iterator[Resizing]:
    """For the cases that probe something else, the smallest first.

    A `large` model, such as one that scores every word at every position, gets few tokens.
    """
    axes, real = analysis.axes, analysis.examples
    usual = {axis: min(axis.size or 2, 2) for axis in axes.free("batch")}
    usual |= {axis: min(max(axis.size, 8), 16) for axis in axes.free("sequence")}
    usual |= dict.fromkeys(axes.free("past"), 3)
    if large and not axes.free("side"):
        yield usual | dict.fromkeys(axes.free("sequence"), 3)
    # A real picture or recording keeps its size, as a model may find nothing in a corner of it.
    sides, waves = (
        [axis for axis in axes.free(kind) if real.keys().isdisjoint(axes.inputs_with(axis))]
        for kind in ("side", "samples")
    )
    for side, samples in ((32, 512), (64, 4096), (128, 16000)):
        smaller = {axis: min(axis.size, side) for axis in sides}
        yield usual | smaller | {axis: min(axis.size, samples) for axis in waves}
    yield usual
    yield {}


def find_baseline(
    analysis: ModelAnalysis, calibration: Calibration, large: bool, random: bool
) -> Resizing:
    """The smallest sizes that do. It sets `analysis.ranges` if the first guess is poor."""

    def quality(sizes: Resizing) -> int:
        replies = set()
        for seed in ("one", "another"):
            inputs = compose(analysis, RequestSpec(sizes), seed)
            try:
                outputs = calibration.probes.run(inputs)
                flaws = judge(analysis.signature, inputs, outputs)
                if flaws.only_nan:
                    return _FAILS
                worst = 0 if random else calibration.unsteadiness(inputs, outputs)
            except (EngineError, Died):
                return _FAILS
            if flaws.empty or worst > calibration.usable:
                return _UNSTABLE
            replies.add(digest(outputs))
        return _GOOD if len(replies) > 1 else _CONSTANT

    usual: Resizing = {}
    best, tried = _FAILS, []
    for sizes in _candidates(analysis, large):
        if best < _UNSTABLE and (shapes := analysis.axes.resolve(sizes)) not in tried:
            tried.append(shapes)
            if (found := quality(sizes)) > best:
                best, usual = found, sizes
    made_up = [name for name in analysis.float_ranges() if name not in analysis.examples]
    for within in _RANGES if made_up and best == _UNSTABLE else ():
        if calibration.probes.out_of_time:
            break
        analysis.ranges = dict.fromkeys(made_up, within)
        if quality(usual) == _GOOD:
            break
        analysis.ranges = {}
    return usual
