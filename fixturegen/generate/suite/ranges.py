"""What the graph suggests about the values of one input."""

import math
from collections.abc import Iterator

import numpy as np

from fixturegen.generate.suite.roles import ORDERINGS
from fixturegen.generate.synthesis.operands import is_operand
from fixturegen.model.flow import Flow
from fixturegen.model.uses import Use, upstream

Range = tuple[float, float]
_LARGE = 16  # a smaller divisor is more likely a layer's own than a change of units
_FEW = 4  # values in a constant; more are weights, which retraining changes


def _constants(flow: Flow, uses: list[Use], *ops: str) -> Iterator[tuple[Use, float]]:
    """Those that meet the input's values before anything has scaled them, in the input's units."""
    for use in uses:
        if use.step.op in ops and use.offset is not None:
            for place, name in enumerate(use.step.inputs):
                values = flow.constant(name) if place != use.position else None
                if values is not None and values.size <= _FEW and values.dtype.kind in "fiu":
                    yield from ((use, v) for v in map(float, values.flat) if abs(v) < 1e30)


def suggested(flow: Flow, uses: list[Use]) -> Range | None:
    """The range that the graph's own change of units brings to about 1."""
    for use, constant in _constants(flow, uses, "Div", "Mul", "Sub"):
        if use.step.op == "Mul":
            span = 1 / abs(constant) if constant else 0
        else:
            span = abs(constant) * (2 if use.step.op == "Sub" else 1) * (use.position == 0)
        if span >= _LARGE:
            span = 2.0 ** round(math.log2(span))
            return (0, 255) if span <= 256 and span >= 64 else (-span, span)
    return None


def around_thresholds(flow: Flow, uses: list[Use]) -> Range | None:
    """A range with values on both sides of all that the input is compared with or cut at."""
    found = _constants(flow, uses, *ORDERINGS, "Clip", "Min", "Max")
    marks = [constant - (use.offset or 0) for use, constant in found]
    marks += [
        use.step.attributes[key].f
        for use in uses
        for key in ("threshold", "min", "max")
        if use.offset == 0 and key in use.step.attributes
    ]
    if not any(marks := [mark for mark in marks if abs(mark) < 1e30]):
        return None
    room = max(max(marks) - min(marks), *map(abs, marks)) / 2
    return min(marks) - room, max(marks) + room


def compared_with(flow: Flow, uses: list[Use], *ops: str) -> list[float]:
    return list(dict.fromkeys(c - (use.offset or 0) for use, c in _constants(flow, uses, *ops)))


def missing_value(uses: list[Use], default: float | None) -> float | None:
    """What stands for a missing value, if the model handles any."""
    for use in uses:
        attributes = use.step.attributes
        if use.step.op == "Imputer":
            if "imputed_value_int64s" in attributes:
                return use.step.integer("replaced_value_int64", 0)
            given = attributes.get("replaced_value_float")
            return float(given.f) if given else 0.0
        if use.step.op == "IsNaN":
            return np.nan
    return default


def is_structural(uses: list[Use], size: int) -> bool:
    """Whether it is a shape, an axis, a count or the like, which the other inputs must fit."""
    return any(
        is_operand(use.step.op, use.position) and (use.direct or size <= _FEW * 2) for use in uses
    )


def deciding(flow: Flow) -> set[str]:
    """The values whose content, and not just their shape, reaches the condition of an If."""
    return upstream(flow, [step for step in flow.steps if step.op == "If"], ("Shape", "Size"))
