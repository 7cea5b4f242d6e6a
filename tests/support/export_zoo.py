"""Small models with the types, shapes and names that servers get wrong."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

ODD_NAME = 'a/b:0 "é"\\'
WEIGHTS = np.arange(1200, dtype=np.float32).reshape(3, 400)


def port(name, array, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def save(folder, nodes, inputs, outputs, cases, weights=(), opset=17, **saving):
    """Each case maps input names to arrays. The build computes the outputs."""
    folder.mkdir(parents=True, exist_ok=True)
    graph = helper.make_graph(nodes, "graph", inputs, outputs, list(weights))
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)])
    onnx.save(model, folder / "model.onnx", **saving)
    for number, case in enumerate(cases):
        (data := folder / f"test_data_set_{number}").mkdir(exist_ok=True)
        for index, (name, array) in enumerate(case.items()):
            onnx.save_tensor(numpy_helper.from_array(array, name), data / f"input_{index}.pb")


def echo(folder, *arrays, name="x", shape="dynamic", **options):
    first = arrays[0]
    shape = [f"d{axis}" for axis in range(first.ndim)] if shape == "dynamic" else shape
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"])]
    ports = [port(name, first, shape)], [port(f"{name}_out", first, shape)]
    save(folder, nodes, *ports, [{name: array} for array in arrays], **options)


def weighted(folder):
    """External weights, a bias that a request may override, and loosely declared outputs."""
    x, bias = np.array([[0.5, -1, 2], [3, 4, 5]], np.float32), np.ones(1, np.float32)
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
    ]
    save(
        folder,
        nodes,
        [port("x", x, ["batch", 3]), port("bias", bias, [1])],
        [port("sum", x, ["batch", "width"]), port("product", x, None)],
        [{"x": x}, {"x": x[:1], "bias": bias * 7}],
        [numpy_helper.from_array(WEIGHTS, "w"), numpy_helper.from_array(bias, "bias")],
        save_as_external_data=True,
        location="weights.bin",
    )


ECHOES = {
    "float32": np.array([[0.1, -2.5e-30, 3.4e38]], np.float32),
    "bool": np.array([True, False, True]),
    "int64": np.array([2**53 + 1, -(2**63), 2**63 - 1]),
    "strings": np.array([["naïve", ""], ['日本 "語"\n', "a b"]], object),
    "float16": np.array([0.1, -65504, 6e-8], np.float16),
    "nan": np.array([np.nan, np.inf, -np.inf, 1], np.float32),
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 3), np.float32),
}


def make_zoo(zoo):
    for name, array in ECHOES.items():
        echo(zoo / name, array, shape="dynamic" if name in ("empty", "nan") else array.shape)
    echo(zoo / "odd names", np.array([1, 2], np.int32), name=ODD_NAME)
    weighted(zoo / "weighted")
    return zoo
