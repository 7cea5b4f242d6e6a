"""Brings an exporter's ONNX file to the form that the user asked for."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from fixturegen.convert import graphs, opsets
from fixturegen.convert.importing.examples import DynamicAxes
from fixturegen.convert.importing.nms import expand_nms
from fixturegen.core import limits
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import Fault
from fixturegen.model.graph import Graph, load_graph


def load(path: str) -> Any:
    if os.path.getsize(path) > limits.MESSAGE_BYTES or load_graph(path).weight_files:
        remedy = "Export it with external weights yourself, and put it in a zoo"
        raise Fault("too-large", "the exported model does not fit in one file of 2 GiB", remedy)
    return onnx.load(path)


def save(model: Any, axes: DynamicAxes, cases: Sequence[TensorCase], path: str) -> Graph:
    _declare_shapes(model.graph, axes, cases)
    onnx.save(model, path)
    return load_graph(path)


def tidy(model: Any, renamed: Mapping[str, str]) -> None:
    graph = model.graph
    expand_nms(graph)
    # Some exporters list weights as inputs, which would let a request override them.
    graphs.drop_weight_inputs(model)
    names = {value.name: renamed[value.name] for value in graph.input if value.name in renamed}
    graphs.rename(graph, names)
    for body in graphs.all_graphs(graph):
        for value in (*body.input, *body.output):
            value.name = names.get(value.name, value.name)
    # Inner shapes were inferred for one size, and engines infer them anew.
    del graph.value_info[:]


def at_opset(model: Any, opset: int | None) -> Any:
    """Exporters have a range of their own, and fall back to it without a word."""
    written = graphs.opset_of(model)
    if opset is None or opset == written:
        return model
    try:
        converted = opsets.converted(model, opset)
        del converted.graph.value_info[:]
        onnx.checker.check_model(converted)
    except Exception as error:
        cause = " ".join(str(error).split())[-300:]
        problem = f"the export has opset {written}, and cannot be converted to {opset}: {cause}"
        raise Fault("opset-unavailable", problem, "Leave out --opset, or try another") from error
    return converted


def _declare_shapes(graph: Any, axes: DynamicAxes, cases: Sequence[TensorCase]) -> None:
    """Label the dynamic axes, and free each output axis whose size was seen to change."""
    labels: dict[str, str] = {}
    sizes: dict[tuple[int, ...], str] = {}
    for value in graph.input:
        for axis, label in axes[value.name].items():
            dim = value.type.tensor_type.shape.dim[axis]
            if dim.dim_param:
                labels.setdefault(dim.dim_param, label)
            dim.dim_param = label
            sizes.setdefault(tuple(case.sample[value.name].shape[axis] for case in cases), label)
    for value in graph.output:
        shapes = [case.answer[value.name].shape for case in cases]
        declared = value.type.tensor_type.shape
        if len(declared.dim) != len(shapes[0]):
            del declared.dim[:]
            for _ in shapes[0]:
                declared.dim.add()
        for dim, *seen in zip(declared.dim, *shapes, strict=False):
            if dim.dim_param in labels:
                dim.dim_param = labels[dim.dim_param]
            elif not dim.HasField("dim_value"):
                dim.Clear()  # it may depend on the values, so equal sizes prove nothing
            elif len(set(seen)) > 1 and tuple(seen) in sizes:
                dim.dim_param = sizes[tuple(seen)]
            elif set(seen) != {dim.dim_value}:
                dim.Clear()
