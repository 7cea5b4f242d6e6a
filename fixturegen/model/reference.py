"""ONNX's reference evaluator, the second opinion, and ONNX's checker."""

import warnings
from collections.abc import Sequence

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import RuntimeImplementationError

from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph, stored_tensors
from fixturegen.tensors import external
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.spans import whole
from fixturegen.tensors.tensorproto import byte_size

# An ImportError is an optional package that one of its operators needs.
_UNIMPLEMENTED = (NotImplementedError, RuntimeImplementationError, ImportError)


def load_model(graph: Graph) -> onnx.ModelProto:
    """The whole model with its weights inline. `onnx.load` would refuse linked weight files."""
    model = onnx.load(graph.path, format="protobuf", load_external_data=False)
    for tensor in stored_tensors(model):
        if tensor.data_location == external.EXTERNAL:
            tensor.raw_data = bytes(whole(external.locate(tensor, graph.path, byte_size(tensor))))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model


def checker_complaint(graph: Graph) -> str | None:
    """Why ONNX itself holds the graph's types or shapes to be invalid, if it does."""
    try:
        onnx.checker.check_model(load_model(graph), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(EngineError(error))
    except ValueError:  # over 2 GiB with its weights, which the checker cannot take
        pass
    return None


class Reference:
    def __init__(self, graph: Graph) -> None:
        model = load_model(graph)
        try:
            self._evaluator = ReferenceEvaluator(model)
        except Exception as error:
            raise _engine_error(error) from error

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        # Copies, as some of its operators write to their inputs.
        feeds = {name: to_array(tensor).copy() for name, tensor in inputs.items()}
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                arrays = self._evaluator.run(list(outputs), feeds)
            return {name: from_array(array) for name, array in zip(outputs, arrays, strict=True)}
        except Exception as error:
            raise _engine_error(error) from error


def _engine_error(error: Exception) -> EngineError:
    # It appends a listing of all that it does implement.
    cause = error if isinstance(error, MemoryError) else str(error).partition("\n")[0] or error
    return EngineError(cause, unimplemented=isinstance(error, _UNIMPLEMENTED))
