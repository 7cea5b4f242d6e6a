"""Finds the sizes and the range of values at which a model gives telling replies."""

from fixturegen.generate.calibrate import Calibration
from fixturegen.generate.suite.analysis import ModelAnalysis
from fixturegen.generate.suite.axes import Resizing
from fixturegen.generate.suite.compose import RequestSpec, compose
from fixturegen.generate.suite.contents import stretchable
from fixturegen.generate.suite.scenarios import usual_sizes
from fixturegen.generate.synthesis.judge import judge
from fixturegen.model.engine import EngineError
from fixturegen.processes.child import Died
from fixturegen.protocols.stored import digest

_RANGES = ((0, 1), (0.5, 1), (0, 255), (128, 255), (-8, 8), (-0.1, 0.1))
_FAILS, _CONSTANT, _SHAKY, _TELLING = range(4)


def settle(subject: ModelAnalysis, calibration: Calibration, bulky: bool, random: bool) -> Resizing:
    """The smallest sizes that do. It sets `subject.ranges` if the first guess at those does not."""

    def quality(sizes: Resizing) -> int:
        replies = set()
        for seed in ("one", "another"):
            inputs = compose(subject, RequestSpec(sizes), seed)
            try:
                outputs = calibration.probes.run(inputs)
                flaws = judge(subject.signature, inputs, outputs)
                if flaws.only_nan:
                    return _FAILS
                worst = 0 if random else calibration.unsteadiness(inputs, outputs)
            except (EngineError, Died):
                return _FAILS
            if flaws.empty or worst > calibration.usable:
                return _SHAKY
            replies.add(digest(outputs))
        return _TELLING if len(replies) > 1 else _CONSTANT

    usual: Resizing = {}
    best, tried = _FAILS, []
    for sizes in usual_sizes(subject, bulky):
        if best < _SHAKY and (shapes := subject.axes.resolve(sizes)) not in tried:
            tried.append(shapes)
            if (found := quality(sizes)) > best:
                best, usual = found, sizes
    made_up = [name for name in stretchable(subject) if name not in subject.examples]
    for within in _RANGES if made_up and best == _SHAKY else ():
        if calibration.probes.out_of_time:
            break
        subject.ranges = dict.fromkeys(made_up, within)
        if quality(usual) == _TELLING:
            break
        subject.ranges = {}
    return usual
