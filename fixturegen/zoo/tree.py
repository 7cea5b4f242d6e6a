"""A listing of a folder or an archive, without litter."""

import os
import sys
from collections import Counter
from operator import attrgetter

from msgspec import Struct

from fixturegen.core import limits
from fixturegen.core.errors import Fault, unreadable


class Folder(Struct):
    files: list[str] = []
    folders: dict[str, "Folder"] = {}
    fault: Fault | None = None
    """Why it could not be listed."""


def is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def list_folder(path: str, depth: int | None = None) -> Folder:
    """List what is below `path`, following links, down to `depth` levels of subfolders."""
    # Only a link can lead to a folder twice, but Windows has kinds that do not show.
    return _list(path, (), Counter(), depth, linked=sys.platform == "win32")


def _identity(path: str) -> object:
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _list(
    path: str, above: tuple[str, ...], visits: Counter[object], depth: int | None, linked: bool
) -> Folder:
    folder = Folder()
    try:
        if linked:
            visits[identity := _identity(path)] += 1
            if visits[identity] > limits.FOLDER_VISITS or identity in map(_identity, above):
                problem = f"{path} is a symlink loop: it leads to a folder that was entered before"
                return Folder(fault=Fault("symlink-loop", problem, "Remove the link"))
        if len(above) > limits.FOLDER_DEPTH:
            problem = f"{path} is nested more than {limits.FOLDER_DEPTH} folders deep"
            return Folder(fault=Fault("too-deep", problem, "Move it up, or give a deeper ZOO"))
        with os.scandir(path) as listing:
            entries = sorted(listing, key=attrgetter("name"))
    except OSError as error:
        return Folder(fault=unreadable(path, error))
    for entry in entries:
        if is_junk(entry.name):
            continue
        try:
            if entry.is_symlink() and "." not in entry.name:
                entry.stat()  # a dangling link may stand for a folder of models
            is_folder = entry.is_dir()
        except OSError as error:
            folder.folders[entry.name] = Folder(fault=unreadable(entry.path, error))
            continue
        if not is_folder:
            folder.files.append(entry.name)
        elif depth is None or len(above) < depth:
            by_link = linked or entry.is_symlink()
            folder.folders[entry.name] = _list(entry.path, (*above, path), visits, depth, by_link)
    return folder
