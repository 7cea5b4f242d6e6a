"""Finds the table among rows that people typed, in a .csv or .tsv file or in a workbook."""

import csv
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import dropwhile, islice
from typing import Any, NamedTuple

from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.data.batches import Row, Table, mismatch, require_within
from fixturegen.data.exact import cell_text
from fixturegen.data.files import import_extra, read_bytes, read_text

_HEAD_CHARACTERS, _HEAD_ROWS = 2**20, 100
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)
_NO_VALUE = "(a formula without a value)"
_FAILED_FORMULA = re.compile(  # #N/A is how people mark a gap, and a "str" may be empty
    rb'<c( r="\w+")(?![^>]*"str")[^>/]*>(?=<f|<v>#)(?:<f[^>]*>(?:[^<]*</f>)?)?'
    rb"(?:<v ?/>|<v>(?:#(?!N/A)[^<]*)?</v>)?</c>"
)
_SUMS = re.compile(r"\s*((grand|sub)[ -]?)?(totals?|sum):?\s*", re.I)


class _Header(NamedTuple):
    fit: tuple[int, ...]
    line: int
    names: list[str]
    crowded: bool  # the row just above is as wide, so it may belong to the table


def folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def delimited(path: str, wanted: set[str], width: int | None) -> Table:
    """`wanted` are the folded names that would be read. Without them, `width` columns would do."""
    csv.field_size_limit(limits.DATA_BYTES)
    text, notes = read_text(path)
    marks = "\t,;|" if path.lower().endswith(".tsv") else ",\t;|"
    if stated := re.match(r'"?sep=(.)"?\1*(?=[\r\n])', text, re.I):  # Excel's own hint
        marks, text = stated[1], text[stated.end() :]
    found = {m: _header(_split(path, text[:_HEAD_CHARACTERS], m), wanted, width) for m in marks}
    mark, header = max(found.items(), key=lambda pair: pair[1].fit)
    # Spaces before the names show that the file is laid out for the eye.
    padded = any(name[:1] == " " for name in header.names)
    rows = partial(_split, path, text, mark, header.line, padded)
    return replace(_table(path, rows, header, text.count("\n"), mark), text_warnings=notes)


def _split(path: str, text: str, mark: str, skip: int = 0, padded: bool = False) -> Iterator[Row]:
    """Each after the line that it starts on. Below a header, quotes must be in order."""
    strict, skip = skip > 0, max(skip - 1, 0)
    lines, line = islice(io.StringIO(text, newline=""), skip, None), skip + 1
    reader = csv.reader(lines, delimiter=mark, skipinitialspace=padded, strict=strict)
    try:
        for cells in reader:
            # In a table of one column, "" is how a missing value differs from an empty line.
            if "".join(cells).strip() or cells == [""]:
                yield line, [cell.strip() for cell in cells] if padded else cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        problem = f"{path} line {line} has a quote out of place: {error}"
        remedy = 'Put the whole cell in quotes, and write a quote inside it twice: "a ""b"" c"'
        raise Fault("invalid-data", problem, remedy) from error


def workbook(path: str, wanted: set[str], width: int | None) -> Table:
    calamine = import_extra("python_calamine", "tables", f"Reading the workbook {path}")
    try:
        book = calamine.load_workbook(io.BytesIO(_marked(path, read_bytes(path))))
        shown = (s for s in book.sheets_metadata if s.visible == calamine.SheetVisibleEnum.Visible)
        sheets = [book.get_sheet_by_name(sheet.name) for sheet in shown]
        found = [(_header(_filled(sheet), wanted, width), sheet) for sheet in sheets]
        best = max(header.fit[:2] for header, _ in found)
    except (calamine.CalamineError, *_DAMAGE) as error:
        problem = f"{path} is not a workbook that can be read: {error}"
        raise Fault("invalid-data", problem, "Save it again, with no password") from error
    (header, sheet), *others = (pair for pair in found if pair[0].fit[:2] == best)
    if any(best) and others:
        problem = f'{path}: the sheets "{sheet.name}" and "{others[0][1].name}" fit equally well'
        raise mismatch(problem, "Hide the sheets that are not meant, or save each in its own file")
    require_within(path, sheet.height - 1, limits.DATA_ROWS, "rows")
    return _table(path, partial(_filled, sheet), header, sheet.height, "")


