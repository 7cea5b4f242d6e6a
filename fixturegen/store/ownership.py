"""Tells the files in OUT that fixturegen wrote from those that it must leave alone."""

import os
import re
from contextlib import suppress

import msgspec

from fixturegen.core import sniff
from fixturegen.core.errors import Fault
from fixturegen.core.limits import MANIFEST_BYTES
from fixturegen.store.manifest import Manifest


def _head(path: str, size: int) -> bytes | None:
    with suppress(OSError):
        if os.path.isfile(path):  # reading a pipe would hang
            with open(path, "rb") as file:
                return file.read(size)
    return None


def _stands_in(path: str) -> str | None:
    try:
        if (head := _head(path, sniff.HEAD_BYTES)) is not None:
            sniff.require_content(path, head)
    except Fault as fault:
        return fault.code
    return None


def is_placeholder(path: str) -> bool:
    """Whether it is empty or a Git LFS pointer, and so says nothing of the real content."""
    return _stands_in(path) is not None


def is_lfs_pointer(path: str) -> bool:
    return _stands_in(path) == "lfs-pointer"


def maker_of_damaged(path: str) -> str | None:
    """Who wrote a manifest.json that does not parse: "build", "record", "other" or unknown."""
    text = _head(path, MANIFEST_BYTES)
    if text is None:
        return "other"
    if re.search(rb'"(exchanges|served_as)": ', text):
        return "record" if b': "served"' in text else "build"
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        document = msgspec.json.decode(text.decode("utf-8-sig"))
        keys = document if isinstance(document, dict | list) else ()
        if any(key not in Manifest.__struct_fields__ for key in keys):
            return "other"
    return None
