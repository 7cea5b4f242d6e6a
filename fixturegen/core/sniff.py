"""Recognises files that are not what their name says."""

from fixturegen.core.errors import Fault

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
    if is_lfs_pointer(head):
        raise not_fetched(path, "in the zoo")


def is_lfs_pointer(head: bytes) -> bool:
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
