"""What OUT remembers: the zoos that it was built from, with their configs and settings."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.files import head_of, is_stand_in
from fixturegen.core.limits import CONFIG_BYTES
from fixturegen.core.structs import replace
from fixturegen.store import manifest

FILE_NAME = ".fixturegen.json"
NAMED_BY_RULE = "config:"
"""Marks a source whose path starts at the config's folder."""
_LOCAL_FILE = ".fixturegen/origins.json"
"""The same with the paths that hold on this machine only, where Git does not see them."""
_PATHS = ("zoo", "config", "found_config")
_ZOO_CONFIG = "fixturegen.toml"


class Origin(Struct, frozen=True):
    """Its paths start at OUT, so that they hold in every checkout."""

    zoo: str | None = None
    """None if it is not known, as in a tree of an earlier release."""
    config: str | None = None
    """What --config named."""
    found_config: str | None = None
    """The config of the working folder, where neither that nor the zoo gave one."""
    settings: dict[str, list[str] | bool] = {}
    """By their keys in [build]."""


class _Document(Struct):
    zoos: list[Origin]


def read_origins(out: str) -> list[Origin]:
    """A manifest's `zoo` is a place in this list."""
    shared = _read(os.path.join(out, FILE_NAME))
    with suppress(UsageError):
        if shared and _portable(local := _read(os.path.join(out, _LOCAL_FILE))) == shared:
            return local
    return shared


def _read(path: str) -> list[Origin]:
    if (data := head_of(path, CONFIG_BYTES)) is None or is_stand_in(path):
        return []
    try:
        origins = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_Document).zoos
        if any("\0" in f"{each.zoo}{each.config}{each.found_config}" for each in origins):
            raise ValueError("a path holds a NUL")
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        remedy = "Mend it, or delete it and build again"
        raise UsageError("invalid-config", f"{path} is damaged: {error}", remedy) from error
    return origins


def _portable(origins: list[Origin]) -> list[Origin]:
    return [
        replace(each, **{key: None for key in _PATHS if os.path.isabs(getattr(each, key) or "")})
        for each in origins
    ]


def origin_files(origins: list[Origin]) -> dict[str, bytes]:
    """By their paths in OUT."""
    files = {_LOCAL_FILE: origins, FILE_NAME: _portable(origins)}
    return {
        name: msgspec.json.format(msgspec.json.encode(_Document(each), order="sorted")) + b"\n"
        for name, each in files.items()
    }


def stored_path(out: str, path: str) -> str | None:
    """From OUT, unless only the root holds both. None for a name that is not UTF-8."""
    above, name = os.path.split(os.path.abspath(path))  # a link to the zoo may be bent elsewhere
    place, start = Path(os.path.realpath(above), name), Path(os.path.realpath(out))
    near = place.parts[:2] == start.parts[:2]
    way = Path(os.path.relpath(place, start) if near else place).as_posix()
    return None if re.search("[\ud800-\udfff]", way) else way


def existing_path(out: str, stored: str | None) -> str | None:
    """Where a stored path leads from the working folder, if anything is there."""
    path = stored and os.path.normpath(os.path.join(os.path.realpath(out), stored))
    if not path or not os.path.exists(path):
        return None
    return os.path.relpath(path) if Path(path).is_relative_to(os.getcwd()) else path


def config_of(folder: str | os.PathLike[str]) -> str | None:
    """The config file of the zoo behind a tree, or behind a model's or a case's folder in one."""
    start, number = Path(os.path.realpath(folder)), None
    for place in (start, *start.parents):
        if origins := read_origins(out := str(place)):
            meant = origins if number is None else origins[number : number + 1]
            return next(filter(None, (_config(out, origin) for origin in meant)), None)
        if number is None and os.path.isfile(path := place / manifest.FILE_NAME):
            with suppress(Fault, UsageError):
                own = manifest.read_manifest(str(path))
                if own.maker != "build":
                    return None
                number = own.zoo
    return None


def _config(out: str, origin: Origin) -> str | None:
    if given := existing_path(out, origin.config):
        return given
    if zoo := existing_path(out, origin.zoo):
        folder = zoo if os.path.isdir(zoo) else os.path.dirname(zoo)
        with suppress(OSError):
            if names := [name for name in os.listdir(folder or ".") if name.lower() == _ZOO_CONFIG]:
                return os.path.join(folder, max(names))
    return existing_path(out, origin.found_config)
