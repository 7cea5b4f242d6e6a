"""Reads .npy and .npz files. Nothing is unpickled, and no header is taken at its word."""

import io
import math
import os
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from fixturegen.core import limits
from fixturegen.core.errors import Fault, suggestion, unreadable
from fixturegen.core.files import checked_head, other_kind
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import BY_NAME, FileSpan, Tensor, describe
from fixturegen.data.batches import require_within
from fixturegen.tensors.arrays import Array, from_array
from fixturegen.tensors.tensorproto import checked_shape, load_tensor

Labelled = list[tuple[str, Tensor]]
"""Tensors, each after what a message should call it."""

_HEADER_BYTES = 2**14  # NumPy refuses a header of more than 10,000
_STREAM_FROM = 2**16
_BY_NAME_INSTEAD = "Save one array per tensor, under the tensor's name: np.savez(path, x=x, y=y)"


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    offset: int
    length: int


def load_array_file(path: str) -> Tensor:
    """Read a .npy file, or else a TensorProto. The values of a large one stay on disk."""
    if not path.lower().endswith(".npy"):
        return load_tensor(path)
    with _opened(path, ".npy", np.lib.format.MAGIC_PREFIX) as file:
        header = _header(file, os.fstat(file.fileno()).st_size, path)
        element = BY_NAME.get(header.dtype.name)
        as_stored = not header.fortran and header.dtype.str[0] != ">"
        if element and as_stored and header.length >= _STREAM_FROM:
            return Tensor(element, header.shape, FileSpan(path, header.offset, header.length))
        return from_array(_values(file, header))


def load_npz(path: str, signature: Signature) -> tuple[Labelled, Labelled]:
    """An archive's inputs and outputs: named, or else unnamed and in graph order."""
    takes = {port.name: port for port in signature.inputs + signature.overridable}
    gives = {port.name: port for port in signature.tensor_outputs}
    ports = gives | takes
    with _opened(path, ".npz", b"PK") as file, zipfile.ZipFile(file) as archive:
        members = _members(archive, path)
        legacy = members.keys() <= {"inputs", "outputs"}
        if not legacy:
            _require_known(list(members), list(takes | gives), path)
        arrays = {key: _array(archive, member, path) for key, member in members.items()}
        # A model may itself call its tensors "inputs" and "outputs".
        fitting = (k in ports and ports[k].takes_shape(a.shape) for k, a in arrays.items())
        if legacy and not all(fitting):
            return (
                _unstacked(arrays.get("inputs"), signature.inputs, _label(path, "inputs")),
                _unstacked(arrays.get("outputs"), list(gives.values()), _label(path, "outputs")),
            )
        named = {
            key: (_label(path, key), replace(from_array(array), name=key))
            for key, array in arrays.items()
        }
    # An input that is passed straight through does not by itself make the outputs recorded.
    recorded = gives if named.keys() - takes.keys() else {}
    return [named[k] for k in takes if k in named], [named[k] for k in recorded if k in named]


def named_arrays(
    path: str, names: Container[str], limit: int
) -> tuple[dict[str, Array], list[str]]:
    """The arrays of an archive that have these names, and its other keys, which stay unread."""
    with _opened(path, ".npz", b"PK") as file, zipfile.ZipFile(file) as archive:
        members = _members(archive, path)
        wanted = {key: member for key, member in members.items() if key in names}
        require_within(path, sum(member.file_size for member in wanted.values()), limit, "bytes")
        arrays = {key: _array(archive, member, path) for key, member in wanted.items()}
    return arrays, [key for key in members if key not in wanted]


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: str) -> Array:
    label = _label(path, member.filename.removesuffix(".npy"))
    with archive.open(member) as stream:
        return _values(stream, _header(stream, member.file_size, label))


def _label(path: str, key: str) -> str:
    return f'{path}["{key}"]'


@contextmanager
def _opened(path: str, suffix: str, magic: bytes) -> Iterator[IO[bytes]]:
    """Open a file. A sign of damage inside the block becomes a Fault on it."""
    head = checked_head(path)
    try:
        if not head.startswith(magic):
            raise ValueError(f"it is {other_kind(head) or 'another kind of file'}")
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        cause = error if isinstance(error, ValueError) else f"it is cut off or damaged ({error})"
        problem = f"{path} is not a valid {suffix} file: {cause}"
        raise Fault("invalid-numpy", problem, "Copy it again, or save it with NumPy") from error


