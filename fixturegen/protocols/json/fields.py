"""A document's plain values as tensors, so that they are shown and compared as tensors are.

They are held by column, as a reply may have millions.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from fixturegen.config.lookup import adjusted
from fixturegen.config.rules import ToleranceRule
from fixturegen.core.structs import replace
from fixturegen.core.tensor import STRING, ElementType, Tensor, Tensors
from fixturegen.core.tolerance import EXACT, Mismatch, Tolerance
from fixturegen.protocols.json.documents import (
    ANY,
    KINDS,
    Path,
    field_name,
    parts_of,
    place_name,
    pointer_to,
    text_of,
)
from fixturegen.protocols.json.slots import EXACT_FLOATS
from fixturegen.tensors.arrays import Array, from_array
from fixturegen.tensors.compare import compare

HIDDEN = "<***>"
"""Stands for a credential in a stored reply. Any text may take its place, and the rest counts."""
_SORTS = {float: "floats", int: "integers", str: "strings", bool: "booleans"}
Keys = tuple[str | None, ...]
"""The way to a column, with None for each list."""


class Column(Struct, frozen=True):
    """The values, nulls and empty containers whose pointers differ only in their indices."""

    keys: Keys
    indices: Array
    """A row for each value."""
    values: Array
    """Of float64 if they are numbers with a float among them, or else of objects."""
    integers: Array
    """Which of those floats were written as integers."""

    @property
    def pattern(self) -> str:
        return pattern_of(self.keys)

    @property
    def types(self) -> set[type]:
        return set(map(type, self.values)) if self.values.dtype == object else {float}

    def path(self, row: int) -> Path:
        indices = iter(self.indices[row].tolist())
        return tuple(next(indices) if key is None else key for key in self.keys)

    def rows(self, chosen: Array) -> "Column":
        return Column(self.keys, self.indices[chosen], self.values[chosen], self.integers[chosen])

    def under(self, parts: Sequence[str]) -> Array | None:
        """Which rows lie at or below a pointer, or None if none can."""
        axes, wanted = 0, {}
        for part, key in zip(parts, self.keys, strict=False):
            if key is None and part.isdecimal():
                wanted[axes] = min(int(part), 2**31 - 1)
            elif part not in (ANY, key):
                return None
            axes += key is None
        if len(parts) > len(self.keys):
            return None
        return np.asarray((self.indices[:, list(wanted)] == list(wanted.values())).all(axis=1))

    def equals(self, other: "Column") -> bool:
        floats = self.values.dtype == other.values.dtype == float
        return self.lines_up(other) and np.array_equal(self.values, other.values, equal_nan=floats)

    def lines_up(self, other: "Column | None") -> bool:
        """Whether it has the same kind of value at the same places."""
        if other is self:
            return True
        if other is None or not np.array_equal(self.indices, other.indices):
            return False
        if len(kinds := {KINDS[sort] for sort in self.types | other.types}) > 1:
            own, theirs = ([KINDS[type(v)] for v in c.values.tolist()] for c in (self, other))
            return own == theirs
        return bool(kinds)


Table = dict[Keys, Column]


def pattern_of(keys: Keys) -> str:
    return pointer_to([ANY if key is None else key for key in keys])


def table_of(document: Any) -> Table:
    return {column.keys: column for column in _columns((), np.zeros((1, 0), "i4"), [document])}


def _columns(keys: Keys, indices: Array, values: list[Any]) -> Iterator[Column]:
    if not (types := set(map(type, values))) & {list, dict}:
        yield _column(keys, indices, values, types)
        return
    rows: dict[str | None, list[int]] = defaultdict(list)
    plain = []
    for row, value in enumerate(values):
        if not (value and isinstance(value, list | dict)):
            plain.append(row)
        else:
            for key in value if isinstance(value, dict) else (None,):
                rows[key].append(row)
    if plain:
        yield _column(keys, indices[plain], [values[row] for row in plain], types)
    for key, having in rows.items():
        if key is not None:
            yield from _columns((*keys, key), indices[having], [values[row][key] for row in having])
            continue
        lengths = np.array([len(values[row]) for row in having], "i4")
        starts = np.repeat(lengths.cumsum(dtype="i4") - lengths, lengths)
        inner = np.arange(len(starts), dtype="i4") - starts
        below = np.column_stack([np.repeat(indices[having], lengths, axis=0), inner])
        yield from _columns((*keys, None), below, list(chain(*(values[row] for row in having))))


def _column(keys: Keys, indices: Array, values: list[Any], types: set[type]) -> Column:
    integers = np.zeros(len(values), bool)
    if types == {int, float} and all(type(v) is float or abs(v) < EXACT_FLOATS for v in values):
        integers, types = np.array([type(value) is int for value in values]), {float}
    packed = np.fromiter(values, float if types == {float} else object, len(values))
    return Column(keys, indices, packed, integers)


def without(table: Table, pointers: Iterable[str]) -> Table:
    left = dict(table)
    for parts in map(parts_of, pointers):
        for keys, column in list(left.items()):
            if (covered := column.under(parts)) is None:
                continue
            if covered.all():
                del left[keys]
            else:
                left[keys] = column.rows(~covered)
    return left


def out_of_line(expected: Table, actual: Table) -> list[Keys]:
    """The columns in which the two differ in structure."""
    unlike = [keys for keys, column in expected.items() if not column.lines_up(actual.get(keys))]
    return unlike + [keys for keys in actual if keys not in expected]


class Field(NamedTuple):
    """The values of one sort under one name. It reads them from any table that lines up."""

    sort: type
    rows: dict[Keys, Array]
    """Which of each column."""

    def columns(self, table: Table) -> list[Column]:
        return [table[k] if rows.all() else table[k].rows(rows) for k, rows in self.rows.items()]

    def pointers(self, table: Table) -> Iterator[str]:
        for column in self.columns(table):
            yield from (pointer_to(column.path(row)) for row in range(len(column.values)))

    def pointer(self, table: Table, row: int) -> str:
        for column in self.columns(table):
            if row < len(column.values):
                break
            row -= len(column.values)
        return pointer_to(column.path(row))

    def regular_shape(self, table: Table) -> tuple[int, ...] | None:
        """That of the lists, if their rows are alike and the field fills them."""
        first, *others = self.columns(table)
        shape = tuple((first.indices.max(axis=0) + 1).tolist())
        return shape if not others and math.prod(shape) == len(first.values) else None

    def tensors(self, *tables: Table) -> list[Tensor]:
        """With the same type and shape in all."""
        held = [np.concatenate([c.values for c in self.columns(table)]) for table in tables]
        if (shape := self.regular_shape(tables[0])) is None:
            shape = (len(held[0]),)
        if self.sort is str:
            return [_strings(values, shape) for values in held]
        if self.sort is bool:
            return [from_array(values.astype(bool).reshape(shape)) for values in held]
        if self.sort is float:
            held = [np.array([*map(as_float, v)]) if v.dtype == object else v for v in held]
            return [from_array(values.reshape(shape)) for values in held]
        whole = [list(map(_whole, values.tolist())) for values in held]
        if all(type(value) is int and abs(value) < 2**63 for each in whole for value in each):
            return [from_array(np.array(each, np.int64).reshape(shape)) for each in whole]
        return [_strings(map(str, each), shape) for each in whole]  # digits are exact at any size


def fields_in(table: Table) -> dict[str, Field]:
    named: dict[str, list[Column]] = defaultdict(list)
    for column in table.values():
        named[field_name(column.pattern)].append(column)
    found = {}
    for name, columns in named.items():
        among_floats = any(float in column.types for column in columns)
        sorts: dict[type, dict[Keys, Array]] = {sort: {} for sort in _SORTS}
        for column in columns:
            for sort, rows in _by_sort(column, among_floats):
                sorts[sort][column.keys] = rows
        for index, sort in enumerate(sort for sort in sorts if sorts[sort]):
            found[f"{name} ({_SORTS[sort]})" if index else name] = Field(sort, sorts[sort])
    return found


def _by_sort(column: Column, among_floats: bool) -> Iterator[tuple[type, Array]]:
    """JavaScript and Go write 1.0 as 1."""
    if column.values.dtype != object:
        yield float, np.ones(len(column.values), bool)
        return
    sorts = [
        float if among_floats and type(value) is int and abs(value) < EXACT_FLOATS else type(value)
        for value in column.values
    ]
    for sort in _SORTS.keys() & set(sorts):
        yield sort, np.array([own is sort for own in sorts])


def fields_of(document: Any, marks: Iterable[str]) -> Tensors:
    table = without(table_of(document), marks)
    return {name: field.tensors(table)[0] for name, field in fields_in(table).items()}


def outline_of(document: Any) -> Tensors:
    """What its fields cannot show: pointers to nulls, empty lists and values in irregular lists."""
    table, places = table_of(document), defaultdict[str, list[str]](list)
    for column in (column for column in table.values() if column.types - _SORTS.keys()):
        for row, value in enumerate(column.values):
            if type(value) not in _SORTS:
                name = f"{column.pattern} (is {text_of(value).decode()} at)"
                places[name].append(pointer_to(column.path(row)))
    for name, field in fields_in(table).items():
        if field.regular_shape(table) is None:
            places[f"{name} (lies at)"] = list(field.pointers(table))
    return {name: _strings(pointers, (len(pointers),)) for name, pointers in places.items()}


def value_mismatches(
    expected: Table, actual: Table, limit_of: Callable[[str, Tensor], Tolerance]
) -> Iterator[Mismatch]:
    """Among the fields that line up."""
    unlike = set(out_of_line(expected, actual))
    for name, field in fields_in(expected).items():
        if field.rows.keys() & unlike or all(expected[k] is actual[k] for k in field.rows):
            continue
        want, got = field.tensors(expected, actual)
        limit = limit_of(name, want)
        if field.sort is str and want.strings != got.strings:
            got = replace(got, strings=tuple(map(_as_stored, want.strings, got.strings)))
        mismatch = compare(name, want, got, limit)
        if not mismatch and field.sort is float and limit.measured and limit.compare == "values":
            mismatch = compare(name, want, _integers_only(field, expected, actual), EXACT)
        if mismatch and mismatch.samples and len(want.shape) == len(mismatch.samples[0].index) == 1:
            # An index into a flattened field would not lead to the value.
            [index] = mismatch.samples[0].index
            place = f"at {place_name(field.pointer(expected, index))}"
            mismatch = replace(
                mismatch, message=mismatch.message.replace(f"at [{index}]", place, 1)
            )
        if mismatch:
            yield mismatch


def _as_stored(stored: bytes, actual: bytes) -> bytes:
    if len(parts := stored.split(HIDDEN.encode())) == 1:
        return actual
    return stored if re.fullmatch(b".+".join(map(re.escape, parts)), actual, re.S) else actual


def _integers_only(field: Field, expected: Table, actual: Table) -> Tensor:
    """The expected floats, but the actual where both are integers: those never differ by noise."""
    taken = dict(expected)
    for keys in field.rows:
        own, other = expected[keys], actual[keys]
        if (both := own.integers & other.integers).any():
            taken[keys] = replace(own, values=np.where(both, other.values, own.values))
    return field.tensors(taken)[0]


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
