"""Holds an output with a random part to the figures that it keeps from run to run."""

from collections.abc import Sequence

import numpy as np

from fixturegen.core.tensor import STRING, Tensor
from fixturegen.core.tolerance import Mismatch, Statistics
from fixturegen.tensors.arrays import Array, to_array, widened

RUNS = 12
_DEVIATIONS = 10  # with so many runs, a normal figure lies further out once in a million times
_MANY = 32  # values other than zero, from which on the figures of a run are near normal
_MEANINGS = {
    "size": "its number of values",
    "mean": "its mean",
    "level": "its level",
    "step": "the mean step between neighbours",
    "distance": "its distance from the stored values",
}


def measure(expected: Tensor, runs: Sequence[Tensor], *, resized: bool) -> Statistics | None:
    """`resized` says that the shape may vary. None if no figure is steady enough to count on."""
    every = [expected, *runs]
    found = [_figures(expected, run) for run in every]
    seen = {n: np.array([f[n] for f in found]) for n in found[0] if all(n in f for f in found)}
    seen = {name: values for name, values in seen.items() if np.isfinite(values).all()}
    ranges = {}
    if resized and seen["size"].min() >= _MANY:
        ranges["size"] = _by_factor(seen["size"], 2.2)  # one frame may become two
    if "level" in seen and min(np.count_nonzero(to_array(run)) for run in every) >= _MANY:
        # What changes the length may change all else, even if none of these runs did.
        least = 2 if resized else 1.1
        ranges |= {n: _by_factor(seen[n], least) for n in ("level", "step") if seen[n].all()}
        reach = max(_DEVIATIONS * seen["mean"].std(ddof=1), (least - 1) * seen["level"].max())
        ranges["mean"] = seen["mean"].mean() - reach, seen["mean"].mean() + reach
    if not resized and "distance" in seen and (distances := seen["distance"][1:]).all():
        rounding = 0.01 * seen["level"][0]
        if "mean" in ranges:
            ranges["distance"] = 0, _by_factor(distances, 1.5)[1] + rounding
        elif expected.type.inexact and len(set(distances)) == len(distances):
            tail = distances.max() / np.median(distances)
            ranges["distance"] = 0, 5 * tail * distances.max() + rounding
    short = {name: (float(f"{a:.4g}"), float(f"{b:.4g}")) for name, (a, b) in ranges.items()}
    return Statistics(short) if short else None


def by_statistics(
    name: str, expected: Tensor, actual: Tensor, statistics: Statistics
) -> Mismatch | None:
    found = _figures(expected, actual)
    for figure, (low, high) in statistics.ranges.items():
        if figure in found and not low <= found[figure] <= high:
            problem = (
                f'"{name}" differs between runs, but not by so much: {_MEANINGS[figure]} is '
                f"{found[figure]:.4g}, and the model's lies between {low:g} and {high:g}"
            )
            return Mismatch(name, "statistics-mismatch", problem)
    return None


def _by_factor(values: Array, least: float) -> tuple[float, float]:
    logs = np.log(values)
    reach = max(_DEVIATIONS * logs.std(ddof=1), np.log(least) + np.ptp(logs))
    low, high = np.exp(np.clip([logs.mean() - reach, logs.mean() + reach], -690, 690))
    return low, high


def _figures(expected: Tensor, actual: Tensor) -> dict[str, float]:
    figures = {"size": float(actual.size)}
    if expected.type is STRING or not (expected.size and actual.size):
        return figures
    want, got = (
        widened(to_array(t), t.type).real.astype(float).ravel() for t in (expected, actual)
    )
    with np.errstate(all="ignore"):
        if np.count_nonzero(want) >= _MANY:  # so that a few rare values cannot move a figure far
            most = 2 * np.quantile(np.abs(want[want != 0]), 0.9)
            want = np.clip(want, -most, most)
            got = np.where(np.isfinite(got), np.clip(got, -most, most), np.nan)
        figures |= {"mean": got.mean(), "level": np.sqrt(np.mean(got**2))}
        figures["step"] = np.abs(np.diff(got)).sum() / got.size
        if actual.shape == expected.shape:
            figures["distance"] = np.sqrt(np.mean((got - want) ** 2))
    return figures
