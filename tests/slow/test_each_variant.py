"""`fixturegen variant`, judged by ONNX's checker, its inference and a stock session."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.cli import build, fixturegen, reported, tree
from tests.support.variant_zoo import IDS, VARIANTS, encoder, input_types, node, recorded, values


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The source, the zoo of its variants, and their results."""
    root = tmp_path_factory.mktemp("variants")
    source = encoder(root / "source", save_as_external_data=True, size_threshold=100)
    before, results = tree(source), {}
    for name, flags in VARIANTS.items():
        done = reported("variant", source, root / "zoo" / name, *flags.split())
        (results[name],) = done.results.values()
    assert tree(source) == before
    return source, root / "zoo", results


@pytest.fixture
def zoo(made):
    return made[1]


def test_every_variant_is_valid_and_builds(zoo, tmp_path):
    for name in VARIANTS:
        onnx.checker.check_model(zoo / name / "model.onnx", full_check=True)
    results = build(zoo, tmp_path, "--strict").results
    assert {name.split("/")[0] for name in results} == set(VARIANTS)
    assert {(r["status"], r["verified_by"]) for r in results.values()} == {("built", "onnxruntime")}


@pytest.mark.parametrize("name", ["fp16", "int8", "int32"])
def test_reported_drift_is_the_real_one(made, name):
    source, zoo, results = made
    pairs = [[recorded(f, "output", case)[0] for f in (source, zoo / name)] for case in (0, 1)]
    drift = max(np.abs(want - got).max() / np.abs(want).max() for want, got in pairs)
    assert results[name]["outputs"]["scores"]["drift"] == pytest.approx(drift, abs=1e-6)
    assert (drift > 1e-5) == (name != "int32")


def test_fp16_converts_outputs_unless_kept(zoo):
    assert (
        input_types(zoo / "fp16", "dense") == input_types(zoo / "kept", "dense") == ["float16"] * 2
    )
    assert [v.dtype.name for v in recorded(zoo / "fp16", "output")] == ["float16", "int64"]
    kept = recorded(zoo / "kept", "input") + recorded(zoo / "kept", "output")
    assert [v.dtype.name for v in kept] == ["int64", "float32", "int64"]


def test_int32_narrows_all_that_operators_allow(zoo):
    folder = zoo / "int32"
    assert input_types(folder, "shift") + input_types(folder, "cut") == ["int32"] * 6
    assert input_types(folder, "flatten") == ["float32", "int64"]
    assert values(folder)["best"][0] == "int32"
    (ids,) = recorded(folder, "input")
    assert (ids.dtype.name, ids.tolist()) == ("int32", IDS[0].tolist())


def test_small_edits(zoo):
    assert input_types(zoo / "cast", "embed:0") == ["float32", "int32"]
    assert input_types(zoo / "all", "embed:0")[1] == "int64"
    assert onnx.load(zoo / "opset/model.onnx").opset_import[0].version == 21
    assert "MatMulInteger" in [n.op_type for n in onnx.load(zoo / "int8/model.onnx").graph.node]
    for name, high in (("clip", np.finfo("f4").max), ("all", 65504)):
        weights = {w.name: w for w in onnx.load(zoo / name / "model.onnx").graph.initializer}
        bounds = [numpy_helper.to_array(weights[n]) for n in node(zoo / name, "clip").input[1:]]
        assert bounds == [-4, high]


def test_static_shapes_come_from_the_first_case_or_from_dim(made):
    _, zoo, results = made
    assert [values(zoo / "static")[name][1] for name in ("ids", "scores")] == [[2, 3], [2, 4]]
    assert results["static"]["warnings"] == ["test_data_set_1 is left out, as it has other shapes"]
    assert not (zoo / "static/test_data_set_1").exists()
    assert [values(zoo / "all")[name][1] for name in ("ids", "best")] == [[5, 3], [5]]


def test_a_folder_with_files_is_not_overwritten(made):
    source, before = made[0], tree(made[0])
    assert "[dest-not-empty]" in fixturegen("variant", source, source, "--fp16", expect=2).stderr
    assert tree(source) == before
