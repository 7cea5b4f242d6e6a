"""Reads a large model's bytes, but leaves out the values of its large weights."""

from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from fixturegen.tensors import wire
from fixturegen.tensors.messages import parse
from fixturegen.tensors.tensorproto import RAW_DATA, require_size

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
        data, tensor = self._tensor(start, end)
        self.hollow.add(tensor.name)
        return data

    def _node(self, start: int, end: int) -> bytes:
        emptied = []

        def attribute(start: int, end: int) -> bytes:
            return self.thinned(start, end, {_ATTRIBUTE_TENSOR: tensor})

        def tensor(start: int, end: int) -> bytes:
            emptied.append(self._tensor(start, end)[0])
            return emptied[-1]

        data = self.thinned(start, end, {_NODE_ATTRIBUTE: attribute})
        if not emptied:
            return data
        node = parse("onnx.NodeProto", data)
        form = node.domain, node.op_type, len(node.output), [a.name for a in node.attribute]
        if form != ("", "Constant", 1, ["value"]):
            return wire.read(self.file, start, end)
        self.hollow.add(node.output[0])
        return data

    def _tensor(self, start: int, end: int) -> tuple[bytes, Any]:
        values, data = wire.split(self.file, start, end, _VALUES)
        tensor = parse("onnx.TensorProto", data)
        if raw := [field for field in values if field.number == RAW_DATA]:
            require_size(tensor, raw[-1].end - raw[-1].start)
        return data, tensor
