"""Reads synthetic fixtures with stock libraries, and runs them in plain ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime as ort
from google.protobuf.json_format import ParseDict


def stored(case):
    """A case's inputs and outputs, as arrays by name."""
    return tuple(
        {
            name: onnx.numpy_helper.to_array(ParseDict(tensor, onnx.TensorProto()))
            for name, tensor in json.loads((case / file).read_bytes()).get(key, {}).items()
        }
        for file, key in (("request.json", "inputs"), ("response.json", "outputs"))
    )


def reproduced(model, case):
    """The case's inputs, once a default session has given its outputs for them."""
    inputs, outputs = stored(case)
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    assert outputs
    for actual, expected in zip(session.run(list(outputs), inputs), outputs.values(), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5, strict=True)
        else:
            assert actual.tolist() == expected.tolist()
    return inputs
