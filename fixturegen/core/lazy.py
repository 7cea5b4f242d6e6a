"""Heavy modules that only some runs need. Import the real one under TYPE_CHECKING."""

from importlib import import_module
from typing import Any


class _Module:
    # Not importlib's LazyLoader, which before Python 3.12 shows other threads a half-run module.
    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self.__name), attribute)


def lazy(name: str) -> Any:
    """Stands for the module, and imports it when a name in it is first used."""
    return _Module(name)
