"""Reads .tar.gz archives, within limits, and lets no path leave them."""

import errno
import os
import posixpath
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.core.files import checked_head
from fixturegen.zoo.tree import Folder, is_junk

if TYPE_CHECKING:
    from tarfile import TarFile

_Members = Iterator[tuple[str, IO[bytes]]]
_UNPACK = "Unpack it into the zoo yourself, or add a [[skip]] rule"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def member_names(path: str) -> list[str]:
    with _opened(path) as members:
        return [name for name, _ in members]


def files_named(path: str, file: str, limit: int) -> dict[str, bytes]:
    """The first `limit` bytes of each file of this name, in any folder."""
    with _opened(path) as members:
        return {n: data.read(limit) for n, data in members if posixpath.basename(n) == file}


def as_folder(names: list[str]) -> Folder:
    root = Folder()
    for name in sorted(set(names)):
        *parents, file = name.split("/")
        folder = root
        for parent in parents:
            folder = folder.folders.setdefault(parent, Folder())
        folder.files.append(file)
    return root


def unpack(path: str, inner_folder: str, destination: str) -> None:
    """Copy out the files below `inner_folder`. Only plain files are made, never links."""
    with _opened(path) as members:
        for name, content in members:
            if name.startswith(f"{inner_folder}/") or not inner_folder:
                target = os.path.join(destination, name)
                os.makedirs(os.path.dirname(target), exist_ok=True)
                with open(target, "wb") as file:
                    shutil.copyfileobj(content, file, 2**20)


@contextmanager
def _opened(path: str) -> Iterator[_Members]:
    """A sign of damage inside the block becomes a Fault on the archive."""
    import tarfile  # late, as few zoos hold an archive

    checked_head(path)
    try:
        with tarfile.open(path) as archive:
            yield _checked(path, archive)
            # Only reading to the end makes gzip check its checksum.
            if archive.fileobj and len(archive.fileobj.read(2**24)) == 2**24:
                raise tarfile.ReadError("data follows its end")
    except (tarfile.TarError, EOFError, zlib.error, OSError, KeyError, RecursionError) as error:
        if getattr(error, "errno", None) in _NO_ROOM:
            raise
        problem = f"{path} cannot be unpacked: {error}"
        raise Fault("invalid-archive", problem, "Download it again") from error


def _checked(path: str, archive: "TarFile") -> _Members:
    sizes: dict[str, int] = {}
    total = 0
    for count, member in enumerate(archive, 1):
        name = posixpath.normpath(member.name.replace("\\", "/"))
        parts = name.split("/")
        beside = posixpath.dirname(name) if member.issym() else ""
        target = posixpath.normpath(posixpath.join(beside, member.linkname))
        if any(_leaves(each) for each in (name, target)) or len(parts) > limits.FOLDER_DEPTH:
            problem = f'{path} holds "{member.name}", which leads out of the archive or too deep'
            raise Fault("unsafe-archive", problem, "Pack it again with plain relative paths")
        is_link = member.issym() or member.islnk()
        sizes[name] = sizes.get(target, 0) if is_link else member.size
        total += sizes[name]
        if total > limits.ARCHIVE_BYTES or count > limits.ARCHIVE_MEMBERS:
            problem = f"{path} unpacks to over 8 GiB, or to over {limits.ARCHIVE_MEMBERS:,} files"
            raise Fault("too-large", problem, _UNPACK)
        if member.isdir() or any(map(is_junk, parts)):
            continue
        content = archive.extractfile(member) if not is_link or target in sizes else None
        if content is None:
            raise Fault("unsafe-archive", f'{path}: "{name}" is not a plain file', _UNPACK)
        yield name, content


def _leaves(name: str) -> bool:
    return name.startswith("/") or name.split("/")[0] == ".." or name[1:2] == ":"
