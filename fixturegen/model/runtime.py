"""ONNX Runtime: the source of I/O names, and the first judge of every pair."""

import ctypes
import os
import re
from collections.abc import Sequence
from typing import Any

import onnxruntime as ort

from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import BY_CODE, BY_NAME, STRING, Tensor, Tensors
from fixturegen.model.engine import EngineError
from fixturegen.model.graph import Graph
from fixturegen.tensors import external
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.spans import whole

_CPU = "CPUExecutionProvider"
_FATAL = 4
_UNIMPLEMENTED = re.compile(
    "NOT_IMPLEMENTED|is not a registered function/op|No Op registered for|Unsupported model IR "
    r"version|is under development|only \*guarantees\* support"
    r"|type \S+ is not (currently )?supported"
)
# Status prefixes, and the C++ source position and function that raised the error.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h|cpp):\d+ .*?onnxruntime::\S.*?\)(?: const)?(?: \[with .*?\])?(?= )"
)

ort.set_default_logger_severity(_FATAL)


class Runtime:
    """A session. Unless `tuned`, it is set up to load fast and give the same bits everywhere."""

    def __init__(
        self,
        graph: Graph,
        *,
        providers: Sequence[str] = (),
        library: str | None = None,
        names_only: bool = False,
        tuned: bool = False,
        threads: int = 0,
        copy: bytes | None = None,
    ) -> None:
        """`copy` is a changed model, to load in place of the graph's file."""
        self._graph = graph
        source = _weightless(graph) if names_only else copy or graph.path
        elsewhere = graph.weight_files and isinstance(source, bytes)
        folder = os.path.dirname(graph.path) or "." if elsewhere else None
        special = providers or library or tuned or folder
        options = _options(library, tuned, folder) if special else _USUAL_OPTIONS
        if threads:  # a worker's, whose idle threads must not take the others' time
            options.intra_op_num_threads = threads
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        _require_providers(providers)
        ort.set_seed(0)  # so that even a random output is the same in every build
        try:
            self._session = ort.InferenceSession(
                source, options, providers=list(providers or [_CPU]), enable_fallback=False
            )
        except Exception as error:
            raise _engine_error(error) from error
        if copy:  # the session would keep it, to load it again for other providers
            self._session._model_bytes = None
        if unused := [name for name in providers if name not in self._session.get_providers()]:
            raise Fault("no-provider", f"{unused[0]} did not start", "Check its drivers")

    @property
    def signature(self) -> Signature:
        """The session's names, with the graph's types and shapes.

        The session's own shapes are inferred, and so change between its releases.
        """
        declared = self._graph.signature
        inputs = {port.name: port for port in declared.inputs}
        outputs = {port.name: port for port in declared.outputs}
        return replace(
            declared,
            inputs=tuple(inputs[i.name] for i in self._session.get_inputs() if i.name in inputs),
            outputs=tuple(outputs[output.name] for output in self._session.get_outputs()),
        )

    @property
    def inferred(self) -> Signature:
        """The signature with the shapes that the session works out for the outputs."""
        shapes = {value.name: value.shape for value in self._session.get_outputs()}
        outputs = (
            replace(port, shape=tuple(shapes[port.name])) if shapes[port.name] else port
            for port in self.signature.outputs
        )
        return replace(self.signature, outputs=tuple(outputs))

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        # `run` cannot return the types that NumPy lacks. OrtValues can, but hold no strings.
        raw = any(
            port.name in outputs and port.type and not BY_NAME[port.type].native
            for port in self._graph.signature.outputs
        )
        feeds = {name: _feed(tensor, raw) for name, tensor in inputs.items()}
        try:
            if raw:
                tensors = map(_from_value, self._session.run_with_ort_values(outputs, feeds))
            else:
                tensors = map(from_array, self._session.run(outputs, feeds))
            return dict(zip(outputs, tensors, strict=True))
        except Exception as error:
            raise _engine_error(error) from error


def _options(library: str | None, tuned: bool, weights_folder: str | None) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL
    if not tuned:
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # Constant folding can take gigabytes, and fusions move the last bits.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    if weights_folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, weights_folder)
    if library:
        try:
            options.register_custom_ops_library(os.path.abspath(library))
        except Exception as error:
            raise Fault(
                "invalid-library",
                f"cannot load {library}: {_engine_error(error)}",
                "`library` must name a custom-operator library built for this ONNX Runtime",
            ) from error
    return options


_USUAL_OPTIONS = _options(None, False, None)


def _require_providers(providers: Sequence[str]) -> None:
    for name in providers:
        if name not in (available := ort.get_available_providers()):
            problem = f"this ONNX Runtime has no {name}; it has {', '.join(available)}"
            raise Fault("no-provider", problem, suggestion(name, available))


def _weightless(graph: Graph) -> bytes:
    """The model with its large weights turned into inputs, which loads some thirty times faster."""
    if not (graph.hollow or graph.weight_files):
        return bytes(graph.model.SerializeToString())
    model = type(graph.model)()
    model.CopyFrom(graph.model)
    weights, nodes = model.graph.initializer, model.graph.node
    declared = {value.name for value in model.graph.input}

    def declare(name: str, weight: Any) -> None:
        tensor_type = model.graph.input.add(name=name).type.tensor_type
        tensor_type.elem_type = weight.data_type
        tensor_type.shape.SetInParent()
        for dim in weight.dims:
            tensor_type.shape.dim.add(dim_value=dim)

    for index, weight in reversed(list(enumerate(weights))):
        if weight.name in graph.hollow or weight.data_location == external.EXTERNAL:
            if weight.name not in declared:
                declare(weight.name, weight)
            del weights[index]
    unplaced = graph.hollow - {value.name for value in model.graph.input}
    for index, node in reversed(list(enumerate(nodes))) if unplaced else ():
        if node.op_type == "Constant" and not graph.hollow.isdisjoint(node.output):
            declare(node.output[0], node.attribute[0].t)
            del nodes[index]
    return bytes(model.SerializeToString())


def _feed(tensor: Tensor, raw: bool) -> Any:
    if tensor.type is STRING:
        if raw or not tensor.is_utf8:
            cause = "its Python API takes only UTF-8 strings, and none beside narrow outputs"
            raise EngineError(cause, unimplemented=True)
    elif raw or not tensor.type.native:
        try:
            value = ort.OrtValue.ortvalue_from_shape_and_type(tensor.shape, tensor.type.code)
        except Exception as error:
            raise _engine_error(error) from error
        if tensor.size:
            size = value.tensor_size_in_bytes()
            ctypes.memmove(value.data_ptr(), bytes(whole(tensor.data)), min(size, len(tensor.data)))
        return value
    return to_array(tensor)


def _from_value(value: Any) -> Tensor:
    element, shape = BY_CODE[value.element_type()], tuple(value.shape())
    if element is STRING:
        return from_array(value.numpy())
    size = value.tensor_size_in_bytes()
    tensor = Tensor(element, shape, ctypes.string_at(value.data_ptr(), size) if size else b"")
    # Packing anew clears the unused bits of the last byte, which the session leaves as they were.
    return from_array(to_array(tensor)) if element.bits < 8 else tensor


def _engine_error(error: Exception) -> EngineError:
    if isinstance(error, MemoryError):
        raise error
    text = " ".join(str(error).split())
    return EngineError(_NOISE.sub("", text), unimplemented=bool(_UNIMPLEMENTED.search(text)))
