"""Runs a case in the ways that healthy servers do, and sets each output's tolerance from that.

In float32, it is run as a server would run it, and once more with its inputs nudged. The first
shows how far engines differ. The second shows how far small errors grow, and whether it sits on a
tie. Then it is run in float16, also with larger errors than that has.
"""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
from msgspec import Struct

from fixturegen.core.structs import replace
from fixturegen.core.tensor import BY_NAME, Tensor, Tensors
from fixturegen.core.tolerance import Comparison, Tolerance, default_tolerance
from fixturegen.generate.synthesis.fills import Uniform, make
from fixturegen.model.engine import EngineError
from fixturegen.model.flow import Flow
from fixturegen.model.onnx_model import Model
from fixturegen.model.probes import Probes
from fixturegen.model.uses import trace
from fixturegen.processes.child import Died
from fixturegen.protocols.stored import digest
from fixturegen.tensors import noise, statistics
from fixturegen.tensors.arrays import to_array
from fixturegen.tensors.ties import Fit, classify

_NUDGE = 2**-17  # 64 steps of a float32
STEADY, _QUANTISED = 0.005, 0.1
"""Noise, as a share of an output's largest value."""
_ROUNDING = re.compile("Quantize|Integer|QLinear|NBits|^Round$")
_JUMPS = {"Resize", "Upsample", "Range", "Equal", "Unique", "LabelEncoder", "Binarizer"}
_JUMPS |= {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
# What float16's errors are multiplied by. A few values show their noise only in more runs.
_GAINS, _MORE_GAINS, _FEW = (1, 4, -4), (-1.5, 2.5, -3), 16
_INT8 = 32  # its step is 1/127 of a tensor's largest value, and float16's 1/1024 of each value
_MANY = 256
_MOST_VALUES = 1 << 23  # of a reply or a request; measuring takes several copies in float64


class Noise(Struct, frozen=True):
    tolerance: dict[str, Tolerance]
    worst: float
    """Of any output, as a share of its largest value. Infinite where a class or shape changes."""
    warnings: tuple[str, ...] = ()
    in_half: Fit = Fit.STEADY
    """Of the output that takes float16 worst."""

    @property
    def is_tied(self) -> bool:
        return self.in_half in (Fit.TIED, Fit.RESHAPED)


class Calibration:
    """Reads and loads nothing until it first measures."""

    def __init__(self, model: Model, probes: Probes) -> None:
        self.probes, self._model = probes, model
        self._known: dict[bytes, Noise] = {}

    @property
    def _flow(self) -> Flow:
        return self._model.flow

    @cached_property
    def usable(self) -> float:
        """More noise than this comes from a tie, and not from rounding."""
        rounds = any(_ROUNDING.search(step.op) for step in self._flow.steps)
        return _QUANTISED if rounds or self._flow.computes_in_half else STEADY

    def measure(self, inputs: Tensors, outputs: Tensors, varying: Mapping[str, object]) -> Noise:
        """Of the outputs that are not `varying` by design. A crash or hang raises Died."""
        kept = {name: tensor for name, tensor in outputs.items() if name not in varying}
        if not kept or _too_large(inputs) or _too_large(kept):
            return Noise({}, 0)
        if (key := digest(inputs)) not in self._known:
            self._known[key] = self._measure(inputs, kept)
        return self._known[key]

    def unsteadiness(self, inputs: Tensors, outputs: Tensors) -> float:
        """`Noise.worst` alone, which takes fewer runs."""
        *runs, warnings = self._in_float32(inputs, outputs)
        shares = (noise.share(t, run[n], self._rtol(t)) for n, t in outputs.items() for run in runs)
        return math.inf if warnings else max(shares, default=0.0)

    def _measure(self, inputs: Tensors, outputs: Tensors) -> Noise:
        served, nudged, warnings = self._in_float32(inputs, outputs)
        chaotic = self._chaotic(inputs, outputs, served if nudged is outputs else nudged)
        outputs = {name: tensor for name, tensor in outputs.items() if name not in chaotic}
        gains = _GAINS + _MORE_GAINS * any(0 < t.size < _FEW for t in outputs.values())
        rounded = self._rounded(inputs, gains) if outputs else {}
        # Classes have no noise to multiply, so only a run shows which of them int8 changes.
        discrete = rounded and not all(tensor.type.inexact for tensor in outputs.values())
        coarse = self._rounded(inputs, (2 * _INT8, -2 * _INT8)) if discrete else {}
        tolerance, worst, in_half = chaotic, math.inf if warnings else 0.0, Fit.STEADY
        for name, tensor in outputs.items():
            rtol = self._rtol(tensor)
            runs = [served[name], nudged[name]]
            shares = [noise.share(tensor, run, rtol) for run in runs]
            worst = max(worst, *shares)
            if shares[0] > self.usable:
                warnings.append(
                    f'output "{name}" changes once ONNX Runtime optimises the model, so a healthy '
                    "server may fail this case\nGive it other inputs, or a [[tolerance]] rule"
                )
            # Room for a tie would let real faults through.
            runs = [run for run, share in zip(runs, shares, strict=True) if share <= self.usable]
            half = classify(tensor, {gain: run[name] for gain, run in rounded.items()})
            int8 = classify(tensor, {g / _INT8: run[name] for g, run in coarse.items()})
            if half.fit == Fit.RESHAPED != in_half:
                warnings.append(
                    f'output "{name}" changes its shape near float16\'s rounding, so a server that '
                    "computes in float16 may fail this case\nGive it other inputs"
                )
            in_half = max(in_half, half.fit)
            magnified = [noise.scaled(tensor, run, _INT8) for run in half.runs]
            limit = noise.measure(
                tensor, {"float32": runs, "float16": half.runs, "int8": magnified}, rtol=rtol
            )
            wide = half if tensor.type.inexact else int8.by_share(tensor.size)
            tolerance[name] = replace(
                limit,
                float16=half.excusing(limit.float16),
                int8=wide.excusing(half.excusing(limit.int8)),
            )
        return Noise(tolerance, worst, tuple(warnings), in_half)

    def _in_float32(self, inputs: Tensors, outputs: Tensors) -> tuple[Tensors, Tensors, list[str]]:
        tuned = not self.probes.load_error("tuned")
        served, nudged, warnings = outputs, outputs, []
        try:
            served = self.probes.run(inputs, "tuned") if tuned else outputs
        except EngineError as error:
            warnings.append(f"ONNX Runtime fails on this case once it optimises the model\n{error}")
        with suppress(EngineError):
            nudged = self._run_nudged(inputs, "") or outputs
        return served, nudged, warnings

    def _run_as_served(self, inputs: Tensors) -> Tensors:
        return self.probes.run(inputs, "plain" if self.probes.load_error("tuned") else "tuned")

    def _run_nudged(self, inputs: Tensors, seed: str) -> Tensors | None:
        changed = {name: t for name in inputs if (t := self._nudged(name, inputs[name], seed))}
        return self._run_as_served({**inputs, **changed}) if changed else None

    def _chaotic(self, inputs: Tensors, outputs: Tensors, moved: Tensors) -> dict[str, Tolerance]:
        """The outputs that any change of a last bit changes throughout, such as a wave's phase.

        They are as good as random. At a tie, by contrast, the same few answers come again.
        """

        def scatters(one: Tensor, other: Tensor) -> bool:
            if one.type.kind != "float" or min(one.size, other.size) < _MANY:
                return False
            want, got = (np.resize(to_array(t).astype(float), one.size) for t in (one, other))
            spread = np.mean(~np.isclose(got, want, self._rtol(one), 0, equal_nan=True)) > 0.1
            return bool(spread) and noise.share(one, other, self._rtol(one)) > self.usable

        names = [name for name, tensor in outputs.items() if scatters(tensor, moved[name])]
        runs = [outputs, moved]
        try:
            while names and len(runs) <= statistics.RUNS - len(_GAINS):
                run = self._run_nudged(inputs, str(len(runs)))
                run = run or self.probes.run(inputs, "rounded", len(runs) * _NUDGE * 1024)
                names = [n for n in names if all(scatters(seen[n], run[n]) for seen in runs)]
                runs.append(run)
        except EngineError:
            return {}
        runs += self._rounded(inputs, _GAINS).values() if names else ()
        found = {}
        for name in names:
            others = [run[name] for run in runs[1:] if np.isfinite(to_array(run[name])).all()]
            resized = any(other.shape != outputs[name].shape for other in others)
            if others and (held := statistics.measure(outputs[name], others, resized=resized)):
                found[name] = Tolerance(compare="rank" if resized else "shape", statistics=held)
        return found

    def _rounded(self, inputs: Tensors, gains: Sequence[float]) -> dict[float, Tensors]:
        """None for a model that cannot be run that way. Its bounds then come from its scale."""
        runs = {}
        if self._flow.steps and not self._flow.computes_in_half:  # a server's model has no steps
            with suppress(EngineError, Died):
                for gain in gains:
                    runs[gain] = self.probes.run(inputs, "rounded", gain)
        return runs

    def of_given(
        self, model: Model, inputs: Tensors, computed: Tensors, varying: Mapping[str, object]
    ) -> Noise:
        """For a case that stays, whatever the measurement shows."""
        if _too_large(inputs):
            return Noise({}, 0)
        if known := self._known.get(digest(inputs)):
            return known
        # A second run of a random model would change the values that are stored.
        run = self.probes.run if model.is_random else partial(model.run, engine=model.runtime)
        try:
            outputs = computed or run(inputs)
            if self.probes.out_of_time:
                return Noise({n: noise.measure(t) for n, t in outputs.items()}, 0)
            return self.measure(inputs, outputs, varying)
        except EngineError:  # verifying it will say why
            return Noise({}, math.inf)
        except Died as death:
            warning = f"the tolerances are not measured, as a run as a server's {death.problem}"
            return Noise({}, math.inf, (warning,))

    def of_recorded(
        self, measured: Mapping[str, Tolerance], recorded: Tensors, computed: Tensors
    ) -> dict[str, Tolerance]:
        """Measured on the computed outputs, and widened by their gap to the recorded ones."""
        return {
            name: noise.covering(measured[name], recorded[name], computed[name])
            for name in recorded.keys() & measured.keys()
        }

    def of_random(
        self, inputs: Tensors, outputs: Tensors, varying: Mapping[str, Comparison]
    ) -> dict[str, Tolerance]:
        """The statistics of the outputs that differ between runs."""
        if not varying or _too_large(outputs):
            return {}
        try:
            runs = [self._run_as_served(inputs) for _ in range(statistics.RUNS)]
        except (EngineError, Died):
            return {}
        return {
            name: replace(
                default_tolerance(outputs[name].type),
                statistics=statistics.measure(
                    outputs[name], [run[name] for run in runs], resized=compared == "rank"
                ),
            )
            for name, compared in varying.items()
            if name in outputs
        }

    def _rtol(self, tensor: Tensor) -> float:
        own = default_tolerance(tensor.type).rtol
        half = default_tolerance(BY_NAME["float16"]).rtol
        return max(own, half) if own and self._flow.computes_in_half else own

    def _nudged(self, name: str, tensor: Tensor, seed: str) -> Tensor | None:
        if tensor.type.kind != "float" or tensor.type.bits < 32 or not tensor.size:
            return None
        # Every server gets the very bits that are sent, so a step at the input is no tie.
        if any(use.offset == 0 and use.step.op in _JUMPS for use in trace(self._flow, name)):
            return None
        signs = to_array(make(Uniform(-1, 1), tensor.type, tensor.shape, name + seed))
        return noise.nudged(tensor, _NUDGE * signs)


def _too_large(tensors: Tensors) -> bool:
    return sum(tensor.size for tensor in tensors.values()) > _MOST_VALUES
