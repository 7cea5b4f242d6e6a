"""Reads .csv and .tsv files as text, so that the model's types alone decide what a cell is."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from fixturegen.core import limits
from fixturegen.core.copying import replace
from fixturegen.core.elements import STRING, ElementType
from fixturegen.core.errors import Fault
from fixturegen.inputs.batches import Batch, Intake, place_of
from fixturegen.inputs.exact import Misfit, from_cells
from fixturegen.inputs.files import read_text
from fixturegen.inputs.table import Row, Table, batches, folded, wanted_columns
from fixturegen.tensors.arrays import Array

_SEPARATORS = "\t;,|"
_HEAD_CHARACTERS, _TITLE_ROWS = 2**20, 10
_DECIMAL_COMMA = re.compile(r'(^|[\t;|])"?-?[0-9.]+,[0-9]+"?([\t;|\r]|$)', re.M)
_SUMS = re.compile(r"\s*((grand|sub)[ -]?)?(totals?|sum):?\s*", re.I)
_GROUPED = re.compile(r"\s*[+-]?[1-9][0-9]{0,2}\.[0-9]{3}\s*")


def read(path: str, intake: Intake) -> Iterator[Batch]:
    csv.field_size_limit(limits.DATA_BYTES)
    text = read_text(path, newline="")
    separator = _separator(path, text[:_HEAD_CHARACTERS], wanted_columns(intake))
    _, header = next(_rows(path, text[:_HEAD_CHARACTERS], separator, strict=False), (1, []))
    # Spaces around the names show that the file is laid out for the eye.
    padded = any(name != name.strip() for name in header)
    rows = _rows(path, text, separator, spaced=any(name[:1] == " " for name in header))
    first, header = next(rows, (1, []))
    has_commas = separator != "," and _DECIMAL_COMMA.search(text)

    sums: list[int] = []

    def chosen(columns: Sequence[int]) -> Iterator[Row]:
        for line, cells in rows:
            if len(cells) != len(header):
                raise Fault(
                    "invalid-data",
                    f"{path} line {line} has {len(cells)} cell(s), but the header on line {first} "
                    f"has {len(header)}",
                    f"Look for a decimal comma, or text that holds {separator!r} without quotes",
                )
            if cells == header and len(header) > 1:
                raise Fault("invalid-data", f"{path} line {line} repeats the header", "Remove it")
            if _SUMS.fullmatch(cells[0]):
                sums.append(line)
            yield line, [cells[at].strip() if padded else cells[at] for at in columns]

    def convert(cells: Sequence[str], element: ElementType) -> Array:
        values = from_cells(cells, element)
        doubtful = element is not STRING and (has_commas or not element.inexact)
        for index, cell in enumerate(cells if doubtful else ()):
            if _GROUPED.fullmatch(cell):
                problem = f'the point in "{cell}" may stand between thousands'
                raise Misfit(index, problem, "Save numbers with no grouping and no decimal commas")
        return values

    names = [name.strip() for name in header]
    for batch in batches(Table(path, names, chosen, text.count("\n"), convert=convert), intake):
        # In a column where the word is common, it is a category.
        rare = sums if len(sums) == 1 else ()
        doubts = (f"{place_of(path, f'line {n}')} is sent, but seems to hold sums" for n in rare)
        yield replace(batch, warnings=[*batch.warnings, *doubts])


def _rows(
    path: str, text: str, separator: str, *, spaced: bool = False, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each after the line that it starts on."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=strict)
    line, width = 1, 0
    try:
        for cells in reader:
            # In a table of one column, "" is how a missing value differs from an empty line.
            if "".join(cells).strip() or (width == 1 and cells == [""]):
                width = width or len(cells)
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        problem = f"{path} line {line} has a quote out of place: {error}"
        remedy = 'Put the whole cell in quotes, and write a quote inside it twice: "a ""b"" c"'
        raise Fault("invalid-data", problem, remedy) from error


def _separator(path: str, head: str, wanted: set[str]) -> str:
    """The one that finds most of the wanted columns, or else most columns. Refuses a title."""

    def worth(cells: list[str]) -> tuple[int, int]:
        return len(wanted & {*map(folded, cells)}), sum(bool(cell.strip()) for cell in cells)

    heads = {s: list(islice(_rows(path, head, s, strict=False), _TITLE_ROWS)) for s in _SEPARATORS}
    firsts = {mark: worth(rows[0][1]) for mark, rows in heads.items() if rows}
    usual = "\t" if path.lower().endswith(".tsv") else ","
    best = max(firsts, key=lambda mark: (firsts[mark], mark == usual), default=usual)
    found, names = firsts.get(best, (0, 0))
    lone = names == 1 and bool(heads[best][0][1][0])  # not pandas' index and one column
    for line, cells in sorted(row for rows in heads.values() for row in rows[1:]):
        later, filled = worth(cells)
        numbers = any(re.match(r"\s*[-+.,0-9]", cell) for cell in cells)
        # A row of data may hold an input's name too, but is no wider than its header.
        better = later > found and (not numbers or filled > names + 1 or lone)
        all_names = filled > 1 and not numbers
        if better or (lone and all_names and (later or (not found and len(cells) > 2))):
            problem = f"{path} seems to have a title above its header, which is on line {line}"
            raise Fault("invalid-data", problem, "Remove all that stands above the header")
    return best
