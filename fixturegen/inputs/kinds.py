"""The kinds of file that `data` may name. Planning uses this, so a reader is imported late."""

import os
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from fixturegen.inputs.batches import Batch, Intake

TOKENIZER, PREPROCESSOR = "tokenizer.json", "preprocessor_config.json"
TOKENIZER_CONFIG, MODEL_CONFIG = "tokenizer_config.json", "config.json"
SCRIPT = "prepare"


class Kind(Struct, frozen=True):
    module: str
    """In this package. It has `read(path, intake)`, or `read(paths, intake)` if `one_row`."""
    suffixes: tuple[str, ...]
    companions: tuple[str, ...] = ()
    """Files near the model that say how to read this kind."""
    one_row: bool = False
    """A file is one row, so a batch is several files."""
    key: str | None = None
    """The key of a [[model]] rule that means nothing to other kinds."""

    def read(self, paths: Sequence[str], intake: "Intake") -> Iterator["Batch"]:
        reader = import_module(f"{__package__}.{self.module}").read
        yield from reader(paths if self.one_row else paths[0], intake)


_PICTURES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".ppm")
KINDS = (
    Kind("text", (".txt",), (TOKENIZER, TOKENIZER_CONFIG, MODEL_CONFIG), key="tokenizer"),
    Kind("delimited", (".csv", ".tsv"), key="columns"),
    Kind("json_lines", (".jsonl", ".ndjson"), key="columns"),
    Kind("parquet", (".parquet",), key="columns"),
    Kind("logged", (".npz",)),
    Kind("photos", _PICTURES, (PREPROCESSOR,), one_row=True),
    Kind("audio", (".wav", ".flac"), (PREPROCESSOR,), one_row=True),
)
PREPARED = Kind("prepared", ())


def kind_of(path: str) -> Kind | None:
    suffix = os.path.splitext(path)[1].lower()
    return next((kind for kind in KINDS if suffix in kind.suffixes), None)
