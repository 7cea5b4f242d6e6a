"""Narrows int64 to int32 wherever the operators allow it.

A node's inputs and outputs that share a type parameter must change together, and so must a value
and its readers. These ties make groups. A group is narrowed unless one of its members has to be
int64. Constants and graph inputs tie nothing: each reader gets them in the type that it needs.
"""

from collections.abc import Hashable, Iterator, Mapping

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from fixturegen.convert import graphs
from fixturegen.convert.graphs import STANDARD, is_op, opset_of
from fixturegen.convert.variants.trials import Trials, converted, limits
from fixturegen.core.tensor import BY_NAME
from fixturegen.model.graph import subgraphs

_INT32 = BY_NAME["int32"]
_WIDE = object()  # the group of all that stays int64
# BitCast's result depends on the width. ONNX or its Runtime fail on the others in int32.
_LEFT_ALONE = ("BitCast", "CenterCropPad", "OneHot", "Pad", "Unique")


class _Groups:
    def __init__(self) -> None:
        self._parent: dict[Hashable, Hashable] = {}

    def _root(self, member: Hashable) -> Hashable:
        while (parent := self._parent.setdefault(member, member)) != member:
            self._parent[member] = self._parent[parent]
            member = parent
        return member

    def tie(self, one: Hashable, other: Hashable) -> None:
        self._parent[self._root(one)] = self._root(other)

    def is_narrow(self, member: Hashable) -> bool:
        return self._root(member) != self._root(_WIDE)


def to_int32(model: ModelProto, keep_io: bool, trials: Trials) -> ModelProto:
    graph, types = model.graph, graphs.value_types(model)
    wide = {name for name, kind in types.items() if kind.tensor_type.elem_type == TensorProto.INT64}
    constants = _constants(model, wide)
    inputs = {value.name for value in graph.input} - {weight.name for weight in graph.initializer}
    free = {*constants, *(() if keep_io else inputs & wide)}
    groups = _Groups()
    pinned = [value.name for value in graph.input if value.name not in free]
    pinned += [value.name for value in graph.output if keep_io]
    for name in (*pinned, *free, *(n for node in graph.node for n in graphs.captured(node))):
        groups.tie(name, _WIDE)
    # For each int64 input of a node, the group that decides its type.
    readers: list[tuple[NodeProto, int, Hashable]] = []
    for number, node in enumerate(graph.node):
        for is_input, index, parameter in _parameters(node, opset_of(model), types):
            name = (node.input if is_input else node.output)[index]
            group = (number, parameter) if parameter else _WIDE
            if name in free and is_input:
                readers.append((node, index, group))
            elif name in wide:
                groups.tie(name, group)
    made = [name for node in graph.node for name in node.output if name in wide]
    narrow = [name for name in made if groups.is_narrow(name)]
    outputs = [] if keep_io else [value.name for value in graph.output if value.name in wide]
    trials.require_fit(model, list(dict.fromkeys(narrow + outputs)), _INT32)

    edit = _Edit(model, constants)
    edit.narrow_producers(set(narrow))
    twins = edit.narrow_inputs(free & inputs)
    for node, index, group in readers:
        if groups.is_narrow(group):
            edit.narrow_reader(node, index, twins)
    edit.narrow_outputs(set(outputs), {*narrow, *twins.values()})
    graph.ClearField("value_info")
    return model


def _constants(model: ModelProto, wide: set[str]) -> dict[str, TensorProto]:
    found = {weight.name: weight for weight in model.graph.initializer}
    for node in model.graph.node:
        if is_op(node, "Constant") and node.attribute[0].HasField("t"):
            found[node.output[0]] = node.attribute[0].t
    overridable = {value.name for value in model.graph.input}
    return {name: found[name] for name in found if name in wide and name not in overridable}


