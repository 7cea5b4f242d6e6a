"""Opens a user's data file, within the limits."""

import json
import os
from pathlib import Path
from typing import Any

from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.core.text import decode_text, unfenced
from fixturegen.inputs.batches import require_within
from fixturegen.store.heads import checked_head


def read_bytes(path: str, limit: int = limits.DATA_BYTES) -> bytes:
    checked_head(path)
    require_within(path, os.path.getsize(path), limit, "bytes")
    return Path(path).read_bytes()


def read_text(path: str) -> str:
    try:
        return decode_text(read_bytes(path))
    except UnicodeError as error:
        raise Fault("invalid-data", f"{path} {error}", "Save it again as text") from error


def read_rows(path: str) -> str:
    """The text of a file that has a row on each line."""
    text = unfenced(read_text(path))
    breaks = max(text.count("\n"), text.count("\r"))
    require_within(path, breaks - 1, limits.DATA_ROWS, "rows")  # a header is no row
    return text


def read_settings(path: str | None) -> dict[str, Any]:
    """A JSON object, such as Hugging Face keeps beside a model."""
    try:
        return {**json.loads(unfenced(read_text(path)))} if path else {}
    except (ValueError, TypeError, RecursionError) as error:
        problem = f"{path} is not a JSON object: {error}"
        raise Fault("invalid-data", problem, "Copy it again from the model's source") from error