def _marked(path: str, data: bytes) -> bytes:
    """With a text for each .xlsx formula that has no value, as calamine would show a gap."""
    if data[:2] != b"PK":
        return data
    old, cell = zipfile.ZipFile(io.BytesIO(data)), rf'<c\1 t="str"><v>{_NO_VALUE}</v></c>'.encode()
    require_within(path, sum(m.file_size for m in old.infolist()), limits.DATA_BYTES, "bytes")
    with zipfile.ZipFile(copy := io.BytesIO(), "w") as new:
        for name in set(old.namelist()):
            new.writestr(name, _FAILED_FORMULA.sub(cell, old.read(name)))
    return copy.getvalue()


def _filled(sheet: Any) -> Iterator[Row]:
    rows = enumerate(sheet.iter_rows() if sheet.height else (), 1)
    return ((number, cells) for number, cells in rows if any(str(c).strip() for c in cells))


def _extent(cells: Sequence[Any]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if str(cell).strip()), default=0)


def _header(rows: Iterator[Row], wanted: set[str], width: int | None) -> _Header:
    """The first row that names most of the inputs, or else the first that is wide enough."""
    lines, cells = zip(*([*islice(rows, _HEAD_ROWS)] or [(1, [])]), strict=True)
    head = [[*map(cell_text, row)] for row in cells]
    extents, found = [*map(_extent, head)], [len(wanted & {*map(folded, row)}) for row in head]
    enough = min(width or max(extents), max(extents))
    at = max(range(len(head)), key=lambda at: (found[at], found[at] > 0 or extents[at] >= enough))
    named = sum(bool(name.strip()) for name in head[at])
    even = sum(len(row) == len(head[at]) for row in head[at:])
    crowded = at > 0 and lines[at - 1] == lines[at] - 1 and extents[at - 1] >= extents[at]
    fit = found[at], named == width if width else named > 1, even, named
    return _Header(fit, lines[at], head[at], crowded)


def _table(
    path: str, rows: Callable[[], Iterator[Row]], header: _Header, count: int, mark: str
) -> Table:
    unit, names = "line" if mark else "row", [name.strip() for name in header.names]
    keys = [*map(folded, names[: (extent := _extent(names))])]

    def chosen(columns: Sequence[int]) -> Iterator[Row]:
        width = 0
        for line, cells in dropwhile(lambda row: row[0] <= header.line, rows()):
            size, width, start = len(cells), width or len(cells), str(cells[0])
            # Empty columns at the end may be missing from the header, or from all other rows.
            if size != len(names) and (size != width or not _extent(cells) <= extent <= size):
                problem = f"{path} line {line} has {size} cell(s), and the header {len(names)}"
                remedy = f"Look for a decimal comma, or text that holds {mark!r} without quotes"
                raise Fault("invalid-data", problem, remedy)
            again = (
                extent > 1 and folded(start) in keys and [folded(str(c)) for c in cells[:extent]]
            )
            if again and again != keys and sorted(again) == sorted(keys):
                problem = f"{path} {unit} {line} repeats the header in another order"
                raise Fault("invalid-data", problem, "Save each table in a file of its own")
            if not mark and (failed := [at for at in columns if cells[at] == _NO_VALUE]):
                problem = f'{path} row {line}, column "{names[failed[0]]}" has a formula with an'
                remedy = "Mend it, and save the workbook from a spreadsheet program"
                raise Fault("invalid-data", f"{problem} error or with no saved value", remedy)
            if again != keys:  # as where two exports were joined
                yield line, [cells[at] for at in columns]
        if extent > 1 and width and _SUMS.fullmatch(str(next(filter(None, cells), ""))):
            problem = f"{path} {unit} {line} may hold the sums of the rows above, or be a sample"
            raise Fault("invalid-data", problem, "Remove it, or move it up if it is a sample")

    doubt = f"{unit} {header.line} is taken for the header, so the rows above it are left out"
    return Table(path, names, chosen, count, unit, frozenset(), mark, [doubt] * header.crowded)
