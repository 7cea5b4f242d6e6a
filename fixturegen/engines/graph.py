"""Reads a model's graph without its large weights, and checks that the model is whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from fixturegen.core.elements import BY_CODE, STRING
from fixturegen.core.signature import Dim, Port, Signature
from fixturegen.tensors import external, wire
from fixturegen.tensors.messages import parse
from fixturegen.tensors.spans import open_message
from fixturegen.tensors.tensorproto import RAW_DATA, checked_shape

_GRAPH, _INITIALIZER = 7, 5
_VALUE_FIELDS = frozenset({4, 5, 6, 7, 9, 10, 11})
_LARGE_WEIGHT = 1024
_SMALL_MODEL = 2**16


@dataclass(frozen=True)
class Graph:
    path: str
    model: Any
    """The ModelProto, in which the `hollow` initializers have type and dims only."""
    hollow: frozenset[str]
    signature: Signature
    weight_files: tuple[str, ...]
    """External data, relative to the model's folder."""


def load_graph(path: str) -> Graph:
    with open_message(path, "a valid ONNX model", "invalid-model") as (file, size):
        hollow: set[str] = set()
        data = wire.read(file, 0, size) if size < _SMALL_MODEL else _skim(file, size, hollow)
        model = parse("onnx.ModelProto", data)
        _require_whole(model)
        weight_files = set()
        for tensor in stored_tensors(model):
            if tensor.data_location == external.EXTERNAL:
                external.locate(tensor, path, byte_size(tensor))
                weight_files.add(external.location(tensor))
            elif tensor.HasField("raw_data"):
                _require_size(tensor, len(tensor.raw_data))
        signature = _signature(model.graph)
    return Graph(path, model, frozenset(hollow), signature, tuple(sorted(weight_files)))


def byte_size(tensor: Any) -> int:
    if tensor.data_type not in BY_CODE:
        raise ValueError(f'weight "{tensor.name}" has the unknown type {tensor.data_type}')
    return BY_CODE[tensor.data_type].byte_size(math.prod(checked_shape(tensor.dims)))


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def stored_tensors(model: Any) -> Iterator[Any]:
    """Every TensorProto in a model: initializers and attributes, in subgraphs and functions too."""
    for body in (model.graph, *model.functions):
        yield from _tensors_in(body)


def _tensors_in(body: Any) -> Iterator[Any]:
    yield from getattr(body, "initializer", ())
    sparse = list(getattr(body, "sparse_initializer", ()))
    for node in body.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
            sparse += attribute.sparse_tensors
        for subgraph in subgraphs(node):
            yield from _tensors_in(subgraph)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _skim(file: BinaryIO, size: int, hollow: set[str]) -> bytes:
    """The model's bytes without the values of large initializers, whose names go in `hollow`."""
    model = bytearray()
    for outer in wire.fields(file, 0, size):
        if (outer.number, outer.kind) != (_GRAPH, wire.BYTES):
            model += wire.read(file, outer.tag, outer.end)
            continue
        graph = bytearray()
        for field in wire.fields(file, outer.start, outer.end):
            if field.number == _INITIALIZER and field.end - field.start >= _LARGE_WEIGHT:
                graph += wire.delimited(_INITIALIZER, _without_values(file, field, hollow))
            else:
                graph += wire.read(file, field.tag, field.end)
        model += wire.delimited(_GRAPH, bytes(graph))
    return bytes(model)


def _without_values(file: BinaryIO, weight: wire.Field, hollow: set[str]) -> bytes:
    kept, raw_size = bytearray(), None
    for field in wire.fields(file, weight.start, weight.end):
        if field.number not in _VALUE_FIELDS:
            kept += wire.read(file, field.tag, field.end)
        elif field.number == RAW_DATA:
            raw_size = field.end - field.start
    tensor = parse("onnx.TensorProto", bytes(kept))
    if raw_size is not None:
        _require_size(tensor, raw_size)
    hollow.add(tensor.name)
    return bytes(kept)


def _require_size(tensor: Any, held: int) -> None:
    if tensor.data_type != STRING.code and held != (needed := byte_size(tensor)):
        raise ValueError(f'weight "{tensor.name}" needs {needed} bytes, but has {held}')


def _weight_names(graph: Any) -> set[str]:
    sparse = {tensor.values.name for tensor in graph.sparse_initializer}
    return sparse | {tensor.name for tensor in graph.initializer}


def _require_whole(model: Any) -> None:
    """Catch damage that an engine would not reach, had it to stop at an operator that it lacks."""
    graph = model.graph
    if not graph.output:
        raise ValueError("it has no graph with outputs, so it is cut off or another kind of file")
    if not model.opset_import and model.ir_version >= 3:
        raise ValueError("it names no opset, so it is probably cut off")
    defined = {"", *_weight_names(graph), *(value.name for value in graph.input)}
    used = {value.name for value in graph.output}
    for node in graph.node:
        defined.update(node.output)
        used.update(node.input)
    if undefined := used - defined:
        raise ValueError(f'its graph uses "{min(map(str, undefined))}", which nothing produces')


def _signature(graph: Any) -> Signature:
    weights = _weight_names(graph)
    inputs = [_port(value) for value in graph.input]
    return Signature(
        tuple(port for port in inputs if port.name not in weights),
        tuple(_port(value) for value in graph.output),
        tuple(port for port in inputs if port.name in weights),
    )


def _port(value: Any) -> Port:
    if not isinstance(value.name, str):
        raise ValueError("the name of an input or output is not UTF-8")
    kind = (value.type.WhichOneof("value") or "tensor_type").removesuffix("_type")
    if kind != "tensor":
        return Port(value.name, None, None, kind)
    declared = value.type.tensor_type
    if declared.elem_type and declared.elem_type not in BY_CODE:
        raise ValueError(f'"{value.name}" has the unknown element type {declared.elem_type}')
    return Port(
        value.name,
        BY_CODE[declared.elem_type].name if declared.elem_type else None,
        tuple(map(_dim, declared.shape.dim)) if declared.HasField("shape") else None,
    )


def _dim(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param if isinstance(dim.dim_param, str) and dim.dim_param else None
