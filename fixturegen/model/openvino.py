"""OpenVINO on the CPU, in full precision."""

import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fixturegen.core.tensor import STRING, Tensors
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph
from fixturegen.tensors.arrays import from_array, to_array

# It would otherwise compute in bfloat16 or int8 wherever the CPU can.
_FULL_PRECISION = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
_NOISE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")


def _openvino() -> Any:
    # Importing it sends an analytics event, unless its telemetry package cannot be imported.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")


class OpenVino:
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
        if any(port.name in inputs for port in self._signature.overridable):
            raise EngineError("it cannot override an initializer", unimplemented=True)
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
    from fixturegen.model.reference import load_model

    return io.BytesIO(load_model(graph).SerializeToString())


def _engine_error(error: Exception) -> EngineError:
    return EngineError(_NOISE.sub("", str(error)))
