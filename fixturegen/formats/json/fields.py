"""A document's plain values as tensors, so that they are shown and compared as tensors are."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fixturegen.config.lookup import adjusted
from fixturegen.config.rules import ToleranceRule
from fixturegen.core.copying import replace
from fixturegen.core.elements import STRING, ElementType
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import Tolerance
from fixturegen.formats.json.documents import (
    ANY,
    Spot,
    field_name,
    pointer_to,
    side_by_side,
    text_of,
)
from fixturegen.formats.json.layout import Mark
from fixturegen.formats.json.slots import EXACT_FLOATS
from fixturegen.tensors.arrays import from_array

_SORTS = {float: "floats", int: "integers", str: "strings", bool: "booleans"}


def fields_of(document: Any, marks: Mapping[str, Mark]) -> Tensors:
    fields = grouped(side_by_side([document], marks))
    return {name: tensors_of(spots)[0] for name, spots in fields.items()}


def outline_of(document: Any) -> Tensors:
    """What its fields cannot show: pointers to nulls, empty lists and values in irregular lists."""
    spots = list(side_by_side([document], {}))
    places: dict[str, list[Spot]] = defaultdict(list)
    for spot in (spot for spot in spots if type(spot.values[0]) not in _SORTS):
        places[f"{spot.pattern} (is {text_of(spot.values[0]).decode()} at)"].append(spot)
    for name, members in grouped(spots).items():
        if _regular_shape(members) is None:
            places[f"{name} (lies at)"] = members
    return {
        name: _strings((pointer_to(spot.path) for spot in members), (len(members),))
        for name, members in places.items()
    }


def grouped(spots: Iterable[Spot]) -> dict[str, list[Spot]]:
    """Unmarked values by field, as the first document sorts them. A field holds one sort."""
    patterns: dict[str, list[Spot]] = defaultdict(list)
    for spot in spots:
        if not spot.mark and type(spot.values[0]) in _SORTS:
            patterns[spot.pattern].append(spot)
    fields: dict[str, list[Spot]] = defaultdict(list)
    for pattern, members in patterns.items():
        fields[field_name(pattern)] += members
    found = {}
    for name, members in fields.items():
        sorts: dict[type, list[Spot]] = {sort: [] for sort in _SORTS}
        among_floats = any(type(spot.values[0]) is float for spot in members)
        for spot in members:
            sort = type(spot.values[0])
            sorts[float if sort is int and among_floats and _may_be_float(spot) else sort] += [spot]
        for index, sort in enumerate(sort for sort in sorts if sorts[sort]):
            found[f"{name} ({_SORTS[sort]})" if index else name] = sorts[sort]
    return found


def _may_be_float(spot: Spot) -> bool:
    """JavaScript and Go write 1.0 as 1. Two integers that differ are never noise, though."""
    first = spot.values[0]
    if abs(first) >= EXACT_FLOATS:
        return False
    return all(value == first or type(value) is float for value in spot.values)


def tensors_of(spots: Sequence[Spot]) -> list[Tensor]:
    """One field in each of the documents, with the same type and shape in all."""
    shape = _regular_shape(spots)
    shape = (len(spots),) if shape is None else shape
    columns = list(zip(*(spot.values for spot in spots), strict=True))
    sorts = set(map(type, columns[0]))
    if sorts == {str}:
        return [_strings(column, shape) for column in columns]
    if float in sorts:
        return [from_array(np.array(list(map(as_float, c))).reshape(shape)) for c in columns]
    if sorts == {bool}:
        return [from_array(np.array(column).reshape(shape)) for column in columns]
    whole = [list(map(_whole, column)) for column in columns]
    if all(type(value) is int and abs(value) < 2**63 for column in whole for value in column):
        return [from_array(np.array(column, np.int64).reshape(shape)) for column in whole]
    return [_strings(map(str, column), shape) for column in whole]  # digits are exact at any size


def as_float(number: float) -> float:
    try:
        return float(number)
    except OverflowError:  # an integer of over 308 digits
        return math.inf


def _whole(number: float) -> float:
    """3.0 is 3, but a float from 2^53 on stands for several integers."""
    exact = isinstance(number, float) and number.is_integer() and abs(number) < EXACT_FLOATS
    return int(number) if exact else number


def _strings(texts: Iterable[str], shape: tuple[int, ...]) -> Tensor:
    return Tensor(STRING, shape, strings=tuple(t.encode(errors="backslashreplace") for t in texts))


def _regular_shape(spots: Sequence[Spot]) -> tuple[int, ...] | None:
    """That of the lists, if their rows are alike and the field fills them."""
    if len({spot.pattern for spot in spots}) == 1:
        axes = zip(*(spot.path for spot in spots), strict=True)
        shape = tuple(max(axis) + 1 for axis in axes if isinstance(axis[0], int))
        if math.prod(shape) == len(spots):
            return shape
    return None


def covers(pointer: str, name: str) -> bool:
    """Whether the field is at this pointer, or below it."""
    if not pointer.startswith("/"):  # the name of a model's output
        return pointer == name or (not pointer and name.startswith("/"))
    wanted, parts = field_name(pointer).split("/"), name.split("/")
    return len(wanted) <= len(parts) and all(
        part in (ANY, own) for part, own in zip(wanted, parts, strict=False)
    )


def under_rules(
    tolerance: Tolerance, rules: Iterable[ToleranceRule], name: str, element: ElementType
) -> Tolerance:
    """A rule for a whole object or list, like one for a whole model, leaves its integers exact."""
    fitting = [
        replace(rule, output=name if field_name(rule.output or "") == name else None)
        if rule.output is not None
        else rule
        for rule in rules
        if rule.output is None or covers(rule.output, name)
    ]
    return adjusted(tolerance, fitting, name, element)
