"""Models from the four real frameworks, through import, build and replay."""

import functools
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.slow.engines import engines_python
from tests.slow.environments import call
from tests.slow.frameworks import python_for
from tests.support.cli import build, reported, tree
from tests.support.importing import declared, interpreter, recorded
from tests.support.servers import serving

TRAINED = Path(__file__).with_name("trained")
PICTURE = ("--shape", "1,3,16,16", "--dynamic", "0")
CNNS = {
    "torch": ("cnn.pt2",),
    "mxnet": ("cnn-symbol.json", *PICTURE),
    "paddle": ("cnn",),
    "caffe2": ("predict_net.pb", *PICTURE),
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of models that a framework has saved."""

    @functools.cache
    def folder(framework):
        place = tmp_path_factory.mktemp(framework)
        command = python_for(framework), TRAINED / f"make_{framework}.py"
        call(*command, cwd=place)
        if framework == "paddle":
            call(*command, cwd=place, env={"FLAGS_enable_pir_api": "0"})
        return place

    return folder


@pytest.fixture
def dest(tmp_path):
    return tmp_path / "zoo/model"


@pytest.fixture
def imported(trained, dest):
    def run(framework, source, *flags, python=None, refused=None, expect=1):
        before = tree(trained(framework))
        arguments = "import", source, dest, "--python", python or python_for(framework), *flags
        done = reported(*arguments, cwd=trained(framework), expect=expect if refused else 0)
        assert tree(trained(framework)) == before
        if refused:
            assert f"[{refused}]" in done.said and not dest.parent.exists(), done.said
        return done

    return run


def cross_check(dest, engine):
    out = dest.parent.with_name("checked")
    run = build(dest.parent, out, "--cross-check", engine, python=engines_python())
    # A detector whose scores tie rightly gets this warning.
    warnings = (text for result in run.results.values() for text in result["warnings"])
    assert all("changes its shape near float16" in text for text in warnings), run.said
    verdicts = [result["cross_check"][engine]["status"] for result in run.results.values()]
    assert verdicts == ["agrees", "agrees"]


@pytest.mark.parametrize("framework", CNNS)
def test_a_cnn_goes_through_import_build_and_replay(imported, framework, dest, tmp_path):
    imported(framework, *CNNS[framework])
    takes, gives = declared(dest).values()
    assert (takes, gives[1:]) == (["batch", 3, 16, 16], [5])
    (first,), (second,) = (recorded(dest, case, "output").values() for case in (0, 1))
    assert len(second) == 2 * len(first) and not np.allclose(first, second[len(first) :])
    out = tmp_path / "out"
    run = build(dest.parent, out, "--strict", "--format", "ort", "--format", "v2")
    assert [result["verified_by"] for result in run.results.values()] == ["onnxruntime"] * 2
    with serving(out, "--zoo", dest.parent) as server:
        for url in (server.http, server.grpc):
            assert set(reported("replay", out, url).counts) == {"passed"}
    if framework == "caffe2":
        cross_check(dest, "tvm")


@pytest.mark.parametrize("framework", CNNS)
def test_a_damaged_export_is_refused(imported, framework, tmp_path):
    python = interpreter(tmp_path / "python", python_for(framework), TRAINED / "damage.py")
    run = imported(framework, *CNNS[framework], python=python, refused="export-differs")
    assert "(rtol 0.001, atol 1e-05)" in run.said


def test_a_pt2_brings_its_example_and_the_outputs_are_torchs_own(imported, trained, dest):
    imported("torch", "static.pt2")
    assert declared(dest) == {"input": [2, 3, 16, 16], "output": [2, 5]}
    assert sorted(path.name for path in dest.iterdir()) == ["model.onnx", "test_data_set_0"]
    for role, file in (("input", "example.bin"), ("output", "expected.bin")):
        assert recorded(dest, 0, role)[role].tobytes() == (trained("torch") / file).read_bytes()


def test_a_pt2s_independent_axes_stay_so_where_its_example_has_equal_sizes(imported, dest):
    imported("torch", "lengths.pt2")
    a, b = ["batch", "axis1"], ["batch", "b_axis1"]
    assert declared(dest) == {"a": a, "b": b, "output_0": a, "output_1": b}


def test_a_static_pt2_is_not_passed_off_as_dynamic(imported):
    imported("torch", "static.pt2", "--dynamic", "0", refused="static-source", expect=2)


def test_torchscript_takes_a_photo_and_an_opset(imported, dest, tmp_path):
    Image.new("RGB", (40, 30), (255, 0, 0)).save(photo := tmp_path / "red.png")
    imported("torch", "cnn.pt", *PICTURE, "--input", photo, "--preset", "imagenet", "--opset", 14)
    assert declared(dest) == {"input": ["batch", 3, 16, 16], "output": ["batch", 5]}
    assert onnx.load(dest / "model.onnx").opset_import[0].version == 14
    red = (np.array([1, 0, 0]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(recorded(dest, 0, "input")["input"][0, :, 8, 8], red, rtol=1e-6)


def test_a_callable_with_keywords_named_outputs_and_a_longest_sequence(imported, dest):
    flags = "--shape ids=1,6 --type ids=int64 --shape mask=1,6 --dynamic 0 --dynamic 1:length"
    imported("torch", f"{TRAINED / 'make_torch.py'}:Text", *flags.split())
    free = ["batch", "length"]
    shapes = {"ids": free, "mask": free, "tokens": [*free, 4], "pooled": ["batch", 4]}
    assert declared(dest) == shapes
    assert [recorded(dest, n, "input")["ids"].shape for n in range(3)] == [(1, 6), (2, 6), (1, 3)]


@pytest.mark.parametrize(
    ("name", "outputs"),
    [("with_a_gap", {"scaled": 6}), ("by_name", {"output_0": 6, "output_1": 5})],
)
def test_a_callables_example_and_outputs_keep_their_names(dest, name, outputs):
    reported("import", f"make_torch:{name}", dest, "--python", python_for("torch"), cwd=TRAINED)
    for role, values in (("input", {"x": 2, "gain": 3}), ("output", outputs)):
        assert {key: array.item() for key, array in recorded(dest, 0, role).items()} == values


def test_a_model_that_exports_other_code_than_it_runs_is_refused(dest):
    flags = "--python", python_for("torch")
    run = reported("import", "make_torch:unfaithful", dest, *flags, cwd=TRAINED, expect=1)
    assert run.results[str(dest)]["code"] == "export-differs"
    assert "expected 1.0, got 1.01" in run.said and not dest.exists()


def test_a_flatten_goes_down_to_opset_11(imported, dest):
    imported("torch", "cnn.pt2", "--opset", 11)
    assert onnx.load(dest / "model.onnx").opset_import[0].version == 11 and declared(dest)


def test_a_transformer_is_allowed_its_rounding_and_build_agrees(dest, tmp_path):
    reported("import", "make_torch:deep", dest, "--python", python_for("torch"), cwd=TRAINED)
    assert 1e-5 < json.loads((dest / "data.json").read_text())["atol"] < 5e-3
    assert build(dest.parent, tmp_path / "out", "--strict").counts == {"built": 1}


def test_torchs_errors_come_without_colour_codes(dest):
    flags = "--python", python_for("torch")
    run = reported("import", "make_torch:branching", dest, *flags, cwd=TRAINED, expect=1)
    said = run.said + run.results[str(dest)]["message"]
    assert "step 1/3" in said and "\x1b" not in said and "x1b[" not in said


def test_paddles_double_attributes_and_large_constants_arrive(imported, dest):
    (result,) = imported("paddle", "neck").results.values()
    assert len(result["probes"]) == 5 and not result["warnings"]
    nodes = {node.op_type: node for node in onnx.load(dest / "model.onnx").graph.node}
    assert nodes["LeakyRelu"].attribute[0].f == np.float32(0.1)


def test_an_mxnet_checkpoint_loses_its_label_input(imported, dest):
    imported("mxnet", "classic-0012.params", "--shape", "1,4", "--opset", 17)
    assert declared(dest) == {"data": [1, 4], "softmax": [1, 3]}
    assert onnx.load(dest / "model.onnx").opset_import[0].version == 17


def test_uv_installs_the_framework_and_inputs_go_by_name(trained, dest, tmp_path):
    flags = ["--uv"]
    for name, value in {"a": 1, "b": 5}.items():
        np.save(tmp_path / f"{name}.npy", np.full((1, 3), value, "float32"))
        flags += ["--input", f"{name}={tmp_path / name}.npy"]
    reported("import", trained("mxnet") / "pair-symbol.json", dest, *flags)
    assert [rows.tolist() for rows in recorded(dest, 0, "output").values()] == [[[4, 4, 4]]]


@pytest.mark.parametrize(
    ("source", "classes"),
    [
        ("all_classes", {0, 1, 2, 3}),
        ("background_0", {1, 2, 3}),
        ("background_2", {0, 1, 3}),
        ("top_5", {1, 2, 3}),
        ("pixels", {0, 1, 2, 3}),
        ("detector", {1, 2, 3}),
        ("legacy_detector/model.pdmodel", {1, 2, 3}),
    ],
)
def test_paddle_nms_is_standard_and_openvino_agrees(imported, dest, source, classes):
    imported("paddle", source)
    rows, *_, counts = recorded(dest, 1, "output").values()
    assert len(counts) == 2 and counts.min() > 1 and set(rows[:, 0]) <= classes
    assert 0 not in classes or 0 in rows[:, 0]
    nodes = onnx.load(dest / "model.onnx").graph.node
    assert {node.domain for node in nodes} == {""} and declared(dest)
    assert [node.op_type for node in nodes].count("NonMaxSuppression") == 1
    cross_check(dest, "openvino")


@pytest.mark.parametrize("found", [True, False], ids=["ties", "nothing"])
def test_paddle_nms_with_ties_inverted_boxes_and_empty_images(imported, dest, tmp_path, found):
    random = np.random.default_rng(0)
    corners = random.integers(0, 60, (3, 40, 2))
    boxes = np.concatenate([corners, corners + random.integers(10, 40, (3, 40, 2))], axis=2)
    boxes[:, ::5] = boxes[:, ::5][..., [2, 1, 0, 3]]
    scores = random.integers(0, 5, (3, 4, 40)) / 4 * found
    scores[1] = 0.3  # the threshold itself is too low
    flags = []
    for name, array in {"boxes": boxes, "scores": scores}.items():
        np.save(tmp_path / f"{name}.npy", array.astype("float32"))
        flags += ["--input", f"{name}={tmp_path / name}.npy"]
    run = imported("paddle", "background_0", *flags)
    *_, counts = recorded(dest, 0, "output").values()
    assert counts.tolist() == [20 * found, 0, 20 * found]
    assert ("proves little" in run.said) is not found
    cross_check(dest, "openvino")


def test_adaptive_nms_is_refused_by_name(imported):
    run = imported("paddle", "adaptive", refused="unsupported-operator")
    assert "multiclass_nms3" in run.said and "nms_eta" in run.said
