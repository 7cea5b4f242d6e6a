"""Finds the bytes of a TensorProto that keeps them in another file."""

import os
import posixpath
from typing import Any

from fixturegen.core import files as file_kinds
from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.tensor import FileSpan

EXTERNAL = 1


def location(proto: Any) -> str:
    """The data's file, relative to the folder of the file that holds `proto`."""
    entries = {entry.key: entry.value for entry in proto.external_data}
    given = entries.get("location", "")
    if not isinstance(given, str) or not given or "\0" in given:
        raise ValueError("a tensor has external data but no usable location")
    path = posixpath.normpath(given.replace("\\", "/"))
    if path.startswith("/") or path.split("/")[0] == ".." or os.path.splitdrive(path)[0]:
        raise ValueError(f'its external data "{given}" lies outside its folder')
    return path


def locate(proto: Any, owner: str, size: int) -> FileSpan:
    """Where the `size` bytes of a tensor from the file `owner` are, once they prove to be there."""
    # `owner` may be a link, as in the Hugging Face cache: the data lies beside the link.
    path = os.path.join(os.path.dirname(owner), location(proto))
    entries = {entry.key: entry.value for entry in proto.external_data}
    offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or size
    if offset < 0 or length != size:
        raise ValueError(f'"{proto.name}" needs {size} bytes, but names {length} at {offset}')
    if not os.path.isfile(path):
        raise Fault(
            "missing-external-data",
            f"{owner} keeps data in {path}, which is missing",
            "Copy that file along with it",
        )
    try:
        with open(path, "rb") as file:
            head, available = file.read(file_kinds.HEAD_BYTES), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise unreadable(path, error) from error
    if size:
        file_kinds.require_content(path, head)
    if offset + size > available:
        raise Fault(
            "short-external-data",
            f"{path} has {available:,} bytes, but {owner} needs {offset + size:,}",
            "It is cut off or belongs to another version: copy it again",
        )
    return FileSpan(path, offset, size)
