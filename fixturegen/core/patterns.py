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


def may_select_below(only: Iterable[str], folder_id: str) -> bool:
    """Whether --only names a folder whose content is unknown, or something inside it."""
    splits = [_normalise(pattern).split("/") for pattern in only]
    heads = ["/".join(parts[:end]) for parts in splits for end in range(1, len(parts))]
    return selected([*only, *(head for head in heads if not head.endswith("**"))], folder_id)


def is_literal(pattern: str) -> bool:
    return not {"*", "?"} & set(pattern)
