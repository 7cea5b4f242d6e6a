"""Sets each output's tolerance from its own noise, type and scale.

A case is run again as a server would run it, and once more with its inputs nudged. The first shows
how far engines differ. The second shows how far small errors grow, and whether it sits on a tie.
"""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec import Struct

from fixturegen.cases.synthesis.fills import Uniform, make
from fixturegen.children.child import Died
from fixturegen.core.copying import replace
from fixturegen.core.elements import BY_NAME
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import EXACT, Tolerance, default_tolerance
from fixturegen.engines.base import EngineError
from fixturegen.engines.flow import Flow
from fixturegen.engines.model import Model
from fixturegen.engines.probes import Probes
from fixturegen.engines.uses import trace
from fixturegen.tensors.arrays import Array, from_array, to_array, widened
from fixturegen.tensors.compare import compare

_NUDGE = 2**-17  # 64 steps of a float32
_MARGIN = 32  # over the difference between two runs of one engine, for other engines
_COARSE_MARGIN = 4  # over a nudge, and over differences so large that they are no rounding
_FLOOR = 0.2  # of rtol, at the output's typical size
_NEAR_ONE = 2**-24  # a float32's step below 1
_MASKED_OUT = 1e30
_FEW_COLUMNS = 32
STEADY, _QUANTISED = 0.005, 0.1
"""Noise, as a share of an output's largest value."""
_ROUNDING = re.compile("Quantize|Integer|QLinear|NBits|^Round$")


class Noise(Struct, frozen=True):
    tolerance: dict[str, Tolerance]
    worst: float
    """Of any output, as a share of its largest value. Infinite where a class or shape changes."""
    warnings: tuple[str, ...] = ()


class Calibration:
    def __init__(self, probes: Probes, flow: Flow) -> None:
        self.probes, self._flow = probes, flow
        coarse = flow.computes_in_half or any(_ROUNDING.search(step.op) for step in flow.steps)
        self.usable = _QUANTISED if coarse else STEADY
        """More noise than this comes from a tie, and not from rounding."""

    def measure(self, inputs: Tensors, outputs: Tensors, varying: Collection[str]) -> Noise:
        """Of the outputs that are not `varying` by design. A crash or hang raises Died."""
        kept = {name: tensor for name, tensor in outputs.items() if name not in varying}
        tuned = not self.probes.load_error(tuned=True)
        served, nudged, warnings = outputs, outputs, []
        try:
            served = self.probes.run(inputs, tuned=True) if tuned else outputs
        except EngineError as error:
            warnings.append(f"ONNX Runtime fails on this case once it optimises the model\n{error}")
        if changed := {name: t for name in inputs if (t := self._nudged(name, inputs[name]))}:
            with suppress(EngineError):
                nudged = self.probes.run({**inputs, **changed}, tuned=tuned)
        tolerance, worst = {}, math.inf if warnings else 0.0
        for name, tensor in kept.items():
            rtol = self._rtol(tensor)
            gaps = [_gap(tensor, run[name], rtol) for run in (served, nudged)]
            peak = _peak(tensor)
            shares = [gap / peak if peak else math.inf if gap > _NEAR_ONE else 0 for gap in gaps]
            worst = max(worst, *shares)
            if shares[0] > self.usable:
                warnings.append(
                    f'output "{name}" changes once ONNX Runtime optimises the model, so a healthy '
                    "server may fail this case\nGive it other inputs, or a [[tolerance]] rule"
                )
            # Room for a tie would let real faults through.
            gaps = [
                gap if share <= self.usable else 0 for gap, share in zip(gaps, shares, strict=True)
            ]
            tolerance[name] = _tolerance(tensor, rtol, peak, *gaps)
        return Noise(tolerance, worst, tuple(warnings))

    def of_given(
        self, model: Model, inputs: Tensors, computed: Tensors, varying: Collection[str]
    ) -> Noise:
        """For a case that stays, whatever the measurement shows."""
        # A second run of a random model would store other values than a plain build does.
        run = self.probes.run if model.is_random else partial(model.run, engine=model.runtime)
        try:
            return self.measure(inputs, computed or run(inputs), varying)
        except EngineError:  # verifying it will say why
            return Noise({}, math.inf)
        except Died as death:
            warning = f"the tolerances are not measured, as a run as a server's {death.problem}"
            return Noise({}, math.inf, (warning,))

    @staticmethod
    def covering(
        tolerance: Mapping[str, Tolerance], recorded: Tensors, computed: Tensors
    ) -> dict[str, Tolerance]:
        """Wide enough for a server that is as far from the model as the tolerance allows."""
        wider = dict(tolerance)
        for name in recorded.keys() & {name for name, limit in wider.items() if limit.measured}:
            limit = wider[name]
            if 0 < (gap := _gap(recorded[name], computed[name], limit.rtol, 1.25)) < math.inf:
                wider[name] = replace(limit, atol=_rounded_up(limit.atol + gap))
        return wider

    def _rtol(self, tensor: Tensor) -> float:
        own = default_tolerance(tensor.type).rtol
        half = default_tolerance(BY_NAME["float16"]).rtol
        return max(own, half) if own and self._flow.computes_in_half else own

    def _nudged(self, name: str, tensor: Tensor) -> Tensor | None:
        if tensor.type.kind != "float" or tensor.type.bits < 32 or not tensor.size:
            return None
        # Every server gets the very bits that are sent, so a step at the input is no tie.
        if any(use.offset == 0 and use.step.op in _JUMPS for use in trace(self._flow, name)):
            return None
        values = to_array(tensor)
        signs = to_array(make(Uniform(-1, 1), tensor.type, tensor.shape, name))
        with np.errstate(all="ignore"):
            moved = values * (1 + _NUDGE * signs)
            return from_array(np.where(values == np.round(values), values, moved))


