"""How far a variant's output is from its source's."""

from dataclasses import dataclass

import numpy as np

from fixturegen.core.errors import Fault
from fixturegen.core.tensor import STRING, Tensor
from fixturegen.tensors.arrays import to_array


@dataclass(frozen=True)
class OutputDrift:
    drift: float
    """For floats, the largest difference over the source's largest magnitude.

    For all else, such as class ids, where near is no better than far, the share that differs.
    """
    largest_difference: float

    def __str__(self) -> str:
        return f"drift {self.drift:.2g}, largest difference {self.largest_difference:.2g}"


def measure(source: Tensor, variant: Tensor, what: str) -> OutputDrift:
    if source.shape != variant.shape:
        problem = f"{what} is {variant}, but the source gives {source}"
        raise Fault("drift", problem, "No --max-drift allows that: try fewer changes")
    if not source.size:
        return OutputDrift(0.0, 0.0)
    want, got = to_array(source), to_array(variant)
    if STRING in (source.type, variant.type):
        return OutputDrift(float(np.mean(want != got)), 0.0)
    if not source.type.inexact:
        gap = np.abs(want.astype(np.float64) - got.astype(np.float64))
        return OutputDrift(float(np.mean(want != got)), float(gap.max()))
    wide = np.complex128 if source.type.kind == "complex" else np.float64
    want, got = want.astype(wide).reshape(-1), got.astype(wide).reshape(-1)
    finite = np.isfinite(want) & np.isfinite(got)
    if (wrong := ~finite & (want != got) & ~(np.isnan(want) & np.isnan(got))).any():
        problem = f"{what} holds {got[wrong][0]} where the source gives {want[wrong][0]}"
        raise Fault("overflow", problem, "A value does not fit its new type: try fewer changes")
    largest = float(np.abs(want[finite] - got[finite]).max(initial=0))
    peak = float(np.abs(want[finite]).max(initial=0))
    return OutputDrift(largest / (peak or largest or 1), largest)
