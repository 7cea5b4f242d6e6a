"""An ensemble as Triton serves it, computed step by step."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.signature import Dim, Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.graph import Graph, subgraphs
from fixturegen.triton.config import EnsembleStep, PortConfig, TritonModel
from fixturegen.triton.ports import (
    WirePort,
    compatible,
    inner_dims,
    is_fixed,
    on_the_wire,
    with_sizes,
)
from fixturegen.triton.served import Served, ServedOnnx, require_accepted
from fixturegen.triton.state import SequenceState

_End = tuple[str, Port, bool]
"""One end of a tensor's way: whose it is, as what they declare it, and whether they batch."""


def as_served(config: TritonModel, repository: str) -> Served:
    return ServedEnsemble(config, repository) if config.members else ServedOnnx(config, repository)


class ServedEnsemble:
    def __init__(self, config: TritonModel, repository: str) -> None:
        self.config, self._path = config, os.path.join(repository, config.config)
        self._steps = [(member, as_served(member.model, repository)) for member in config.members]
        members = [served for _, served in self._steps]
        self.graphs = {path: graph for served in members for path, graph in served.graphs.items()}
        self.files = [file for served in members for file in served.files]
        self.warnings = list(dict.fromkeys(text for served in members for text in served.warnings))
        self.fixed_dims: dict[str, int] = {}
        size = config.max_batch_size
        self.max_rows = min(size, *(served.max_rows or size for served in members)) or None
        self._inputs, self._outputs = self._wire()
        takes, gives = (
            tuple(with_sizes(wired.port, {}, self.max_rows == 1) for wired in side.values())
            for side in (self._inputs, self._outputs)
        )
        self.graph = _joined(self._path, Signature(takes, gives, max_batch_size=size), self._steps)

    def _wire(self) -> tuple[dict[str, WirePort], dict[str, WirePort]]:
        """Follow each tensor from step to step, and require that its two ends agree."""
        config, batched = self.config, self.config.max_batch_size > 0
        given: dict[str, _End] = {
            listed.name: ("the ensemble", _inside(listed, batched), batched)
            for listed in config.inputs
        }
        inputs = {name: port for name, (_, port, _) in given.items()}
        for member, served in self._steps:
            name, declared = f'"{member.model.name}"', served.graph.signature
            limit = declared.max_batch_size or 0
            if 0 < limit < config.max_batch_size:
                raise self._mismatch(f"allows {config.max_batch_size} rows, but {name} {limit}")
            for port in declared.inputs:
                if port.name not in dict(member.inputs):
                    raise self._mismatch(f'maps nothing to "{port.name}", which {name} needs')
            for own, shared in member.inputs:
                port = self._port(name, "input", own, declared.inputs + declared.overridable)
                self._connect(shared, given[shared], (name, port, limit > 0))
                if shared in inputs:
                    inputs[shared] = _narrowed(inputs[shared], port)
            for own, shared in member.outputs:
                port = self._port(name, "output", own, declared.tensor_outputs)
                given[shared] = name, port, limit > 0
        outputs = {listed.name: _inside(listed, batched) for listed in config.outputs}
        for port in outputs.values():
            self._connect(port.name, given[port.name], ("the ensemble", port, batched))
        takes, gives = (
            {one.name: on_the_wire(one, batched, ports[one.name].shape or ()) for one in listed}
            for listed, ports in ((config.inputs, inputs), (config.outputs, outputs))
        )
        return takes, gives

    def _mismatch(self, problem: str, remedy: str = "Make the two agree") -> Fault:
        return Fault("triton-config-mismatch", f"{self._path} {problem}", remedy)

    def _port(self, model: str, role: str, name: str, ports: Sequence[Port]) -> Port:
        by_name = {port.name: port for port in ports}
        if name not in by_name:
            problem = f'maps the {role} "{name}" of {model}, which serves none so named'
            raise self._mismatch(problem, suggestion(name, by_name))
        return by_name[name]

    def _connect(self, name: str, source: _End, target: _End) -> None:
        (giver, gives, gives_rows), (taker, takes, takes_rows) = source, target
        if compatible(_lifted(gives), _lifted(takes)):
            return
        with_rows, without = (gives, takes) if gives_rows else (takes, gives)
        row = replace(with_rows, shape=with_rows.shape and with_rows.shape[1:])
        if gives_rows == takes_rows or not compatible(row, _lifted(without)):
            raise self._mismatch(f'hands "{name}" from {giver}, as {gives}, to {taker}, as {takes}')
        self.max_rows = self.max_rows and 1  # Triton adds or drops a batch axis only of one row

    def answer(
        self, engines: Mapping[str, Engine], inputs: Tensors, moment: SequenceState
    ) -> Tensors:
        require_accepted(self, inputs, {})
        known = {name: self._inputs[name].to_graph(tensor) for name, tensor in inputs.items()}
        for member, served in self._steps:
            declared = served.graph.signature
            shapes = {port.name: port.shape for port in declared.inputs + declared.overridable}
            feeds = {own: _handed(known[shared], shapes[own]) for own, shared in member.inputs}
            try:
                results = served.answer(engines, feeds, moment)
            except EngineError as error:
                cause = f'in "{member.model.name}": {error}'
                raise EngineError(cause, unimplemented=error.unimplemented) from error
            for own, shared in member.outputs:
                known[shared] = replace(results[own], shape=results[own].shape or (1,))
        outputs = {
            name: w.to_wire(_handed(known[name], w.inner)) for name, w in self._outputs.items()
        }
        require_accepted(self, inputs, outputs)
        return outputs


