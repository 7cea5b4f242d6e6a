"""Runs a model as a GPU does in float16: every result is rounded before the next node takes it.

A model that is converted to float16 would not show that. On a CPU, ONNX Runtime computes most of
its nodes in float32, and drops the casts between them. So this copy stays in float32, and does
the rounding in nodes of its own. They can also multiply each error, to show what lies near a tie.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fixturegen.core.tensor import BY_NAME, Tensors
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.graph import Graph, stored_tensors, subgraphs
from fixturegen.tensors.arrays import from_array
from fixturegen.tensors.messages import message_class, parse
from fixturegen.zoo.found import is_ort_file

_FLOAT, _HALF = BY_NAME["float32"].code, BY_NAME["float16"].code
_LARGEST = 65504.0
_FILE_BYTES = 1 << 29  # weights in the model's own file are copied, external ones are not
_WEIGHT = 8  # values; fewer may be a scale or a size, which no converter rounds
_OURS = "fixturegen.rounding."
_GAIN, _LOW, _HIGH = (_OURS + name for name in ("gain", "low", "high"))
_FLOAT_ATTRIBUTE, _INT_ATTRIBUTE = 1, 2


def _ops(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


_ALIKE = _ops("Add Sub Mul Div Sum Mean Min Max Concat MatMul Gemm Conv ConvTranspose PRelu Einsum")
"""Any of their operands tells the type of the result."""
_MOVING = _ops(
    "Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Concat Pad Trilu",
    "Gather GatherND GatherElements ScatterND ScatterElements Compress Where Dropout TopK",
    "DepthToSpace SpaceToDepth ReverseSequence Relu Abs Neg Min Max Clip Sign Floor Ceil Round",
    "MaxPool GlobalMaxPool ReduceMax ReduceMin Range CastLike",
)
"""Their results need no rounding."""
_COMPUTING = (_ALIKE - _MOVING) | _ops(
    "Pow Sqrt Reciprocal Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf Mod",
    "Sigmoid Tanh Softmax LogSoftmax Softplus Softsign Elu Selu Celu Gelu Mish Swish LeakyRelu",
    "HardSigmoid HardSwish AveragePool GlobalAveragePool LpPool GlobalLpPool CumSum LSTM GRU RNN",
    "ReduceMean ReduceSum ReduceProd ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum",
    "ReduceLogSumExp BatchNormalization InstanceNormalization GroupNormalization LpNormalization",
    "LayerNormalization RMSNormalization LRN Resize Upsample GridSample RoiAlign DFT STFT",
    "Attention RotaryEmbedding DeformConv DequantizeLinear",
    # Those of ONNX Runtime's own that its optimiser leaves in a transformer.
    "FastGelu BiasGelu QuickGelu FusedConv FusedMatMul MatMulNBits MultiHeadAttention",
    "GroupQueryAttention SkipLayerNormalization SimplifiedLayerNormalization",
    "SkipSimplifiedLayerNormalization EmbedLayerNormalization",
)
_TYPED_BY = {"Where": 1, "CastLike": 1, "DequantizeLinear": 1, "EmbedLayerNormalization": 2}
_TAKING_SIZES = _ops("Resize Upsample Range")


class Rounding:
    """Loads the graphs of one model. All of them multiply their errors by `gain`."""

    def __init__(self, load: Callable[[Graph, bytes], Engine]) -> None:
        self._load = load
        self.gain = 1.0

    def load(self, graph: Graph) -> Engine:
        if is_ort_file(graph.path) or os.path.getsize(graph.path) > _FILE_BYTES:
            raise EngineError("it cannot be copied", unimplemented=True)
        with open(graph.path, "rb") as file:
            model = parse("onnx.ModelProto", file.read())
        if model.functions:  # the types in their bodies depend on the caller
            raise EngineError("it has functions", unimplemented=True)
        _Rewriter(model).run()
        source = model.SerializeToString()
        del model
        return _Rounded(self, self._load(graph, source))


class _Rounded:
    def __init__(self, rounding: Rounding, engine: Engine) -> None:
        self._rounding, self._engine = rounding, engine

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        own = {_GAIN: self._rounding.gain, _LOW: -_LARGEST, _HIGH: _LARGEST}
        scalars = {name: from_array(np.float32(value)) for name, value in own.items()}
        return self._engine.run({**inputs, **scalars}, outputs)


class _Rewriter:
    """Finds the float32 values by itself, as importing `onnx` takes longer than most builds."""

    def __init__(self, model: Any) -> None:
        self._model, self._count = model, 0
        self._opset = max(
            (o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0
        )
        if not self._opset:
            self._opset = model.opset_import.add(domain="", version=13).version

    def run(self) -> None:
        for tensor in stored_tensors(self._model):
            if tensor.data_type == _FLOAT:
                _round_weight(tensor)
        graph = self._model.graph
        weights = {weight.name for weight in graph.initializer}
        fed = [value.name for value in graph.input if _is_float(value)]
        self._rounded = {name: self._fresh() for name in fed if name not in weights}
        self._rewrite(graph, set(), set())
        nodes = [n for name, new in self._rounded.items() for n in self._rounding(name, new)]
        for place, node in enumerate(nodes):
            graph.node.insert(place, node)
        for name in (_GAIN, _LOW, _HIGH):
            declared = graph.input.add(name=name).type.tensor_type
            declared.elem_type = _FLOAT
            declared.shape.SetInParent()

    def _rewrite(self, graph: Any, floats: set[str], sizes: set[str]) -> None:
        """`sizes` come from shapes and constants alone, and servers compute those exactly."""
        floats = floats | {v.name for v in (*graph.input, *graph.value_info) if _is_float(v)}
        floats |= {weight.name for weight in graph.initializer if weight.data_type == _FLOAT}
        sizes = sizes | {weight.name for weight in graph.initializer}
        results = {value.name for value in graph.output if _is_float(value)}
        nodes = []
        for node in graph.node:
            nodes.append(node)
            op, made = node.op_type, [name for name in node.output if name]
            for body in subgraphs(node):
                self._rewrite(body, floats, sizes)
            if _gives_floats(node, floats):
                floats.update(made if op in ("Split", "LSTM", "GRU", "RNN") else node.output[:1])
            exact = op in ("Shape", "Size") or (
                sizes.issuperset(filter(None, node.input))
                and op not in ("Range", "ConstantOfShape", "Expand", "If", "Loop")
            )
            for place, name in enumerate(node.input[: 1 if op in _TAKING_SIZES else None]):
                node.input[place] = self._rounded.get(name, name)
            if exact:
                sizes.update(made)
                continue
            for place, name in enumerate(node.output):
                if name and (name in results or (op in _COMPUTING and name in floats)):
                    node.output[place] = unrounded = self._fresh()
                    nodes += self._rounding(unrounded, name)
        copies = [type(node).FromString(node.SerializeToString()) for node in nodes]
        del graph.node[:]
        graph.node.extend(copies)

    def _fresh(self) -> str:
        self._count += 1
        return f"{_OURS}{self._count}"

    def _rounding(self, value: str, result: str) -> Iterator[Any]:
        """A value beyond float16's range stays at its end, so that a mask makes no NaN."""
        clipped, half, single, error, scaled = (self._fresh() for _ in range(5))
        if self._opset >= 11:
            yield _node("Clip", [value, _LOW, _HIGH], clipped)
        else:
            yield _node("Clip", [value], clipped, min=-_LARGEST, max=_LARGEST)
        yield _node("Cast", [clipped], half, to=_HALF)
        yield _node("Cast", [half], single, to=_FLOAT)
        yield _node("Sub", [single, clipped], error)
        yield _node("Mul", [error, _GAIN], scaled)
        yield _node("Add", [clipped, scaled], result)


