"""Feeds a table's columns to a model's inputs, whatever file the table came from."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from msgspec import Struct

from fixturegen.core import limits
from fixturegen.core.elements import ElementType
from fixturegen.core.errors import Fault, nearest, suggestion
from fixturegen.core.signature import Port
from fixturegen.inputs.batches import (
    EXCERPT_ROWS,
    Batch,
    Intake,
    deal,
    fixed_batch,
    mismatch,
    place_of,
    require_within,
    shaped,
)
from fixturegen.inputs.exact import Misfit, from_values
from fixturegen.tensors.arrays import Array

Row = tuple[int, Sequence[Any]]
"""Its number in the file, and its cells in the order of the columns asked for."""
ColumnsByInput = Mapping[str, list[int]]
"""The columns of each input."""

_NO_NAME = re.compile(r"(Unnamed: [0-9.]+)?")
_EXCERPT_CELLS = 30
_BLOCK_ROWS = 4096  # so that a large table is never held as Python objects


class Table(Struct, frozen=True):
    path: str
    header: Sequence[str]
    rows: Callable[[Sequence[int]], Iterable[Row]]
    """Given the columns that are needed."""
    most_rows: int
    unit: str = "line"
    nested: frozenset[str] = frozenset()
    """The columns whose cells are lists."""
    convert: Callable[[Sequence[Any], ElementType], Array] = from_values


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def wanted_columns(intake: Intake) -> set[str]:
    """The folded names that would be read, if the table had them."""
    stated = (_listed(names) for names in intake.rule.columns.values())
    return {folded(name) for names in (intake.ports, *stated) for name in names}


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def batches(table: Table, intake: Intake) -> Iterator[Batch]:
    choice = _choose(table, intake)
    arrays, provenance = _read(table, choice, intake)
    sizes = (fixed_batch(intake.ports[name], array.ndim - 1) for name, array in arrays.items())
    fixed = next(filter(None, sizes), None)
    doubts = _made_up(table, choice, intake)
    for rows, warnings in deal(table.path, len(provenance), fixed, intake):
        tensors = {n: shaped(table.path, a[rows], intake.ports[n]) for n, a in arrays.items()}
        yield Batch(tensors, [provenance[row] for row in rows], warnings=doubts + warnings)


def _choose(table: Table, intake: Intake) -> ColumnsByInput:
    stated = {name: _listed(names) for name, names in intake.rule.columns.items()}
    choice = {}
    for name, port in intake.ports.items():
        if name in stated:
            choice[name] = [_stated_column(table, column, name) for column in stated[name]]
        elif (found := _column(table, name)) is not None:
            anothers = table.header[found] != name and table.header[found] in intake.ports
            several = (_width(port) or 1) > 1 and table.header[found] not in table.nested
            if not anothers and not (several and len(intake.open_ports) == 1):
                choice[name] = [found]
    return choice or _all_columns(table, intake)


def _column(table: Table, name: str) -> int | None:
    found = [at for at, column in enumerate(table.header) if column == name]
    found = found or [at for at, col in enumerate(table.header) if folded(col) == folded(name)]
    if len(found) > 1:
        problem = f'{table.path}: columns {found[0] + 1} and {found[1] + 1} are both "{name}"'
        raise Fault("invalid-data", problem, "Rename or remove one of them")
    return found[0] if found else None


def _stated_column(table: Table, column: str, name: str) -> int:
    if (found := _column(table, column)) is None:
        problem = f'{table.path} has no column "{column}", which `columns` gives to input "{name}"'
        raise mismatch(problem, suggestion(column, filter(None, table.header)))
    return found


def _width(port: Port) -> int | None:
    """How many values a row has. A lone fixed axis may be the batch too, so it counts as open."""
    sizes = [size for size in (port.shape or ())[1:] if isinstance(size, int)]
    return math.prod(sizes) if port.shape and 0 < len(sizes) == len(port.shape) - 1 else None


def _named(table: Table) -> list[int]:
    """Not pandas' index, which has no name, or gets one when pandas reads the file again."""
    return [at for at, name in enumerate(table.header) if not _NO_NAME.fullmatch(name)]


