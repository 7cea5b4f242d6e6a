"""Reads thorough suites with stock libraries, and judges them with plain ONNX Runtime."""

import ctypes
import json

import numpy as np
import onnx
import onnxruntime as ort

from tests.support.synthesis_zoo import stored


def records_of(folder):
    """Of the cases that hold tensors."""
    cases = json.loads((folder / "manifest.json").read_bytes())["cases"]
    return {case: record for case, record in cases.items() if "case.json" not in record["files"]}


def suite_of(folder):
    """Each case's inputs and outputs."""
    return {case: stored(folder / case) for case in records_of(folder)}


def _fed(array):
    if array.dtype.kind in "biufcOU" and array.dtype.isbuiltin == 1:
        return array
    proto = onnx.numpy_helper.from_array(array)
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, proto.data_type)
    ctypes.memmove(value.data_ptr(), proto.raw_data, len(proto.raw_data))
    return value


def _read(value):
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    proto = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=data)
    return onnx.numpy_helper.to_array(proto)


def _run(session, inputs, outputs):
    feeds = {name: _fed(array) for name, array in inputs.items()}
    if all(array.dtype.isbuiltin == 1 for array in outputs.values()):
        return session.run(list(outputs), feeds)
    feeds = {
        name: ort.OrtValue.ortvalue_from_numpy(fed.copy()) if isinstance(fed, np.ndarray) else fed
        for name, fed in feeds.items()
    }
    return map(_read, session.run_with_ort_values(list(outputs), feeds))


def passes(expected, actual, limit):
    if limit["compare"] == "rank":
        return actual.ndim == expected.ndim
    if actual.shape != expected.shape or limit["compare"] == "shape":
        return actual.shape == expected.shape
    if expected.dtype.kind in "biuOU":
        return actual.tolist() == expected.tolist()
    wide = "c16" if expected.dtype.kind == "c" else "f8"
    atol = np.reshape(
        limit.get("columns", limit["atol"]), (-1, *[1] * (-limit.get("axis", -1) - 1))
    )
    bounds = limit["rtol"], atol
    return np.allclose(actual.astype(wide), expected.astype(wide), *bounds, equal_nan=True)


def failing_on_optimised_runtime(model, folder):
    """Why each case fails on a server's usual session, if it does."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 3, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    causes = {}
    for case, record in records_of(folder).items():
        inputs, outputs = stored(folder / case)
        try:
            replies = dict(zip(outputs, _run(session, inputs, outputs), strict=True))
        except Exception as error:
            causes[case] = str(error)[:200]
            continue
        for name, expected in outputs.items():
            if not passes(expected, replies[name], record["tolerance"][name]):
                causes[case] = f"{name} differs"
    return causes
