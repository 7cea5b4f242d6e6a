"""The small edits: a Cast, Clip's bounds, static shapes and another opset."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from fixturegen.convert import graphs
from fixturegen.convert.graphs import opset_of
from fixturegen.convert.opsets import converted
from fixturegen.convert.variants.changes import CastBefore
from fixturegen.convert.variants.trials import Trials, limits
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.tensor import BY_CODE, BY_NAME, Tensors
from fixturegen.tensors.arrays import dtype_of

_CLIP_INPUTS_OPSET = 11  # before it, the bounds are attributes


def cast_target(model: ModelProto, cast: CastBefore, where: str) -> NodeProto:
    nodes = [node for node in model.graph.node if node.name == cast.node]
    if not nodes:
        problem = f'the main graph of {where} has no node "{cast.node}"'
        names = [node.name for node in model.graph.node if node.name]
        raise UsageError("unknown-node", problem, suggestion(cast.node, names))
    if len(nodes) > 1:
        problem = f'{where} has {len(nodes)} nodes named "{cast.node}"'
        raise UsageError("unknown-node", problem, "Give its nodes distinct names")
    inputs = {index: name for index, name in enumerate(nodes[0].input) if name}
    if cast.input not in inputs:
        problem = f'node "{cast.node}" of {where} has no input {cast.input}'
        listed = ", ".join(f'{index} ("{name}")' for index, name in inputs.items())
        raise UsageError("unknown-node", problem, f"Its inputs are: {listed or 'none'}")
    return nodes[0]


def insert_casts(model: ModelProto, casts: Sequence[CastBefore], trials: Trials) -> ModelProto:
    # All are looked at before any goes in, as an Add is invalid until both operands have theirs.
    nodes = [cast_target(model, cast, "the model after its other changes") for cast in casts]
    for node, cast in zip(nodes, casts, strict=True):
        trials.require_fit(model, [node.input[cast.input]], BY_NAME[cast.type])
    names = graphs.Names(model)
    for node, cast in zip(nodes, casts, strict=True):
        source, to = node.input[cast.input], BY_NAME[cast.type].code
        node.input[cast.input] = result = names.fresh(f"{source}_{cast.type}")
        name = names.fresh(f"{result}_cast")
        model.graph.node.append(helper.make_node("Cast", [source], [result], name, to=to))
    graphs.tidy(model.graph)
    # The new type may carry through to the outputs.
    model.graph.ClearField("value_info")
    outputs = [value for value in model.graph.output if value.type.HasField("tensor_type")]
    declared = [value.type.tensor_type.elem_type for value in outputs]
    for value in outputs:
        value.type.tensor_type.elem_type = TensorProto.UNDEFINED
    types = graphs.value_types(model)
    for value, before in zip(outputs, declared, strict=True):
        value.type.tensor_type.elem_type = types[value.name].tensor_type.elem_type or before
    return model


def bound_clips(model: ModelProto) -> ModelProto:
    """Give each Clip the bounds that it lacks: the limits of its type."""
    types, names = graphs.value_types(model), graphs.Names(model)
    for graph in graphs.all_graphs(model.graph):
        for node in (node for node in graph.node if graphs.is_op(node, "Clip")):
            if opset_of(model) < _CLIP_INPUTS_OPSET:
                given = {attribute.name for attribute in node.attribute}
                for side, limit in zip(("min", "max"), limits(BY_NAME["float32"]), strict=True):
                    if side not in given:
                        node.attribute.append(helper.make_attribute(side, limit))
                continue
            node.input.extend([""] * (3 - len(node.input)))
            codes = [types[name].tensor_type.elem_type for name in node.input if name in types]
            for index in (index for index in (1, 2) if not node.input[index]):
                if not any(codes):
                    raise ValueError(f'the type of "{node.input[0]}" cannot be inferred')
                element = BY_CODE[max(codes)]
                node.input[index] = names.fresh(f"{node.output[0]}_{('min', 'max')[index - 1]}")
                bound = np.array(limits(element)[index - 1], dtype_of(element))
                graph.initializer.append(numpy_helper.from_array(bound, node.input[index]))
    return model


def fix_shapes(model: ModelProto, inputs: Tensors) -> ModelProto:
    """Give the inputs these tensors' shapes, and the outputs those that follow."""
    sizes: dict[str, set[int]] = {}
    for value in model.graph.input:
        if value.name in inputs:
            declared, shape = value.type.tensor_type.shape, inputs[value.name].shape
            for dim, size in zip(declared.dim, shape, strict=False):
                sizes.setdefault(dim.dim_param, set()).add(size)
            declared.SetInParent()
            declared.dim.extend(declared.Dimension() for _ in shape[len(declared.dim) :])
            for dim, size in zip(declared.dim, shape, strict=True):
                dim.dim_value = size
    for value in (*model.graph.output, *model.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value < 0:
                dim.ClearField("dim_value")
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    named = {name: min(found) for name, found in sizes.items() if name and len(found) == 1}
    for value, found in zip(model.graph.output, inferred.graph.output, strict=True):
        _fix_output(value, found, named)
    if sizes.keys() - {""}:
        model.graph.ClearField("value_info")
    return model


def _fix_output(
    value: onnx.ValueInfoProto, inferred: onnx.ValueInfoProto, named: Mapping[str, int]
) -> None:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape") and inferred.type.tensor_type.HasField("shape"):
        tensor.shape.CopyFrom(inferred.type.tensor_type.shape)
    for dim, found in zip(tensor.shape.dim, inferred.type.tensor_type.shape.dim, strict=False):
        if found.HasField("dim_value"):
            dim.dim_value = found.dim_value
        elif dim.dim_param in named:
            dim.dim_value = named[dim.dim_param]


def to_opset(model: ModelProto, opset: int) -> ModelProto:
    if opset == opset_of(model):
        return model
    return graphs.normalise(converted(model, opset))
