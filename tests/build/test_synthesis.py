"""Models without test data, and outputs that differ between runs."""

import json
import math
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper, parser

from benchmarks.strength_server import serving
from tests.support.cli import build, fixturegen, tree
from tests.support.synthesis_zoo import reproduced, stored

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "local": 1]> g '
WEIGHTS = {"table": (1000, 4), "types": (2, 4), "kernel": (2, 5, 3, 3), "dense": (7, 2)}
NOISE = "r = RandomUniformLike(x)"

GUESSED = {
    "encoder": """(int64[batch,seq] input_ids, int64[batch,seq] attention_mask,
        int64[batch,seq] token_type_ids) => (float[batch,seq,4] y, int64[batch,seq] m) {
        a = Gather(table, input_ids) b = Gather(types, token_type_ids) y = Add(a, b)
        m = Identity(attention_mask) }""",
    "decoder": """(int64[b,seq] position_ids, int64[b,total] attention_mask,
        float[b,1,cached,4] past_key) => (float[b,1,total,4] y)
        <int64[1] one = {1}, int64[2] axes = {1, 3}> {
        p = Gather(table, position_ids) q = Unsqueeze(p, one) k = Concat<axis=2>(past_key, q)
        f = Cast<to=1>(attention_mask) m = Unsqueeze(f, axes) y = Mul(k, m) }""",
    "offset": """(int64[64] ids) => (float[64,4] y) <int64 k = {997}> {
        i = Add(ids, k) y = Gather(table, i) }""",
    "float_ids": "(float[64] ids) => (float[64,4] y) { i = Cast<to=7>(ids) y = Gather(table, i) }",
    "nested": """(int64[64] ids, bool c) => (float[64,4] y) { y = If(c) <
        then_branch = t () => (float[64,4] a) { a = local.Look(table, ids) },
        else_branch = e () => (float[64,4] a) { a = Gather(table, ids) }> }
        <domain: "local", opset_import: ["": 21]> Look (t, i) => (o) { o = Gather(t, i) }""",
    "lengths": """(float[b,80,frames] mel, int64[b] mel_lengths) => (int64[b] y) {
        y = Identity(mel_lengths) }""",
    "conv": "(float[?,?,?,?] x) => (float[?,2,?,?] y) { y = Conv(x, kernel) }",
    "dense": "(float[?,?] x) => (float[?,2] y) { y = MatMul(x, dense) }",
    "reshape": "(float[2,3,4] x, int64[2] s) => (float[4,6] y) { y = Reshape(x, s) }",
    "reduce": "(float[2,3,4] x, int64[1] a) => (float[2,4] y) { y = ReduceSum<keepdims=0>(x, a) }",
    "batch_one": """(float[n,6] x) => (float[2,3] y) <int64[2] s = {2, 3}> { y = Reshape(x, s) }""",
    "acosh": "(float[32] x, float[32] z) => (float[32] y) { a = Acosh(x) y = Add(a, z) }",
    "divide": """(int32[256] a, int32[256] b) => (int32[256] y) <int32 k = {3}> {
        d = Sub(b, k) y = Div(a, d) }""",
    "forever": """(bool go, float[1] x) => (float[1] y) { y = Loop("", go, x) <body = b
        (int64 i, bool c, float[1] v) => (bool d, float[1] w) { d = Identity(c) w = Neg(v) }> }""",
    "doubling": """(float a, float b, float e) => (float y) <bool go = {1}, float top = {99}> {
        m = Min(a, b, e) y = Loop("", go, m) <body = b (int64 i, bool c, float v)
        => (bool d, float w) { w = Add(v, v) d = Less(w, top) }> }""",
    "numerals": "(string[8] s) => (float[8] y) { y = Cast<to=1>(s) }",
    "categories": """(string[16] s) => (float[16,2] y) {
        y = ai.onnx.ml.OneHotEncoder<cats_strings=["cat", "dog"], zeros=0>(s) }""",
    "narrow": "(bfloat16[64] x) => (float[64] y) { y = Cast<to=1>(x) }",
    "masks": """(int64[4] pad_mask, int64[4] non_pad_mask) => (int64[4] y) {
        y = Sub(pad_mask, non_pad_mask) }""",
    "product": '(float["2*n + 1"] a, float[n] b) => (float[?] y) { y = Concat<axis=0>(a, b) }',
    "unranked": "(float[] x) => (float[] y) { y = Relu(x) }",
}
FLAWED = {
    "picky": """(float[n] free, int64[1] "the.key") => (float[1,4] y, float[n] z)
        <int64 k = {-5000}> { i = Sub(k, "the.key") j = Abs(i) y = Gather(table, j)
        z = Neg(free) }""",
    "nan": "(float[4] x) => (float[4] y) { z = Sub(x, x) y = Div(z, z) }",
    "half_nan": "(float[4] x) => (float[4] y, float[4] z) { z = Sub(x, x) y = Div(z, z) }",
    "misdeclared": "(float[8] x) => (int64[1,99] y) { y = NonZero(x) }",
    "huge": "(float[100000,100000] x) => (float[100000,100000] y) { y = Relu(x) }",
}
RANDOM = {
    "noise": (
        f"(float[n] x) => (float[n] y, float[n] plain, int64[1] size) {{ {NOISE} "
        "y = Add(x, r) plain = Neg(x) size = Shape(r) }",
        {"y": "shape", "plain": "values", "size": "values"},
    ),
    # Two runs give the same values here, so only the graph can tell.
    "rare": (
        f"(float[4] x) => (int64[1,?] y, float[4] z, int64[2] size) {{ {NOISE} "
        "z = Ceil(r) y = NonZero(z) size = Shape(y) }",
        {"y": "rank", "z": "shape", "size": "shape"},
    ),
    "in_function": (
        "(float[4] x) => (float[4] y, float[4] z) { y, z = local.F(x) } <domain: "
        f'"local", opset_import: ["": 21]> F (x) => (a, b) {{ {NOISE} a = Ceil(r) b = Neg(x) }}',
        {"y": "shape", "z": "values"},
    ),
    "in_loop": (
        """(float[4] x) => (float[4] y, float[4] z) <int64 n = {2}> { y, z = Loop(n, "", x, x)
        <body = b (int64 i, bool c, float[4] u, float[4] v) => (bool d, float[4] p, float[4] q) {
        d = Identity(c) r = RandomUniformLike(u) p = Ceil(r) q = Neg(v) }> }""",
        {"y": "shape", "z": "values"},
    ),
    **{
        f"dropout_{ratio}_{training}": (
            f"(float[4] x) => (float[4] y) <float r = {{{ratio}}}, bool t = {{{training}}}> "
            "{ y = Dropout(x, r, t) }",
            {"y": compare},
        )
        for ratio, training, compare in [(0.5, 0, "values"), (0, 1, "values"), (1e-9, 1, "shape")]
    },
}
# An input's declaration, its rule, and the array that it must give or the refusal's words.
RULES = [
    ("int64[2,2]", "values = [[1, 2], [3, 9007199254740993]]", [[1, 2], [3, 2**53 + 1]]),
    ("int8[n,2]", "values = [1, 2, 3, 4], shape = [2, 2]", [[1, 2], [3, 4]]),
    ("float[n]", "fill = 0.1, shape = [3]", [float(np.float32(0.1))] * 3),
    ("float[1]", "fill = inf", [math.inf]),
    ("bool", "values = false", False),
    ("string[2]", 'values = ["é", ""]', ["é", ""]),
    ("float[n]", "shape = [0]", []),
    ("uint8[2]", "range = [255, 256]", [255, 255]),
    ("int64[2]", "range = [-9223372036854775808, -9223372036854775807]", [-(2**63)] * 2),
    ("float16[64]", "range = [1, 1.0009]", [1] * 64),
    ("int64[2]", "fill = 1.5", "cannot hold 1.5"),
    ("uint8[2]", "fill = -1", "cannot hold -1"),
    ("float[2]", "fill = 16777217", "cannot hold 16777217"),
    ("float16[2]", "fill = 1e6", "cannot hold"),
    ("float[2]", "fill = 1e-60", "cannot hold"),
    ("float[2]", 'fill = "1"', "cannot hold '1'"),
    ("string[2]", "fill = 1", "cannot hold 1"),
    ("int64[2]", "values = [1, true]", "cannot hold True"),
    ("int64[2,?]", "values = [[1, 2], [3]]", "differ in length"),
    ("int64[2]", "values = [1, 2, 3]", "shape [3]"),
    ("int64[n]", "values = [1, 2, 3], shape = [4]", "not [4]"),
    ("uint8[2]", "range = [0, 257]", "within [0, 256)"),
    ("int64[2]", "range = [0.5, 3]", "whole numbers"),
    ("float16[2]", "range = [0, 1e6]", "goes past"),
    ("float16[2]", "range = [1.0001, 1.0002]", "holds no number"),
    ("string[2]", "range = [0, 1]", "is for numbers"),
]
PAIR = "(float[n,m] a, float[n,m] b) => (float[n,m] y) { y = Add(a, b) }"
PAIR_RULES = {
    "cases": "cases = 3\ndims = { n = [1, 4], m = 5 }\ninputs.a = { range = [10, 20] }",
    "file": 'inputs.b = { file = "b.npy" }',
    "conflict": 'dims = { n = 2 }\ninputs.b = { file = "b.npy" }',
    "oversized": "dims = { n = 1000000, m = 1000000 }",
}


