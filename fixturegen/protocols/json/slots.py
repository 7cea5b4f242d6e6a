"""Takes tensors out of a document, and puts them into one."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from jsonpointer import JsonPointer, JsonPointerException

from fixturegen.core.limits import RANK
from fixturegen.core.structs import replace
from fixturegen.core.tensor import BY_NAME, ElementType, Tensor, Tensors
from fixturegen.core.tolerance import Mismatch
from fixturegen.protocols.json.documents import ANY, KINDS, Path, parts_of, pointer_to
from fixturegen.protocols.json.layout import Slot
from fixturegen.protocols.v2_tensors import from_values
from fixturegen.tensors.arrays import to_array

EXACT_FLOATS = 2**53
_TAKEN: dict[str, set[type]] = {"string": {str}, "bool": {bool, int, float}}
_NUMBERS: set[type] = {int, float}
_KEYS_SHOWN = 12
_INDEX = re.compile("0|[1-9][0-9]{0,2}")


class Unfit(ValueError):
    """A document does not hold a tensor where, or as, its slot says."""

    def __init__(self, name: str, code: str, problem: str) -> None:
        super().__init__(f'"{name}" {problem}')
        self.mismatch = Mismatch(name, code, str(self))


def read_all(document: Any, slots: Iterable[Slot]) -> Tensors:
    return {slot.name: read(document, slot) for slot in slots}


def read(document: Any, slot: Slot) -> Tensor:
    """The slot gives the type, and the nesting gives the shape."""
    if slot.or_at is not None:
        with suppress(Unfit):
            if isinstance(_at(document, parts_of(slot.or_at), (), slot), list):
                slot = replace(slot, pointer=slot.or_at)
    values, shape = [_at(document, parts_of(slot.pointer), (), slot)], list[int]()
    while values and list in set(map(type, values)):
        lengths = {len(value) if isinstance(value, list) else None for value in values}
        if len(lengths) > 1 or len(shape) == RANK:
            raise Unfit(slot.name, "shape-mismatch", "has rows of unequal lengths or depths")
        shape.append(len(values[0]))
        values = list(chain.from_iterable(values))
    if not values and slot.shape[: len(shape)] == tuple(shape):
        shape = list(slot.shape)  # an empty list cannot show the axes inside it
    if slot.column and len(shape) == 1:
        shape.append(1)
    if slot.nullable:
        values = [math.nan if value is None else value for value in values]
    element = BY_NAME[slot.type]
    try:
        return from_values(element, tuple(shape), _of_type(values, element))
    except ValueError as error:
        raise Unfit(slot.name, "type-mismatch", f"must be {slot.type}, but {error}") from error


def _at(value: Any, parts: Sequence[str], path: Path, slot: Slot) -> Any:
    if not parts:
        return value
    part, rest = parts[0], parts[1:]
    if isinstance(value, list) and part == ANY:
        return [_at(item, rest, (*path, index), slot) for index, item in enumerate(value)]
    held = KINDS[type(value)]
    if isinstance(value, dict | list):
        try:
            return _at(JsonPointer("").walk(value, part), rest, (*path, part), slot)
        except JsonPointerException:
            keys = ", ".join(f'"{key}"' for key in list(value)[:_KEYS_SHOWN]) or "no keys"
            held += f" with {keys}" if isinstance(value, dict) else f" of {len(value):,}"
    place = f'"{pointer_to(path)}"' if path else "the whole"
    raise Unfit(slot.name, "missing-output", f'is not at "{slot.pointer}": {place} is {held}')


def _of_type(values: list[Any], element: ElementType) -> list[Any]:
    types = set(map(type, values))
    for odd in sorted(KINDS[kind] for kind in types - _TAKEN.get(element.kind, _NUMBERS)):
        hint = ", which is how many servers write NaN" if odd == "null" and element.inexact else ""
        raise ValueError(f"it holds {odd}{hint}")
    if element.kind == "bool" and not set(values) <= {0, 1}:
        raise ValueError("it holds numbers other than 0 and 1")
    if element.kind not in ("int", "uint") or float not in types:
        return values
    for value in values:
        if isinstance(value, float) and not (value.is_integer() and abs(value) < EXACT_FLOATS):
            raise ValueError(f"it holds {value}, which is no exact integer")
    return list(map(int, values))


def nested(tensor: Tensor, slot: Slot) -> Any:
    """A float gets the digits of the equal float64, which every reader rounds back to it."""
    array = to_array(tensor)
    if slot.column and array.shape[1:] == (1,):
        array = array[:, 0]
    return (array.astype("f8") if tensor.type.inexact else array).tolist()


def document_of(tensors: Tensors, slots: Iterable[Slot]) -> Any:
    """The least document with each tensor in its slot. Raise ValueError if there is none."""
    root: Any = None
    for slot in slots:
        parts = parts_of(slot.pointer)
        if parts.count(ANY) > len(tensors[slot.name].shape):
            raise ValueError(f'"{slot.pointer}" has more `*` than "{slot.name}" has axes')
        root = _put(root, parts, _Placed(nested(tensors[slot.name], slot)), slot)
    return _unwrapped(root)


class _Placed:
    """A tensor's values, into which no other pointer may lead."""

    def __init__(self, values: Any) -> None:
        self.values = values


def _put(node: Any, parts: Sequence[str], placed: _Placed, slot: Slot) -> Any:
    if not parts and node is None:
        return placed
    if parts:
        part, rest = parts[0], parts[1:]
        if part == ANY:
            rows = [None] * len(placed.values) if node is None else node
            if isinstance(rows, list) and len(rows) == len(placed.values):
                pairs = zip(rows, placed.values, strict=True)
                return [_put(row, rest, _Placed(values), slot) for row, values in pairs]
        # Exporters give outputs names such as "495".
        elif _INDEX.fullmatch(part) and part != slot.name and isinstance(node, list | None):
            items = node or []
            items += [None] * (int(part) + 1 - len(items))
            items[int(part)] = _put(items[int(part)], rest, placed, slot)
            return items
        elif isinstance(node, dict | None):
            return (node or {}) | {part: _put((node or {}).get(part), rest, placed, slot)}
    raise ValueError(f'"{slot.name}" at "{slot.pointer}" collides with another output')


def _unwrapped(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _unwrapped(value) for key, value in node.items()}
    return list(map(_unwrapped, node)) if isinstance(node, list) else node and node.values
