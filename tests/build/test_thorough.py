"""Suites. The models' tensors have plain names wherever the graph must tell."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper, parser

from tests.support.cli import ROOT, build, fixturegen, tree
from tests.support.suites import failing_on_optimised_runtime, passes, records_of, suite_of

HEADER = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "com.microsoft": 1]> g '
WEIGHTS = {"table": (70_000, 2), "kernel": (2, 3, 8, 8), "dense": (6, 64), "mix": (3, 2)}
WEIGHTS |= {"gates": (1, 6, 3), "cycle": (1, 6, 2)}
TREE = """ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0,0,0,0,0],
    nodes_nodeids=[0,1,2,3,4,5,6], nodes_featureids=[0,1,1,0,0,0,0],
    nodes_modes=["BRANCH_LEQ","BRANCH_LEQ","BRANCH_LEQ","LEAF","LEAF","LEAF","LEAF"],
    nodes_values=[3.0,-40.0,90.0,0.0,0.0,0.0,0.0], nodes_truenodeids=[1,3,5,0,0,0,0],
    nodes_falsenodeids=[2,4,6,0,0,0,0], target_treeids=[0,0,0,0], target_nodeids=[3,4,5,6],
    target_ids=[0,0,0,0], target_weights=[1.0,2.0,3.0,4.0]>"""

SOUND = {
    "encoder": """(int64[?,?] a, int64[?,?] b) => (float[?,2] y) <int64[1] two = {2},
        int64[1] one = {1}> { e = Gather(table, a) u = Unsqueeze(b, two) f = Cast<to=1>(u)
        p = Mul(e, f) y = ReduceSum<keepdims=0>(p, one) }""",
    "counted": """(float[n,t] x, int64[n] k) => (float[n,t] y) <int64 z = {0}, int64 s = {1},
        int64[1] one = {1}, float no = {0}> { d = Shape(x) e = Gather(d, s) r = Range(z, e, s)
        u = Unsqueeze(k, one) c = Less(r, u) y = Where(c, x, no) }""",
    "decoder": """(int64[b,seq] input_ids, int64[b,total] attention_mask, int64[b,seq] position_ids,
        float[b,1,past,2] past_key) => (float[b,seq,2] logits, float[b,1,total,2] present_key,
        float[b,1] seen) <int64[1] one = {1}> { t = Gather(table, input_ids)
        p = Gather(table, position_ids) logits = Add(t, p) q = Unsqueeze(logits, one)
        present_key = Concat<axis=2>(past_key, q) f = Cast<to=1>(attention_mask)
        s = ReduceSum(f, one) seen = Cast<to=1>(s) }""",
    "attention": """(float[b,s,16] q, float[b,s,16] k, float[b,s,16] v, float[b,2,p,8] past_key,
        float[b,2,p,8] past_value, int32[b] m, int32 n) => (float[b,s,16] y, float[b,2,t,8] pk,
        float[b,2,t,8] pv) { y, pk, pv = com.microsoft.GroupQueryAttention<num_heads=2,
        kv_num_heads=2>(q, k, v, past_key, past_value, m, n) }""",
    "pixels": """(float[n,3,h,w] x) => (float[n,2,?,?] y) <float most = {255}> {
        s = Div(x, most) y = Conv<strides=[8,8]>(s, kernel) }""",
    "boxes": """(float[1,3,8,8] x, float[1,2] z) => (float[1,2] y) <int64[2] sides = {2, 3}> {
        i = Cast<to=7>(z) f = Cast<to=1>(i) m = ReduceMean<keepdims=0>(x, sides) r = MatMul(m, mix)
        y = Mul(r, f) }""",
    "branch": """(float[n,4] x, int64 mode) => (float[n,4] y) <int64 special = {77}> {
        c = Equal(mode, special) y = If(c) <then_branch = t () => (float[n,4] a) { a = Neg(x) },
        else_branch = e () => (float[n,4] b) { b = Identity(x) }> }""",
    "trees": f"""(float[n,1] a, float[n,1] b) => (float[n,1] y) {{ c = Concat<axis=1>(a, b)
        s = ai.onnx.ml.Scaler<offset=[5000.0, 0.0], scale=[0.001, 10.0]>(c) y = {TREE}(s) }}""",
    "words": """(string[n] s) => (int64[n] y) { y = ai.onnx.ml.LabelEncoder<values_int64s=[1,2,3,4],
        keys_strings=["a", "b", "Köln", "c"], default_int64=-1>(s) }""",
    "scales": """(float[n,6] x) => (float[n,64] huge, float[n,64] tiny) <float up = {20000},
        float down = {1e-7}> { m = MatMul(x, dense) huge = Mul(m, up) tiny = Mul(m, down) }""",
    "window": """(float[?,?] x, float[2,?,3] state) => (float[?,512] y, float[2,?,3] stateN)
        <int64[2] s = {0, 512}, int64[1] one = {1}> { y = Reshape(x, s) m = ReduceMean(y, one)
        stateN = Add(state, m) }""",
    "scores": """(int64[n,t] a, int64[n,t] mask) => (float[n,t] y) <float one = {1},
        float out = {-1e9}, int64[1] last = {2}> { e = Gather(table, a)
        s = ReduceSum<keepdims=0>(e, last) f = Cast<to=1>(mask) g = Sub(one, f) b = Mul(g, out)
        y = Add(s, b) }""",
    "units": """(float[n,3] x) => (float[n,2] y) <float[2] k = {300000, 0.01}> { m = MatMul(x, mix)
        s = Sigmoid(m) y = Mul(s, k) }""",
    "timed": """(float[t,n,3] x, int32[n] k) => (float[t,1,n,2] y) {
        y = GRU<hidden_size=2>(x, gates, cycle, , k) }""",
    "added": "(float[n,t] x, float[n,t] mask) => (float[n,t] y) { s = Add(x,mask) y = Softmax(s) }",
    "cents": "(int64[n] x) => (float[n] y) { y = Cast<to=1>(x) }",
    "rare": """(float[1,6] x) => (float[1,6] y) <float far = {90}> { d = Mul(x, x)
        c = Greater(d, far) y = Cast<to=1>(c) }""",
}
WEAK = {
    "never": (
        'output "y" is empty or near zero',
        "(float[1,6] x) => (float[1,6] y) { y = Sub(x, x) }",
    ),
    "constant": (
        'output "c" is the same',
        """(float[n] x) => (float[n] y, float[n] c) <float one = {1}> { y = Neg(x) z = Sub(x, x)
        c = Add(z, one) }""",
    ),
    "unused": ('input "z" can be lost', "(float[n] x, float[n] z) => (float[n] y) { y = Neg(x) }"),
    "empty": ('output "y" is empty', "(float[0,3] x) => (float[0,3] y) { y = Neg(x) }"),
}
POOLED = """(float[n,8] x) => (float[n,8] y) { q, s, z = DynamicQuantizeLinear(x)
    y = DequantizeLinear(q, s, z) }"""


def add(zoo, name, text):
    model = parser.parse_model(HEADER + text)
    used = {name for node in model.graph.node for name in node.input}
    for weight in sorted(used & WEIGHTS.keys()):
        values = np.random.default_rng(0).standard_normal(WEIGHTS[weight]).astype("f4")
        model.graph.initializer.append(numpy_helper.from_array(values, weight))
    (zoo / name).mkdir(parents=True, exist_ok=True)
    onnx.save(model, zoo / name / "model.onnx")
    return zoo / name / "model.onnx"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("thorough")
    for name, text in (
        SOUND | {n: text for n, (_, text) in WEAK.items()} | {"pooled": POOLED}
    ).items():
        add(root / "zoo", name, text)
    return root, build(root / "zoo", root / "out", "--thorough", "-j1")


@pytest.fixture
def requests_of(built):
    return lambda name: {case: pair[0] for case, pair in suite_of(built[0] / "out" / name).items()}


def warnings_of(run, model):
    results = (result for name, result in run.results.items() if name.startswith(f"{model}/"))
    return [text for result in results for text in result["warnings"]]


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_gets_distinct_cases_that_a_healthy_server_passes(built, name):
    root, run = built
    folder = root / "out" / name
    # One row's samples become a window, whatever the batch axis says.
    assert [w.partition(":")[0] for w in warnings_of(run, name)] == ["fixed-batch"] * (
        name == "window"
    )
    assert failing_on_optimised_runtime(root / "zoo" / name / "model.onnx", folder) == {}
    records = records_of(folder)
    assert all(record["purpose"].endswith(".") for record in records.values())
    assert (
        len({(folder / case / "request.pb").read_bytes() for case in records}) == len(records) > 1
    )
    suite = suite_of(folder).values()
    shapes = [str([array.shape for array in inputs.values()]) for inputs, _ in suite]
    replies = {(shape, str(outputs)) for shape, (_, outputs) in zip(shapes, suite, strict=True)}
    assert len(replies) > len(set(shapes)), "no two cases of one shape have different replies"


def test_a_mask_is_found_from_the_graph_and_padded_on_both_sides(requests_of):
    cases = requests_of("encoder")
    assert all(set(inputs["b"].flat) <= {0, 1} for inputs in cases.values())
    right, left = cases["right_padded"], cases["left_padded"]
    assert len(set(right["b"].sum(1))) == 3 and right["b"][:, 0].all() and left["b"][:, -1].all()
    assert not right["a"][right["b"] == 0].any() and not left["b"][:, 0].all()
    assert {0, 69_999} <= set(cases["table_ends"]["a"].flat)
    assert cases["long"]["a"].shape[1] > 64 and cases["short"]["a"].shape[1] == 1
    assert (
        len(cases["batch_of_one"]["a"]) == 1 == len(set(map(len, cases["several_rows"].values())))
    )


def test_lengths_are_found_from_the_graph(requests_of):
    cases = requests_of("counted")
    assert all(i["k"].min() >= 1 and i["k"].max() <= i["x"].shape[1] for i in cases.values())
    assert len(set(cases["right_padded"]["k"])) == 3


def test_time_may_come_first_and_a_mask_may_be_added(requests_of):
    cases = requests_of("timed")
    assert cases["long"]["x"].shape == (131, 1, 3)
    assert cases["right_padded"]["k"].tolist() == [5, 8, 2]
    assert set(requests_of("added")["right_padded"]["mask"].flat) == {0, -10_000}


def test_neither_a_masking_constant_nor_a_large_column_hides_small_values(built):
    for model, small in (("scores", lambda y: y > -100), ("units", lambda y: y < 1)):
        folder = built[0] / "out" / model
        for case, (_, outputs) in suite_of(folder).items():
            wrong = np.where(small(outputs["y"]), outputs["y"] * 1.02, outputs["y"])
            assert not passes(outputs["y"], wrong, records_of(folder)[case]["tolerance"]["y"]), case


def test_the_suite_is_judged_under_the_tolerance_rules(tmp_path):
    add(tmp_path / "zoo", "units", SOUND["units"])
    add(tmp_path / "zoo", "pooled", POOLED)
    rules = 'tolerance = [{ match = "units", atol = 1e6 }, { match = "pooled", atol = 0.05 }]'
    (tmp_path / "zoo/fixturegen.toml").write_text(rules)
    run = build(tmp_path / "zoo", tmp_path / "out", "--thorough")
    assert warnings_of(run, "pooled") == [] and '"y" is empty or' in warnings_of(run, "units")[0]


def test_a_decoder_s_mask_and_positions_agree_with_its_cache(built, requests_of):
    cases = requests_of("decoder")
    for inputs in cases.values():
        past, mask = inputs["past_key"].shape[2], inputs["attention_mask"]
        assert mask.shape[1] == past + inputs["input_ids"].shape[1]
        assert inputs["position_ids"].tolist() == (mask.cumsum(1) - 1).clip(0)[:, past:].tolist()
    assert (
        cases["empty_cache"]["past_key"].size == 0 < cases["long_cache"]["past_key"].shape[2] - 64
    )
    first = suite_of(built[0] / "out/decoder")["sequence_step_0"][1]
    assert np.array_equal(cases["sequence_step_1"]["past_key"], first["present_key"])
    assert (
        cases["sequence_step_1"]["input_ids"][:, 0].tolist()
        == first["logits"][:, -1].argmax(1).tolist()
    )


def test_a_made_up_case_that_is_invalid_is_replaced(requests_of):
    cases = requests_of("attention")
    assert {"synthetic_0", "several_rows", "empty_cache"} <= cases.keys()
    for inputs in cases.values():
        total = inputs["q"].shape[1] + inputs["past_key"].shape[2]
        assert {int(inputs["n"]), *(inputs["m"] + 1).tolist()} == {total}
    assert all(inputs["z"].min() >= 8 for inputs in requests_of("boxes").values())


def test_pictures_have_unequal_sides_and_the_scale_of_the_divisor(requests_of):
    cases = {name: inputs["x"] for name, inputs in requests_of("pixels").items()}
    assert cases["wide"].shape[3] > 64 > cases["wide"].shape[2]
    assert cases["tall"].shape[2] > 64 > cases["tall"].shape[3]
    assert 0 <= cases["other_values"].min() < 50 and 200 < cases["other_values"].max() <= 255


def test_both_sides_of_an_if_and_every_leaf_are_reached(built, requests_of):
    assert {int(inputs["mode"]) == 77 for inputs in requests_of("branch").values()} == {True, False}
    suite = suite_of(built[0] / "out/trees")
    assert set(suite["tree_paths_0"][1]["y"].flat) == {1, 2, 3, 4}
    assert all(np.isnan(column).any() for column in suite["missing_values"][0].values())


def test_integers_that_are_computed_with_get_both_signs_and_more_than_an_int16_holds(requests_of):
    values = requests_of("cents")["large_integers"]["x"]
    assert values.min() < -(2**15) and values.max() > 2**15


def test_strings_are_known_unknown_and_not_ascii(requests_of):
    cases = requests_of("words")
    assert "Köln" in cases["known_strings"]["s"]
    assert {"", "KÖLN"} <= set(cases["unknown_strings"]["s"])


def test_a_tolerance_follows_its_output_s_scale(built):
    folder = built[0] / "out/scales"
    for case, (_, outputs) in suite_of(folder).items():
        limits = records_of(folder)[case]["tolerance"]
        assert passes(outputs["huge"] * 0, outputs["huge"] * 0 + 0.02, limits["huge"])
        for name, values in outputs.items():
            assert not passes(values, values * 1.01, limits[name])
            assert limits[name]["measured"]


@pytest.mark.parametrize("name", WEAK)
def test_what_stays_weak_is_named(built, name):
    assert any(
        text.startswith(f"weak-fixture: {WEAK[name][0]}") for text in warnings_of(built[1], name)
    )


def test_a_result_that_depends_on_its_batch_is_named(built):
    (warning,) = warnings_of(built[1], "pooled")
    assert warning.startswith("batch-dependent") and '"y"' in warning


def test_any_number_of_workers_gives_the_same_tree_which_stays_current(built, tmp_path):
    root, first = built
    build(root / "zoo", tmp_path, "--thorough", "-j3")
    assert tree(tmp_path) == tree(root / "out")
    again = build(root / "zoo", tmp_path, "--thorough", "--check")
    assert again.counts == {"unchanged": first.counts["built"]}
    assert warnings_of(again, "never") == warnings_of(first, "never") != []


def test_without_a_suite_a_case_and_its_tolerance_are_the_same(built, tmp_path):
    root, _ = built
    build(root / "zoo", tmp_path, "--strict", "--only", "pixels", "--no-thorough")
    for name in ("request.pb", "response.pb"):
        path = f"pixels/synthetic_0/{name}"
        assert (tmp_path / path).read_bytes() == (root / "out" / path).read_bytes()
    [(case, alone)] = records_of(tmp_path / "pixels").items()
    assert alone["tolerance"] == records_of(root / "out/pixels")[case]["tolerance"]


def test_a_recording_that_is_padded_says_so(tmp_path):
    build(ROOT / "sample_zoo/opset17/text_sentiment", tmp_path, "--thorough")
    records = records_of(tmp_path / "text_sentiment")
    padded = {case for case, record in records.items() if "padding" in record.get("traits", {})}
    assert padded == {"test_data_set_0", "left_padded", "right_padded", "first_input_kept"}


def test_rules_win_and_a_recording_is_the_start(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    add(zoo, "ruled", SOUND["encoder"].replace("[?,?]", "[n,t]"))
    add(zoo, "plain", SOUND["words"])
    session = ort.InferenceSession(add(zoo, "recorded", SOUND["scales"]))
    x = np.float32([[40, 61000, 0.5, 3, 180, 7], [31, 48000, 0.25, 2, 165, 9]])
    huge, tiny = session.run(None, {"x": x})
    np.savez(zoo / "recorded/test_data_0.npz", x=x, huge=huge * np.float32(1.0009), tiny=tiny)
    (zoo / "fixturegen.toml").write_text("""
        tolerance = [{ match = "ruled", atol = 0.125 }]
        model = [
            { match = "plain", thorough = false },
            { match = "ruled", dims = { t = 12 }, inputs.a = { range = [5, 9] } },
        ]""")
    build(zoo, out, "--strict", defaults=True)
    assert list(records_of(out / "plain")) == ["synthetic_0"]
    for case, (inputs, _) in suite_of(out / "ruled").items():
        assert inputs["a"].shape[1] == 12 and set(inputs["a"].flat) <= {5, 6, 7, 8}
        assert records_of(out / "ruled")[case]["tolerance"]["y"]["atol"] == 0.125
    rows = suite_of(out / "recorded")["several_rows"][0]["x"]
    assert (
        len(np.unique(rows, axis=0)) == 5 and (rows[:, 1] > 30_000).all() and rows[:, 2].max() < 1
    )
    assert failing_on_optimised_runtime(zoo / "recorded/model.onnx", out / "recorded") == {}


# With five rows, the first divides the least int32 by -1, and the second counts for ever.
FIVE = "d = Shape(x) five = Constant<value_ints=[5]>() c = Equal(d, five) "
FATAL = {
    "crashed its worker with SIGFPE": f"""(float[n] x) => (float[n] y, int32[1] z)
        <int32[1] least = {{-2147483648}}, int32[1] bad = {{-1}}> {{ {FIVE} y = Neg(x)
        s = Cast<to=6>(d) k = Where(c, bad, s) z = Div(least, k) }}""",
    "was not done after": f"""(float[n] x) => (float[n] y) {{ {FIVE} go = Squeeze(c)
        y = Loop("", go, x) <body = b (int64 i, bool g, float[n] v) => (bool h, float[n] w) {{
        h = Identity(g)
        w = Neg(v) }}> }}""",
}


def test_a_probe_that_crashes_or_hangs_is_lost_alone(tmp_path):
    for number, text in enumerate(FATAL.values()):
        add(tmp_path / "zoo", f"m{number}", text)
    run = build(tmp_path / "zoo", tmp_path / "out", "--thorough", "--timeout=60")
    for number, ending in enumerate(FATAL):
        (warning,) = warnings_of(run, f"m{number}")
        assert '"several_rows" is left out' in warning and ending in warning
        assert {"synthetic_0", "batch_of_one", "large_values"} <= records_of(
            tmp_path / f"out/m{number}"
        ).keys()


def test_a_failed_search_names_the_input_of_the_innermost_node(tmp_path):
    text = """(float[n,t] x, bool c) => (float[?] y) <int64[1] s = {7919}> { y = If(c) <
        then_branch = t () => (float[?] a) { [one] a = Reshape(x, s) },
        else_branch = e () => (float[?] b) { [other] b = Reshape(x, s) }> }"""
    add(tmp_path / "zoo", "m", text)
    said = fixturegen("build", tmp_path / "zoo", tmp_path / "out", "--thorough", expect=1).stdout
    assert 'input "x"' in said and 'input "c"' not in said and "inputs.c" not in said


def test_an_empty_cell_keeps_no_other_probe_from_json(tmp_path):
    add(tmp_path / "zoo", "trees", SOUND["trees"])
    (tmp_path / "zoo/rows.csv").write_text("a,b\n7000,1\n,-5\n9000,12\n")
    (tmp_path / "zoo/fixturegen.toml").write_text('[[model]]\nmatch = "trees"\ndata = "rows.csv"')
    build(tmp_path / "zoo", tmp_path / "out", "--thorough", "--format", "v2")
    cases = records_of(tmp_path / "out/trees")
    lacking = {case for case, record in cases.items() if "v2/request.json" not in record["files"]}
    assert lacking == {"rows", "missing_values"} and "several_rows" in cases


def test_a_retrained_scaler_keeps_the_requests(tmp_path):
    text = """(float[n,2] x) => (float[n,2] y) {{
        y = ai.onnx.ml.Scaler<offset=[{}, {}], scale=[{}, {}]>(x) }}"""
    requests = []
    for statistics in ((41.3, 52_100.0, 0.09, 6.6e-5), (42.9, 50_400.0, 0.11, 6.1e-5)):
        add(tmp_path / "zoo", "m", text.format(*statistics))
        build(tmp_path / "zoo", tmp_path / "out", "--thorough")
        requests.append({case: x["x"] for case, (x, _) in suite_of(tmp_path / "out/m").items()})
    assert str(requests[0]) == str(requests[1])
    assert 30_000 < np.median(requests[0]["several_rows"][:, 1]) < 70_000


def test_rows_whose_class_is_a_tie_are_drawn_again(tmp_path):
    words = [f"w{number}" for number in range(8)]
    keys, scores = json.dumps(words), [0.5, *(n / 20 for n in range(1, 8))]
    text = f"""(string[n,1] s) => (int64[n] label, float[n,2] p) <float one = {{1}}> {{
        a = ai.onnx.ml.LabelEncoder<keys_strings={keys}, values_floats={scores}>(s)
        b = Sub(one, a) p = Concat<axis=1>(a, b) label = ArgMax<axis=1, keepdims=0>(p) }}"""
    for name in "abcd":  # each name draws other rows
        add(tmp_path / "zoo", name, text)
    build(tmp_path / "zoo", tmp_path / "out", "--thorough")
    for name in "abcd":
        assert "w0" not in suite_of(tmp_path / "out" / name)["several_rows"][0]["s"]
