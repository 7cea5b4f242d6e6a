"""Walks and tidies a graph that is being edited."""

from collections.abc import Callable, Iterator, Mapping, MutableSequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, helper, numpy_helper
from onnx.inliner import inline_local_functions

from fixturegen.model.graph import subgraphs

STANDARD = ("", "ai.onnx")
_SPARE_OPSET = 13
_PLAIN_CONSTANTS = {
    "value_float": "f4",
    "value_floats": "f4",
    "value_int": "i8",
    "value_ints": "i8",
}


def opset_of(model: ModelProto) -> int:
    """0 for a model that uses no standard operator."""
    versions = (entry.version for entry in model.opset_import if entry.domain in STANDARD)
    return max(versions, default=0)


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def all_nodes(graph: GraphProto) -> list[NodeProto]:
    return [node for body in all_graphs(graph) for node in body.node]


def is_op(node: NodeProto, *op_types: str) -> bool:
    return node.op_type in op_types and node.domain in STANDARD


def captured(node: NodeProto) -> list[str]:
    """The names that a node's subgraphs read, their own included."""
    bodies = [body for subgraph in subgraphs(node) for body in all_graphs(subgraph)]
    names = [name for body in bodies for inner in body.node for name in inner.input]
    return names + [value.name for body in bodies for value in body.output]


def value_types(model: ModelProto) -> dict[str, TypeProto]:
    """The type of every value that inference reaches, in subgraphs too."""
    types = {}
    for graph in all_graphs(onnx.shape_inference.infer_shapes(model).graph):
        for value in (*graph.value_info, *graph.input, *graph.output):
            types[value.name] = TypeProto()
            types[value.name].CopyFrom(value.type)  # a reference would keep all weights alive
        for weight in graph.initializer:
            types[weight.name] = helper.make_tensor_type_proto(weight.data_type, weight.dims)
    return types


class Names:
    """Hands out names that the model does not use yet."""

    def __init__(self, model: ModelProto) -> None:
        self._taken: set[str] = set()
        for graph in all_graphs(model.graph):
            self._taken.update(value.name for value in graph.input)
            self._taken.update(weight.name for weight in graph.initializer)
            self._taken.update(name for node in graph.node for name in (node.name, *node.output))

    def fresh(self, wish: str) -> str:
        name, number = wish, 1
        while name in self._taken:
            number += 1
            name = f"{wish}_{number}"
        self._taken.add(name)
        return name


def rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    """Wherever a node reads or makes one of these values, in subgraphs too."""
    for node in all_nodes(graph):
        for side in (node.input, node.output):
            if not names.keys().isdisjoint(side):
                side[:] = [names.get(name, name) for name in side]


def drop_weight_inputs(model: ModelProto) -> None:
    model.ir_version = max(model.ir_version, 4)
    weights = {weight.name for weight in model.graph.initializer}
    remove(model.graph.input, lambda value: value.name in weights)


def remove(entries: MutableSequence[Any], is_unwanted: Callable[[Any], bool]) -> None:
    for index in reversed(range(len(entries))):
        if is_unwanted(entries[index]):
            del entries[index]


def normalise(model: ModelProto) -> ModelProto:
    """The same model, in the one form that the edits have to know."""
    if model.functions:
        model = inline_local_functions(model, convert_version=True)
    if model.ir_version < 4:  # which had to list every weight as an input
        drop_weight_inputs(model)
    if not opset_of(model):  # the edits add standard operators
        model.opset_import.add(version=_SPARE_OPSET if model.opset_import else 1)
    for node in all_nodes(model.graph):
        for attribute in node.attribute if is_op(node, "Constant") else ():
            if dtype := _PLAIN_CONSTANTS.get(attribute.name):
                tensor = numpy_helper.from_array(
                    np.array(helper.get_attribute_value(attribute), dtype)
                )
                attribute.CopyFrom(helper.make_attribute("value", tensor))
    tidy(model.graph)
    return model


def tidy(graph: GraphProto) -> None:
    """Put each node after those that it reads, and drop what no output needs."""
    for node in graph.node:
        for subgraph in subgraphs(node):
            tidy(subgraph)
    nodes = list(graph.node)
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    reads = [[*node.input, *captured(node)] for node in nodes]
    parents = {
        index: [producer[name] for name in names if name in producer]
        for index, names in enumerate(reads)
    }
    order = list(parents)
    if any(parent >= index for index in order for parent in parents[index]):
        order = list(TopologicalSorter(parents).static_order())
    needed, kept = {value.name for value in (*graph.output, *graph.input)}, []
    for index in reversed(order):
        if any(name and name in needed for name in nodes[index].output):
            needed.update(reads[index])
            kept.append(nodes[index])
    graph.ClearField("node")
    graph.node.extend(reversed(kept))
    for entries in (graph.initializer, graph.value_info):
        remove(entries, lambda entry: entry.name not in needed)
