"""Opens a user's data file, within the limits."""

import json
import os
from typing import Any

from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.inputs.batches import require_within
from fixturegen.store.heads import checked_head


def require_small_file(path: str) -> None:
    checked_head(path)
    require_within(path, os.path.getsize(path), limits.DATA_BYTES, "bytes")


def read_text(path: str, newline: str | None = None) -> str:
    require_small_file(path)
    remedy = "Save it with the encoding UTF-8"
    try:
        with open(path, encoding="utf-8-sig", newline=newline) as file:
            text = file.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Fault("invalid-data", f"{path} line {line} is not UTF-8 text", remedy) from error
    if "\0" in text:
        raise Fault("invalid-data", f"{path} is not UTF-8 text: it holds NUL bytes", remedy)
    breaks = max(text.count("\n"), text.count("\r"))
    require_within(path, breaks - 1, limits.DATA_ROWS, "rows")  # a header is no row
    return text


def read_lines(path: str) -> list[tuple[int, str]]:
    """Those that are not blank, each after its number and without the spaces at its end."""
    # Not splitlines(), which also breaks at characters that a sentence may hold.
    lines = enumerate(read_text(path).split("\n"), 1)
    return [(number, line.rstrip(" \t")) for number, line in lines if line.strip()]


def read_settings(path: str | None) -> dict[str, Any]:
    """A JSON object, such as Hugging Face keeps beside a model. Nulls are left out."""
    if path is None:
        return {}
    try:
        return {k: v for k, v in json.loads(read_text(path)).items() if v is not None}
    except (ValueError, AttributeError, RecursionError) as error:
        problem = f"{path} is not a JSON object: {error}"
        raise Fault("invalid-data", problem, "Copy it again from the model's source") from error