_JUMPS = {"Resize", "Upsample", "Range", "Equal", "Unique", "LabelEncoder", "Binarizer"}
_JUMPS |= {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}


def _sizes(tensor: Tensor) -> Array:
    """Flat magnitudes, with NaN for zeros and for the huge constant that stands for "masked"."""
    sizes: Array = np.abs(widened(to_array(tensor), tensor.type)).reshape(-1)
    sizes[~((sizes > 0) & (sizes < _MASKED_OUT))] = np.nan
    largest = np.nanmax(sizes, initial=0)
    top = sizes > 0.99 * largest
    if largest > 1000 and 0 < np.nanmax(sizes[~top], initial=0) < largest / 100:
        sizes[top] = np.nan
    return sizes


def _typical(tensor: Tensor, sizes: Array) -> float:
    """The 75th percentile. A few columns may each have a unit of their own: the smallest counts."""
    width = tensor.shape[-1] if len(tensor.shape) > 1 else 1
    # In a row or two of either sign, a small value is more likely chance.
    telling = tensor.size >= 3 * width or (
        tensor.type.kind == "float" and to_array(tensor).min() > 0
    )
    columns = sizes.reshape(-1, width).T if width <= _FEW_COLUMNS and telling else [sizes]
    known = [column[~np.isnan(column)] for column in columns]
    known = [column for column in known if 2 * column.size > len(columns[0])] or [sizes[sizes > 0]]
    return min(float(np.quantile(column, 0.75)) for column in known)


def _peak(tensor: Tensor) -> float:
    return float(np.nanmax(_sizes(tensor), initial=0)) if tensor.type.inexact else 0.0


def _gap(want: Tensor, got: Tensor, rtol: float, margin: float = _MARGIN) -> float:
    """The largest difference among the values for which rtol alone leaves too little room."""
    if want.shape != got.shape or not rtol:
        return math.inf if compare("", want, got, EXACT) else 0.0
    ours, theirs = (widened(to_array(tensor), want.type).reshape(-1) for tensor in (want, got))
    with np.errstate(all="ignore"):
        gaps = np.abs(ours - theirs)
        gaps[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        if not np.isfinite(gaps).all():
            return math.inf
        return float(gaps[margin * gaps > rtol * np.abs(ours)].max(initial=0))


def _tolerance(tensor: Tensor, rtol: float, peak: float, served: float, nudged: float) -> Tolerance:
    if not rtol or tensor.type.bits < 16:  # one step of so narrow a type is more than any noise
        return default_tolerance(tensor.type)
    sizes = _sizes(tensor)
    floor = _FLOOR * rtol * _typical(tensor, sizes) if peak else 0.0
    # What is left of a subtraction from 1, as in a sigmoid, is no finer than 1's own last bit.
    if not (sizes[sizes < 1] % (_NEAR_ONE / 4)).any():
        floor = max(floor, 4 * _NEAR_ONE)
    rounding = min(_MARGIN * served, rtol * peak)
    atol = max(floor, rounding, _COARSE_MARGIN * max(served, nudged))
    return Tolerance(rtol, _rounded_up(atol), measured=True)


def _rounded_up(value: float) -> float:
    """To 1 or 3 times a power of ten, so that other machines mostly come to the same."""
    power = math.floor(math.log10(max(value, 1e-300)))
    return next(bound for digit in (1, 3, 10) if (bound := float(f"{digit}e{power}")) >= value)
