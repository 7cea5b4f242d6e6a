"""A default build fails faulty servers and no healthy one, by benchmarks/strength.py."""

import json
from pathlib import Path

import pytest

from tests.slow import frameworks, real_models
from tests.slow.engines import engines_python
from tests.slow.environments import ROOT, cached, call

SCRIPTS = Path(__file__).with_name("trained")


def models(script):
    def make(folder):
        hub = real_models.hub_cache("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        environment = real_models.QUIET | {
            "PYTHONPATH": str(real_models.tools_folder()),
            "HF_HUB_CACHE": str(hub),
            "HF_HUB_OFFLINE": "1",
        }
        call(frameworks.python_for("torch"), SCRIPTS / script, folder, env=environment)

    sources = [(SCRIPTS / name).read_text("utf-8") for name in (script, "make_serving_parts.py")]
    return cached("serving", (real_models.TOOLS, sources), make)


def measured(script, folder):
    flags = "--build", "default", "--json", folder / "scores.json"
    call(engines_python(), "-m", "benchmarks.strength", models(script), *flags, cwd=ROOT)
    return json.loads((folder / "scores.json").read_text("utf-8"))["default"]


@pytest.fixture(scope="module")
def basic(tmp_path_factory):
    return measured("make_serving_zoo.py", tmp_path_factory.mktemp("basic"))


@pytest.fixture(scope="module")
def further(tmp_path_factory):
    return measured("make_serving_further.py", tmp_path_factory.mktemp("further"))


@pytest.mark.parametrize(
    ("zoo", "faults", "servers", "share"),
    [
        ("basic", "basic", 100, 0.98),
        ("basic", "further", 70, 0.98),
        ("further", "basic", 120, 0.97),
        ("further", "further", 110, 0.82),
    ],
)
def test_faulty_servers_are_caught(request, zoo, faults, servers, share):
    tally = request.getfixturevalue(zoo)["faulty"][faults]
    caught, missed = tally["failed"], tally["passed"]
    assert len(caught + missed) >= servers
    assert len(caught) >= share * len(caught + missed), missed


@pytest.mark.parametrize(
    ("zoo", "engine", "servers"),
    [
        ("basic", "onnxruntime", 9),
        ("basic", "openvino", 6),
        ("basic", "float16", 7),
        ("further", "onnxruntime", 11),
        ("further", "openvino", 9),
        ("further", "float16", 6),
    ],
)
def test_no_healthy_server_fails(request, zoo, engine, servers):
    tally = request.getfixturevalue(zoo)["healthy"][engine]
    assert tally["failed"] == []
    assert len(tally["passed"]) >= servers
