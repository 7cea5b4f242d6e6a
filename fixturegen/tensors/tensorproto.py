"""Reads a TensorProto in any of its storage forms, and checks it against its own dims."""

import io
import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from fixturegen.core import limits
from fixturegen.core.tensor import BY_CODE, STRING, Buffer, ElementType, FileSpan, Tensor, describe
from fixturegen.tensors import external, wire
from fixturegen.tensors.arrays import pack_bits
from fixturegen.tensors.messages import message_class, parse
from fixturegen.tensors.spans import open_message

DIMS, DATA_TYPE, FLOAT_DATA, STRING_DATA, NAME, RAW_DATA, DOUBLE_DATA = 1, 2, 4, 6, 8, 9, 10
# Fields that hold little-endian bytes already, with the wire kinds that they may come in. Taking
# the bytes as they are is fast, and keeps the NaN payloads that a trip through Python floats loses.
_VERBATIM = {
    (RAW_DATA, wire.BYTES): "raw_data",
    (FLOAT_DATA, wire.BYTES): "float_data",
    (FLOAT_DATA, wire.FIXED32): "float_data",
    (DOUBLE_DATA, wire.BYTES): "double_data",
    (DOUBLE_DATA, wire.FIXED64): "double_data",
}
_VALUE_FIELDS = (
    *dict.fromkeys(_VERBATIM.values()),
    *("int32_data", "int64_data", "uint64_data", "string_data"),
)
_ANNOTATIONS = ("doc_string", "data_location", "metadata_props")
_TYPED_FIELD = {
    "float32": "float_data",
    "complex64": "float_data",
    "float64": "double_data",
    "complex128": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
    "string": "string_data",
}
_STREAM_FROM = 2**16


def load_tensor(path: str) -> Tensor:
    """Read a tensor file. The values of a large one stay on disk."""
    with open_message(path, "a valid tensor", "invalid-tensor") as (file, size):
        return _read(file, size, path)


def parse_tensor(data: bytes) -> Tensor:
    """Read a tensor from a message; raise ValueError if it is unsound."""
    return _read(io.BytesIO(data), len(data), None)


def checked_shape(dims: Iterable[int]) -> tuple[int, ...]:
    shape = tuple(dims)
    if len(shape) > limits.RANK:
        raise ValueError(f"it has {len(shape)} axes, and the limit is {limits.RANK}")
    if (shape and min(shape) < 0) or math.prod(filter(None, shape)) >= 2**59:
        raise ValueError(f"its dims {list(shape)} are impossible")
    return shape


def byte_size(tensor: Any) -> int:
    if tensor.data_type not in BY_CODE:
        raise ValueError(f'weight "{tensor.name}" has the unknown type {tensor.data_type}')
    return BY_CODE[tensor.data_type].byte_size(math.prod(checked_shape(tensor.dims)))


def require_size(tensor: Any, held: int) -> None:
    if tensor.data_type != STRING.code and held != (needed := byte_size(tensor)):
        raise ValueError(f'weight "{tensor.name}" needs {needed} bytes, but has {held}')


def _read(stream: BinaryIO, size: int, path: str | None) -> Tensor:
    proto, verbatim = _parsed(stream, size, path)
    given: dict[str, Any] = {field.name: value for field, value in proto.ListFields()}
    given |= verbatim
    element, shape = _type_of(given), checked_shape(given.get("dims", ()))
    count = math.prod(shape)
    used = [name for name in _VALUE_FIELDS if name in given and len(given[name])]
    used += ["external_data"] if given.get("data_location") == external.EXTERNAL else []
    _require_fitting_field(element, used)

    data: Buffer | FileSpan = b""
    if used == ["external_data"]:
        if path is None:
            raise ValueError("it points to external data instead of holding its values")
        data = external.locate(proto, path, element.byte_size(count))
        del given["data_location"]
    elif used and element is not STRING:
        values = given[used[0]]
        data = values if used[0] in _VERBATIM.values() else _narrow(values, element, count)
    strings = tuple(given.get("string_data", ()))
    held, needed, unit = (
        (len(strings), count, "strings")
        if element is STRING
        else (len(data), element.byte_size(count), "bytes")
    )
    if held != needed:
        raise ValueError(
            f"{describe(element.name, shape)} needs {needed} {unit}, but it has {held}"
        )
    return Tensor(element, shape, data, strings, given.get("name"), _annotations(given))


