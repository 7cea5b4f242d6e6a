"""`fixturegen variant` on awkward graphs, and its refusals."""

import numpy as np
import onnx
import pytest

from fixturegen.convert.variants.changes import Changes
from fixturegen.convert.variants.make import make_variant
from tests.support.cli import fixturegen
from tests.support.variant_zoo import recorded, run, save

FLOATS = "(float[2] x) => (float[2] y)"
ONES = [np.ones(2, "f4")]


def test_int32_keeps_what_subgraphs_and_shapes_share(tmp_path):
    graph = """(int64[2] x, bool c) => (int64[2] y, int64[2] x, float[?, ?] z)
    <int64[2] k = {1, 2}> {
        y = If(c) <then_branch = a () => (int64[2] p) { p = Add(x, k) },
                   else_branch = b () => (int64[2] q) { q = Neg(x) }>
        size = Mul(x, k)
        z = ConstantOfShape(size)
    }"""
    source = save(tmp_path / "source", graph, [np.array([2, 3]), np.array(True)])
    fixturegen("variant", source / "model.onnx", tmp_path / "v", "--int32")
    y, x, z = run(tmp_path / "v", [np.array([4, 1], "i4"), np.array(False)])
    assert (y.tolist(), y.dtype, x.dtype, z.shape) == ([-4, -1], "int32", "int32", (4, 2))


def test_old_model_with_a_mask_constant_and_an_idle_flag(tmp_path):
    graph = (
        FLOATS
        + " <float[2] mask = {0, -3.4028235e38}> { m = Mul(x, mask) y = Clip<min = -1.0>(m) }"
    )
    source = save(tmp_path / "source", graph, ONES, opset=8)
    done = fixturegen("variant", source, tmp_path / "v", "--fp16", "--clip-bounds", "--int32")
    assert "--int32 found nothing to change" in done.stdout
    assert recorded(tmp_path / "v", "output")[0].tolist() == [0, -1]
    clip = onnx.load(tmp_path / "v/model.onnx").graph.node[-1]
    assert [attribute.name for attribute in clip.attribute] == ["min", "max"]


def test_unmeasured_outputs_are_named_and_an_empty_dest_is_filled_in_place(tmp_path):
    graph = """(float[2] x) => (float[2] y, seq(float[2]) list)
    { zero = Sub(x, x) y = Div(zero, zero) list = SequenceConstruct(x) }"""
    source = save(tmp_path / "source", graph, ONES, outputs=[np.full(2, np.nan, "f4")])
    (source / "test_data_set_0/output_0.pb").unlink()
    (dest := tmp_path / "v").mkdir()
    before = dest.stat().st_ino
    report = make_variant(str(source), str(dest), Changes(fp16=True), max_drift=None, config=None)
    first, second = report.results[0].warnings
    assert '"y" is empty or not finite' in first and '"list" is no tensor' in second
    assert dest.stat().st_ino == before
    assert {path.name for path in dest.iterdir()} == {"model.onnx", "test_data_set_0"}


INTEGERS = "(int64[1] x) => (int64[1] y)"
ADD = FLOATS + " { [sum] y = Add(x, x) }"
REFUSED = {
    "weight": (
        FLOATS + " <float w = {1e6}> { y = Div(x, w) }",
        ONES,
        "--fp16",
        1,
        "overflow",
        '"w"',
    ),
    "result": (ADD, [np.full(2, 6e4, "f4")], "--fp16", 1, "overflow", "holds inf"),
    "input": (INTEGERS + " { y = Sign(x) }", [np.array([2**31])], "--int32", 1, "overflow", '"x"'),
    "inside": (
        INTEGERS + " { square = Mul(x, x) y = Sub(square, square) }",
        [np.array([2**20])],
        *("--int32", 1, "overflow", '"square"'),
    ),
    "drift": (ADD, [np.full(2, 0.1, "f4")], "--fp16 --max-drift 1e-6", 1, "drift", "1e-06"),
    "one-operand": (ADD, ONES, "--cast sum:0:float64", 1, "conversion-failed", "Add"),
    "opset": (
        FLOATS + " { y = HardSwish(x) }",
        ONES,
        "--opset 9",
        1,
        "conversion-failed",
        "--opset",
    ),
    "node": (ADD, ONES, "--cast sun:0:int32", 2, "unknown-node", 'Did you mean "sum"?'),
    "dim": (ADD, ONES, "--dim batch=2", 2, "unknown-name", '"batch"'),
    "two-sizes": (ADD, ONES, "--dim n=2 --dim n=3", 2, "invalid-variant", "2 and 3"),
    "nothing": (ADD, ONES, "", 2, "invalid-variant", "--fp16"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_writes_nothing(name, tmp_path):
    graph, inputs, flags, exit_code, code, text = REFUSED[name]
    source = save(tmp_path / "source", graph, inputs)
    done = fixturegen("variant", source, tmp_path / "v", *flags.split(), expect=exit_code)
    assert f"[{code}]" in done.said and text in done.said
    assert [path.name for path in tmp_path.iterdir()] == ["source"]
