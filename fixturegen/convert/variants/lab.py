"""Runs a model that is being edited on the source's inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from fixturegen.convert.variants.values import converted, require_fit
from fixturegen.core.case import Case, TensorCase
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import BY_NAME, ElementType, Tensors
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph, load_graph
from fixturegen.model.onnx_model import Model
from fixturegen.tensors.arrays import from_array, to_array


def saved(model: onnx.ModelProto, *path: str | Path) -> Graph:
    onnx.save(model, file := os.path.join(*path))
    return load_graph(file)


@dataclass(frozen=True)
class Lab:
    source: Model
    scratch: str
    cases: Mapping[str, TensorCase]

    def run(self, graph: Graph, outputs: Sequence[str]) -> dict[str, TensorCase]:
        """The cases, with inputs of this graph's types and its own outputs."""
        model, cases = Model(self.source.found, self.source.config, graph), {}
        for name, case in self.cases.items():
            inputs = _inputs_for(graph.signature, case.sample, name)
            if isinstance(runtime := model.for_case(name).runtime, EngineError):
                raise runtime
            cases[name] = Case(inputs, runtime.run(inputs, outputs))
        return cases

    def require_fit(
        self, model: onnx.ModelProto, values: Sequence[str], element: ElementType
    ) -> None:
        """Refuse if one of these values, which may lie inside the graph, is ever out of range."""
        if not values:
            return
        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        for name in sorted(set(values) - {value.name for value in model.graph.output}):
            probe.graph.output.add(name=name)
        for case_name, case in self.run(saved(probe, self.scratch, "probe.onnx"), values).items():
            for name, tensor in case.answer.items():
                require_fit(to_array(tensor), element, f'in {case_name}, "{name}"')


def _inputs_for(signature: Signature, inputs: Tensors, case: str) -> Tensors:
    types = {port.name: port.type for port in (*signature.inputs, *signature.overridable)}
    result = dict(inputs)
    for name, tensor in inputs.items():
        if (wanted := types.get(name)) and wanted != tensor.type.name:
            what = f'in {case}, input "{name}"'
            result[name] = from_array(converted(to_array(tensor), BY_NAME[wanted], what))
    return result
