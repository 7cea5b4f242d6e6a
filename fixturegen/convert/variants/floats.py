"""Narrower floats and int8, by ONNX Runtime's converters."""

import logging
import os
from collections.abc import Collection

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, numpy_helper

from fixturegen.convert.variants.graphs import Names, all_graphs, all_nodes, is_op
from fixturegen.convert.variants.values import require_fit
from fixturegen.core.elements import BY_NAME

_FLOAT32_LIMIT = np.finfo(np.float32).max


def to_int8(model: ModelProto, scratch: str) -> tuple[ModelProto, set[str]]:
    """The quantised model, and the names of the nodes that this added."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # It names its nodes after those that they replace.
    names = Names(model)
    for node in all_nodes(model.graph):
        node.name = node.name or names.fresh(node.op_type)
    before = {(node.name, node.op_type) for node in all_nodes(model.graph)}
    source, result = os.path.join(scratch, "float.onnx"), os.path.join(scratch, "int8.onnx")
    onnx.save(model, source)
    logging.disable(logging.WARNING)  # it gives advice through the root logger
    try:
        # reduce_range keeps CPUs without VNNI from saturating.
        quantize_dynamic(
            source, result, per_channel=True, reduce_range=True, weight_type=QuantType.QInt8
        )
    finally:
        logging.disable(logging.NOTSET)
    quantised = onnx.load(result)
    added = [n for n in all_nodes(quantised.graph) if (n.name, n.op_type) not in before]
    if not any("Quantize" in node.op_type or "quantize" in node.op_type for node in added):
        return model, set()
    return quantised, {node.name for node in added}


def to_fp16(model: ModelProto, keep_io: bool, float32_nodes: Collection[str]) -> ModelProto:
    from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16

    nodes = all_nodes(model.graph)
    # These take float32 only, or give their scale's type.
    blocked = {*DEFAULT_OP_BLOCK_LIST, "DynamicQuantizeLinear", "QuantizeLinear"}
    blocked |= {"DequantizeLinear", "QLinearConv", "QLinearMatMul"}
    blocked |= {node.op_type for node in nodes if node.domain == "ai.onnx.ml"}
    result: ModelProto = convert_float_to_float16(
        model,
        keep_io_types=keep_io,
        op_block_list=blocked,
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
