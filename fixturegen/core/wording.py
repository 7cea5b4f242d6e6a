"""Counts and lists, as messages spell them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[Any], most: int, spell: Callable[[Any], str] = str) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(spell, items[:most])) + more


def all_quoted(names: Iterable[str]) -> str:
    return " and ".join(f'"{name}"' for name in names)
