"""Feeds a table's columns to a model's inputs, whatever file the table came from."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from fixturegen.core import limits
from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.signature import Port
from fixturegen.core.structs import replace
from fixturegen.core.tensor import STRING
from fixturegen.data import records, sheets
from fixturegen.data.batches import (
    EXCERPT_ROWS,
    Batch,
    Intake,
    Row,
    Table,
    mismatch,
    place_of,
    require_within,
)
from fixturegen.data.exact import Misfit, decimal_marks, from_cells, from_values, is_unit
from fixturegen.data.fitting import fixed_batch, lacking, shaped, split_rows
from fixturegen.data.sheets import folded
from fixturegen.tensors.arrays import Array

ColumnsByInput = dict[str, list[int]]
"""The columns of each input."""

_NO_NAME = re.compile(r"(Unnamed: [0-9.]+)?")
_EXCERPT_CELLS = 30
_BLOCK_ROWS = 4096  # so that a large table is never held as Python objects


def _listed(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def _load(path: str, intake: Intake) -> Table:
    if (suffix := path.rpartition(".")[2].lower()) in ("jsonl", "ndjson", "parquet"):
        return records.parquet(path) if suffix == "parquet" else records.json_lines(path)
    width = _width(intake.open_ports[0]) if len(intake.open_ports) == 1 else None
    stated = (name for names in intake.rule.columns.values() for name in _listed(names))
    wanted = {*map(folded, (*stated, *(() if (width or 1) > 1 else intake.ports)))}
    return (sheets.delimited if suffix in ("csv", "tsv") else sheets.workbook)(path, wanted, width)


def read(path: str, intake: Intake) -> Iterator[Batch]:
    table = _load(path, intake)
    choice = _choose(table, intake)
    numeric = [at for n in choice if intake.ports[n].element is not STRING for at in choice[n]]
    table = _without_units(table, numeric) if table.separator is not None else table
    arrays, provenance = _read(table, choice, numeric, intake)
    sizes = (fixed_batch(intake.ports[name], array.ndim - 1) for name, array in arrays.items())
    fixed = next(filter(None, sizes), None)
    texts = any(array.dtype == object for array in arrays.values())
    notes = [*table.warnings, *(table.text_warnings if texts else ())]
    for rows, warnings in split_rows(table.path, len(provenance), fixed, intake):
        tensors = {n: shaped(table.path, a[rows], intake.ports[n]) for n, a in arrays.items()}
        yield Batch(tensors, [provenance[row] for row in rows], warnings=notes + warnings)


def _choose(table: Table, intake: Intake) -> ColumnsByInput:
    stated = {name: _listed(names) for name, names in intake.rule.columns.items()}
    choice: ColumnsByInput = {}
    for name, port in intake.ports.items():
        if name in stated:
            choice[name] = [_stated_column(table, column, name) for column in stated[name]]
        elif (found := _column(table, name)) is not None:
            anothers = table.header[found] != name and table.header[found] in intake.ports
            several = (_width(port) or 1) > 1 and table.header[found] not in table.nested
            if not anothers and not (several and len(intake.open_ports) == 1):
                choice[name] = [found]
    choice = choice or _all_columns(table, intake)
    for name in lacking(choice, intake, bool(table.nested)):
        close = suggestion(name, (table.header[at] for at in _named(table)))
        remedy = f"{close}\nName its column in `columns`, or give it values in an `inputs` rule"
        raise mismatch(f'{table.path} has no column for input "{name}"', remedy)
    return choice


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
    if port.shape and len(port.shape) == 1 and not isinstance(port.shape[0], int):
        return 1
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
        problem = f"{table.path} has the column(s) [{columns}], which fit no input: {inputs}"
        raise mismatch(problem, 'Name them in the [[model]] rule: columns = { input = ["a", "b"] }')
    for column in (table.header[at] for at in named):
        if re.fullmatch(r"(?i)[+-]?[.,]?[0-9][0-9.,]*(e[+-]?[0-9]+)?", column):
            problem = f'{table.path} seems to have no header, as a column is called "{column}"'
            raise mismatch(problem, "Put a row of names first, or list these in `columns`")
        _column(table, column)
    own = [folded(table.header[at]) for at in named]
    for path in intake.neighbours:
        theirs = []
        with suppress(Fault):  # which that file's own case reports
            other = _load(path, intake)
            theirs = [folded(other.header[at]) for at in _named(other)]
        if len(theirs) == len(own) and any(n in own and n != own[i] for i, n in enumerate(theirs)):
            problem = f"{table.path} has its columns in the order {own}, and {path} {theirs}"
            remedy = f"List them in the model's order: columns.{fitting[0].name} = {own}"
            raise mismatch(f"{problem}. The model may take either", remedy)
    return {fitting[0].name: named}


def _without_units(table: Table, numeric: list[int]) -> Table:
    """Without a first row that has no value at all, and a unit where a number belongs."""
    line, cells = next(iter(table.rows([*numeric, *_named(table)])), (0, ()))
    filled = [cell for cell in cells if cell != ""]
    if not any(cells[: len(numeric)]) or not all(map(is_unit, filled)):
        return table
    notes = [*table.warnings, f"{table.unit} {line} is taken for units, so it is left out"]
    return replace(table, rows=lambda at: islice(table.rows(at), 1, None), warnings=notes)


def _blocks(table: Table, columns: Sequence[int]) -> Iterator[tuple[list[Row], dict[int, Any]]]:
    """Some rows, and their cells by column."""
    rows = iter(table.rows(columns))
    while block := list(islice(rows, _BLOCK_ROWS)):
        yield block, dict(zip(columns, zip(*(row for _, row in block), strict=True), strict=True))


def _read(
    table: Table, choice: ColumnsByInput, numeric: list[int], intake: Intake
) -> tuple[dict[str, Array], list[str]]:
    used = list(dict.fromkeys(at for columns in choice.values() for at in columns))
    blocks: dict[str, list[Array]] = {name: [] for name in choice}
    shapes: dict[int, tuple[int, ...]] = {}
    provenance: list[str] = []
    shown = _EXCERPT_CELLS if table.most_rows <= EXCERPT_ROWS else 0
    marks, size = {}, 0
    if table.separator is not None and numeric:
        marks = decimal_marks((cells for _, cells in _blocks(table, numeric)), table.separator)
    for block, cells in _blocks(table, used):
        numbers = [number for number, _ in block]
        for name, columns in choice.items():
            port = intake.ports[name]
            parts = [_typed(table, at, numbers, cells[at], port, shapes, marks) for at in columns]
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
    marks: dict[int, str],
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
        if table.separator is None and port.element is STRING:
            return from_values(cells, STRING).reshape(len(numbers), *shape)
        return from_cells(cells, port.element, marks.get(column)).reshape(len(numbers), *shape)
    except Misfit as misfit:
        number = numbers[misfit.index // (math.prod(shape) or 1)]
        where = f'{table.path} {table.unit} {number}, column "{table.header[column]}"'
        problem = f'{where} does not fit input "{port.name}": {misfit.problem}'
        raise mismatch(problem, misfit.remedy) from None
