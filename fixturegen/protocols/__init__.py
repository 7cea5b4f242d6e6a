"""Cases to bytes and back. Each listed module has a `PROTOCOL`, and is cheap to import."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:  # the command line needs NAMES, and must start fast
    from fixturegen.protocols.base import Protocol

NAMES = (
    "ort",
    "v2",
    "json",
)
DEFAULT = NAMES[0]
SERVICES = ("openai", "openai-chat", "cohere", "huggingface", "tei", "ollama", "mlflow", "own")
"""Those of services/standard.py, which carry items and not tensors."""
KNOWN = (*NAMES, *SERVICES)


@cache
def protocol_named(name: str) -> "Protocol":
    if name in SERVICES:
        return cast("Protocol", import_module(f"{__name__}.services.standard").PROTOCOLS[name])
    if name not in NAMES:
        raise ValueError(f'this release knows no format "{name}"')
    return cast("Protocol", import_module(f"{__name__}.{name}").PROTOCOL)


def case_folder(path: str) -> str:
    """The same, unless it is a format's folder inside a case's."""
    above, _, last = path.rpartition("/")
    return above if last in (protocol_named(name).folder for name in NAMES) else path
