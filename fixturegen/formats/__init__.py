"""Cases to bytes and back. Each listed module has a `FORMAT`, and is cheap to import."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:  # the command line needs NAMES, and must start fast
    from fixturegen.formats.base import Format

NAMES = (
    "ort",
    "v2",
    "json",
)
DEFAULT = NAMES[0]


def format_named(name: str) -> "Format":
    if name not in NAMES:
        raise ValueError(f'this release knows no format "{name}"')
    return cast("Format", import_module(f"{__name__}.{name}").FORMAT)
