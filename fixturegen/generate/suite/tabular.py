"""What a suite probes in the columns of a table: branches of trees, gaps and strings."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from fixturegen.core.wording import all_quoted
from fixturegen.generate.suite import ranges
from fixturegen.generate.suite.baseline import Baseline
from fixturegen.generate.suite.compose import Arrays, RequestSpec, as_table
from fixturegen.generate.suite.scenarios import HANDFUL, Scenario
from fixturegen.generate.synthesis.sizes import Sizes
from fixturegen.model.columns import Bounds

_ROWS = 7  # of one case, as servers limit their batches
_CASES = 16  # of one scenario
_UNKNOWN = ('Ångström\'s "café"', "", "未知の値", "no such value", "a,b\\c\td")


def by_column(baseline: Baseline) -> Iterator[Scenario]:
    for scenarios in (_leaves, _missing, _strings):
        yield from scenarios(baseline)


def _rows_per_case(baseline: Baseline, names: list[str]) -> int:
    shapes = baseline.analysis.axes.resolve(baseline.sized(_ROWS)).shapes
    return max(min(len(as_table(np.empty(shapes[name], bool))) for name in names), 1)


def _leaves(baseline: Baseline) -> Iterator[Scenario]:
    analysis, columns = baseline.analysis, baseline.analysis.columns
    free = analysis.free("float", "int", "uint")
    if not (names := sorted({name for name, _ in columns.in_trees} & set(free))):
        return

    def put(rows: list[Bounds], arrays: Arrays, sizes: Sizes) -> None:
        for name in names:
            arrays[name] = arrays[name].astype(np.float64)
            for row, bounds in zip(as_table(arrays[name]), rows, strict=False):
                for column, within in bounds.items():
                    if column[0] == name and (gaps := columns.gaps(column, within)):
                        row[column[1]] = sum(max(gaps, key=lambda gap: gap[1] - gap[0])) / 2

    count = _rows_per_case(baseline, names)
    rows = columns.rows_to_every_leaf(count * _CASES)
    traits = {"rare branches": "Check the order, the units and the precision of the columns"}
    for number, first in enumerate(range(0, len(rows), count)):
        spec = RequestSpec(baseline.sized(count), edit=partial(put, rows[first : first + count]))
        purpose = "The rows of this case take branches of the trees that others do not."
        yield Scenario(f"tree_paths_{number}", purpose, [spec], traits)


def _missing(baseline: Baseline) -> Iterator[Scenario]:
    analysis = baseline.analysis
    in_trees, marks = {name for name, _ in analysis.columns.in_trees}, {}
    for name in analysis.free("float", "int"):
        mark = ranges.missing_value(analysis.uses[name], np.nan if name in in_trees else None)
        if mark is not None and (analysis.start[name].type.inexact or not np.isnan(mark)):
            marks[name] = mark

    def put(arrays: Arrays, sizes: Sizes, first: int) -> None:
        """Each column lacks its value in one row."""
        tables = [(as_table(arrays[name]), mark) for name, mark in marks.items()]
        cells = [(table, mark, at) for table, mark in tables for at in range(table.shape[1])]
        for number, (table, mark, at) in enumerate(cells):
            if len(table) > 1 or number % 2 == first or len(cells) == 1:
                table[number % len(table), at] = mark

    traits = {
        "missing values": "Check that the server keeps NaN, and does not turn it into 0 or null"
    }
    for first in range(1 + (_rows_per_case(baseline, list(marks)) == 1)) if marks else ():
        spec = RequestSpec(baseline.sized(HANDFUL), edit=partial(put, first=first))
        purpose = f"This case has missing values in {all_quoted(marks)}."
        yield Scenario("missing_values" + "_too" * first, purpose, [spec], traits)


def _strings(baseline: Baseline) -> Iterator[Scenario]:
    analysis = baseline.analysis
    if not (names := analysis.free("string")):
        return
    known = {
        name: [sorted(map(str, values), key=_oddness)[::-1] for values in analysis.known(name)]
        for name in names
    }
    unknown = {
        name: [[*_UNKNOWN[:2], *_near_misses(values), *_UNKNOWN[2:]] for values in columns or [[]]]
        for name, columns in known.items()
    }

    def put(texts: Mapping[str, list[list[str]]], first: int, arrays: Arrays, sizes: Sizes) -> None:
        for name, columns in texts.items():
            table = arrays[name].reshape(-1, len(columns) or 1)
            for at, values in enumerate(columns):
                chosen = values[first : first + len(table)]
                table[: len(chosen), at] = chosen

    traits = {"unusual strings": "Check that the server reads strings as UTF-8, and leaves them be"}
    count = _rows_per_case(baseline, names)
    for label, texts in (("known", known), ("unknown", unknown)):
        purpose = f"This case has strings that are {label} to the model, outside ASCII if it can."
        for first in range(0, 4, count) if any(texts.values()) else ():
            # A column that refuses unknown strings must not cost the others theirs.
            singly = [
                {key: [values if at == place else [] for at, values in enumerate(columns)]}
                for key, columns in texts.items()
                for place in range(len(columns))
            ]
            edits = (partial(put, chosen, first) for chosen in (texts, *singly[:_CASES]))
            specs = [RequestSpec(baseline.sized(_ROWS), edit=edit) for edit in edits]
            name = f"{label}_strings" + (f"_{first // count}" if first else "")
            yield Scenario(name, purpose, specs, traits)


def _oddness(text: str) -> tuple[bool, bool, bool, bool, int]:
    """Those that a careless server is likeliest to change sort last."""
    wide = any(ord(character) > 255 for character in text)
    return not text.isascii(), not wide, text != text.strip().lower(), not text.isalnum(), len(text)


def _near_misses(known: list[str]) -> list[str]:
    """What a server that folds case or trims spaces would turn into a known string."""
    misses = [miss for text in known[:1] for miss in (text.upper(), f" {text} ")]
    return [miss for miss in misses if miss not in known]