def write(zoo, name, text):
    model = parser.parse_model(HEADER + text)
    for weight, shape in WEIGHTS.items():
        if f"({weight}, " in text or f", {weight})" in text:
            values = np.linspace(-1, 1, math.prod(shape), dtype="f4").reshape(shape)
            model.graph.initializer.append(numpy_helper.from_array(values, weight))
    (zoo / name).mkdir(parents=True)
    onnx.save(model, zoo / name / "model.onnx")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    zoo, out = tmp_path_factory.mktemp("zoo"), tmp_path_factory.mktemp("out")
    for name, text in (GUESSED | FLAWED | {n: text for n, (text, _) in RANDOM.items()}).items():
        write(zoo, name, text)
    rules = dict(PAIR_RULES)
    for name in PAIR_RULES:
        write(zoo, name, PAIR)
    for number, (declared, rule, _) in enumerate(RULES):
        write(zoo, f"rule{number}", f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")
        rules[f"rule{number}"] = f"inputs.x = {{ {rule} }}"
    write(zoo, "placeholders", '(float["?","None","-1"] x) => (float[?,?,?] y) { y = Neg(x) }')
    rules["placeholders"] = 'dims = { "?" = 5, None = 6, "-1" = 7 }'
    np.save(zoo / "b.npy", np.ones((7, 3), "f4"))
    config = "".join(f'[[model]]\nmatch = "{name}"\n{rule}\n' for name, rule in rules.items())
    (zoo / "fixturegen.toml").write_text(config, "utf-8")
    results = build(zoo, out, "--timeout", 60, expect=1).results
    return SimpleNamespace(
        zoo=zoo,
        out=out,
        result=lambda name: results[f"{name}/synthetic_0"],
        inputs=lambda name, case=0: stored(out / name / f"synthetic_{case}")[0],
    )


@pytest.mark.parametrize("name", GUESSED)
def test_request_gives_its_response_in_plain_onnx_runtime(built, name):
    assert (built.result(name)["status"], built.result(name)["warnings"]) == ("built", [])
    if name != "narrow":  # which a plain session cannot be fed
        reproduced(built.zoo / name / "model.onnx", built.out / name / "synthetic_0")


def test_text_models_get_varied_ids_whole_masks_and_counting_positions(built):
    encoder, decoder = built.inputs("encoder"), built.inputs("decoder")
    assert list(encoder) == ["input_ids", "attention_mask", "token_type_ids"]
    assert len(set(encoder["input_ids"].flat)) > 12 and encoder["input_ids"].max() > 500
    assert set(encoder["token_type_ids"].flat) == {0, 1}
    assert encoder["attention_mask"].tolist() == [[1] * 8] * 2
    assert decoder["past_key"].shape == (2, 1, 3, 4)
    assert decoder["attention_mask"].shape == (2, 11)
    assert decoder["position_ids"].tolist() == [list(range(3, 11))] * 2
    assert not built.inputs("masks")["pad_mask"].any()
    assert built.inputs("masks")["non_pad_mask"].all()


def test_a_v2_server_may_take_the_inputs_by_position(built):
    session = ort.InferenceSession(built.zoo / "encoder/model.onnx")
    names = [port.name for port in session.get_inputs()]
    assert names != sorted(names)  # the order in which predict.proto stores them

    def answer(feed):
        outputs = session.run(["y", "m"], dict(zip(names, feed.values(), strict=True)))
        return dict(zip("ym", outputs, strict=True))

    with serving(answer) as url:
        fixturegen("replay", built.out, url, "--only", "encoder", expect=0)


def test_index_bounds_hold_through_casts_offsets_branches_and_functions(built):
    assert set(built.inputs("offset")["ids"]) == {0, 1, 2}
    for name in ("float_ids", "nested"):
        ids = built.inputs(name)["ids"]
        assert ids.max() > 500 and (ids % 1 == 0).all()


def test_sizes_and_operands_come_from_the_graph(built):
    assert built.inputs("lengths")["mel_lengths"].tolist() == [8, 8]
    assert built.inputs("conv")["x"].shape == (2, 5, 224, 224)
    assert built.inputs("dense")["x"].shape == (2, 7)
    assert built.inputs("reshape")["s"].tolist() == [4, 6]
    assert built.inputs("reduce")["a"].tolist() == [1]
    assert built.inputs("batch_one")["x"].shape == (1, 6)
    assert set(built.inputs("categories")["s"]) == {"cat", "dog"}
    assert built.inputs("product")["a"].size == 2 * built.inputs("product")["b"].size + 1


def test_only_the_input_that_gave_nan_changes_range(built):
    inputs = built.inputs("acosh")
    assert inputs["x"].min() >= 1 and inputs["z"].min() < 0


def test_inputs_that_would_kill_or_hang_a_run_are_never_tried(built):
    assert built.inputs("divide")["b"].min() > 3
    assert not built.inputs("forever")["go"]
    assert min(built.inputs("doubling").values()) > 0


def test_values_are_frozen_and_differ_by_case_and_input(built, tmp_path):
    # A change here rewrites every user's synthetic fixtures.
    assert built.inputs("encoder")["input_ids"][0, :4].tolist() == [277, 815, 29, 147]
    assert built.inputs("dense")["x"][0, :2].tobytes().hex() == "675e903e2b3532bf"
    assert built.inputs("narrow")["x"].dtype == ml_dtypes.bfloat16
    first, third = built.inputs("cases", 0), built.inputs("cases", 2)
    assert (first["b"] != third["b"]).all()
    assert not np.allclose((first["a"] - 15) / 5, first["b"], atol=0.01)
    build(built.zoo, tmp_path, "-j", 1, expect=1, env={"PYTHONHASHSEED": "7"})
    assert tree(tmp_path) == tree(built.out)


def test_failure_names_the_input_and_prints_a_rule_that_works_once_corrected(built, tmp_path):
    result = built.result("picky")
    assert (result["status"], result["code"]) == ("failed", "synthesis-failed")
    assert '"the.key" (int64[1])' in result["message"] and "free" not in result["message"]
    rule = result["message"][result["message"].index("[[model]]") :]
    assert "range = [1, 8]" in rule
    (config := tmp_path / "rule.toml").write_text(rule.replace("[1, 8]", "[-5008, -5000]"))
    run = build(built.zoo, tmp_path / "out", "--config", config, "--only", "picky")
    assert run.statuses == {"picky/synthetic_0": "built"}


def test_poor_outputs_are_refused_or_warned_of(built):
    assert built.result("nan")["code"] == "synthesis-failed"
    assert "every output is NaN" in built.result("nan")["message"]
    assert 'output "y" holds NaN' in built.result("half_nan")["warnings"][0]
    assert "declares int64[1,99]" in built.result("misdeclared")["warnings"][0]


@pytest.mark.parametrize("name", ["huge", "oversized"])
def test_sizes_past_the_limit_are_refused(built, name):
    assert built.result(name)["code"] == "synthesis-too-large"
    assert "256 MiB" in built.result(name)["message"]


def test_cases_cycle_through_lists_of_sizes(built):
    arrays = [built.inputs("cases", case)["a"] for case in range(3)]
    assert [array.shape for array in arrays] == [(1, 5), (4, 5), (1, 5)]
    assert all(array.min() >= 10 and array.max() < 20 for array in arrays)


def test_dims_sets_a_placeholder(built):
    assert built.inputs("placeholders")["x"].shape == (5, 6, 7)


def test_a_file_sets_the_sizes_of_other_inputs(built):
    assert built.inputs("file")["a"].shape == (7, 3) and built.inputs("file")["b"].all()
    assert built.result("conflict")["code"] == "invalid-input-rule"


@pytest.mark.parametrize("number", range(len(RULES)), ids=[rule for _, rule, _ in RULES])
def test_rule_gives_exactly_its_values_or_is_refused(built, number):
    expected, result = RULES[number][2], built.result(f"rule{number}")
    if isinstance(expected, str):
        assert result["code"] == "invalid-input-rule"
        assert 'input "x"' in result["message"] and expected in result["message"]
    else:
        assert built.inputs(f"rule{number}")["x"].tolist() == expected


@pytest.mark.parametrize("name", RANDOM)
def test_only_outputs_that_randomness_reaches_are_marked(built, name):
    manifest = json.loads((built.out / name / "manifest.json").read_bytes())
    tolerances = manifest["cases"]["synthetic_0"]["tolerance"]
    assert {output: t["compare"] for output, t in tolerances.items()} == RANDOM[name][1]
