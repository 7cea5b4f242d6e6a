"""Converts a model to another opset. Going down, ONNX's converter needs help with usual nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    defs,
    helper,
    numpy_helper,
    shape_inference,
    version_converter,
)

from fixturegen.convert import graphs

_HIDDEN = "fixturegen.unchanged"
"""The domain of nodes that the converter is to pass over."""
# It has no way down for these, though from that opset on they only gained types and attributes.
_SAME_SINCE = {"BatchNormalization": 9, "Identity": 1, "Pow": 7, "Resize": 11, "Shape": 1}
_SAME_SINCE |= {"LeakyRelu": 6, "PRelu": 9, "Where": 9}
_SAME_SINCE |= {"Concat": 11, "Gather": 11, "Reshape": 5, "Slice": 11}  # before onnx 1.24
_END = np.iinfo(np.int64).max


def converted(model: ModelProto, opset: int) -> ModelProto:
    """It may change `model` too."""
    if opset > (newest := defs.onnx_opset_version()):
        raise ValueError(f"the newest opset that the installed onnx knows is {newest}")
    if opset < graphs.opset_of(model):
        # Hidden nodes stop inference, and the converter needs the shapes.
        model = shape_inference.infer_shapes(graphs.normalise(model))
        _prepare(model, opset)
        model.opset_import.add(domain=_HIDDEN, version=1)
    result = version_converter.convert_version(model, opset)
    for node in graphs.all_nodes(result.graph):
        if node.domain == _HIDDEN:
            node.ClearField("domain")
    imports = [entry for entry in result.opset_import if entry.domain != _HIDDEN]
    result.ClearField("opset_import")
    result.opset_import.extend(imports)
    needed = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    result.ir_version = max(result.ir_version, needed)
    return result


def _prepare(model: ModelProto, opset: int) -> None:
    names, written = graphs.Names(model), graphs.opset_of(model)
    constants: dict[str, Any] = {}
    for graph in graphs.all_graphs(model.graph):
        constants |= {weight.name: weight for weight in graph.initializer}
        constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for graph in reversed(list(graphs.all_graphs(model.graph))):
        nodes = [new for n in graph.node for new in _lowered(n, graph, opset, constants, names)]
        for node in nodes:
            if node.domain in graphs.STANDARD and defs.has(node.op_type, opset):
                _drop_defaults(node, written, opset)
                if _SAME_SINCE.get(node.op_type, written) <= opset:
                    node.domain = _HIDDEN
        graph.ClearField("node")
        graph.node.extend(nodes)


def _lowered(
    node: NodeProto, graph: GraphProto, opset: int, constants: dict[str, Any], names: graphs.Names
) -> Iterator[NodeProto]:
    def constant(values: list[int], dtype: str = "int64") -> str:
        name = names.fresh(f"{node.output[0]}_operand")
        graph.initializer.append(numpy_helper.from_array(np.array(values, dtype), name))
        return name

    given = {attribute.name: attribute for attribute in node.attribute}
    if graphs.is_op(node, "Reshape") and opset < 14 and "allowzero" in given:
        # It matters only to a size of 0, so at run time to empty tensors alone.
        shape = constants.get(node.input[1])
        if given["allowzero"].i and shape is not None and not numpy_helper.to_array(shape).all():
            raise ValueError("a Reshape to a size of 0 needs `allowzero`, which came with opset 14")
        given["allowzero"].i = 0
    elif graphs.is_op(node, "Shape") and opset < 15 and given:
        start, end = (given[k].i if k in given else v for k, v in (("start", 0), ("end", _END)))
        whole = names.fresh(f"{node.output[0]}_whole")
        yield helper.make_node("Shape", node.input, [whole], node.name)
        node = helper.make_node("Slice", [whole, constant([start]), constant([end])], node.output)
    elif graphs.is_op(node, "Resize") and 11 <= opset < 13:  # which has no optional operands
        node.input[1:3] = [name or constant([], "float32") for name in node.input[1:3]]
    elif graphs.is_op(node, "Constant") and opset < 12 and "value" in given:
        graph.initializer.append(given["value"].t)
        graph.initializer[-1].name = node.output[0]
        return
    yield node


def _drop_defaults(node: NodeProto, written: int, opset: int) -> None:
    """Exporters spell out attributes that the older operator lacks."""
    new, old = (defs.get_schema(node.op_type, version).attributes for version in (written, opset))
    for at, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.name in new and attribute.name not in old:
            default, value = new[attribute.name].default_value, helper.get_attribute_value
            if default.name and value(attribute) == value(default):
                del node.attribute[at]