def _node(op: str, inputs: list[str], output: str, **attributes: float) -> Any:
    node = message_class("onnx.NodeProto")(op_type=op, input=inputs, output=[output])
    for name, value in attributes.items():
        if isinstance(value, int):
            node.attribute.add(name=name, type=_INT_ATTRIBUTE, i=value)
        else:
            node.attribute.add(name=name, type=_FLOAT_ATTRIBUTE, f=value)
    return node


def _is_float(value: Any) -> bool:
    return bool(value.type.tensor_type.elem_type == _FLOAT)


def _gives_floats(node: Any, floats: set[str]) -> bool:
    op, given = node.op_type, {attribute.name: attribute for attribute in node.attribute}
    if op == "Cast":
        return bool(given["to"].i == _FLOAT)
    if op in ("Constant", "ConstantOfShape"):
        if "value" in given:
            return bool(given["value"].t.data_type == _FLOAT)
        return not given or not given.keys().isdisjoint(("value_float", "value_floats"))
    if op == "If":
        return any(_is_float(value) for body in subgraphs(node) for value in body.output[:1])
    first = _TYPED_BY.get(op, 0)
    telling = node.input if op in _ALIKE else node.input[first : first + 1]
    return (op in _COMPUTING or op in _MOVING) and not floats.isdisjoint(telling)


def _round_weight(tensor: Any) -> None:
    values = np.frombuffer(tensor.raw_data, "<f4") if tensor.raw_data else tensor.float_data
    if len(values) >= _WEIGHT:
        half = np.clip(np.asarray(values, "<f4"), -_LARGEST, _LARGEST).astype("f2")
        tensor.raw_data = half.astype("<f4").tobytes()
        del tensor.float_data[:]
