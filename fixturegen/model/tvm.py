"""Apache TVM: Relax, compiled with LLVM for each set of input shapes, without tuning."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph
from fixturegen.model.reference import load_model
from fixturegen.tensors.arrays import Array, from_array, to_array


class Tvm:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tvm = import_module("tvm")
        self._shapes: dict[str, list[int]] | None = None
        self._main: Any = None

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        signature = self._graph.signature
        if any(port.name in inputs for port in signature.overridable):
            raise EngineError("it cannot override an initializer", unimplemented=True)
        shapes = {port.name: list(inputs[port.name].shape) for port in signature.inputs}
        try:
            if shapes != self._shapes:
                self._main, self._shapes = self._compile(shapes), shapes
            result = self._main(*(self._tvm.runtime.tensor(to_array(inputs[n])) for n in shapes))
            values = [result] if len(signature.outputs) == 1 else list(result)
            found = dict(zip((port.name for port in signature.outputs), values, strict=True))
            return {name: from_array(_array(found[name])) for name in outputs}
        except Exception as error:
            raise EngineError(error) from error

    def _compile(self, shapes: dict[str, list[int]]) -> Any:
        tvm, relax = self._tvm, import_module("tvm.relax")
        frontend = import_module("tvm.relax.frontend.onnx")
        module = frontend.from_onnx(load_model(self._graph), shape_dict=shapes)
        module = relax.transform.DecomposeOpsForInference()(module)
        return relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())["main"]


def _array(value: Any) -> Array:
    if hasattr(value, "numpy"):
        return np.asarray(value.numpy())
    # The result of Shape, or one number of it, comes as Python's own.
    return np.asarray(value) if np.isscalar(value) else np.array(list(value), np.int64)
