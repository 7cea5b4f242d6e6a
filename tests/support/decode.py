"""Read a fixture with stock protobuf, independently of the product."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from onnx import numpy_helper

Array = npt.NDArray[Any]
Tensors = dict[str, Array]


class Wrong(AssertionError):
    """A fixture is not what it should be."""


def _message_classes() -> tuple[Any, Any]:
    base = descriptor_pb2.FileDescriptorProto.FromString(
        onnx.TensorProto.DESCRIPTOR.file.serialized_pb
    )
    base.options.ClearField("optimize_for")
    file = descriptor_pb2.FileDescriptorProto(name="p", syntax="proto3", dependency=[base.name])
    for name, field, number in (("Request", "inputs", 2), ("Response", "outputs", 1)):
        message = file.message_type.add(name=name)
        entry = message.nested_type.add(name=f"{field.title()}Entry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type="TYPE_STRING")
        entry.field.add(name="value", number=2, type_name=".onnx.TensorProto")
        message.field.add(name=field, number=number, label="LABEL_REPEATED", type_name=entry.name)
    file.message_type[0].field.add(
        name="output_filter", number=3, label="LABEL_REPEATED", type="TYPE_STRING"
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(base)
    pool.Add(file)
    request, response = map(pool.FindMessageTypeByName, ("Request", "Response"))
    return message_factory.GetMessageClass(request), message_factory.GetMessageClass(response)


Request, Response = _message_classes()


def to_array(tensor: Any) -> Array:
    tensor = onnx.TensorProto.FromString(tensor.SerializeToString())
    if tensor.data_type == onnx.TensorProto.STRING:  # numpy_helper drops a trailing NUL
        return np.array([text.decode() for text in tensor.string_data], object).reshape(tensor.dims)
    return numpy_helper.to_array(tensor)


def _read(stem: Path, kind: Any, field: str) -> tuple[Any, Tensors]:
    try:
        message = kind.FromString(stem.with_suffix(".pb").read_bytes())
        twin = json_format.Parse(stem.with_suffix(".json").read_text("utf-8"), kind())
    except Exception as error:
        raise Wrong(f"{stem.name}: {error}") from error
    if message != twin:
        raise Wrong(f"{stem.name}.pb and .json differ")
    for name, tensor in getattr(message, field).items():
        if tensor.external_data or tensor.data_type == onnx.TensorProto.UNDEFINED:
            raise Wrong(f"{name} does not carry its data")
        typed = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data")
        if any(getattr(tensor, field) for field in typed):
            raise Wrong(f"{name} is not in raw_data")
    try:
        return message, {name: to_array(t) for name, t in getattr(message, field).items()}
    except (TypeError, ValueError) as error:
        raise Wrong(f"{stem.name}: {error}") from error


def read_case(folder: Path) -> tuple[Tensors, Tensors]:
    """Return a case's inputs and outputs, once its four files agree with each other."""
    request, inputs = _read(folder / "request", Request, "inputs")
    _, outputs = _read(folder / "response", Response, "outputs")
    if sorted(request.output_filter) != sorted(outputs):
        raise Wrong("output_filter does not list the response's outputs")
    return inputs, outputs


def written_cases(out: Path) -> set[str]:
    found = (path.parent.relative_to(out) for path in out.rglob("request.pb"))
    return {p.as_posix() for p in found if not {"v2", ".fixturegen"} & set(p.parts)}


def require_identical(got: Tensors, want: Tensors) -> None:
    if sorted(got) != sorted(want):
        raise Wrong(f"has {sorted(got)}, should have {sorted(want)}")
    for name, array in want.items():
        other = got[name]
        if (other.dtype, other.shape) != (array.dtype, array.shape):
            raise Wrong(f"{name} is {other.dtype}{other.shape}, not {array.dtype}{array.shape}")
        text = array.dtype == object
        if other.tolist() != array.tolist() if text else other.tobytes() != array.tobytes():
            raise Wrong(f"{name} holds other values")


def require_reproducible(model: Path, folder: Path) -> None:
    """Run the stored request through ONNX Runtime and expect the stored response."""
    import onnxruntime

    inputs, outputs = read_case(folder)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        results = onnxruntime.InferenceSession(str(model), options).run(list(outputs), inputs)
    except Exception as error:
        raise Wrong(f"the request does not run: {error}") from error
    for (name, want), got in zip(outputs.items(), results, strict=True):
        if want.dtype.kind != "f" or got.shape != want.shape:
            require_identical({name: got}, {name: want})
        elif not np.allclose(got, want, 1e-2, 1e-3, equal_nan=True):
            raise Wrong(f"{name} is not what the model computes")