def _parsed(
    stream: BinaryIO, size: int, path: str | None
) -> tuple[Any, dict[str, Buffer | FileSpan]]:
    """The message, and by name the fields that were taken as they are instead."""
    if size < _STREAM_FROM:  # the stock parser is quicker, and wire.py names damage better
        with suppress(ValueError):
            proto = parse("onnx.TensorProto", wire.read(stream, 0, size))
            if not (proto.float_data or proto.double_data):
                return proto, {}
    found, rest = wire.split(stream, 0, size, _VERBATIM)
    parts: dict[str, list[wire.Field]] = {}
    for field in found:
        parts.setdefault(_VERBATIM[field.number, field.kind], []).append(field)
    if "raw_data" in parts:
        del parts["raw_data"][:-1]  # of a repeated scalar field, the last counts
    verbatim = {name: _bytes_of(stream, fields, path) for name, fields in parts.items()}
    return parse("onnx.TensorProto", rest), verbatim


def _type_of(given: dict[str, Any]) -> ElementType:
    if "segment" in given:
        raise ValueError("it is a sequence, a model or one segment of a tensor")
    if (code := given.get("data_type")) not in BY_CODE:
        raise ValueError(
            f"its element type {code} is unknown" if code else "it has no element type"
        )
    texts = [given.get("name", ""), given.get("doc_string", "")]
    for entry in given.get("metadata_props", ()):
        texts += (entry.key, entry.value)
    if bytes in map(type, texts):
        raise ValueError("its name or description is not UTF-8")
    return BY_CODE[code]


def typed_field(element: ElementType) -> str:
    return _TYPED_FIELD.get(element.name, "int32_data")


def _require_fitting_field(element: ElementType, used: list[str]) -> None:
    fitting = [typed_field(element)]
    fitting += [] if element is STRING else ["raw_data", "external_data"]
    if len(used) > 1:
        raise ValueError(f"it has values in both {used[0]} and {used[1]}")
    if used and used[0] not in fitting:
        raise ValueError(f"it is {element.name}, but has its values in {used[0]}")


def _bytes_of(stream: BinaryIO, parts: list[wire.Field], path: str | None) -> Buffer | FileSpan:
    first = parts[0]
    if path and len(parts) == 1 and first.end - first.start >= _STREAM_FROM:
        return FileSpan(path, first.start, first.end - first.start)
    return b"".join(wire.read(stream, part.start, part.end) for part in parts)


def _narrow(values: Any, element: ElementType, count: int) -> bytes:
    """Undo the widening into an integer field. Floats there are bit patterns."""
    wide = np.array(values, np.uint64 if element.name in ("uint32", "uint64") else np.int64)
    # Two- and four-bit types come packed into bytes; six-bit ones come singly.
    bits = 8 if element.bits in (2, 4) else element.bits
    if element.kind == "bool":
        low, high = 0, 1
    elif element.kind == "int" and element.bits >= 8:
        low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    else:  # some writers sign-extend a bit pattern
        low, high = 0 if element.kind == "uint" else -(2 ** (bits - 1)), 2**bits - 1
    if int(wide.min()) < low or int(wide.max()) > high:
        raise ValueError(f"it has values that do not fit {element.name}")
    if bits == 6:
        if len(wide) != count:
            raise ValueError(f"it needs {count} values, but has {len(wide)}")
        return pack_bits(wide.astype(np.uint8), bits)
    return wide.astype(f"<u{bits // 8}").tobytes()


def _annotations(given: dict[str, Any]) -> bytes:
    if given.keys().isdisjoint(_ANNOTATIONS):
        return b""
    kept = message_class("onnx.TensorProto")(**{n: given[n] for n in _ANNOTATIONS if n in given})
    kept.DiscardUnknownFields()
    return bytes(kept.SerializeToString())
