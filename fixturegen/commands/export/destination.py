"""Writes into a folder that may also hold the user's files, such as a tuned config.pbtxt."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import xxhash

from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.limits import MANIFEST_BYTES
from fixturegen.core.tensor import Buffer, FileSpan
from fixturegen.store.hashing import StatCache
from fixturegen.tensors.spans import chunks

Files = Iterable[tuple[str, Iterable[Buffer | FileSpan]]]
"""Each file's path below DEST, and its bytes."""

_RECORD = ".fixturegen-export.json"


class Destination:
    """Replaces or removes a file only while it still has the hash that an export gave it."""

    def __init__(self, root: Path, staging: Path) -> None:
        self._root, self._staging = root, staging
        # By top-level entry, then by path. If it is lost, a changed file is merely a conflict.
        self._record: dict[str, dict[str, str]] = {}
        with suppress(FileNotFoundError, ValueError, RecursionError, msgspec.DecodeError):
            with open(root / _RECORD, "rb") as file:
                data = file.read(MANIFEST_BYTES)
            self._record = msgspec.json.decode(data, type=dict[str, dict[str, str]])

    def write(self, entry: str, files: Files) -> bool:
        """Make these the files of `entry`, all or none. Return whether anything changed."""
        old = self._record.get(entry, {})
        with tempfile.TemporaryDirectory(dir=self._staging) as scratch:
            new, moves, foreign = dict[str, str](), [], set()
            for name, pieces in files:
                staged, path = Path(scratch, str(len(new))), self._root / name
                new[name] = _stage(staged, pieces)
                if not os.path.lexists(path):
                    self._require_folders(name)
                    moves.append((staged, path))
                elif (found := StatCache().hash(str(path)) if path.is_file() else "") != new[name]:
                    if found != old.get(name) or path.is_symlink():
                        raise _conflict(path)
                    moves.append((staged, path))
                elif name not in old:  # equal, but the user's: DEST may be the zoo itself
                    foreign.add(name)
            for staged, path in moves:
                path.parent.mkdir(parents=True, exist_ok=True)
                os.replace(staged, path)
        self._record[entry] = {name: new[name] for name in new.keys() - foreign}
        for name in old.keys() - new.keys():
            self._prune(self._root / name, old[name])
        return bool(moves or old.keys() - new.keys())

    def _require_folders(self, name: str) -> None:
        for parent in Path(name).parents:
            if os.path.lexists(folder := self._root / parent) and not folder.is_dir():
                raise _conflict(folder)

    def _prune(self, path: Path, digest: str) -> None:
        inside = path.is_file() and path.resolve().is_relative_to(self._root.resolve())
        if inside and not path.is_symlink() and StatCache().hash(str(path)) == digest:
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()

    def save(self) -> None:
        if self._record:
            (self._staging / _RECORD).write_bytes(msgspec.json.encode(self._record, order="sorted"))
            os.replace(self._staging / _RECORD, self._root / _RECORD)


@contextmanager
def destination(folder: str) -> Iterator[Destination]:
    try:
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".staging-", dir=folder) as staging:
            opened = Destination(Path(folder), Path(staging))
            try:
                yield opened
            finally:
                opened.save()
    except OSError as error:
        problem = f"cannot write {error.filename or folder}: {error.strerror}"
        remedy = "Free some space, or choose another DEST"
        raise EnvironmentFault("cannot-write", problem, remedy) from error


def _stage(path: Path, pieces: Iterable[Buffer | FileSpan]) -> str:
    digest = xxhash.xxh3_128()
    with open(path, "wb") as file:
        for piece in pieces:
            for chunk in chunks(piece):
                file.write(chunk)
                digest.update(chunk)
    return digest.hexdigest()


def _conflict(path: Path) -> Fault:
    return Fault(
        "export-conflict",
        f"{path} is in the way: it was edited, or no export wrote it",
        "Move or delete it, or choose another DEST",
    )
