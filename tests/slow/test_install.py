"""The product as users install it."""

import os
import shlex
import shutil
import sys

import pytest

from tests.slow.environments import call, conda, uv, venv
from tests.support.cli import ROOT


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install") / "a clone"
    call("git", "clone", ROOT, folder)
    return folder


def test_make_fixtures_in_a_fresh_clone_leaves_it_clean(clone):
    assert " built" in call("make", "fixtures", f"PYTHON={sys.executable}", cwd=clone)
    assert call("git", "status", "--porcelain", cwd=clone) == ""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_builds_and_tests_outside_the_checkout(clone, tmp_path, source):
    requirement = f"onnx-fixturegen @ git+{ROOT.as_uri()}"
    if source == "wheel":
        uv("build", "--python", sys.executable, "--out-dir", tmp_path, clone)
        (requirement,) = tmp_path.glob("*.whl")
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", requirement)
    shutil.copytree(ROOT / "sample_zoo/opset17/box_detector", tmp_path / "zoo")
    command = tmp_path / "env/bin/fixturegen"
    call(command, "build", "zoo", "out", cwd=tmp_path)
    assert (tmp_path / "out/zoo/test_data_set_0/request.pb").exists()
    call(command, "export", "protos", "protos", cwd=tmp_path)
    assert (tmp_path / "protos/predict.proto").exists()
    uv("pip", "install", "--python", tmp_path / "env", "transformers")  # which brings no torch
    service = [sys.executable, ROOT / "examples/service.py", ROOT / "examples/embedder"]
    launch = f"{shlex.join(map(str, service))} {{http_port}} --mean-pooling"
    words = "test", service[2], "http://127.0.0.1", "--out", "vectors", "--launch", launch
    assert " passed" in call(command, *words, cwd=tmp_path)


OURS = (
    "from fixturegen.tensors.messages import message_class as m; "
    "m('onnxruntime.server.PredictRequest')(); m('inference.ModelInferRequest')()"
)
THEIRS = (
    "import onnx, tritonclient.grpc as g; onnx.TensorProto(); g.service_pb2.ModelInferRequest()"
)


@pytest.mark.parametrize("order", [(OURS, THEIRS), (THEIRS, OURS)], ids=["first", "last"])
def test_our_messages_share_a_process_with_onnx_and_tritonclient(order):
    python = venv("beside-tritonclient", "tritonclient[grpc]", project="")
    assert call(python, "-c", "; ".join([*order, "print('ok')"])) == "ok\n"


@pytest.mark.parametrize("resolution", ["lowest-direct", "highest"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_the_quick_suite_at_the_corners_of_what_we_allow(tmp_path, version, resolution):
    corner = (version, resolution) in [("3.11", "lowest-direct"), ("3.13", "highest")]
    python = conda(f"python{version}", f"python={version}") / "python"
    uv("venv", "--python", python, tmp_path)
    flags = ["--compile-bytecode", "--python", tmp_path, "--resolution", resolution]
    uv("pip", "install", *flags, "-e", f"{ROOT}[test]")
    # For CI's sake, two corners get only the fault zoos, unless ALL_CORNERS is set.
    chosen = "tests" if corner or os.environ.get("ALL_CORNERS") else "tests/build/test_faults.py"
    suite = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--ignore=tests/slow", chosen]
    assert " passed" in call(tmp_path / "bin/python", *suite, "-n2", "--dist=loadfile", cwd=ROOT)
