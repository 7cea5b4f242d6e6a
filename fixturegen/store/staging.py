"""Writes one model's files out of sight, hashing them on the way."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import xxhash

from fixturegen.core.errors import EnvironmentFault
from fixturegen.core.tensor import Buffer


@contextmanager
def writing(place: str) -> Iterator[None]:
    """Blame the machine, not a model, for what goes wrong with OUT."""
    try:
        yield
    except OSError as error:
        raise EnvironmentFault(
            "cannot-write",
            f"cannot write {error.filename2 or error.filename or place}: {error.strerror or error}",
            "Make room on the disk, or clear the way, and run again: no file was left half written",
        ) from error


class Stage:
    def __init__(self, staging: str) -> None:
        # Unique, as a cluster may run a job a second time.
        self.path = os.path.join(staging, os.urandom(8).hex())
        self._folders: set[str] = set()

    def write(self, name: str, content: Iterable[Buffer]) -> str:
        """Write a file and give its hash."""
        path = os.path.join(self.path, name)
        digest = xxhash.xxh3_128()
        with writing(path):
            if (folder := os.path.dirname(path)) not in self._folders:
                os.makedirs(folder, exist_ok=True)
                self._folders.add(folder)
            with open(path, "wb", buffering=2**16) as file:
                for chunk in content:
                    digest.update(chunk)
                    file.write(chunk)
        return digest.hexdigest()

    def discard(self, folder: str = "") -> None:
        shutil.rmtree(os.path.join(self.path, folder), ignore_errors=True)
        self._folders.clear()
