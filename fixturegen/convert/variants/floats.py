"""Narrower floats and int8, by ONNX Runtime's converters."""

import logging
import os
import re
from collections.abc import Collection

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from fixturegen.convert.graphs import (
    STANDARD,
    Names,
    all_graphs,
    all_nodes,
    is_op,
    opset_of,
)
from fixturegen.convert.variants.trials import require_fit
from fixturegen.core.tensor import BY_NAME

_FLOAT32_LIMIT = np.finfo(np.float32).max
# The converter or ONNX Runtime gets these operators wrong in float16.
_NO_FLOAT16 = re.compile(
    "[Qq]uantizeLinear|^QLinear|Window$|^(BitCast|EyeLike|MeanVarianceNormalization|MelWeightMatrix)"
)


def to_int8(model: ModelProto, scratch: str) -> tuple[ModelProto, set[str]]:
    """The quantised model, and the names of the nodes that this added."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    original, model = model, _for_quantiser(model)
    weights = {w.name for w in model.graph.initializer if w.data_type == TensorProto.FLOAT}
    # It takes ONNX's Attention for its own, and every Conv for one with float32 weights.
    excluded = [
        node.name
        for node in model.graph.node
        if is_op(node, "Attention") or (is_op(node, "Conv") and node.input[1] not in weights)
    ]
    before = {(node.name, node.op_type) for node in all_nodes(model.graph)}
    source, result = os.path.join(scratch, "float.onnx"), os.path.join(scratch, "int8.onnx")
    onnx.save(model, source)
    logging.disable(logging.WARNING)  # it gives advice through the root logger
    try:
        # reduce_range keeps CPUs without VNNI from saturating.
        quantize_dynamic(
            source,
            result,
            nodes_to_exclude=excluded,
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
        )
    finally:
        logging.disable(logging.NOTSET)
    quantised = onnx.load(result)
    added = [n for n in all_nodes(quantised.graph) if (n.name, n.op_type) not in before]
    if not any("quantize" in node.op_type.lower() for node in added):
        return original, set()
    return quantised, {node.name for node in added}


def _for_quantiser(source: ModelProto) -> ModelProto:
    """It tells nodes apart by name, and sees no weight in a Constant node."""
    model = ModelProto()
    model.CopyFrom(source)
    names = Names(model)
    for node in all_nodes(model.graph):
        node.name = node.name or names.fresh(node.op_type)
    for index in reversed(range(len(model.graph.node))):
        node = model.graph.node[index]
        if is_op(node, "Constant") and node.attribute[0].t.data_type == TensorProto.FLOAT:
            model.graph.initializer.append(node.attribute[0].t)
            model.graph.initializer[-1].name = node.output[0]
            del model.graph.node[index]
    return model


def to_fp16(model: ModelProto, keep_io: bool, float32_nodes: Collection[str]) -> ModelProto:
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16

    opset = opset_of(model)
    blocked = {node.op_type for node in all_nodes(model.graph) if _needs_float32(node, opset)}
    result: ModelProto = convert_float_to_float16(
        model,
        keep_io_types=keep_io,
        op_block_list={*DEFAULT_OP_BLOCK_LIST, *blocked},
        node_block_list=set(float32_nodes) - {""},
    )
    # The converter clamps without a word.
    halves = {name for name, tensor in _constants(result) if tensor.data_type == tensor.FLOAT16}
    for name, tensor in _constants(model):
        if tensor.data_type == TensorProto.FLOAT and name in halves:
            values = numpy_helper.to_array(tensor)
            # Masks and bounds use the type's limit for infinity, and float16's does as well.
            values = values[np.abs(values) != _FLOAT32_LIMIT]
            require_fit(values, BY_NAME["float16"], f'the constant "{name}"')
    _skip_round_trips(result)
    for graph in all_graphs(result.graph):
        graph.ClearField("value_info")
    return result


def _needs_float32(node: NodeProto, opset: int) -> bool:
    if node.domain not in STANDARD or not onnx.defs.has(node.op_type, opset):
        return node.domain == "ai.onnx.ml"
    if _NO_FLOAT16.search(node.op_type):
        return True
    if node.op_type.startswith("Scatter"):  # ONNX Runtime has no float16 reductions for these
        return any(a.name == "reduction" and a.s != b"none" for a in node.attribute)
    schema = onnx.defs.get_schema(node.op_type, opset)
    return any(
        name and "tensor(float)" in formal.types and "tensor(float16)" not in formal.types
        for name, formal in zip(node.output, schema.outputs, strict=False)
    )


def _constants(model: ModelProto) -> list[tuple[str, TensorProto]]:
    weights = [(w.name, w) for graph in all_graphs(model.graph) for w in graph.initializer]
    return weights + [
        (node.name or node.output[0], attribute.t)
        for node in all_nodes(model.graph)
        for attribute in node.attribute
        if attribute.HasField("t")
    ]


def _skip_round_trips(model: ModelProto) -> None:
    """Between two float32 nodes the converter casts down and up again, which can overflow."""
    nodes = all_nodes(model.graph)
    casts = [node for node in nodes if is_op(node, "Cast")]
    down = {n.output[0]: n.input[0] for n in casts if n.name.endswith("_cast_to_fp16_node")}
    up = {n.output[0]: n.input[0] for n in casts if n.name.endswith("_cast_to_fp32_node")}
    for node in nodes:
        for index, name in enumerate(node.input):
            if up.get(name) in down:
                node.input[index] = down[up[name]]