def _inside(listed: PortConfig, batched: bool) -> Port:
    """One of an ensemble's own ports, as its steps see it."""
    shape = [None if dim == -1 else dim for dim in inner_dims(listed, batched)]
    return Port(listed.name, listed.type, ("batch", *shape[1:]) if batched else tuple(shape))


def _lifted(port: Port) -> Port:
    return replace(port, shape=(1,)) if port.shape == () else port


def _narrowed(port: Port, taker: Port) -> Port:
    """An ensemble's input, with the sizes and names that a member has for the axes left free."""
    if port.shape is None or taker.shape is None or len(port.shape) != len(taker.shape):
        return port
    pairs = zip(port.shape, taker.shape, strict=True)
    shape = (theirs if own is None or is_fixed(theirs) else own for own, theirs in pairs)
    return replace(port, shape=tuple(shape))


def _handed(tensor: Tensor, dims: Sequence[Dim] | None) -> Tensor:
    """With a batch axis of one row added or dropped, where only one side has it."""
    shape, rank = tensor.shape, len(tensor.shape if dims is None else dims)
    while len(shape) > rank and shape[0] == 1:
        shape = shape[1:]
    return replace(tensor, shape=(1,) * (rank - len(shape)) + shape, name=None)


def _joined(path: str, signature: Signature, steps: Sequence[tuple[EnsembleStep, Served]]) -> Graph:
    """The members' graphs as one, in which an input can be followed to where it is used."""
    model = type(steps[0][1].graph.model)()
    whole, hollow = model.graph, set[str]()
    for side, ports in ((whole.input, signature.inputs), (whole.output, signature.outputs)):
        for port in ports:
            side.add(name=port.name)
    for number, (member, served) in enumerate(steps):
        prefix, part = f"step {number}/", type(whole)()
        part.CopyFrom(served.graph.model.graph)
        _rename(part, prefix)
        for own, shared in member.inputs:
            whole.node.add(op_type="Identity", input=[shared], output=[prefix + own])
        whole.node.extend(part.node)
        for own, shared in member.outputs:
            whole.node.add(op_type="Identity", input=[prefix + own], output=[shared])
        whole.initializer.extend(part.initializer)
        whole.value_info.extend([*part.value_info, *part.input, *part.output])
        model.functions.extend(served.graph.model.functions)
        model.opset_import.extend(served.graph.model.opset_import)
        hollow |= {prefix + name for name in served.graph.hollow}
    return Graph(path, model, frozenset(hollow), signature, ())


def _rename(body: Any, prefix: str) -> None:
    for value in (*body.input, *body.output, *body.value_info, *body.initializer):
        value.name = prefix + value.name
    for node in body.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for subgraph in subgraphs(node):
            _rename(subgraph, prefix)
