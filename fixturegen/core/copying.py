"""`copy.replace`, which Python has only from 3.13.

Values are Structs or dataclasses, and mypy cannot tell when one gets the other's `replace`.
"""

import dataclasses
from typing import Any, TypeVar

Value = TypeVar("Value")


def replace(value: Value, /, **changes: Any) -> Value:
    copier: Any = getattr(type(value), "__replace__", dataclasses.replace)  # noqa: TID251
    changed: Value = copier(value, **changes)
    return changed
