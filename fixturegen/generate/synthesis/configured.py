"""Turns an input's `range`, `fill`, `values` and `shape` into a fill, or says why it cannot."""

import math
from typing import Any

import numpy as np

from fixturegen.config.rules import InputRule
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Port
from fixturegen.core.tensor import STRING, ElementType
from fixturegen.data.exact import Misfit, from_values
from fixturegen.generate.synthesis.fills import Cycle, Fill, Shape, Uniform, value_within


def read_rule(port: Port, rule: InputRule) -> tuple[Fill | None, Shape | None]:
    """The values and the shape that the rule sets. Either may be left open."""
    fill: Fill | None = None
    shape = None if rule.shape is None else tuple(rule.shape)
    try:
        if rule.range is not None:
            fill = _range(*rule.range, port.element)
        elif rule.fill is not None:
            fill = _exactly([rule.fill], port.element)
        elif rule.values is not None:
            nested = np.array(rule.values, object)
            fill = _exactly(nested.reshape(-1).tolist(), port.element)
            if shape is None:
                shape = nested.shape
            elif nested.shape not in (shape, (math.prod(shape),)):
                raise ValueError(f"`values` has shape {list(nested.shape)}, not {list(shape)}")
        if shape is not None and not port.takes_shape(shape):
            raise ValueError(f"the rule gives it the shape {list(shape)}")
    except ValueError as error:
        raise Fault(
            "invalid-input-rule",
            f'input "{port.name}" is {port}, but {error}',
            "Make its [[model]] rule fit that type and shape: nothing is cast or reshaped",
        ) from error
    return fill, shape


def _range(low: float, high: float, element: ElementType) -> Uniform:
    fill, problem = Uniform(low, high), f"`range` [{low}, {high})"
    if element is STRING:
        raise ValueError(f"{problem} is for numbers")
    if element.inexact:
        if not all(_holds(element, float(end)) or abs(end) < 1 for end in (low, high)):
            raise ValueError(f"{problem} goes past what that type can hold")
        if value_within(fill := Uniform(float(low), float(high)), element) is None:
            raise ValueError(f"{problem} holds no number of that type")
        return fill
    least, past = element.whole_range
    if low != int(low) or high != int(high) or low < least or high > past:
        raise ValueError(f"{problem} must be whole numbers within [{least}, {past})")
    return fill


def _exactly(values: list[Any], element: ElementType) -> Cycle:
    for value in values:
        if isinstance(value, list):
            raise ValueError("the rows of `values` differ in length")
        if not _holds(element, value):
            raise ValueError(f"that type cannot hold {value!r}")
    whole = element.kind in ("int", "uint", "bool")
    return Cycle(tuple(map(int, values) if whole else values))


def _holds(element: ElementType, value: Any) -> bool:
    try:
        from_values([value], element)
    except Misfit:
        return False
    return True
