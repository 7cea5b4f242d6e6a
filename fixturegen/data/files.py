"""Opens a user's data file within the limits, and imports the library that reads it."""

import json
import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

from fixturegen.core import limits
from fixturegen.core.errors import Fault, missing_extra
from fixturegen.core.files import checked_head
from fixturegen.core.text import decoded, unfenced
from fixturegen.data.batches import require_within

TOKENIZER, MODEL_CONFIG = "tokenizer.json", "config.json"
TOKENIZER_FILES = (
    *(TOKENIZER, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", MODEL_CONFIG),
)
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", MODEL_CONFIG)
SCRIPT = "prepare"


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Only a file that needs an optional library imports it."""
    try:
        return import_module(module)
    except (ImportError, OSError) as error:  # the latter for a shared library that it lacks
        raise missing_extra(extra, purpose) from error


def read_bytes(path: str, limit: int = limits.DATA_BYTES) -> bytes:
    checked_head(path)
    require_within(path, os.path.getsize(path), limit, "bytes")
    return Path(path).read_bytes()


def read_text(path: str) -> tuple[str, list[str]]:
    """And a warning if its letters are a guess."""
    try:
        text, encoding = decoded(read_bytes(path))
    except UnicodeError as error:
        raise Fault("invalid-data", f"{path} {error}", "Save it again as text") from error
    breaks = max(text.count("\n"), text.count("\r"))
    if not path.endswith(".json"):
        require_within(path, breaks - 1, limits.DATA_ROWS, "rows")  # a header is no row
    guess = not encoding.lower().startswith("utf") and re.search(r"[^\0-\x7f]\w{0,20}", text)
    doubt = guess and f'{os.path.basename(path)} is read as {encoding}, which gives "...{guess[0]}"'
    return unfenced(text), [f"{doubt}. To be sure, save it as UTF-8"] if doubt else []


def read_settings(path: str | None) -> dict[str, Any]:
    """A JSON object, such as Hugging Face keeps beside a model."""
    try:
        return {**json.loads(read_text(path)[0])} if path else {}
    except (ValueError, TypeError, RecursionError) as error:
        problem = f"{path} is not a JSON object: {error}"
        raise Fault("invalid-data", problem, "Copy it again from the model's source") from error
