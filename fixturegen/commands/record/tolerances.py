"""The tolerances of recorded floats, and what they leave weak."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import DEFAULT_PRECISION, Tolerance
from fixturegen.tensors.arrays import Array, from_array, to_array
from fixturegen.tensors.compare import compare, compare_all
from fixturegen.tensors.distances import atol_at
from fixturegen.tensors.noise import at_precision, measure, peak, rounded_up

ALL_ALIKE = "weak-fixture: {} gave every request the same answer, so a constant passes"
_GAIN = 0.02
_PEERS = 16
_NEGLIGIBLE = 1e-3  # of what the same field holds in other cases
_WHOLE_BELOW = 2**23  # from here on, every float32 is whole
_DECIMALS = range(9)
_FEW = 32


def in_force(limit: Tolerance, expected: Tensor) -> Tolerance:
    """As replay applies it."""
    return at_precision(limit, expected, limit.precision or DEFAULT_PRECISION)


def measured(runs: Mapping[str, Sequence[Tensor]]) -> dict[str, Tolerance]:
    """For one field, by case. Each fails a gain of 2%, even if the case's own runs then fail."""
    peaks = {case: max(map(peak, tensors)) for case, tensors in runs.items()}
    usual = median([size for size in peaks.values() if size] or [0])
    arrays = [_floats(t) for tensors in runs.values() for t in {id(t): t for t in tensors}.values()]
    decimals = next((n for n in _DECIMALS if all(_is_rounded(a, n) for a in arrays)), None)
    if decimals == 0 and max(peaks.values(), default=0) < _WHOLE_BELOW:  # ids or counts, as floats
        atol = min(0.25, rounded_up(max(_NEGLIGIBLE * usual, 1e-7)))
        return dict.fromkeys(runs, Tolerance(0.0, atol, measured=True))
    peers, limits = [tensors[0] for tensors in runs.values()][:_PEERS], {}
    for case, (first, *repeats) in runs.items():
        others = [tensor for tensor in repeats if tensor != first]
        limits[case] = limit = measure(first, peers=peers)
        agree = all(_passes(first, other, limit) for other in others)
        if peaks[case] < _NEGLIGIBLE * usual and not (agree and peaks[case]):
            limits[case] = Tolerance(limit.rtol, rounded_up(_NEGLIGIBLE * usual), measured=True)
            continue
        # Another machine may round the last decimal the other way.
        if decimals and (step := 10.0**-decimals) <= _GAIN / 2 * peaks[case]:
            others.append(_changed(first, offset=step / 3))
        if agree and others:
            wider = measure(first, {"float32": others}, peers)
            if not any(_passes(first, _changed(first, gain), wider) for gain in (_GAIN, -_GAIN)):
                limits[case] = wider
    return limits


def _floats(tensor: Tensor) -> Array:
    return to_array(tensor).real.astype("f8", copy=False)


def _changed(tensor: Tensor, gain: float = 0, offset: float = 0) -> Tensor:
    values = to_array(tensor)
    with np.errstate(over="ignore"):
        return from_array(np.asarray(values * (1 + gain) + offset).astype(values.dtype))


def _passes(expected: Tensor, actual: Tensor, limit: Tolerance) -> bool:
    return not compare("", expected, actual, in_force(limit, expected))


def _is_rounded(values: Array, decimals: int) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        return bool(((values.round(decimals) == values) | ~np.isfinite(values)).all())


def looseness(outputs: Tensors, limits: Mapping[str, Tolerance]) -> Iterator[str]:
    """A warning for each short row in which a number that matters could be lost unnoticed."""
    for name, tensor in outputs.items():
        if not (limits[name].measured and tensor.shape and 0 < tensor.shape[-1] <= _FEW):
            continue
        limit, sizes = in_force(limits[name], tensor), np.abs(np.nan_to_num(_floats(tensor)))
        atol = np.broadcast_to(atol_at(limit, tensor.shape, 0, tensor.size), tensor.size)
        tops, bounds = (
            v.reshape(-1, tensor.shape[-1]).max(axis=0, initial=0) for v in (sizes, atol)
        )
        if limit.compare == "values" and (hidden := (tops > 0.1) & (tops < bounds)).any():
            column = f"column {hidden.argmax()} may be off by {bounds[hidden.argmax()]:g}"
            yield f'weak-fixture: beside the large values of "{name}", its {column}'


def all_alike(
    outputs: Mapping[str, Tensors], limits: Mapping[str, Mapping[str, Tolerance]]
) -> bool:
    """Whether one answer would pass for all of these cases."""
    first, *others = outputs
    for case in others:
        unmasked = {name: replace(limit, mask=None) for name, limit in limits[case].items()}
        if compare_all(outputs[case], outputs[first], unmasked):
            return False
    return True
