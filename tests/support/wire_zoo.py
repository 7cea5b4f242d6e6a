"""Small models whose tensors are hard on a wire format."""

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
PORTABLE = {
    **{name: np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name) for name in INTEGERS},
    # The shortest digits of 7.038531e-26 give its neighbour when read through float64.
    "float32": np.array([[0x15AE43FD, 0x80000000, 1], [0x7F7FFFFF, 0x3DCCCCCD, 0]], "u4").view(
        "f4"
    ),
    "float64": np.array([0.1, -0.0, 5e-324, 1.7976931348623157e308]),
    "bool": np.array([True, False]),
    "string": np.array(["", 'é"\\\n', "猫"], object),
    "scalar": np.array(2.5, "f4"),
    "empty": np.zeros((0, 3), "f4"),
    "streamed": np.arange(120_000, dtype="f4") / 7,  # more than one chunk
}
BINARY_ONLY = {
    "float16": np.array([0.1, 65504], "f2"),
    "bfloat16": np.array([0.1, -3], ml_dtypes.bfloat16),
    "nan": np.array([np.nan, -np.inf, 1], "f4"),
}
ECHOES = PORTABLE | BINARY_ONLY


def save(folder, nodes, *cases, shapes=None):
    """A case is (inputs, outputs), arrays by name. `shapes` overrides the declared ones."""

    def ports(arrays):
        return [
            helper.make_tensor_value_info(
                name,
                numpy_helper.from_array(array).data_type,
                (shapes or {}).get(name, array.shape),
            )
            for name, array in arrays.items()
        ]

    graph = helper.make_graph(nodes, "graph", *map(ports, cases[0]))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for number, case in enumerate(cases):
        (data := folder / f"test_data_set_{number}").mkdir()
        for side, arrays in zip(("input", "output"), case, strict=True):
            for index, (name, array) in enumerate(arrays.items()):
                tensor = numpy_helper.from_array(array, name)
                onnx.save_tensor(tensor, data / f"{side}_{index}.pb")


def echo(folder, array, shapes=None):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    save(folder, nodes, ({"x": array}, {"y": array}), shapes=shapes)


def make_zoo(zoo):
    """An echo of each of ECHOES, and `pair`."""
    for name, array in ECHOES.items():
        echo(zoo / name, array)
    pair(zoo / "pair")
    return zoo


def pair(folder):
    """A model with two inputs, outputs and cases."""
    nodes = [
        helper.make_node("Add", ["b", "a"], ["sum"]),
        helper.make_node("Sub", ["b", "a"], ["gap"]),
    ]
    values = [([10, 20], [1, 2]), ([30, 40], [3, 4])]
    cases = [({"b": b, "a": a}, {"sum": b + a, "gap": b - a}) for b, a in np.array(values, "f4")]
    save(folder, nodes, *cases, shapes={name: ["n"] for name in ("a", "b", "sum", "gap")})
