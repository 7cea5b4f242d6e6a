"""Reads a table from a .parquet file."""

from collections.abc import Iterator, Sequence

from fixturegen.core import limits
from fixturegen.core.errors import Fault, missing_extra
from fixturegen.inputs.batches import Batch, Intake, require_within
from fixturegen.inputs.files import require_small_file
from fixturegen.inputs.table import Row, Table, batches


def read(path: str, intake: Intake) -> Iterator[Batch]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError as error:
        raise missing_extra("tables", f"Reading the table {path}") from error
    require_small_file(path)
    try:
        # Given a name, pyarrow would take it for the address of a remote file system if it could.
        with open(path, "rb") as file, ParquetFile(file) as stored:
            facts, schema = stored.metadata, stored.schema_arrow
            require_within(path, facts.num_rows, limits.DATA_ROWS, "rows")
            unpacked = sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups))
            require_within(path, unpacked, limits.DATA_BYTES, "bytes")
            header = ["" if name.startswith("__index_level_") else name for name in schema.names]

            def chosen(columns: Sequence[int]) -> Iterator[Row]:
                names = [header[at] for at in columns]
                blocks = stored.iter_batches(1024, columns=names, use_threads=False)
                rows = (zip(*(b[n].to_pylist() for n in names), strict=True) for b in blocks)
                return enumerate((row for block in rows for row in block), 1)

            nested = frozenset(field.name for field in schema if field.type.num_fields)
            yield from batches(Table(path, header, chosen, facts.num_rows, "row", nested), intake)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        problem = f"{path} is not a valid Parquet file: {error}"
        raise Fault("invalid-data", problem, "Copy or save it again") from error
