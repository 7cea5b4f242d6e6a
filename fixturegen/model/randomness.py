"""Finds the outputs that depend on a random operator, by reading the graph."""

from collections.abc import Iterator, Mapping
from typing import Any

from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import Comparison
from fixturegen.model.flow import Flow, Step
from fixturegen.model.graph import Graph, subgraphs

_FIXED, _VALUES, _SHAPE = range(3)
"""How much of a value varies between runs."""

_RANDOM = {"Bernoulli", "Multinomial", "Sampling"}
_RANDOM |= {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_DROPOUTS = {"Dropout": 1, "BitmaskDropout": 1, "BiasDropout": 3, "BitmaskBiasDropout": 3}
"""The position of the ratio, which the training mode follows."""

# Operands whose values decide the shape of a result.
_DECIDE_SHAPE = {
    op: positions
    for ops, positions in {
        "ConstantOfShape NonZero Unique If StringSplit StringNormalizer ImageDecoder": (0,),
        "HannWindow HammingWindow BlackmanWindow": (0,),
        "Reshape Expand Tile Squeeze Unsqueeze Split SplitToSequence TopK OneHot Compress": (1,),
        "Upsample CenterCropPad AffineGrid SequenceAt SequenceErase": (1,),
        "MaxUnpool SequenceInsert": (2,),
        "Col2Im DFT": (1, 2),
        "Pad STFT": (1, 3),
        "Resize Slice": (1, 2, 3, 4),
        "Range Loop NonMaxSuppression MelWeightMatrix": (0, 1, 2, 3, 4),
    }.items()
    for op in ops.split()
}


def has_random_operators(graph: Graph) -> bool:
    """Whether some request could make the model draw random numbers."""
    if not _mentions_random(graph):
        return False
    flow = Flow(graph)
    unknown = dict.fromkeys(value.name for value in graph.model.graph.input)
    return any(_draws(step, flow, unknown) for step in flow.steps)


def varying_outputs(graph: Graph, inputs: Tensors) -> dict[str, Comparison]:
    """What can still be compared of each output that differs between runs on these inputs."""
    if not _mentions_random(graph):
        return {}
    flow = Flow(graph)
    known = {port.name: None for port in graph.signature.inputs} | dict(inputs)
    levels: dict[str, int] = {}
    pending = [(step, _VALUES) for step in flow.steps if _draws(step, flow, known)]
    while pending:
        step, level = pending.pop()
        for name in step.outputs:
            if level > levels.get(name, _FIXED):
                levels[name] = level
                users = flow.consumers.get(name, ())
                pending += [(user, _passed_on(user.op, at, level)) for user, at in users]
    return {
        port.name: "rank" if levels[port.name] == _SHAPE and not port.is_static else "shape"
        for port in graph.signature.outputs
        if port.name in levels
    }


def _passed_on(op: str, position: int, level: int) -> int:
    if op in ("Shape", "Size", "SequenceLength"):
        return level - 1
    if (op, position) == ("CastLike", 1) or (op, level) == ("EyeLike", _VALUES):
        return _FIXED
    deciding = (1,) if op.startswith("Reduce") else _DECIDE_SHAPE.get(op, ())
    return _SHAPE if position in deciding else level


def _draws(step: Step, flow: Flow, inputs: Mapping[str, Tensor | None]) -> bool:
    if step.op not in _DROPOUTS:
        return step.op in _RANDOM
    ratio, training = (step.operand(_DROPOUTS[step.op] + offset) for offset in (0, 1))
    return bool(training) and 0 not in (flow.scalar(training, inputs), flow.scalar(ratio, inputs))


def _mentions_random(graph: Graph) -> bool:
    """A quick look that spares most models the analysis."""
    return any(
        node.op_type in _RANDOM or (node.op_type in _DROPOUTS and len(node.input) > 2)
        for body in (graph.model.graph, *graph.model.functions)
        for node in _nodes(body)
    )


def _nodes(body: Any) -> Iterator[Any]:
    for node in body.node:
        yield node
        for subgraph in subgraphs(node):
            yield from _nodes(subgraph)
