"""Reads a large model's bytes, but leaves out the values of its large weights."""

import math
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from fixturegen.core.tensor import BY_CODE
from fixturegen.tensors import wire
from fixturegen.tensors.messages import parse
from fixturegen.tensors.tensorproto import RAW_DATA, byte_size, require_size, typed_field

_MODEL_GRAPH, _GRAPH_NODE, _GRAPH_INITIALIZER, _NODE_ATTRIBUTE, _ATTRIBUTE_TENSOR = 7, 1, 5, 5, 5
_VALUES = {(number, kind) for number in (4, 5, 6, 7, 9, 10, 11) for kind in wire.KINDS}
_LARGE = 2**14


def skim(file: BinaryIO, size: int) -> tuple[bytes, frozenset[str]]:
    """The bytes, and the names of the initializers and Constant outputs that lost their values."""
    reader = _Skim(file)
    return reader.thinned(0, size, {_MODEL_GRAPH: reader.graph}), frozenset(reader.hollow)


class _Skim:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.hollow: set[str] = set()

    def thinned(
        self, start: int, end: int, readers: Mapping[int, Callable[[int, int], bytes]]
    ) -> bytes:
        """A message in which each large field of these numbers is what its reader makes of it."""
        kept = []
        for field in wire.fields(self.file, start, end) if end - start >= _LARGE else ():
            if field.end - field.start >= _LARGE and field.number in readers:
                kept.append(wire.read(self.file, start, field.tag))
                value = readers[field.number](field.start, field.end)
                kept.append(wire.delimited(field.number, value))
                start = field.end
            if end - field.end < _LARGE:
                break
        return b"".join([*kept, wire.read(self.file, start, end)])

    def graph(self, start: int, end: int) -> bytes:
        readers = {_GRAPH_NODE: self._node, _GRAPH_INITIALIZER: self._initializer}
        return self.thinned(start, end, readers)

    def _initializer(self, start: int, end: int) -> bytes:
        if (tensor := self._emptied(start, end)) is None:
            return wire.read(self.file, start, end)
        self.hollow.add(tensor.name)
        return bytes(tensor.SerializeToString())

    def _node(self, start: int, end: int) -> bytes:
        emptied = []

        def attribute(start: int, end: int) -> bytes:
            return self.thinned(start, end, {_ATTRIBUTE_TENSOR: tensor})

        def tensor(start: int, end: int) -> bytes:
            emptied.append(found := self._emptied(start, end))
            return b"" if found is None else bytes(found.SerializeToString())

        data = self.thinned(start, end, {_NODE_ATTRIBUTE: attribute})
        if not emptied:
            return data
        node = parse("onnx.NodeProto", data)
        form = node.domain, node.op_type, len(node.output), [a.name for a in node.attribute]
        if form != ("", "Constant", 1, ["value"]) or any(found is None for found in emptied):
            return wire.read(self.file, start, end)
        self.hollow.add(node.output[0])
        return data

    def _emptied(self, start: int, end: int) -> Any:
        """A tensor without its values, or None if an engine must see them to judge it."""
        values, data = wire.split(self.file, start, end, _VALUES)
        tensor = parse("onnx.TensorProto", data)
        if raw := [field for field in values if field.number == RAW_DATA]:
            require_size(tensor, raw[-1].end - raw[-1].start)
        elif not self._fill(values, tensor):
            return None
        return tensor

    def _fill(self, values: list[wire.Field], tensor: Any) -> bool:
        """Whether these are the tensor's typed field, with as many values as its dims promise."""
        size, element = byte_size(tensor), BY_CODE[tensor.data_type]
        name, count = typed_field(element), math.prod(tensor.dims)
        if {field.number for field in values} != {tensor.DESCRIPTOR.fields_by_name[name].number}:
            return False
        if name == "string_data":
            held, needed, unit = len(values), count, "strings"
        elif name in ("float_data", "double_data"):
            held, needed, unit = sum(field.end - field.start for field in values), size, "bytes"
        else:
            held = sum(wire.count_varints(self.file, field.start, field.end) for field in values)
            needed, unit = size if element.bits in (2, 4) else count, "values"  # those come packed
        if held < needed:  # not every release of ONNX's checker notices
            raise ValueError(f'weight "{tensor.name}" needs {needed} {unit}, but has {held}')
        return held == needed
