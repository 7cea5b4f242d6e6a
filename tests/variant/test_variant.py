"""`fixturegen variant` on awkward graphs, and its refusals."""

import json

import numpy as np
import onnx
import pytest

from tests.support.cli import build, fixturegen, reported, tree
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
    refused = fixturegen("variant", source, dest, "--fp16", expect=1)
    assert "[nothing-checked]" in refused.said and not any(dest.iterdir())
    waived = reported("variant", source, dest, "--fp16", "--max-drift", "inf")
    first, second = waived.results[str(dest)]["warnings"]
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


def test_a_dest_that_only_looks_new_is_not_overwritten(tmp_path):
    source = save(tmp_path / "source", ADD, ONES)
    before = tree(tmp_path)
    done = fixturegen("variant", source, tmp_path / "absent/../source", "--fp16", expect=2)
    assert "[dest-not-empty]" in done.said and tree(tmp_path) == before


def test_the_sources_own_bounds_count_where_it_is_held_to_its_data(tmp_path):
    source = save(tmp_path / "source", ADD, ONES, outputs=[np.full(2, 2.1, "f4")])
    assert "does not reproduce" in fixturegen("variant", source, tmp_path / "a", "--fp16").said
    (source / "data.json").write_text('{"atol": 0.2}')
    assert "warning" not in fixturegen("variant", source, tmp_path / "b", "--fp16").said


@pytest.mark.parametrize("opset", [11, 13])
def test_what_exporters_write_goes_down_to_an_older_opset(tmp_path, opset):
    graph = """(float[n, 2, 2, 2] x) => (float[n, 32] y)
    <float[2] one = {1, 2}, float[4] twice = {1, 1, 2, 2}> {
        normal = BatchNormalization<training_mode = 0>(x, one, one, one, one)
        large = Resize<antialias = 0>(normal, "", twice)
        batch = Shape<start = 0, end = 1>(x)
        rest = Constant<value_ints = [32]>()
        shape = Concat<axis = 0>(batch, rest)
        y = Reshape<allowzero = 1>(large, shape)
    }"""
    x = np.arange(24, dtype="f4").reshape(3, 2, 2, 2)
    source = save(tmp_path / "source", graph, [x[:1]], opset=18)
    fixturegen("variant", source, tmp_path / "v", "--opset", opset)
    imports = onnx.load(tmp_path / "v/model.onnx").opset_import
    assert [(entry.domain, entry.version) for entry in imports] == [("", opset)]
    np.testing.assert_array_equal(run(tmp_path / "v", [x]), run(source, [x]))


def test_allowzero_stays_where_it_matters(tmp_path):
    graph = """(float[2, 0] x) => (float[0, 0] y) <int64[2] shape = {0, 0}>
    { y = Reshape<allowzero = 1>(x, shape) }"""
    source = save(tmp_path / "source", graph, [np.ones((2, 0), "f4")])
    done = fixturegen("variant", source, tmp_path / "v", "--opset", 13, expect=1)
    assert "needs `allowzero`" in done.said


def classifier(folder, outputs, labels):
    kind = "string" if "strings" in labels else "int64"
    graph = f"""(float[n, 3] x) => ({outputs.format(f"seq(map({kind}, float)) odds")}) {{
        p = Softmax(x)
        odds = ai.onnx.ml.ZipMap<classlabels_{labels}>(p)
        best = ArgMax<axis = 1, keepdims = 0>(p)
    }}"""
    model = onnx.load(save(folder, graph, opset=13) / "model.onnx")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, folder / "model.onnx")
    return folder


@pytest.mark.parametrize(
    ("outputs", "labels", "flags"),
    [
        ("{}", 'strings = ["2 stars", "no", "maybe"]', []),
        ("{}, int64[n] best", "int64s = [7, 3, 5]", ["--dim", "n=4", "--opset", 17]),
    ],
)
def test_no_zipmap_keeps_names_scores_and_labels(tmp_path, outputs, labels, flags):
    source, dest = classifier(tmp_path / "source", outputs, labels), tmp_path / "zoo/m"
    done = fixturegen("variant", source, dest, "--no-zipmap", *flags)
    (x,) = recorded(dest, "input")
    maps, *others = run(source, [x])
    table, *same = run(dest, [x])
    classes = json.loads((dest / "labels.json").read_text())
    assert [dict(zip(classes, row, strict=True)) for row in table.tolist()] == maps
    np.testing.assert_array_equal(others, same)
    model = onnx.load(dest / "model.onnx")
    assert model.graph.output[0].name == "odds" and "warning" not in done.said
    assert [json.loads(entry.value) for entry in model.metadata_props] == [classes]
    assert json.dumps(classes)[1:-1] in done.stdout
    (tmp_path / "zoo/fixturegen.toml").write_text('[[model]]\nmatch="m"\nlabels="m/labels.json"')
    assert build(tmp_path / "zoo", tmp_path / "out", "--strict").counts == {"built": 1}
