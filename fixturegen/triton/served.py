"""An ONNX model as Triton serves it: what a client sends, and what it gets back."""

import os
from collections.abc import Mapping
from copy import deepcopy
from typing import Protocol

from fixturegen.core.errors import Unsupported
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.graph import Graph, load_graph
from fixturegen.model.runtime import Runtime
from fixturegen.triton.config import TritonModel
from fixturegen.triton.ports import PortCheck, WirePort, is_fixed, with_sizes
from fixturegen.triton.state import SequenceState, control_value, initial_value

_COMPLETED_BATCH = 4
"""What Triton allows where it completes a config, unless it is started with another default."""


class Served(Protocol):
    config: TritonModel
    graph: Graph
    """To read, not to run. Its signature is the one that clients see."""
    graphs: dict[str, Graph]
    """Those that must be run, by path."""
    files: list[str]
    """All that it is read from, apart from configs, relative to the repository."""
    max_rows: int | None
    """Of one request, if its first axis is a batch."""
    fixed_dims: dict[str, int]
    """The graphs' named dimensions that are no longer free."""
    warnings: list[str]

    def answer(
        self, engines: Mapping[str, Engine], inputs: Tensors, moment: SequenceState
    ) -> Tensors:
        """Every listed output, or an EngineError."""


def refusal(served: Served, inputs: Tensors, outputs: Tensors) -> str | None:
    """Why Triton would not take this request, or could not give this reply."""
    signature, config = served.graph.signature, served.config.config
    sides = [("input", port, inputs) for port in signature.inputs + signature.overridable]
    sides += [("output", port, outputs) for port in signature.tensor_outputs]
    rows = None
    for role, port, tensors in sides:
        if (tensor := tensors.get(port.name)) is None:
            continue
        found = f'{role} "{port.name}" is {tensor}'
        if served.max_rows and tensor.shape:
            rows = rows or tensor.shape[0]
            if role == "input" and not 1 <= tensor.shape[0] <= served.max_rows:
                return f"{found}, but under {config} a request has 1 to {served.max_rows} rows"
            if tensor.shape[0] != rows:
                return f"{found}, but under {config} every tensor has the batch's {rows} rows"
        if not port.takes(tensor) and (role == "input" or served.config.outputs):
            return f"{found}, but {config} makes it {port}"
    return None


def require_accepted(served: Served, inputs: Tensors, outputs: Tensors) -> None:
    if reason := refusal(served, inputs, outputs):
        raise EngineError(reason)


