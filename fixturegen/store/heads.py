"""What a file's first bytes tell: whether it is there, and whether it is the real thing."""

import os
from contextlib import suppress
from pathlib import Path

from fixturegen.core import sniff
from fixturegen.core.errors import Fault, unreadable

_SEARCHED_BYTES = 2**24


def checked_head(path: str) -> bytes:
    """Raise a Fault for a file that is unreadable, empty or a Git LFS pointer."""
    try:
        with open(path, "rb") as file:
            head = file.read(sniff.HEAD_BYTES)
    except OSError as error:
        raise unreadable(path, error) from error
    sniff.require_content(path, head)
    return head


def head_of(path: str | Path, size: int = sniff.HEAD_BYTES) -> bytes | None:
    with suppress(OSError):
        if os.path.isfile(path):  # reading a pipe would hang
            with open(path, "rb") as file:
                return file.read(size)
    return None


def is_lfs_pointer(path: str | Path) -> bool:
    return sniff.is_lfs_pointer(head_of(path) or b"")


def is_stand_in(path: str) -> bool:
    """Whether it is empty or a Git LFS pointer, and so says nothing of the real content."""
    return head_of(path) == b"" or is_lfs_pointer(path)


def holds_secret(path: str) -> bool:
    from fixturegen.core.secrets import is_secret_file  # late, as few builds copy

    return is_secret_file(os.path.basename(path), head_of(path, _SEARCHED_BYTES) or b"")


def lfs_fault(path: str | Path) -> Fault | None:
    """For a file of a built tree."""
    return sniff.not_fetched(path, "where the fixtures are") if is_lfs_pointer(path) else None