def _members(archive: zipfile.ZipFile, path: str) -> dict[str, zipfile.ZipInfo]:
    members: dict[str, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        key = member.filename.removesuffix(".npy")
        if key in members:
            raise ValueError(f'it holds "{key}" twice')
        # zipfile puts no bound on what the other methods unpack at a time.
        plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
        if not plain or member.flag_bits & 1:
            raise ValueError(f'"{key}" is encrypted, or packed in a way that NumPy does not use')
        members[key] = member
    if not members:
        raise ValueError("it holds no array")
    require_within(path, sum(m.file_size for m in members.values()), limits.MESSAGE_BYTES, "bytes")
    return members


def _require_known(keys: list[str], names: list[str], path: str) -> None:
    unknown = [key for key in keys if key not in names]
    # Beside a stray key, the legacy ones are not the fault.
    for key in sorted(unknown, key=lambda key: key in ("inputs", "outputs"))[:1]:
        raise Fault(
            "unknown-key",
            f'{path} holds "{key}", which is no input or output of the model',
            f'{suggestion(key, names)}\nUse tensor names as keys, or only "inputs" and "outputs"',
        )


def _header(stream: IO[bytes], size: int, label: str) -> _Header:
    """Read a header, and check it against the `size` bytes that there are."""
    head = io.BytesIO(stream.read(_HEADER_BYTES))
    npy = np.lib.format
    major, _ = npy.read_magic(head)
    if major not in (1, 2, 3):
        raise ValueError(f"its format version {major} is unknown")
    read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):  # about files that Python 2 wrote
            dims, fortran, dtype = read(head)
    except (SyntaxError, TypeError, RecursionError, MemoryError, tokenize.TokenError) as error:
        raise ValueError("its header is damaged") from error
    if dtype.hasobject:
        raise Fault(
            "pickled-data",
            f"{label} holds pickled Python objects, and loading those could run any code",
            f"{_BY_NAME_INSTEAD}. Give strings the dtype str, not object",
        )
    if dtype.kind not in "SU" and dtype.name not in BY_NAME:
        raise ValueError(
            f"ONNX has no element type for {dtype}; bfloat16 and float8 need a .pb file"
        )
    shape = checked_shape(map(int, dims))
    needed, held = math.prod(shape) * dtype.itemsize, size - head.tell()
    if not dtype.itemsize:  # any number of these would fit in no bytes
        raise ValueError("its strings have no width")
    if needed != held:
        raise ValueError(f"{describe(dtype.name, shape)} needs {needed} bytes, but it has {held}")
    require_within(label, needed, limits.MESSAGE_BYTES, "bytes")
    return _Header(shape, fortran, dtype, head.tell(), needed)


def _values(stream: IO[bytes], header: _Header) -> Array:
    stream.seek(header.offset)
    data = stream.read(header.length)
    if len(data) < header.length:
        raise ValueError("it is cut off")
    flat = np.frombuffer(data, header.dtype)
    if flat.dtype.kind == "U" and (flat.view(f"{flat.dtype.str[0]}u4") > 0x10FFFF).any():
        raise ValueError("its strings are not Unicode")
    return flat.reshape(header.shape, order="F" if header.fortran else "C")


def _unstacked(array: Array | None, ports: Sequence[Port], label: str) -> Labelled:
    """The tensors under a legacy key, whose first axis may or may not count them."""
    if array is None:
        return []
    ranks = [len(port.shape) for port in ports if port.shape is not None]
    counts = array.shape[:1] == (len(ports),)
    if ranks:
        stacked = array.ndim == ranks[0] + 1
    elif counts and len(ports) == 1:
        raise Fault(
            "ambiguous-npz",
            f"{label} is {describe(array.dtype.name, array.shape)}. Its first axis may count "
            f'tensors or belong to "{ports[0].name}", whose rank the model does not declare',
            _BY_NAME_INSTEAD,
        )
    else:
        stacked = counts or array.shape == (0,)
    # With more entries than tensors, the axis is no count: the binder then shows both shapes.
    if not stacked or len(array) > len(ports):
        return [(label, from_array(array))]
    return [(f"{label}[{index}]", from_array(array[index, ...])) for index in range(len(array))]
