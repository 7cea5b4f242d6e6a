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
def _tidy(pattern: str) -> str:
    return re.sub(r"\*{3,}", "**", _normalise(pattern).removeprefix("./").rstrip("/"))


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", _tidy(pattern))
    return re.compile("".join(_WILDCARDS.get(part) or re.escape(part) for part in parts), re.S)


def matches(pattern: str, model_id: str, case: str | None = None) -> bool:
    """Whether the pattern names the model, or this case of it."""
    fits = _tidy(pattern).__eq__ if is_literal(pattern) else _compile(pattern).fullmatch
    model_id = _normalise(model_id)
    return bool(fits(model_id) or (case is not None and fits(f"{model_id}/{_normalise(case)}")))


def homes(pattern: str) -> list[str]:
    """Any model that it names, or names a case of, has one of these in `folders_above`."""
    tidy = _tidy(pattern)
    if is_literal(tidy):
        return [tidy, tidy.rpartition("/")[0]]
    return [re.split(r"[*?]", tidy)[0].rpartition("/")[0] + "/"]


def folders_above(model_id: str) -> list[str]:
    """The id itself, and each folder down to it with a slash."""
    parts = _normalise(model_id).split("/")
    return ["/".join(parts), *("/".join(parts[:end]) + "/" for end in range(len(parts) + 1))]


def selected(only: Iterable[str], model_id: str, case: str | None = None) -> bool:
    """Whether --only lets this through. No pattern at all selects everything."""
    return not only or any(matches(pattern, model_id, case) for pattern in only)


def may_select_below(only: Iterable[str], folder_id: str) -> bool:
    """Whether --only names a folder whose content is unknown, or something inside it."""
    splits = [_normalise(pattern).split("/") for pattern in only]
    heads = ["/".join(parts[:end]) for parts in splits for end in range(1, len(parts))]
    return selected([*only, *(head for head in heads if not head.endswith("**"))], folder_id)


def may_select_other(only: Iterable[str], model_id: str, known: Iterable[str]) -> bool:
    """Whether --only could name a case of this model beside the known ones."""
    others = [
        pattern
        for pattern in only
        if not is_literal(pattern)
        or matches(pattern, model_id)
        or not any(matches(pattern, model_id, case) for case in known)
    ]
    return not only or bool(others and may_select_below(others, model_id))


def is_literal(pattern: str) -> bool:
    return "*" not in pattern and "?" not in pattern
