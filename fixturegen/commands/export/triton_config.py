"""The text of a config.pbtxt that Triton's ONNX Runtime backend accepts."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.text_encoding import CEscape

from fixturegen.core.errors import Unsupported
from fixturegen.core.tensor import Tensor, Tensors, describe
from fixturegen.model.engine import EngineError
from fixturegen.protocols.v2_tensors import DATATYPES, config_type


@dataclass(frozen=True)
class Declaration:
    data_type: str
    dims: tuple[int, ...]
    optional: bool


Ports = dict[tuple[str, str], Declaration]
"""By "input" or "output", and name."""


class Shapes:
    """A model's shapes as a session reports them.

    The backend demands exactly these, and inference may make them tighter than the graph declares.
    """

    def __init__(self, path: str) -> None:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.log_severity_level = 4
        try:
            session = ort.InferenceSession(
                os.path.abspath(path), options, ["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:
            # One model that does not load stops Triton from starting at all.
            problem = f"ONNX Runtime, which Triton would use, cannot load it: {EngineError(error)}"
            remedy = "Export the model for an opset and operators that ONNX Runtime has"
            raise Unsupported("triton-cannot-load", problem, remedy) from error
        optional = session.get_overridable_initializers()
        self._optional = {value.name for value in optional}
        self._dims = {
            "input": _dims([*session.get_inputs(), *optional]),
            "output": _dims(session.get_outputs()),
        }

    def declare(self, side: str, tensors: Tensors) -> Ports:
        ports = {}
        for name, tensor in tensors.items():
            if name not in self._dims[side]:
                raise Unsupported(
                    "triton-shape",
                    f'a case overrides the initializer "{name}", but below IR version 4 ONNX '
                    "Runtime holds initializers constant, so Triton has no such input",
                    "Save the model with IR version 4 or later, or leave the case out with --only",
                )
            dims, shape = self._dims[side][name], tensor.shape or (1,)
            pairs = zip(dims, shape, strict=False)
            if 0 in dims or len(dims) != len(shape) or any(d not in (-1, n) for d, n in pairs):
                found = describe(tensor.type.name, dims)
                why = "no fixed size of 0" if 0 in dims else f"to declare it as {found}"
                raise Unsupported(
                    "triton-shape",
                    f'{side} "{name}" is {tensor}, but Triton has {why}',
                    "Declare its rank in the model, with a name for each size that varies or is 0",
                )
            optional = side == "input" and name in self._optional
            ports[side, name] = Declaration(_data_type(tensor), dims, optional)
        return ports


def _dims(values: Iterable[Any]) -> dict[str, tuple[int, ...]]:
    # The backend takes a scalar as [1], and takes an unknown rank for a scalar.
    return {
        value.name: tuple(max(dim, -1) if isinstance(dim, int) else -1 for dim in value.shape)
        or (1,)
        for value in values
    }


def _data_type(tensor: Tensor) -> str:
    return config_type(DATATYPES[tensor.type.name])


def _quoted(text: str) -> str:
    return f'"{CEscape(text.encode("utf-8", "backslashreplace"), as_utf8=False)}"'


def warmup_text(case: str, inputs: Tensors, files: Mapping[str, str]) -> str:
    entries = [
        f"  inputs {{\n    key: {_quoted(name)}\n    value {{ data_type: {_data_type(tensor)} "
        f"dims: {list(tensor.shape or (1,))} input_data_file: {_quoted(files[name])} }}\n  }}\n"
        for name, tensor in inputs.items()
    ]
    return f"model_warmup {{\n  name: {_quoted(case)}\n  batch_size: 1\n{''.join(entries)}}}"


def config_text(name: str, versions: list[int], ports: Ports, warmups: Sequence[str]) -> str:
    lines = [f"name: {_quoted(name)}", 'backend: "onnxruntime"', "max_batch_size: 0"]
    if versions != [1]:
        lines.append(f"version_policy {{ specific {{ versions: {versions} }} }}")
    for (side, tensor), port in sorted(ports.items(), key=lambda item: item[0][0]):
        fields = f"name: {_quoted(tensor)} data_type: {port.data_type} dims: {list(port.dims)}"
        lines.append(f"{side} {{ {fields}{' optional: true' if port.optional else ''} }}")
    return "\n".join([*lines, *warmups, ""])
