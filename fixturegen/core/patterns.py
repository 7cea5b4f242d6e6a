"""Globs on ids: `*` and `?` stay within a path segment, and `**` crosses segments."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _normalise(text: str) -> str:
    # Windows users type backslashes, and macOS stores accents decomposed.
    return unicodedata.normalize("NFC", text.replace("\\", "/"))


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    tidy = re.sub(r"\*{3,}", "**", _normalise(pattern).removeprefix("./").rstrip("/"))
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", tidy)
    return re.compile("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts), re.S)


def matches(pattern: str, model_id: str, case: str | None = None) -> bool:
    """Whether the pattern names the model, or this case of it."""
    regex, model_id = _compile(pattern), _normalise(model_id)
    if regex.fullmatch(model_id):
        return True
    return case is not None and regex.fullmatch(f"{model_id}/{_normalise(case)}") is not None


def selected(only: Iterable[str], model_id: str, case: str | None = None) -> bool:
    """Whether --only lets this through. No pattern at all selects everything."""
    return not only or any(matches(pattern, model_id, case) for pattern in only)


def is_literal(pattern: str) -> bool:
    return not {"*", "?"} & set(pattern)
