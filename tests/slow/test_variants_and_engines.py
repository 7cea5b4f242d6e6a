"""Variants of a real transformer, and the real OpenVINO and TVM."""

import shutil

import numpy as np
import onnx
import pytest

from tests.slow.engines import engines_python
from tests.slow.test_synthesis_models import hub_cache
from tests.support.cli import ROOT, build, reported
from tests.support.variant_zoo import encoder, recorded, run, save, values

BOTH = ("--cross-check", "openvino", "--cross-check", "tvm")


def test_minilm_variants_build_and_verify(tmp_path):
    (file,) = hub_cache("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx").rglob("model.onnx")
    zoo = tmp_path / "zoo"
    flags = {"fp16": ["--fp16"], "int32": ["--int32"], "int8": ["--int8"]}
    flags["static"] = ["--dim", "batch_size=2", "--dim", "sequence_length=16"]
    for name, closeness in {
        "fp16": 0.9999,
        "int32": 0.999999,
        "static": 0.999999,
        "int8": 0.98,
    }.items():
        (result,) = reported("variant", file, zoo / name, *flags[name]).results.values()
        assert result["warnings"] == []
        onnx.checker.check_model(zoo / name / "model.onnx", full_check=True)
        (want,) = run(file.parent, [ids.astype("i8") for ids in recorded(zoo / name, "input")])
        got = recorded(zoo / name, "output")[0].astype("f8")
        assert np.vdot(want, got) / np.linalg.norm(want) / np.linalg.norm(got) > closeness
    assert (zoo / "fp16/model.onnx").stat().st_size < 0.51 * file.stat().st_size
    assert values(zoo / "fp16")["last_hidden_state"][0] == "float16"
    assert {ids.dtype.name for ids in recorded(zoo / "int32", "input")} == {"int32"}
    assert values(zoo / "static")["last_hidden_state"] == ("float32", [2, 16, 384])
    results = build(zoo, tmp_path / "out", "--strict").results.values()
    assert [(r["status"], r["verified_by"]) for r in results] == [("built", "onnxruntime")] * 4


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    zoo = tmp_path_factory.mktemp("engines")
    for name in ("digits_cnn", "word_tagger"):
        shutil.copytree(ROOT / "sample_zoo/opset17" / name, zoo / name)
    # Its weights are a link, as in the Hugging Face cache, and its cases differ in shape.
    folder = encoder(zoo / "encoder", save_as_external_data=True, size_threshold=100, location="w")
    (folder / "w").symlink_to((folder / "w").rename(zoo / "blob"))
    graph = """(float[2] unused, float[2] b, float[2] a) => (float[2] z, float[2] a, int64[1] n)
        { z = Sub(a, b) n = Shape(z) }"""
    save(zoo / "order", graph, [np.array([i, i * i], "f4") for i in (2, 3, 5)])
    # OpenVINO computes int64 in 32 bits.
    save(zoo / "wide", "(int64[1] x) => (int64[1] y) { y = Mul(x, x) }", [np.array([2**20])])
    (zoo / "labels.txt").write_text("north\neast\nsouth\nwest\n")
    (zoo / "fixturegen.toml").write_text('[[model]]\nmatch = "encoder"\nlabels = "labels.txt"\n')
    return zoo


def test_cross_check_on_openvino_and_tvm(zoo, tmp_path):
    results = build(zoo, tmp_path, *BOTH, python=engines_python(), expect=1).results
    verdicts = {
        name: [result["cross_check"][engine]["status"] for engine in ("openvino", "tvm")]
        for name, result in results.items()
    }
    assert verdicts == {
        "digits_cnn/test_data_set_0": ["agrees", "agrees"],
        "encoder/test_data_set_0": ["agrees", "agrees"],
        "encoder/test_data_set_1": ["agrees", "agrees"],
        "order/test_data_set_0": ["agrees", "agrees"],
        "wide/test_data_set_0": ["differs", "agrees"],
        "word_tagger/test_data_set_0": ["cannot-run", "cannot-run"],
    }
    failed = {name: r["code"] for name, r in results.items() if r["status"] != "built"}
    assert failed == {"wide/test_data_set_0": "engine-differs"}
    for verdict in results["encoder/test_data_set_0"]["cross_check"].values():
        assert verdict["top1_agreement"] == 1 and verdict["largest_difference"] < 1e-5


def test_bench_on_openvino_and_tvm(zoo):
    flags = ["--engine", "openvino", "--engine", "tvm", "--batch", 1, "--batch", 3, "--runs", 5]
    done = reported("bench", zoo / "digits_cnn", *flags, python=engines_python())
    assert {name: result["inputs"] for name, result in done.results.items()} == {
        f"{engine}/batch_{size}": {"pixels": f"float32[{size},1,8,8]"}
        for engine in ("openvino", "tvm")
        for size in (1, 3)
    }
