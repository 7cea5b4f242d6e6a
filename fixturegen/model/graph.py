"""Reads a model's graph without its large weights, and checks that the model is whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from fixturegen.core.errors import Fault
from fixturegen.core.files import checked_head, other_kind
from fixturegen.core.signature import Dim, Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import BY_CODE
from fixturegen.model.engine import EngineError
from fixturegen.model.skim import skim
from fixturegen.tensors import external
from fixturegen.tensors.messages import parse
from fixturegen.tensors.spans import open_message
from fixturegen.tensors.tensorproto import byte_size, require_size
from fixturegen.zoo.found import is_ort_file

_PLAIN_ATTRIBUTES = frozenset({1, 2, 3, 6, 7, 8})
"""Numbers and strings, and lists of them."""


class Graph(Struct, frozen=True):
    path: str
    model: Any
    """The ModelProto, in which the `hollow` initializers and constants have type and dims only."""
    hollow: frozenset[str]
    signature: Signature
    weight_files: tuple[str, ...]
    """External data, relative to the model's folder."""

    def zipmap_remedy(self, output: str) -> str:
        zipped = any(n.op_type == "ZipMap" and output in n.output for n in self.model.graph.node)
        return "`fixturegen variant MODEL DEST --no-zipmap` makes it a tensor" if zipped else ""


def load_graph(path: str) -> Graph:
    if is_ort_file(path):
        with as_onnx(path) as copy:
            return replace(load_graph(copy), path=path)
    with open_message(path, "a valid ONNX model", "invalid-model") as (file, size):
        data, hollow = skim(file, size)
        model = parse("onnx.ModelProto", data)
        weights = _weight_names(model.graph)
        _require_whole(model, weights)
        weight_files = set()
        for tensor in stored_tensors(model):
            if tensor.data_location == external.EXTERNAL:
                external.locate(tensor, path, byte_size(tensor))
                weight_files.add(external.location(tensor))
            elif tensor.HasField("raw_data"):
                require_size(tensor, len(tensor.raw_data))
        signature = _signature(model.graph, weights)
    return Graph(path, model, hollow, signature, tuple(sorted(weight_files)))


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        if attribute.type not in _PLAIN_ATTRIBUTES:
            yield from _graphs_in(attribute)


def _graphs_in(attribute: Any) -> list[Any]:
    return [attribute.g, *attribute.graphs] if attribute.HasField("g") else list(attribute.graphs)


def stored_tensors(model: Any) -> Iterator[Any]:
    """Every TensorProto in a model: initializers and attributes, in subgraphs and functions too."""
    for body in (model.graph, *model.functions):
        yield from _tensors_in(body)


def _tensors_in(body: Any) -> Iterator[Any]:
    yield from getattr(body, "initializer", ())
    sparse = list(getattr(body, "sparse_initializer", ()))
    for node in body.node:
        for attribute in node.attribute:
            if attribute.type in _PLAIN_ATTRIBUTES:
                continue
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
            sparse += attribute.sparse_tensors
            for subgraph in _graphs_in(attribute):
                yield from _tensors_in(subgraph)
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _weight_names(graph: Any) -> set[str]:
    sparse = {tensor.values.name for tensor in graph.sparse_initializer}
    return sparse | {tensor.name for tensor in graph.initializer}


def _require_whole(model: Any, weights: set[str]) -> None:
    """Catch damage that an engine would not reach, had it to stop at an operator that it lacks."""
    graph = model.graph
    if not graph.output:
        raise ValueError("it has no graph with outputs, so it is cut off or another kind of file")
    if not model.opset_import and model.ir_version >= 3:
        raise ValueError("it names no opset, so it is probably cut off")
    defined = {"", *weights, *(value.name for value in graph.input)}
    used = {value.name for value in graph.output}
    for node in graph.node:
        defined.update(node.output)
        used.update(node.input)
    if undefined := used - defined:
        raise ValueError(f'its graph uses "{min(map(str, undefined))}", which nothing produces')


def _signature(graph: Any, weights: set[str]) -> Signature:
    required, overridable = list[Port](), list[Port]()
    for port in map(_port, graph.input):
        (overridable if port.name in weights else required).append(port)
    return Signature(tuple(required), tuple(map(_port, graph.output)), tuple(overridable))


def _port(value: Any) -> Port:
    name, declared = value.name, value.type
    if not isinstance(name, str):
        raise ValueError("the name of an input or output is not UTF-8")
    if (kind := declared.WhichOneof("value")) not in (None, "tensor_type"):
        return Port(name, None, None, kind.removesuffix("_type"))
    if (code := declared.tensor_type.elem_type) and code not in BY_CODE:
        raise ValueError(f'"{name}" has the unknown element type {code}')
    return Port(name, BY_CODE[code].name if code else None, declared_shape(value))


def declared_shape(value: Any) -> tuple[Dim, ...] | None:
    tensor = value.type.tensor_type
    return tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None


def _dim(dim: Any) -> Dim:
    if (size := dim.dim_value) or dim.HasField("dim_value"):
        return size if size >= 0 else None
    return dim.dim_param if isinstance(dim.dim_param, str) and dim.dim_param else None


@contextmanager
def as_onnx(path: str) -> Iterator[str]:
    """A passing copy to read the graph from. Only that engine runs its fused operators."""
    import onnxruntime as ort

    head = checked_head(path)
    with tempfile.TemporaryDirectory(prefix="fixturegen-") as scratch:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath = os.path.join(scratch, "model.onnx")
        try:
            if head[4:8] != b"ORTM":
                raise ValueError(f"it is {other_kind(head) or 'another kind of file'}")
            ort.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:
            problem = f"ONNX Runtime cannot load {path}: {EngineError(error)}"
            remedy = "Convert it again from its .onnx file, or put that file in its place"
            raise Fault("invalid-model", problem, remedy) from error
        yield options.optimized_model_filepath
