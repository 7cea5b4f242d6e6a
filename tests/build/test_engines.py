"""`build --cross-check` and `bench`, on the engines of the core install."""

import numpy as np
import pytest

from tests.support.cli import build, fixturegen, reported
from tests.support.variant_zoo import encoder, save


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    zoo = tmp_path_factory.mktemp("engines")
    encoder(zoo / "encoder")
    # The reference evaluator mixes the batch's own statistics into this opset's normalisation.
    graph = """(float[1, 2, 1] x) => (float[1, 2, 1] y)
        <float[2] one = {1, 1}, float[2] mean = {0, 3}>
        { y = BatchNormalization(x, one, mean, mean, one) }"""
    save(zoo / "norm", graph, [np.array([[[50], [-20]]], "f4")], opset=9)
    save(
        zoo / "old",
        "(float[2] x) => (float[2] y) { y = Affine<alpha = 2.0, beta = 1.0>(x) }",
        [np.ones(2, "f4")],
        opset=8,
    )
    (zoo / "labels.txt").write_text("north\neast\nsouth\nwest\n")
    (zoo / "fixturegen.toml").write_text('[[model]]\nmatch = "encoder"\nlabels = "labels.txt"\n')
    return zoo


def test_agrees_differs_and_cannot_run_are_told_apart(zoo, tmp_path):
    for success in ("built", "unchanged"):
        results = build(zoo, tmp_path, "--cross-check", "reference", expect=1).results
        good, wrong, unrun = (results[f"{n}/test_data_set_0"] for n in ("encoder", "norm", "old"))
        assert (good["status"], good["warnings"]) == (success, [])
        verdict = good["cross_check"]["reference"]
        assert (verdict["status"], verdict["top1_agreement"]) == ("agrees", 1)
        assert verdict["largest_difference"] < 1e-6
        assert (wrong["status"], wrong["code"]) == ("failed", "engine-differs")
        assert wrong["cross_check"]["reference"]["largest_difference"] > 1
        assert (unrun["status"], unrun["cross_check"]["reference"]["status"]) == (
            success,
            "cannot-run",
        )
        assert "reference cannot run this model" in unrun["warnings"][0]


def test_bench_feeds_real_types_at_each_batch_size(zoo):
    flags = ["--batch", 1, "--batch", 5, "--engine", "onnxruntime", "--engine", "reference"]
    done = reported("bench", zoo / "encoder", *flags, "--runs", 7)
    rows = [line.split() for line in done.stdout.splitlines()[1:5]]
    assert [row[:2] for row in rows] == [[e, b] for e in ("onnxruntime", "reference") for b in "15"]
    for row, result in zip(rows, done.results.values(), strict=True):
        assert (result["inputs"], result["runs"]) == ({"ids": f"int64[{row[1]},3]"}, 7)
        assert 0 < result["p50_ms"] <= result["p99_ms"]
        assert result["samples_per_second"] == pytest.approx(int(row[1]) * 1000 / result["mean_ms"])
        assert float(row[2]) == pytest.approx(result["mean_ms"], abs=1e-3)


@pytest.mark.parametrize(
    ("model", "flags", "exit_code", "code"),
    [
        ("norm", "--batch 2", 2, "fixed-batch"),
        ("encoder", "--batch 1000000000", 2, "too-large"),
        ("old", "--engine reference", 1, "cannot-run"),
        ("encoder", "--engine tvm", 2, "missing-extra"),
    ],
)
def test_bench_refuses(zoo, model, flags, exit_code, code):
    assert f"[{code}]" in fixturegen("bench", zoo / model, *flags.split(), expect=exit_code).said


def test_an_engine_that_crashes_is_reported_and_the_next_one_runs(tmp_path):
    lowest = np.full(2, -(2**31), "i4")  # dividing it by -1 traps on x86
    graph = "(int32[2] a, int32[2] b) => (int32[2] y) { y = Div(a, b) }"
    model = save(tmp_path / "div", graph, [lowest, np.full(2, -1, "i4")], outputs=[lowest])
    done = reported("bench", model, "--engine", "onnxruntime", "--engine", "reference", expect=1)
    assert done.statuses == {"onnxruntime/batch_1": "failed", "reference/batch_1": "passed"}
    assert "it crashed" in done.results["onnxruntime/batch_1"]["message"]
