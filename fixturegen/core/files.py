"""What a file's first bytes tell: whether it is there, and whether it is the real thing."""

import os
from contextlib import suppress
from pathlib import Path

from fixturegen.core.errors import Fault, unreadable

HEAD_BYTES = 64
_OTHER_KINDS = {
    b"PK\x03\x04": "a zip archive (.npz, .pt and .pt2 files are)",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x1f\x8b\x08": "a gzip archive",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"\x89HDF": "an HDF5 file",
    b"<!doctype": "a web page, probably from a failed download",
    b"<html": "a web page, probably from a failed download",
}


def _text(head: bytes) -> bytes:
    return head[:HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip().lower()


def require_content(path: object, head: bytes) -> None:
    """Refuse an empty file or a Git LFS pointer, given a file's first bytes."""
    if not head:
        raise Fault("empty-file", f"{path} is empty", "Copy or record it again")
    if starts_lfs_pointer(head):
        raise not_fetched(path, "in the zoo")


def starts_lfs_pointer(head: bytes) -> bool:
    return _text(head).startswith(b"version https://git-lfs.")


def not_fetched(path: object, where: str) -> Fault:
    problem = f"{path} is a Git LFS pointer, not the file that it stands for"
    return Fault("lfs-pointer", problem, f"Run `git lfs pull` {where}")


def other_kind(head: bytes) -> str | None:
    """What a file that failed to parse seems to be instead."""
    text = _text(head)
    if text.startswith(b"{"):
        return "JSON text"
    return next(
        (kind for magic, kind in _OTHER_KINDS.items() if text.startswith(magic.lower())), None
    )


_SEARCHED_BYTES = 2**24


def checked_head(path: str) -> bytes:
    """Raise a Fault for a file that is unreadable, empty or a Git LFS pointer."""
    try:
        with open(path, "rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError as error:
        raise unreadable(path, error) from error
    require_content(path, head)
    return head


def head_of(path: str | Path, size: int = HEAD_BYTES) -> bytes | None:
    with suppress(OSError):
        if os.path.isfile(path):  # reading a pipe would hang
            with open(path, "rb") as file:
                return file.read(size)
    return None


def is_lfs_pointer(path: str | Path) -> bool:
    return starts_lfs_pointer(head_of(path) or b"")


def is_stand_in(path: str) -> bool:
    """Whether it is empty or a Git LFS pointer, and so says nothing of the real content."""
    return head_of(path) == b"" or is_lfs_pointer(path)


def holds_secret(path: str) -> bool:
    from fixturegen.core.secrets import is_secret_file  # late, as few builds copy

    return is_secret_file(os.path.basename(path), head_of(path, _SEARCHED_BYTES) or b"")


def lfs_fault(path: str | Path) -> Fault | None:
    """For a file of a built tree."""
    return not_fetched(path, "where the fixtures are") if is_lfs_pointer(path) else None
