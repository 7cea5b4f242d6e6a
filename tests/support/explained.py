"""Zoos for the tests of inspect, diff and the HTML page."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.cli import build

BOTH = ("--format", "ort", "--format", "v2")
SCORES = np.arange(6, dtype=np.float32).reshape(2, 3) / 4
ONE_LINE = 'output "y"[1,2]: 1.25 -> 7.5 (1 of 6 values, by 6.25, beyond rtol 0.001, atol 1e-05)'


def tensor(values, name=None):
    return numpy_helper.from_array(np.asarray(values), name)


def echo(folder, x, y=None, names=("x", "y")):
    """An Identity model with one case, whose recorded output is `y`, or else `x`."""
    recorded = [tensor(x), tensor(x if y is None else y)]
    ports = [
        [helper.make_tensor_value_info(name, proto.data_type, proto.dims)]
        for name, proto in zip(names, recorded, strict=True)
    ]
    graph = helper.make_graph([helper.make_node("Identity", names[:1], names[1:])], "g", *ports)
    (folder / "case").mkdir(parents=True, exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    for role, proto in zip(("input", "output"), recorded, strict=True):
        onnx.save_tensor(proto, folder / "case" / f"{role}_0.pb")


def changed(values, index, value):
    copy = values.copy()
    copy[index] = value
    return copy


def built(root, models, *flags):
    """The tree of a zoo of echoes, given the arguments of each. Outputs are taken on trust."""
    for name, arguments in models.items():
        echo(root / "zoo" / name, *arguments)
    build(root / "zoo", root / "out", "--no-verify", *flags)
    return root / "out"
