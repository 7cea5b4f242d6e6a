"""Reads the tables that programs write, whose cells have types: JSON lines and Parquet."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.data.batches import Row, Table, mismatch, require_within
from fixturegen.data.files import import_extra, read_bytes, read_text

_BETWEEN = re.compile(r"(?:[\s,\[\]]|(?:#|//).*)*+")  # so that a list of objects reads alike


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return found


def _objects(path: str, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    decoder = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_object)
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            record, end = decoder.raw_decode(text, start)
            if not isinstance(record, dict):
                raise ValueError("it is another kind of value")
        except (ValueError, ArithmeticError, RecursionError) as error:
            problem = f"{path} line {line} is not a JSON object: {error}"
            raise Fault("invalid-data", problem, 'Write one on each line: {"age": 41}') from error
        yield line, record


def json_lines(path: str) -> Table:
    text, notes = read_text(path)
    text = re.sub("\r\n?", "\n", text)
    _, first = next(_objects(path, text), (1, {}))
    header = list({key: None for _, record in _objects(path, text) for key in record})

    def chosen(columns: Sequence[int]) -> Iterator[Row]:
        for line, record in _objects(path, text):
            try:
                yield line, [record[header[at]] for at in columns]
            except KeyError as error:
                problem = f'{path} line {line} has no column "{error.args[0]}"'
                raise mismatch(problem, "Add it, as null if its value is missing") from None

    nested = frozenset(key for key, value in first.items() if isinstance(value, list))
    return Table(path, header, chosen, text.count("{"), nested=nested, text_warnings=notes)


def parquet(path: str) -> Table:
    purpose = f"Reading the table {path}"
    pyarrow, files = (import_extra(n, "tables", purpose) for n in ("pyarrow", "pyarrow.parquet"))

    @contextmanager
    def blamed() -> Iterator[None]:
        try:
            yield
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            problem = f"{path} is not a valid Parquet file: {error}"
            raise Fault("invalid-data", problem, "Copy or save it again") from error

    def chosen(columns: Sequence[int]) -> Iterator[Row]:
        names = [header[at] for at in columns]
        with blamed():
            blocks = stored.iter_batches(1024, columns=names, use_threads=False)
            rows = (zip(*(b[n].to_pylist() for n in names), strict=True) for b in blocks)
            yield from enumerate((row for block in rows for row in block), 1)

    with blamed():
        # Given a name, pyarrow would take it for the address of a remote file system if it could.
        stored = files.ParquetFile(pyarrow.BufferReader(read_bytes(path)))
        facts, schema = stored.metadata, stored.schema_arrow
        header = ["" if name.startswith("__index_level_") else name for name in schema.names]
    require_within(path, facts.num_rows, limits.DATA_ROWS, "rows")
    unpacked = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
    require_within(path, unpacked, limits.DATA_BYTES, "bytes")
    nested = frozenset(field.name for field in schema if field.type.num_fields)
    return Table(path, header, chosen, facts.num_rows, "row", nested)
