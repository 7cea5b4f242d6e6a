"""A pretrained ResNet-18 is shown a photo of a cat.

The weights are timm's resnet18.a1_in1k. The photo is scikit-image's chelsea.png (CC0, by Stefan van
der Walt). The class names are those in microsoft/resnet-50's config.json.
"""

import shutil
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

from tests.slow.environments import cached, call, uv, venv
from tests.support.cli import build
from tests.support.data_zoo import assert_refused, record, stored, write

PHOTOS = "scikit-image==0.26.0"
EGYPTIAN_CAT = 285
DOWNLOAD = """
import shutil, numpy
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

def get(*name): return hf_hub_download(*name, cache_dir="hub")
numpy.savez("weights.npz", **load_file(get("timm/resnet18.a1_in1k", "model.safetensors")))
shutil.copy(get("microsoft/resnet-50", "config.json"), "config.json")
"""
RULE = """
[[model]]
match = "resnet18"
inputs.image = {{ image = "{photo}", preset = "imagenet" }}
labels = "config.json"
top_class = "{top_class}"
"""


def resnet18(weights):
    """The architecture written out, which saves installing PyTorch to export it."""
    nodes = []

    def op(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(x, name, norm, stride=1):
        pad = weights[f"{name}.weight"].shape[-1] // 2
        x = op("Conv", x, f"{name}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return op("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = op("Relu", conv("image", "conv1", "bn1", 2))
    x = op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{number}" for layer in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = op("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = conv(y, f"{block}.conv2", f"{block}.bn2")
        x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = op("Relu", op("Add", x, y))
    logits = op("Gemm", op("Flatten", op("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    nodes.append(helper.make_node("Softmax", [logits], ["scores"]))
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["n", 3, 224, 224])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["n", 1000])],
        [numpy_helper.from_array(array, name) for name, array in weights.items() if array.ndim],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


@pytest.fixture(scope="module")
def downloads():
    def make(folder):
        uv("pip", "install", "--no-deps", "--python", sys.executable, "--target", folder, PHOTOS)
        python = venv("hub", "huggingface_hub", "safetensors", "numpy")
        call(python, "-I", "-c", DOWNLOAD, cwd=folder, env={"HF_HUB_DISABLE_TELEMETRY": "1"})

    return cached("photo", (PHOTOS, DOWNLOAD), make)


@pytest.fixture
def zoo(downloads, tmp_path):
    net = resnet18(dict(np.load(downloads / "weights.npz")))
    write(tmp_path / "zoo/resnet18/model.onnx", net.SerializeToString())
    for file in ("config.json", "skimage/data/chelsea.png"):
        shutil.copy(downloads / file, tmp_path / "zoo")
    return tmp_path / "zoo"


@pytest.mark.parametrize("photo", ["chelsea.png", "from_a_phone.jpg"])
def test_a_cat_is_a_cat(zoo, tmp_path, photo):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    sideways = Image.open(zoo / "chelsea.png").rotate(90, expand=True)
    sideways.save(zoo / "from_a_phone.jpg", exif=exif, quality=95)
    write(zoo / "fixturegen.toml", RULE.format(photo=photo, top_class="Egyptian cat"))

    run = build(zoo, tmp_path / "out", "--strict")
    case = tmp_path / "out/resnet18/synthetic_0"
    top = record(case)["top_classes"][0]
    assert (top["index"], top["label"]) == (EGYPTIAN_CAT, "Egyptian cat") and top["score"] > 0.9
    assert stored(case)["scores"].argmax() == EGYPTIAN_CAT
    assert "Egyptian cat" in run.stdout


def test_a_cat_is_no_goldfish(zoo, tmp_path):
    write(zoo / "fixturegen.toml", RULE.format(photo="chelsea.png", top_class="goldfish"))
    run = build(zoo, tmp_path / "out", expect=1)
    assert_refused(run, tmp_path / "out", "resnet18", "wrong-top-class", "Egyptian cat")
