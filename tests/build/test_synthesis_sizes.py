"""A symbolic dimension has one size, and `dims` can set any that has a name."""

import onnx
import pytest

from fixturegen.config.rules import ModelRule
from fixturegen.generate.synthesis.api import find_inputs
from fixturegen.model.flow import Flow
from fixturegen.model.graph import load_graph


def shapes(folder, a, b, dims):
    helper = onnx.helper
    x, y, z = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("a", a), ("b", b), ("z", a))
    )
    graph = helper.make_graph([helper.make_node("Identity", ["a"], ["z"])], "g", [x, y], [z])
    onnx.save(helper.make_model(graph), folder / "model.onnx")
    model, rule = load_graph(str(folder / "model.onnx")), ModelRule(match="m", dims=dims)
    found = find_inputs(
        model.signature, Flow(model), "m", 0, rule, {}, lambda inputs: {"z": inputs["a"]}
    )
    return [tensor.shape for tensor in found.inputs.values()]


@pytest.mark.parametrize("name", ["?", "None", "-1"])
def test_dims_sets_a_placeholder(tmp_path, name):
    assert shapes(tmp_path, [name, 3], [name], {name: 5}) == [(5, 3), (5,)]


def test_a_product_agrees_with_a_factor_that_comes_after_it(tmp_path):
    (product,), (factor,) = shapes(tmp_path, ["2*n + 1"], ["n"], {})
    assert product == 2 * factor + 1