def _all_columns(table: Table, intake: Intake) -> ColumnsByInput:
    named = _named(table)
    fitting = [port for port in intake.open_ports if _width(port) == len(named)]
    if len(intake.open_ports) == 1 and _width(only := intake.open_ports[0]) is None:
        flat = only.shape is not None and len(only.shape) < 2
        fitting = [only] if not flat or len(named) in (1, *(only.shape or ())) else []
    if len(fitting) != 1 or not named:
        inputs = ", ".join(f'"{port.name}" ({port})' for port in intake.ports.values())
        columns = ", ".join(f'"{table.header[at][:60]}"' for at in named[:20])
        problem = (
            f"{table.path} has {len(named)} column(s), {columns}, which fit no input: {inputs}"
        )
        raise mismatch(problem, 'Name them in the [[model]] rule: columns = { input = ["a", "b"] }')
    for column in (table.header[at] for at in named):
        if re.fullmatch(r"(?i)[+-]?[.,]?[0-9][0-9.,]*(e[+-]?[0-9]+)?", column):
            problem = f'{table.path} seems to have no header, as a column is called "{column}"'
            raise mismatch(problem, "Put a row of names first, or list these in `columns`")
        _column(table, column)
    return {fitting[0].name: named}


def _made_up(table: Table, choice: ColumnsByInput, intake: Intake) -> list[str]:
    """A warning for each input that gets no column, while a column is left over."""
    used = {at for columns in choice.values() for at in columns}
    spare = [table.header[at] for at in _named(table) if at not in used]
    return [
        f'input "{port.name}" is made up. If column "{nearest(port.name, spare) or spare[0]}" '
        "or another is meant for it, set `columns`"
        for port in intake.open_ports
        if spare and port.name not in choice
    ]


def _read(
    table: Table, choice: ColumnsByInput, intake: Intake
) -> tuple[dict[str, Array], list[str]]:
    used = list(dict.fromkeys(at for columns in choice.values() for at in columns))
    blocks: dict[str, list[Array]] = {name: [] for name in choice}
    row_shapes: dict[int, tuple[int, ...]] = {}
    provenance: list[str] = []
    shown = _EXCERPT_CELLS if table.most_rows <= EXCERPT_ROWS else 0
    rows, size = iter(table.rows(used)), 0
    while block := list(islice(rows, _BLOCK_ROWS)):
        numbers = [number for number, _ in block]
        cells = dict(zip(used, zip(*(row for _, row in block), strict=True), strict=True))
        for name, columns in choice.items():
            port = intake.ports[name]
            parts = [_typed(table, at, numbers, cells[at], port, row_shapes) for at in columns]
            if len({part.shape for part in parts}) > 1:
                problem = f'{table.path}: the columns of input "{name}" hold lists of unequal shape'
                raise mismatch(problem, "Join them with a `prepare` function")
            blocks[name].append(np.stack(parts, axis=1) if len(parts) > 1 else parts[0])
            size += blocks[name][-1].nbytes
        require_within(table.path, size, limits.DATA_BYTES, "bytes of tensors")
        for number, row in block:
            excerpt = ", ".join("" if cell is None else _excerpt(cell) for cell in row[:shown])
            provenance.append(place_of(table.path, f"{table.unit} {number}", excerpt))
    return {name: np.concatenate(parts) for name, parts in blocks.items() if parts}, provenance


def _excerpt(cell: Any) -> str:
    return f"[{', '.join(map(_excerpt, cell[:8]))}]" if isinstance(cell, list) else str(cell)


def _typed(
    table: Table,
    column: int,
    numbers: Sequence[int],
    cells: Sequence[Any],
    port: Port,
    row_shapes: dict[int, tuple[int, ...]],
) -> Array:
    shape: tuple[int, ...] = ()
    try:
        if table.header[column] in table.nested:
            lists = [np.array(cell, object) for cell in cells]
            shape = row_shapes.setdefault(column, lists[0].shape)
            for index, cell in enumerate(lists):
                if cell.shape != shape:
                    problem = f"it has the shape {list(cell.shape)}, and the first {list(shape)}"
                    raise Misfit(index * (math.prod(shape) or 1), problem, "Pad them to one shape")
            cells = [value for cell in lists for value in cell.reshape(-1).tolist()]
        return table.convert(cells, port.element).reshape(len(numbers), *shape)
    except Misfit as misfit:
        number = numbers[misfit.index // (math.prod(shape) or 1)]
        where = f'{table.path} {table.unit} {number}, column "{table.header[column]}"'
        problem = f'{where} does not fit input "{port.name}": {misfit.problem}'
        raise mismatch(problem, misfit.remedy) from None