class ServedOnnx:
    def __init__(self, config: TritonModel, repository: str) -> None:
        self.config = config
        self.own = own = load_graph(os.path.join(repository, config.file))
        self.graphs = {own.path: own}
        weights = (f"{os.path.dirname(config.file)}/{name}" for name in own.weight_files)
        firsts = (state.initial_file for state in config.states if state.initial_file)
        self.files = [config.file, *weights, *firsts]
        complete = config.inputs and config.outputs
        session = _inferred(own)
        declared = session if session and not complete else own.signature
        size = config.max_batch_size or (0 if complete else _completed_batch(declared))
        self._batched = size > 0
        self.max_rows = (1 if config.sequence_batching else size) if size else None
        check = PortCheck(os.path.join(repository, config.config), own.path, size)
        self.inputs, self.outputs = self._wire(check, declared)
        if session and any(check.refusals(config, session)):
            # Triton's session is optimised, which is slow but may settle more sizes.
            for fault in check.refusals(config, _inferred(own, tuned=True) or session):
                raise fault
        self.initial = {
            state.input.name: initial_value(state, repository, self._batched)
            for state in config.states
        }
        self.fixed_dims = check.fixed_dims
        if self.max_rows == 1:
            rows = (wired.port.shape[0] for wired in self.inputs.values() if wired.port.shape)
            self.fixed_dims |= {dim: 1 for dim in rows if isinstance(dim, str)}
        reshaped = [name for name, wired in self.inputs.items() if wired.inner != wired.outer]
        self.graph = replace(_behind_reshapes(own, reshaped), signature=self._signature(size))
        self.warnings = self._warnings()

    def _wire(
        self, check: PortCheck, declared: Signature
    ) -> tuple[dict[str, WirePort], dict[str, WirePort]]:
        config = self.config
        takes = declared.inputs + declared.overridable
        own = [state.input for state in config.states] + [flag.input for flag in config.controls]
        supplied = {check.wired("input", listed, takes).port.name for listed in own}
        for state in config.states:
            check.wired("output", state.output, declared.outputs)
        for control in config.controls:
            if control.input.type == "string":
                problem = f'"{config.name}" takes only sequence ids that are strings'
                raise Unsupported("sequence-id", problem, "Add a [[skip]] rule")
        asked = [port for port in declared.inputs if port.name not in supplied]
        inputs = [check.wired("input", listed, takes) for listed in config.inputs]
        inputs = inputs or [check.completed(port) for port in asked]
        outputs = [check.wired("output", listed, declared.outputs) for listed in config.outputs]
        outputs = outputs or [check.completed(port) for port in declared.outputs]
        by_name = {wired.port.name: wired for wired in inputs if wired.port.name not in supplied}
        for port in asked:
            if port.name not in by_name:
                said = f'does not list the input "{port.name}"'
                raise check.contradiction(said, f"needs it, as {port}")
        return by_name, {wired.port.name: wired for wired in outputs}

    def _signature(self, max_batch_size: int) -> Signature:
        """In the graph's order, so that a config which changes nothing changes no request."""
        declared = self.own.signature
        optional = {listed.name for listed in self.config.inputs if listed.optional}
        optional &= {port.name for port in declared.overridable}
        inputs, outputs = (
            [
                with_sizes(side[port.name].port, self.fixed_dims, self.max_rows == 1)
                for port in ports
                if port.name in side
            ]
            for side, ports in (
                (self.inputs, declared.inputs + declared.overridable),
                (self.outputs, declared.outputs),
            )
        )
        return Signature(
            tuple(port for port in inputs if port.name not in optional),
            tuple(outputs),
            tuple(port for port in inputs if port.name in optional),
            max_batch_size=max_batch_size,
        )

    def _warnings(self) -> list[str]:
        if any(control.kind == "START" for control in self.config.controls):
            return []
        return [
            f'the state "{state.input.name}" is taken to start as zeros, but Triton leaves it '
            "undefined. Give it an initial_state"
            for state in self.config.states
            if state.initial_dims is None
        ]

    def supplied(self, moment: SequenceState) -> Tensors:
        """The inputs that come from the server."""
        config = self.config
        given = {c.input.name: control_value(c, moment, self._batched) for c in config.controls}
        return given | {
            name: moment.kept.get((config.name, name), first)
            for name, first in self.initial.items()
        }

    def answer(
        self, engines: Mapping[str, Engine], inputs: Tensors, moment: SequenceState
    ) -> Tensors:
        require_accepted(self, inputs, {})
        feeds = {name: self.inputs[name].to_graph(tensor) for name, tensor in inputs.items()}
        listed = [port.name for port in self.graph.signature.tensor_outputs]
        wanted = dict.fromkeys([*listed, *(state.output.name for state in self.config.states)])
        results = engines[self.own.path].run({**feeds, **self.supplied(moment)}, list(wanted))
        for state in self.config.states:
            moment.kept[self.config.name, state.input.name] = results[state.output.name]
        outputs = {name: self.outputs[name].to_wire(results[name]) for name in listed}
        require_accepted(self, inputs, outputs)
        return outputs


def _behind_reshapes(graph: Graph, inputs: list[str]) -> Graph:
    """So that one who reads the graph does not take the axes on the wire for an operator's."""
    if not inputs:
        return graph
    model, inner = deepcopy(graph.model), {name: f"{name} reshaped" for name in inputs}
    for node in model.graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
    for name in inputs:
        model.graph.node.add(op_type="Reshape", input=[name], output=[inner[name]])
    return replace(graph, model=model)


def _inferred(graph: Graph, *, tuned: bool = False) -> Signature | None:
    """Triton checks and completes a config by a session's shapes."""
    try:
        return Runtime(graph, names_only=not tuned, tuned=tuned).inferred
    except EngineError:
        return None


def _completed_batch(declared: Signature) -> int:
    shapes = (port.shape for port in declared.inputs + declared.outputs)
    return _COMPLETED_BATCH if all(shape and not is_fixed(shape[0]) for shape in shapes) else 0
