"""Measures how far a model's outputs move when its arithmetic rounds in another way.

Optimised and plain sessions often give the same bits, and integer inputs cannot be moved. So a
copy of the graph moves the last bits itself, after each operator that engines compute differently.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from fixturegen.convert import graphs
from fixturegen.convert.importing.examples import uniform
from fixturegen.convert.importing.judging import Perturbed
from fixturegen.core.tensor import BY_CODE, BY_NAME, Tensor, Tensors
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph, load_graph
from fixturegen.model.runtime import Runtime
from fixturegen.tensors.arrays import to_array
from fixturegen.tensors.noise import nudged

_RUNS = 4
# The margin lies here: 8 steps of float32, and 2 of float16, whose sums are kept wide.
_BITS = {"float32": 20, "float64": 20, "float16": 9}
_SHARE = {BY_NAME[name].code: 2.0**-bits for name, bits in _BITS.items()}
# How much an operator's result also moves near zero, in shares.
_NEAR_ZERO = {
    op: amount
    for ops, amount in {
        "Conv ConvTranspose Gemm MatMul Einsum Attention DFT STFT Resize GridSample": 0,
        "ReduceMean ReduceSum ReduceL2 AveragePool GlobalAveragePool LRN LpNormalization": 0,
        "BatchNormalization InstanceNormalization GroupNormalization LayerNormalization": 0,
        "RMSNormalization": 0,
        # These make equal values, and engines break ties as they please.
        "Relu Clip HardSigmoid Softmax Exp": 1e-12,
        # These are approximated to a fixed number of places.
        "Sigmoid Tanh Erf Gelu Softplus Mish Elu Selu Celu Sin Cos Log LogSoftmax": 0.5,
        "LSTM GRU RNN": 0.5,
    }.items()
    for op in ops.split()
}
_PARTIAL = ("Log", "Sqrt", "Pow", "Acos", "Asin", "Acosh", "Atanh")
"""Operators that give NaN for some numbers."""


class Perturber:
    """Loads nothing until it is first needed."""

    def __init__(self, graph: Graph, scratch: str) -> None:
        self._graph, self._path = graph, os.path.join(scratch, "perturbed.onnx")
        self._outputs = [port.name for port in graph.signature.outputs]
        nodes = graph.model.graph.node
        self._partial = [node.output[0] for node in nodes if node.op_type in _PARTIAL]
        self._boxes = [node.input[0] for node in nodes if node.op_type == "NonMaxSuppression"]
        self._wanted = list(dict.fromkeys(self._outputs + self._partial + self._boxes))
        floats = {port.name for port in graph.signature.inputs if "float" in (port.type or "")}
        self._takes_indices = any(
            node.op_type == "Cast" and node.input[0] in floats and BY_CODE[to.i].kind == "int"
            for node in nodes
            for to in node.attribute
            if to.name == "to"
        )

    @cached_property
    def _runtime(self) -> Runtime:
        model = onnx.load(self._graph.path)
        types, names = graphs.value_types(model), graphs.Names(model)
        nodes: list[NodeProto] = []
        for node in model.graph.node:
            nodes.append(node)
            if graphs.is_op(node, *_NEAR_ZERO) and node.output[0] in types:
                element = types[node.output[0]].tensor_type.elem_type
                nodes += _perturbing(node, element, names, len(nodes)) if element in _SHARE else ()
        model.graph.ClearField("node")
        model.graph.node.extend(nodes)
        for name in self._wanted[len(self._outputs) :]:
            model.graph.output.add(name=name)
        onnx.save(model, self._path)
        return Runtime(load_graph(self._path))

    def run(self, inputs: Tensors) -> Perturbed:
        runs, undefined = [], self._takes_indices
        for seed in range(_RUNS):
            moved = {name: _moved(tensor, seed) for name, tensor in inputs.items()}
            try:
                found = self._runtime.run(moved, self._wanted)
            except EngineError:  # a size depends on the last bits, so this run widens nothing
                continue
            undefined |= any(np.isnan(to_array(found[name])).any() for name in self._partial)
            for boxes in (to_array(found[name]) for name in self._boxes):
                undefined |= bool((boxes[..., :2] == boxes[..., 2:]).any())
            runs.append({name: found[name] for name in self._outputs})
        return Perturbed(runs, undefined)


def _perturbing(
    node: NodeProto, element: int, names: graphs.Names, seed: int
) -> Iterator[NodeProto]:
    """Nodes that take over the node's first result, and move it."""
    share, result = _SHARE[element], node.output[0]
    moves = [("Mul", 1.0, share)]
    moves += [("Add", 0.0, share * amount)] if (amount := _NEAR_ZERO[node.op_type]) else []
    node.output[0] = value = names.fresh(result)
    for at, (op, centre, reach) in enumerate(moves, 1):
        drawn, cast = names.fresh(f"{result}_drawn"), names.fresh(f"{result}_cast")
        span: dict[str, Any] = {
            "low": centre - reach,
            "high": centre + reach,
            "seed": float(seed + at),
        }
        yield helper.make_node("RandomUniformLike", [value], [drawn], dtype=1, **span)
        yield helper.make_node("Cast", [drawn], [cast], to=element)
        moved = result if at == len(moves) else names.fresh(result)
        yield helper.make_node(op, [value, cast], [moved])
        value = moved


def _moved(tensor: Tensor, seed: int) -> Tensor:
    share = _SHARE.get(tensor.type.code)
    return nudged(tensor, share * (2 * uniform(tensor.shape, seed) - 1)) if share else tensor
