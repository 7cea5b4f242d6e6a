"""The kinds of file that `data` may name. Planning uses this, so a reader is imported late."""

import os
from collections.abc import Iterator, Sequence
from importlib import import_module

from msgspec import Struct

from fixturegen.data.batches import Batch, Intake, require_no_credential
from fixturegen.data.files import PROCESSOR_FILES, TOKENIZER_FILES
from fixturegen.data.files import TOKENIZER as TOKENIZER


class Kind(Struct, frozen=True):
    module: str
    """In this package. It has `read(path, intake)`, or `read(paths, intake)` if `one_row`."""
    suffixes: tuple[str, ...]
    companions: tuple[str, ...] = ()
    """Files near the model that say how to read this kind. One of the first two must exist."""
    one_row: bool = False
    """A file is one row, so a batch is several files."""
    key: str | None = None
    """The key of a [[model]] rule that means nothing to other kinds."""

    def read(self, paths: Sequence[str], intake: Intake) -> Iterator[Batch]:
        reader = import_module(f"{__package__}.{self.module}").read
        for batch in reader(paths if self.one_row else paths[0], intake):
            strings = {name: tensor.strings for name, tensor in batch.tensors.items()}
            for name, values in {"": batch.texts, **strings}.items():
                require_no_credential(values, batch.provenance, name)
            yield batch


_PICTURES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".ppm")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
KINDS = (
    Kind("text", (".txt",), TOKENIZER_FILES, key="tokenizer"),
    Kind("table", (".csv", ".tsv", *_WORKBOOKS, ".jsonl", ".ndjson", ".parquet"), key="columns"),
    Kind("logged", (".npz",)),
    Kind("photos", _PICTURES, PROCESSOR_FILES, one_row=True),
    Kind("audio", (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aiff"), PROCESSOR_FILES, True),
)
PREPARED = Kind("prepared", ())


def kind_of(path: str) -> Kind | None:
    suffix = os.path.splitext(path)[1].lower()
    return next((kind for kind in KINDS if suffix in kind.suffixes), None)
