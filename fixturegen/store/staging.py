"""Writes one model's files out of sight, hashing them on the way."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

import xxhash

from fixturegen.core.errors import EnvironmentFault
from fixturegen.core.tensor import Buffer

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)
_THREADS = 4


def _cannot_write(place: str, error: OSError) -> EnvironmentFault:
    return EnvironmentFault(
        "cannot-write",
        f"cannot write {error.filename2 or error.filename or place}: {error.strerror or error}",
        "Make room on the disk, or clear the way, and run again: no file was left half written",
    )


@contextmanager
def writing(place: str) -> Iterator[None]:
    """Blame the machine, not a model, for what goes wrong with OUT."""
    try:
        yield
    except OSError as error:
        raise _cannot_write(place, error) from error


class Stage:
    def __init__(self, staging: str) -> None:
        # Unique, as a cluster may run a job a second time.
        self.path = os.path.join(staging, os.urandom(8).hex())
        self._folders: set[str] = set()

    def write(self, name: str, content: Iterable[Buffer]) -> str:
        """Write a file and give its hash."""
        path = f"{self.path}/{name}"
        digest = xxhash.xxh3_128()
        try:
            self._make_folder(name.rpartition("/")[0])
            # Without Python's file objects, which cost more than writing a small file does.
            file = os.open(path, _CREATE, 0o666)
            try:
                for chunk in filter(None, content):
                    digest.update(chunk)
                    while (written := os.write(file, chunk)) < len(chunk):
                        chunk = chunk[written:]
            finally:
                os.close(file)
        except OSError as error:
            raise _cannot_write(path, error) from error
        return digest.hexdigest()

    def write_together(self, files: Mapping[str, Iterable[Buffer]]) -> list[str]:
        """Write large files at once. Reading, base64, hashing and writing all let threads run."""
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_THREADS) as threads:
            return list(threads.map(self.write, files, files.values()))

    def _make_folder(self, name: str) -> None:
        if name not in self._folders:
            if name:
                self._make_folder(name.rpartition("/")[0])
            with suppress(FileExistsError):  # another thread was first
                os.mkdir(f"{self.path}/{name}")
            self._folders.add(name)

    def discard(self, case: str) -> None:
        shutil.rmtree(f"{self.path}/{case}", ignore_errors=True)
        self._folders = {name for name in self._folders if name.partition("/")[0] != case}
