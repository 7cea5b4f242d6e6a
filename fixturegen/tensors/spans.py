"""Reads tensor bytes that may still lie in a file.

Nothing is memory-mapped: a mapped file that shrinks kills the process.
"""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from fixturegen.core import files as file_kinds
from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Buffer, FileSpan, Tensors

# A multiple of 3, so that the chunks' base64 can be joined, and of every element size.
CHUNK_BYTES = 3 * 2**17
_SMALL_FILE = 2**15


def _shrank(span: FileSpan) -> Fault:
    return Fault("source-changed", f"{span.path} shrank while it was read", "Run the build again")


def chunks(data: Buffer | FileSpan) -> Iterable[Buffer]:
    if isinstance(data, FileSpan):
        return _chunks_in_file(data)
    if len(data) <= CHUNK_BYTES:
        return (data,) if data else ()
    view = memoryview(data)
    return (view[start : start + CHUNK_BYTES] for start in range(0, len(view), CHUNK_BYTES))


def _chunks_in_file(data: FileSpan) -> Iterator[Buffer]:
    try:
        with open(data.path, "rb") as file:
            file.seek(data.offset)
            for left in range(data.length, 0, -CHUNK_BYTES):
                chunk = file.read(min(left, CHUNK_BYTES))
                if len(chunk) < min(left, CHUNK_BYTES):
                    raise _shrank(data)
                yield chunk
    except OSError as error:
        raise unreadable(data.path, error) from error


def whole(data: Buffer | FileSpan) -> Buffer:
    if not isinstance(data, FileSpan):
        return data
    # NumPy asks for huge pages, which halves the time to fill a large buffer.
    buffer = np.empty(data.length, np.uint8).data
    try:
        with open(data.path, "rb") as file:
            file.seek(data.offset)
            if file.readinto(buffer) < data.length:
                raise _shrank(data)
    except OSError as error:
        raise unreadable(data.path, error) from error
    return buffer


def detached(tensors: Tensors) -> Tensors:
    """The tensors with their values as plain bytes, which can be sent to another process."""
    return {name: replace(t, data=bytes(whole(t.data))) for name, t in tensors.items()}


@contextmanager
def open_message(path: str, what: str, code: str) -> Iterator[tuple[BinaryIO, int]]:
    """Open a protobuf file, giving its size too. A ValueError inside becomes a Fault on it."""
    head = b""
    try:
        with open(path, "rb", buffering=0) as file:
            start = file.read(_SMALL_FILE)
            head, size = start[: file_kinds.HEAD_BYTES], os.fstat(file.fileno()).st_size
            file_kinds.require_content(path, head)
            if size > MESSAGE_BYTES:
                raise Fault(
                    "too-large",
                    f"{path} has {size:,} bytes, and a protobuf message must stay under 2 GiB",
                    "Save a model with external weights, and record smaller tensors",
                )
            yield io.BytesIO(start) if len(start) == size else io.BufferedReader(file), size
    except OSError as error:
        raise unreadable(path, error) from error
    except ValueError as error:
        kind = file_kinds.other_kind(head)
        cause = f"it is {kind}" if kind else error
        raise Fault(code, f"{path} is not {what}: {cause}", "Copy or save it again") from error
