"""The second engines that compile a model: OpenVINO and Apache TVM."""

import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fixturegen.core.signature import Signature
from fixturegen.core.tensor import STRING, Tensors
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph
from fixturegen.model.reference import load_model
from fixturegen.tensors.arrays import Array, from_array, to_array

# It would otherwise compute in bfloat16 or int8 wherever the CPU can.
_FULL_PRECISION = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
_NOISE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


def _refuse_overrides(signature: Signature, inputs: Tensors) -> None:
    if any(port.name in inputs for port in signature.overridable):
        raise EngineError("it cannot override an initializer", unimplemented=True)


def _openvino() -> Any:
    # Importing it sends an analytics event, unless its telemetry package cannot be imported.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")


class OpenVino:
    """On the CPU, in full precision."""

    def __init__(self, graph: Graph) -> None:
        self._signature = graph.signature
        core = _openvino().Core()
        try:
            model = core.compile_model(core.read_model(_source(graph)), "CPU", _FULL_PRECISION)
            self._request = model.create_infer_request()
        except Exception as error:
            raise _engine_error(error) from error
        # It renames a tensor that only passes through, so positions are the safer guide.
        self._inputs = [port.name for port in graph.signature.inputs]
        if len(model.inputs) != len(self._inputs):  # it dropped those that nothing reads
            self._inputs = [min(port.names & set(self._inputs)) for port in model.inputs]

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        _refuse_overrides(self._signature, inputs)
        if narrow := [tensor for tensor in inputs.values() if not tensor.type.native]:
            raise EngineError(f"its Python API takes no {narrow[0].type.name}", unimplemented=True)
        feeds = [
            to_array(inputs[name]).astype(str)
            if inputs[name].type is STRING
            else to_array(inputs[name])
            for name in self._inputs
        ]
        try:
            arrays = self._request.infer(feeds).to_tuple()
            names = [port.name for port in self._signature.outputs]
            found = dict(zip(names, arrays, strict=True))
        except Exception as error:
            raise _engine_error(error) from error
        for port in self._request.model_outputs:
            # These come back as other types, with the same bits.
            if re.match("bf16|f8|[fiu]4|[iu]2", name := port.element_type.get_type_name()):
                raise EngineError(f"its Python API returns no {name}", unimplemented=True)
        return {name: from_array(np.asarray(found[name])) for name in outputs}


def _source(graph: Graph) -> str | io.BytesIO:
    """It refuses weights that are links, as in the Hugging Face cache, so those go inline."""
    folder = os.path.dirname(graph.path)
    if not any(os.path.islink(os.path.join(folder, name)) for name in graph.weight_files):
        return graph.path
    return io.BytesIO(load_model(graph).SerializeToString())


def _engine_error(error: Exception) -> EngineError:
    return EngineError(_NOISE.sub("", str(error)))


class Tvm:
    """Relax, compiled with LLVM for each set of input shapes, without tuning."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._tvm = import_module("tvm")
        self._shapes: dict[str, list[int]] | None = None
        self._main: Any = None

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        signature = self._graph.signature
        _refuse_overrides(signature, inputs)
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
