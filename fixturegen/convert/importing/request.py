"""What the user asks of an import."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from fixturegen.core import limits
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.tensor import BY_NAME

T = TypeVar("T")
PerInput = tuple[tuple[str | None, T], ...]
"""The values of a repeatable flag, each with the input that it names, if any."""
Preset = Literal["imagenet", "caffe"]

TYPES = [t.name for t in BY_NAME.values() if t.native and t.kind not in ("string", "complex")]


@dataclass(frozen=True)
class ImportOptions:
    shapes: PerInput[tuple[int, ...]] = ()
    types: PerInput[str] = ()
    files: PerInput[str] = ()
    dynamic: PerInput[tuple[int, str | None]] = ()
    """An axis and its label."""
    preset: Preset | None = None
    opset: int | None = None

    @property
    def named(self) -> list[str]:
        flags = (*self.shapes, *self.types, *self.files, *self.dynamic)
        return list(dict.fromkeys(name for name, _ in flags if name is not None))

    @property
    def unnamed(self) -> int:
        """How many inputs the flags reach by position."""
        groups = (self.shapes, self.types, self.files)
        return max(sum(name is None for name, _ in flags) for flags in groups)


def invalid(problem: str, remedy: str) -> UsageError:
    return UsageError("invalid-input", problem, remedy)


def _split(text: str) -> tuple[str | None, str]:
    name, _, value = text.rpartition("=")
    return name or None, value


def parse_shape(text: str) -> tuple[str | None, tuple[int, ...]]:
    name, value = _split(text)
    sizes = [size.strip() for size in re.split("[,x]", value)] if value else []
    if len(sizes) > limits.RANK or not all(re.fullmatch("[1-9][0-9]{0,11}", s) for s in sizes):
        remedy = "Write sizes from 1, such as data=1,3,224,224. --dynamic frees an axis"
        raise invalid(f"--shape {text} is no shape", remedy)
    return name, tuple(map(int, sizes))


def parse_type(text: str) -> tuple[str | None, str]:
    name, value = _split(text)
    if value not in TYPES:
        raise invalid(f"--type {text} names no type that can be imported", suggestion(value, TYPES))
    return name, value


def parse_dynamic(text: str) -> tuple[str | None, tuple[int, str | None]]:
    name, value = _split(text)
    if not (found := re.fullmatch(r"([0-9]{1,2})(?::([A-Za-z_]\w*))?", value)):
        raise invalid(f"--dynamic {text} names no axis", "Write 0, data=0 or ids=1:sequence")
    return name, (int(found[1]), found[2])


def parse_file(text: str) -> tuple[str | None, str]:
    name, equals, path = text.partition("=")
    if not equals or os.path.exists(text):
        name, path = "", text
    if not os.path.isfile(path):
        raise invalid(f"--input {text}: {path} is not a file", "Give a photo, a .npy or a .pb")
    return name or None, path


def by_input(flag: str, values: PerInput[T], names: Sequence[str]) -> dict[str, T]:
    """A value without a name goes to the next input that no value names."""
    named = [name for name, _ in values if name is not None]
    free = (name for name in names if name not in named)
    bound = {next(free, None) if name is None else name: value for name, value in values}
    if None in bound or len(bound) < len(values):
        problem = f"{flag} is given more than once for an input; the inputs are {', '.join(names)}"
        raise invalid(problem, f"Give one {flag} NAME=... for each")
    return {name: bound[name] for name in names if name in bound}
