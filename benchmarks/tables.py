"""Builds from tables of 10,000 to 100,000 rows: python -m benchmarks.tables. Needs Linux."""

import csv
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import openpyxl
import pyarrow
import pyarrow.parquet

from benchmarks.run import BUILD, OWN_CASES, peak_megabytes, timed

ROWS, FEATURES = (10_000, 40_000, 70_000, 100_000), [f"f{number}" for number in range(20)]
MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[n,20] x, string[n] city) => (float[n,1] y, string[n] z) {
    y = ReduceMax <axes = [1]> (x)
    z = Identity(city)
}
"""


def write_zoo(zoo: Path, suffix: str, count: int) -> None:
    zoo.mkdir()
    onnx.save(onnx.parser.parse_model(MODEL), zoo / "model.onnx")
    numbers = np.random.default_rng(0).normal(size=(count, len(FEATURES))).round(4).tolist()
    rows = [
        dict(zip(FEATURES, row, strict=True), city=f"town {number % 97}")
        for number, row in enumerate(numbers)
    ]
    path = zoo / f"rows{suffix}"
    if suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif suffix == ".xlsx":
        sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
        for cells in (rows[0], *(row.values() for row in rows)):
            sheet.append(list(cells))
        book.save(path)
    elif suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    else:
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    rule = f'[[model]]\nmatch = "**"\ndata = "{path.name}"\ncolumns.x = {json.dumps(FEATURES)}\n'
    (zoo / "fixturegen.toml").write_text(rule, "utf-8")


def main() -> None:
    print("| file | rows | s | peak MB |\n|---|---|---|---|")
    for suffix in (".csv", ".xlsx", ".jsonl", ".parquet"):
        for count in ROWS:
            with tempfile.TemporaryDirectory() as scratch:
                zoo, out = Path(scratch, "zoo"), Path(scratch, "out")
                write_zoo(zoo, suffix, count)
                command = [*BUILD, OWN_CASES, str(zoo), str(out)]
                megabytes = peak_megabytes(command)
                shutil.rmtree(out)
                seconds = timed(command).wall
                print(f"| {suffix} | {count:,} | {seconds:.2f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
