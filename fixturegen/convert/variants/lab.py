"""Runs a model that is being edited on the source's inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from fixturegen.convert.variants.values import converted, require_fit
from fixturegen.core.case import Case
from fixturegen.core.elements import BY_NAME, ElementType
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.engines.graph import Graph, load_graph
from fixturegen.engines.runtime import Runtime
from fixturegen.tensors.arrays import from_array, to_array


@dataclass(frozen=True)
class Lab:
    scratch: str
    cases: Mapping[str, Case]

    def save(self, model: onnx.ModelProto) -> Graph:
        path = os.path.join(self.scratch, "model.onnx")
        onnx.save(model, path)
        return load_graph(path)

    def run(self, graph: Graph, outputs: Sequence[str]) -> dict[str, Case]:
        """The cases, with inputs of this graph's types and its own outputs."""
        runtime, cases = Runtime(graph), {}
        for name, case in self.cases.items():
            inputs = _inputs_for(graph.signature, case.inputs, name)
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
        for case_name, case in self.run(self.save(probe), values).items():
            for name, tensor in case.outputs.items():
                require_fit(to_array(tensor), element, f'in {case_name}, "{name}"')


def _inputs_for(signature: Signature, inputs: Tensors, case: str) -> Tensors:
    types = {port.name: port.type for port in (*signature.inputs, *signature.overridable)}
    result = dict(inputs)
    for name, tensor in inputs.items():
        if (wanted := types.get(name)) and wanted != tensor.type.name:
            what = f'in {case}, input "{name}"'
            result[name] = from_array(converted(to_array(tensor), BY_NAME[wanted], what))
    return result
