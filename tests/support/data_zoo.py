"""Small models for the tests of layouts and data, and a stock reader of their fixtures."""

import json

import numpy as np
import onnx
from google.protobuf.json_format import ParseDict
from onnx import numpy_helper

X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
NEGATE = "(float[n,3] x) => (float[n,3] y) { y = Neg(x) }"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def parse(graph=NEGATE, opsets='"" : 17'):
    return onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{opsets}]> net {graph}")


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def model(folder, graph=NEGATE, file="model.onnx"):
    write(folder / file, parse(graph).SerializeToString())
    return folder


def identity(folder, declared):
    return model(folder, f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def tensor_bytes(array):
    return numpy_helper.from_array(array).SerializeToString()


def data_set(folder, x=X, name="test_data_set_0"):
    """Data for NEGATE."""
    write(folder / name / "input_0.pb", tensor_bytes(x))
    write(folder / name / "output_0.pb", tensor_bytes(-x))
    return folder


def stored(case):
    """A case's inputs and outputs, by name."""
    arrays = {}
    for file, key in (("request.json", "inputs"), ("response.json", "outputs")):
        for name, tensor in json.loads((case / file).read_bytes())[key].items():
            arrays[name] = numpy_helper.to_array(ParseDict(tensor, onnx.TensorProto()))
    return arrays


def assert_stored(case, **expected):
    arrays = stored(case)
    assert list(arrays) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(arrays[name], values, strict=True)


def record(case):
    """What the manifest says of a case."""
    return json.loads((case.parent / "manifest.json").read_bytes())["cases"][case.name]


def assert_refused(run, out, model_id, code, *words):
    [result] = (r for name, r in run.results.items() if f"{name}/".startswith(f"{model_id}/"))
    assert (result["status"], result["code"]) == ("failed", code), result
    assert all(word in result["message"] for word in words), result["message"]
    assert not list((out / model_id).rglob("request.*"))
