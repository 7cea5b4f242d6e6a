"""Defaults for the values that manifests hold.

Those omit their defaults, so that a new field changes no old manifest and no checksum. The fields
of format 1 were all stored, and say so with `always`.
"""

import dataclasses
from typing import Any, TypeVar

from msgspec import field

Value = TypeVar("Value")


def always(default: Value) -> Value:
    """A default that is stored too, as msgspec cannot recognise a factory's."""
    return field(default_factory=lambda: default)


def replace(value: Value, /, **changes: Any) -> Value:
    copier: Any = getattr(type(value), "__replace__", dataclasses.replace)  # noqa: TID251
    changed: Value = copier(value, **changes)
    return changed
