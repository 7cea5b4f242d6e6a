"""A model as one flat list of steps, with its subgraphs and functions opened up."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from fixturegen.core.signature import Dim
from fixturegen.core.tensor import BY_CODE, BY_NAME, STRING, Tensor
from fixturegen.model.graph import Graph, declared_shape, subgraphs
from fixturegen.tensors.arrays import Array, to_array
from fixturegen.tensors.tensorproto import parse_tensor

LINK = "<link>"
"""A step that hands a value into or out of a subgraph or function."""
_SAME_SHAPE = frozenset({LINK, "Identity", "Cast", "CastLike", "DequantizeLinear"})


class Step(Struct, frozen=True, eq=False):
    """A node. A Loop's inputs are its trip count, its condition and its body's condition."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = {}
    name: str = ""

    def operand(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def integer(self, name: str, default: int) -> int:
        return self.attributes[name].i if name in self.attributes else default

    def integers(self, name: str) -> list[int]:
        return list(self.attributes[name].ints) if name in self.attributes else []


class Flow:
    def __init__(self, graph: Graph | None = None) -> None:
        """Without a graph, nothing is known of any value."""
        self.steps: list[Step] = []
        self._stored: dict[str, Any] = {}
        self._declared: dict[str, tuple[Dim, ...]] = {}
        self._scopes = itertools.count()
        self.inputs, self.outputs = list[str](), list[str]()
        if graph:
            self._functions = {(f.domain, f.name, f.overload): f for f in graph.model.functions}
            self.inputs, self.outputs = self._add(graph.model.graph, {}, "", {}, ())
        self.producers = {name: step for step in self.steps for name in step.outputs if name}
        self.consumers: dict[str, list[tuple[Step, int]]] = defaultdict(list)
        for step in self.steps:
            for position, name in enumerate(step.inputs):
                if name:
                    self.consumers[name].append((step, position))

    def sources(self, name: str, through: frozenset[str]) -> Iterator[str]:
        """This value, then those that it comes from through the first operand of these steps."""
        for _ in range(64):  # a broken graph may have a cycle
            yield name
            step = self.producers.get(name)
            if step is None or step.op not in through or len(step.inputs) == 0:
                return
            if step.op == LINK and len(step.inputs) > 1:
                return
            name = step.inputs[0]

    def shape(self, name: str) -> tuple[Dim, ...] | None:
        for source in self.sources(name, _SAME_SHAPE):
            if source in self._declared:
                return self._declared[source]
            if source in self._stored:
                return tuple(self._stored[source].dims)
        for step, _ in self.consumers.get(name, ()):
            if step.op in (LINK, "Identity", "Cast") and step.outputs[0] in self._declared:
                return self._declared[step.outputs[0]]
        return None

    def constant(self, name: str) -> Array | None:
        """A value that the graph holds, unless it is a large weight."""
        *_, name = self.sources(name, frozenset({LINK, "Identity", "Cast"}))
        if name in self._stored:
            return stored_array(self._stored[name])
        return None if (number := self.scalar(name, {})) is None else np.array(number)

    @cached_property
    def computes_in_half(self) -> bool:
        """Whether some weight or cast has 16 bits. A CPU hides the noise that this brings."""
        types = {stored.data_type for stored in self._stored.values()}
        types |= {step.integer("to", 0) for step in self.steps if step.op == "Cast"}
        return not types.isdisjoint(BY_NAME[name].code for name in ("float16", "bfloat16"))

    def scalar(self, name: str, inputs: Mapping[str, Tensor | None]) -> float | None:
        """A one-element value, if a constant or one of `inputs` decides it."""
        *_, name = self.sources(name, frozenset({LINK, "Identity"}))
        if name in inputs:
            return _only_number(inputs[name])
        if name in self._stored:
            return _stored_number(self._stored[name])
        step = self.producers.get(name)
        if step and step.op == "Constant":
            if "value_int" in step.attributes:
                return float(step.attributes["value_int"].i)
            if "value_float" in step.attributes:
                return float(step.attributes["value_float"].f)
        return None

    def _add(
        self,
        body: Any,
        outer: Mapping[str, str],
        prefix: str,
        arguments: Mapping[str, Any],
        calls: tuple[Any, ...],
    ) -> tuple[list[str], list[str]]:
        """Add a graph or function, and return the flat names of its inputs and outputs."""
        inputs, outputs = (
            [getattr(value, "name", value) for value in side] for side in (body.input, body.output)
        )
        weights = getattr(body, "initializer", ())
        own = [*inputs, *(w.name for w in weights), *(o for n in body.node for o in n.output)]
        names = {**outer, **{name: f"{prefix}{name}" for name in own if name}}
        self._stored.update({names.get(weight.name, ""): weight for weight in weights})
        for value in (*body.value_info, *body.output, *body.input):
            if hasattr(value, "type") and (shape := declared_shape(value)) is not None:
                self._declared[names.get(value.name, value.name)] = shape
        for node in body.node:
            self._add_node(node, names, arguments, calls)
        return [names.get(n, n) for n in inputs], [names.get(n, n) for n in outputs]

    def _add_node(
        self,
        node: Any,
        names: Mapping[str, str],
        arguments: Mapping[str, Any],
        calls: tuple[Any, ...],
    ) -> None:
        inputs, outputs = ([names.get(n, n) for n in side] for side in (node.input, node.output))
        attributes = {
            given.name: arguments[given.ref_attr_name] if given.ref_attr_name else given
            for given in node.attribute
            if not given.ref_attr_name or given.ref_attr_name in arguments
        }
        key = (node.domain, node.op_type, node.overload)
        if key in self._functions and key not in calls:
            function = self._functions[key]
            passed = {default.name: default for default in function.attribute_proto} | attributes
            taken, given = self._add(function, {}, self._prefix(), passed, (*calls, key))
            self._link(taken, inputs)
            self._link(outputs, given)
            return
        bodies = [self._add(g, names, self._prefix(), arguments, calls) for g in subgraphs(node)]
        if bodies:
            inputs = self._join(node.op_type, inputs, outputs, bodies)
        if node.op_type == "Constant" and "value" in attributes and outputs:
            self._stored[outputs[0]] = attributes["value"].t
        self.steps.append(Step(node.op_type, tuple(inputs), tuple(outputs), attributes, node.name))

    def _join(
        self,
        op: str,
        inputs: list[str],
        outputs: list[str],
        bodies: list[tuple[list[str], list[str]]],
    ) -> list[str]:
        """Link a node to its subgraphs, and return the operands that remain its own."""
        taken, given = bodies[0]
        if op == "If":
            self._link(outputs, *(results for _, results in bodies))
            return inputs
        if op == "Loop":
            carried = given[: max(len(taken) - 1, 0)]
            self._link(taken[1:], inputs[1:], carried)
            self._link(outputs, given[1:], inputs[2:])
            return [*[*inputs, "", ""][:2], *given[:1]]
        # Scan and the like: any operand or result may reach any input of the body.
        results = [name for _, names in bodies for name in names]
        for names, _ in bodies:
            self.steps.append(Step("<feed>", (*inputs, *results), tuple(names)))
            self._link(names, inputs[-len(names) :], inputs[-len(names) :])
        return [*inputs, *results]

    def _link(self, targets: list[str], *sides: list[str]) -> None:
        for target, *origins in itertools.zip_longest(targets, *sides, fillvalue=""):
            if target and any(origins):
                self.steps.append(Step(LINK, tuple(origins), (target,)))

    @staticmethod
    def is_nested(step: Step) -> bool:
        """Whether the step writes to a value of a subgraph or function."""
        return any(name.startswith("\0") for name in step.outputs)

    def _prefix(self) -> str:
        return f"\0{next(self._scopes)}\0"


def stored_array(stored: Any) -> Array | None:
    try:
        return to_array(parse_tensor(stored.SerializeToString()))
    except ValueError:  # its values were left on disk
        return None


def _only_number(tensor: Tensor | None) -> float | None:
    if tensor is None or tensor.size != 1 or tensor.type.kind in ("string", "complex"):
        return None
    return float(to_array(tensor).reshape(-1)[0])


def _stored_number(stored: Any) -> float | None:
    element = BY_CODE.get(stored.data_type, STRING)
    if any(dim != 1 for dim in stored.dims):
        return None
    if stored.raw_data:
        return _only_number(Tensor(element, (), stored.raw_data))
    # Narrow floats lie in int32_data as bit patterns.
    whole = () if element.inexact else (*stored.int32_data, *stored.int64_data, *stored.uint64_data)
    return next(map(float, (*stored.float_data, *stored.double_data, *whole)), None)