def _parameters(
    node: NodeProto, opset: int, types: Mapping[str, TypeProto]
) -> Iterator[tuple[bool, int, str | None]]:
    """Whether it is an input, its index, and its type parameter if that may be int32."""
    known = (
        node.domain in STANDARD
        and onnx.defs.has(node.op_type, opset)
        and node.op_type not in _LEFT_ALONE
        and not any(subgraphs(node))
        and all(
            name in types and types[name].tensor_type.elem_type
            for name in (*node.input, *node.output)
            if name
        )
    )
    if not known:
        yield from ((True, index, None) for index in range(len(node.input)))
        yield from ((False, index, None) for index in range(len(node.output)))
        return
    schema = onnx.defs.get_schema(node.op_type, opset)
    allowed = {
        constraint.type_param_str
        for constraint in schema.type_constraints
        if "tensor(int32)" in constraint.allowed_type_strs
    }
    if not is_op(node, "Cast", "ConstantOfShape"):  # whose attribute is edited along
        allowed &= {formal.type_str for formal in schema.inputs}
    sides = ((True, node.input, schema.inputs), (False, node.output, schema.outputs))
    for is_input, names, formals in sides:
        for index in range(len(names)):
            parameter = formals[min(index, len(formals) - 1)].type_str  # the last may be variadic
            yield is_input, index, parameter if parameter in allowed else None


class _Edit:
    def __init__(self, model: ModelProto, constants: Mapping[str, TensorProto]) -> None:
        self._graph, self._names, self._constants = model.graph, graphs.Names(model), constants
        self._copies: dict[tuple[str, bool], str] = {}

    def narrow_producers(self, names: set[str]) -> None:
        for node in self._graph.node:
            if is_op(node, "Cast", "ConstantOfShape") and node.output[0] in names:
                for attribute in node.attribute:
                    if attribute.name == "to":
                        attribute.i = TensorProto.INT32
                    elif attribute.name == "value":
                        values = numpy_helper.to_array(attribute.t)
                        values = converted(values, _INT32, f'the constant "{node.output[0]}"')
                        attribute.t.CopyFrom(numpy_helper.from_array(values))

    def narrow_inputs(self, names: set[str]) -> dict[str, str]:
        """All readers get an int64 copy for now. Returns the input behind each copy."""
        twins = {}
        for value in self._graph.input:
            if value.name in names:
                value.type.tensor_type.elem_type = TensorProto.INT32
                twin = self._names.fresh(f"{value.name}_int64")
                self._rename(value.name, twin)
                self._cast(value.name, twin, TensorProto.INT64)
                twins[twin] = value.name
        return twins

    def narrow_reader(self, node: NodeProto, index: int, twins: Mapping[str, str]) -> None:
        name = node.input[index]
        if name in twins:
            node.input[index] = twins[name]
            return
        # Slice clamps its starts and ends, and exporters write int64's limit for "to the end".
        clamp = is_op(node, "Slice") and index in (1, 2)
        if (name, clamp) not in self._copies:
            values = numpy_helper.to_array(self._constants[name])
            values = np.clip(values, *limits(_INT32)) if clamp else values
            values = converted(np.asarray(values), _INT32, f'the constant "{name}"')
            self._copies[name, clamp] = copy = self._names.fresh(f"{name}_int32")
            self._graph.initializer.append(numpy_helper.from_array(values, copy))
        node.input[index] = self._copies[name, clamp]

    def narrow_outputs(self, names: set[str], narrow_already: set[str]) -> None:
        overridable = {value.name for value in self._graph.input} - narrow_already
        for value in self._graph.output:
            if value.name in names - overridable:
                value.type.tensor_type.elem_type = TensorProto.INT32
                if value.name not in narrow_already:
                    twin = self._names.fresh(f"{value.name}_int64")
                    self._rename(value.name, twin)
                    self._cast(twin, value.name, TensorProto.INT32)

    def _cast(self, source: str, result: str, to: int) -> None:
        name = self._names.fresh(f"{result}_cast")
        self._graph.node.append(helper.make_node("Cast", [source], [result], name, to=to))

    def _rename(self, old: str, new: str) -> None:
        graphs.rename(self._graph, {old: new})
        for weight in self._graph.initializer:
            if weight.name == old:
                weight.name = new
