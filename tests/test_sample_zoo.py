"""The committed sample zoo is what its script writes, and its models do what they claim."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

from tests.support.cli import ROOT, build, tree
from tests.support.data_zoo import record, stored

ZOO = ROOT / "sample_zoo"


def test_the_script_reproduces_it(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/make_sample_zoo.py", tmp_path], check=True)
    committed, made = tree(ZOO), tree(tmp_path)
    assert list(made) == list(committed)
    assert sum(len(data or b"") for data in committed.values()) < 10**6
    for name in (name for name in made if made[name] != committed[name]):
        paths = (tmp_path / name, ZOO / name)
        if name.endswith(".png"):  # zlib builds compress differently
            np.testing.assert_array_equal(*(np.asarray(Image.open(path)) for path in paths))
        else:  # and CPUs differ in the last bits
            assert "/output_" in name, name
            arrays = (onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths)
            np.testing.assert_allclose(*arrays, rtol=1e-5, atol=1e-7, strict=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("sample") / "out"
    return build(ZOO, out, "--strict"), out / "opset17"


def test_all_but_the_broken_model_build(built):
    assert built[0].counts == {"built": 7, "skipped": 1}
    assert "reshapes 6 values into 8" in built[0].stdout


def test_the_models_give_sensible_answers(built):
    out = built[1]
    assert stored(out / "digits_cnn/test_data_set_0")["probabilities"].argmax() == 7
    assert stored(out / "text_sentiment/test_data_set_0")["logits"].argmax(1).tolist() == [1, 0]
    boxes = stored(out / "box_detector/test_data_set_0")["boxes"]
    assert boxes.tolist() == [[2, 3, 6, 7], [9, 10, 13, 14]]
    assert record(out / "traffic_light/synthetic_0")["top_classes"][0]["label"] == "green"


def test_the_skipped_model_is_broken(tmp_path):
    assert build(ZOO / "opset8", tmp_path / "out", expect=1).counts == {"failed": 1}
