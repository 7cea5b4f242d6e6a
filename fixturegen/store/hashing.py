"""Hashes of files, with a cache that saves reading a file whose metadata has not changed."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import xxhash

from fixturegen.core.errors import Fault, unreadable

Stamp = tuple[int, int, int, int]
Entries = dict[str, tuple[Stamp, str]]

_CHUNK = 2**18
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)
# A file this young could change again without its times moving on a coarse clock.
_SETTLING_NS = 2 * 10**9


def stamp_of(path: str) -> Stamp:
    """What changes when a file does. ctime catches an edit that restores mtime."""
    try:
        status = os.stat(path)
    except OSError as error:
        raise unreadable(path, error) from error
    if not stat.S_ISREG(status.st_mode):  # reading a pipe would hang
        raise Fault("unreadable", f"{path} is not a regular file", "Replace it with one")
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _hash_file(path: str, size: int) -> str:
    digest = xxhash.xxh3_128()
    try:
        file = os.open(path, _READ)
        try:
            while chunk := os.read(file, min(size + 1, _CHUNK)):  # a large buffer takes time
                digest.update(chunk)
        finally:
            os.close(file)
    except OSError as error:
        raise unreadable(path, error) from error
    return digest.hexdigest()


class StatCache:
    def __init__(self, stored: Entries | None = None) -> None:
        self._stored = stored or {}
        self._computed: Entries = {}
        self.settled: Entries = {}
        """The entries of this run that a later one may trust."""

    @classmethod
    def read(cls, path: str) -> "StatCache":
        with suppress(OSError, ValueError, msgspec.DecodeError), open(path, "rb") as file:
            return cls(msgspec.msgpack.decode(file.read(), type=Entries))
        return cls()

    def hash(self, path: str, stamp: Stamp | None = None) -> str:
        """`stamp` is for a caller that has taken one already."""
        stamp = stamp or stamp_of(path)
        return self._recall(path, stamp) or self._compute(path, stamp, _hash_file, path, stamp[0])

    def listing(self, path: str, lister: Callable[[str], list[str]]) -> list[str]:
        key, stamp = f"\0{path}", stamp_of(path)
        joined = self._recall(key, stamp) or self._compute(
            key, stamp, lambda: "\0".join(lister(path))
        )
        return joined.split("\0") if joined else []

    def _recall(self, key: str, stamp: Stamp) -> str | None:
        if (entry := self._stored.get(key)) and entry[0] == stamp:
            self.settled[key] = entry
            return entry[1]
        return entry[1] if (entry := self._computed.get(key)) and entry[0] == stamp else None

    def _compute(self, key: str, stamp: Stamp, compute: Callable[..., str], *given: object) -> str:
        settled = time.time_ns() - max(stamp[1], stamp[2]) > _SETTLING_NS
        entry = self._computed[key] = stamp, compute(*given)
        if settled:
            self.settled[key] = entry
        return entry[1]

    def dump(self, keep_unseen: bool) -> bytes | None:
        """The cache's new content, or None if the stored one will do."""
        entries = self._stored | self.settled if keep_unseen else self.settled
        with suppress(UnicodeEncodeError):  # a path that is not UTF-8
            return None if entries == self._stored else msgspec.msgpack.encode(entries)
        return None
