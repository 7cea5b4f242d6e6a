"""Folders with safetensors get the answers of sentence-transformers and transformers themselves."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.slow import frameworks
from tests.slow.environments import cached, call, uv
from tests.slow.real_models import QUIET
from tests.support.cli import ROOT, fixturegen

SCRIPT = Path(__file__).parent / "trained/make_task_folders.py"
JUDGE = "sentence-transformers==6.3.0"


def with_the_judge(folder):
    """Without its dependencies, which would bring a second torch."""
    install = "pip", "install", "--python", sys.executable, "--target", folder
    uv(*install, "scikit-learn")
    uv(*install, "--no-deps", JUDGE)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """By model: each stored request and response, with the library's answer."""
    root = tmp_path_factory.mktemp("safetensors")
    (torch,) = frameworks.python_for("torch").parents[1].glob("lib/*/site-packages")
    paths = os.pathsep.join(map(str, [torch, cached("judge", JUDGE, with_the_judge)]))
    env = QUIET | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    call(sys.executable, SCRIPT, "save", ROOT / "examples/embedder", root / "zoo", env=env)
    fixturegen("build", root / "zoo", root / "out", "--jobs", 1, env=env)
    answers = json.loads(
        call(sys.executable, SCRIPT, "answer", root / "zoo", root / "out", env=env)
    )
    found = {}
    for case, answer in answers.items():
        stored = (json.loads(Path(case, f"{n}.json").read_bytes()) for n in ("request", "response"))
        found.setdefault(Path(case).parent.name, []).append((*stored, answer))
    assert all(len(own) > 15 for own in found.values())
    return found


def test_vectors(pairs):
    for _, stored, right in pairs["embed"]:
        np.testing.assert_allclose([each["embedding"] for each in stored["data"]], right, atol=1e-5)


def test_scores(pairs):
    for _, stored, right in pairs["rerank"]:
        scores = {each["index"]: each["relevance_score"] for each in stored["results"]}
        assert scores == pytest.approx(dict(enumerate(right)), abs=1e-4)


def test_labels(pairs):
    for _, stored, right in pairs["classify"]:
        for ours, theirs in zip(stored, right, strict=True):
            ours, theirs = ({e["label"]: e["score"] for e in own} for own in (ours, theirs))
            assert ours == pytest.approx(theirs, abs=1e-4)


def test_greedy_texts(pairs):
    for asked, stored, right in pairs["chat"]:
        text = stored["choices"][0]["message"]["content"]
        assert right.startswith(text) if "stop" in asked else right == text
