"""What `import` takes for a wrong export, and what for rounding. NumPy is the framework."""

import json

import pytest

from tests.support.cli import build

SHAPE = "--shape 4,64"
BEST = "ArgMax<axis = 1, keepdims = 0"
Y = "(float[4, 64] y)"


def only(run):
    return run.results["zoo/toy"]


@pytest.mark.parametrize(
    ("numpy", "graph", "words"),
    [
        ("np.maximum(x, x / 10)", "{ y = LeakyRelu<alpha = 0.2>(x) }", "probe_signed"),
        ("np.minimum(x, 6)", "{ y = Identity(x) }", "probe_large"),
        (
            "x / np.sqrt((x * x).mean() + np.float32(1e-6))",
            "<float e = {1e-5}> { s = Mul(x, x) m = ReduceMean(s) v = Add(m, e) r = Sqrt(v) "
            "y = Div(x, r) }",
            "probe_small",
        ),
        ("np.log(np.minimum(x, 9))", "{ y = Log(x) }", "probe_large"),
        ("x * np.float32(1e-6)", "<float k = {1.1e-6}> { y = Mul(x, k) }", "atol 1e-09"),
    ],
    ids=["slope", "bound", "epsilon", "beside-nan", "millionths"],
)
def test_an_export_that_the_first_case_would_pass_is_refused(toy, numpy, graph, words):
    result = only(toy(SHAPE, expect=1, numpy=numpy, graph=Y + graph))
    assert result["code"] == "export-differs" and words in result["message"]


def noisy(bias=0.0):
    """Half of `y` is zero, apart from what the rounding of a mean of hundreds leaves."""
    graph = f"""(float[4, 64] y, float[4, 64] z) <float k = {{900}}, float bias = {{{bias}}}> {{
        large = Mul(x, k)
        mean = ReduceMean<axes = [1]>(large)
        centred = Sub(large, mean)
        rest = ReduceMean<axes = [1]>(centred)
        signal = Relu(centred)
        sum = Add(rest, signal)
        y = Add(sum, bias)
        z = Identity(x)
    }}"""
    exact = "np.maximum(900 * (x - x.mean(1, 'f8', keepdims=True)), 0).astype('f4'), x"
    return {"numpy": exact, "graph": graph}


def test_rounding_is_let_through_and_build_agrees(toy, tmp_path):
    result = only(toy(SHAPE, **noisy()))
    assert len(result["probes"]) == 5 and not result["warnings"]
    stored = json.loads((bounds := tmp_path / "zoo/toy/data.json").read_text())
    each = stored["output_tolerances"]
    assert 1e-5 < each["y"]["atol"] == stored["atol"] < 2e-3 and each["z"]["atol"] == 1e-5
    assert build(tmp_path / "zoo", tmp_path / "out", "--strict").counts == {"built": 1}
    bounds.unlink()
    # `build` measures that noise too, and so takes the exact answer by itself.
    assert build(tmp_path / "zoo", tmp_path / "out", "--strict").counts == {"built": 1}


def test_more_than_rounding_takes_a_rule(toy, tmp_path):
    def with_rule(match, output, expect):
        rule = f'[[tolerance]]\nmatch = "{match}"\noutput = "{output}"\natol = 0.02\n'
        (tmp_path / "rules.toml").write_text(rule)
        return toy(f"{SHAPE} --config rules.toml", expect=expect, **noisy(0.01))

    assert only(with_rule("other", "y", 1))["code"] == "export-differs"
    assert 'Did you mean "y"' in with_rule("toy", "Y", 2).said
    with_rule("toy", "y", 0)
    assert build(tmp_path / "zoo", tmp_path / "out", "--strict").counts == {"built": 1}


@pytest.mark.parametrize(
    ("numpy", "nodes"),
    [
        (
            "np.minimum(x, 6).argmax(1)",
            f'c = Clip(x, "", six) y = {BEST}, select_last_index = 1>(c)',
        ),
        ("np.nan_to_num(np.log(x), nan=9).argmax(1)", f"c = Log(x) y = {BEST}>(c)"),
    ],
    ids=["tie", "nan-inside"],
)
def test_a_probe_that_proves_nothing_is_a_warning(toy, tmp_path, numpy, nodes):
    result = only(toy(SHAPE, numpy=numpy, graph=f"(int64[4] y) <float six = {{6}}> {{ {nodes} }}"))
    (warning,) = result["warnings"]
    assert "probe_large" in warning and "probe_small_positive" in result["probes"]
    assert not (tmp_path / "zoo/toy/data.json").exists()


@pytest.mark.parametrize("mishap", ["crash", "hang"])
def test_a_framework_may_fail_on_a_probe(toy, mishap):
    (warning,) = only(toy(SHAPE, if_negative=mishap))["warnings"]
    assert "no probe could be compared" in warning


def test_an_import_that_compared_no_number_fails(toy):
    run = toy(
        SHAPE, expect=1, numpy="(x - x) / (x - x)", graph=Y + "{ z = Sub(x, x) y = Div(z, z) }"
    )
    assert only(run)["code"] == "nothing-checked"
