"""Reads a table that has one JSON object on each line."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from fixturegen.core.errors import Fault
from fixturegen.inputs.batches import Batch, Intake, mismatch
from fixturegen.inputs.files import read_lines
from fixturegen.inputs.table import Row, Table, batches


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return found


_DECODER = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_object)


def read(path: str, intake: Intake) -> Iterator[Batch]:
    lines = read_lines(path)
    if not lines:
        raise Fault("invalid-data", f"{path} holds no rows", "Add some, or take it out of `data`")
    # A key that the first line lacks must not leave its input to be made up.
    first = _record(path, *lines[0])
    header = list({key: None for line in lines for key in _record(path, *line)})

    def chosen(columns: Sequence[int]) -> Iterator[Row]:
        for number, line in lines:
            record = _record(path, number, line)
            try:
                yield number, [record[header[at]] for at in columns]
            except KeyError as error:
                problem = f'{path} line {number} has no column "{error.args[0]}"'
                raise mismatch(problem, "Add it, as null if its value is missing") from None

    nested = frozenset(key for key, value in first.items() if isinstance(value, list))
    return batches(Table(path, header, chosen, len(lines), nested=nested), intake)


def _record(path: str, number: int, line: str) -> dict[str, Any]:
    try:
        record = _DECODER.decode(line)
        if not isinstance(record, dict):
            raise ValueError("it is another kind of value")
    except (ValueError, ArithmeticError, RecursionError) as error:
        cause = (
            f"{error.msg}, at character {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        problem = f"{path} line {number} is not a JSON object: {cause}"
        raise Fault("invalid-data", problem, 'Write one on each line: {"age": 41}') from error
    return record
