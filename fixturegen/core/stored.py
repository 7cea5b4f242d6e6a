"""Values that manifests hold.

A field is stored only where it differs from its default, so a new one changes no old manifest and
no checksum. The fields of format 1 were all stored, and say so with `always`.
"""

from typing import TypeVar

from msgspec import Struct, field

Value = TypeVar("Value")


class Stored(Struct, frozen=True, omit_defaults=True):
    pass


def always(default: Value) -> Value:
    """A default that is stored too, as msgspec cannot recognise a factory's."""
    return field(default_factory=lambda: default)
