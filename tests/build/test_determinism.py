"""The same zoo gives the same bytes, however it is built."""

import shutil

import pytest

from tests.support import zoos
from tests.support.cli import ROOT, build, tree
from tests.support.fault_zoos import CASES

FLAGS = ["--format=ort", "--format=v2", "--negative", "--copy-model"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("same")
    shutil.copytree(ROOT / "sample_zoo", root / "zoo")
    for name in ("twelve-inputs", "typed-fields", "non-finite", "strings", "external-weights"):
        CASES[name](root / "zoo" / name)
    CASES["random-output"](root / "zoo/random")
    (root / "zoo/random/opset17/net" / zoos.FIRST_SET / "output_0.pb").unlink()
    for number in range(30):
        zoos.negate(root / "zoo", f"m{number}")
    build(root / "zoo", root / "out", "-j1", *FLAGS)
    return root / "zoo", tree(root / "out")


def test_two_workers_another_locale_and_pure_python_protobuf(built, tmp_path):
    zoo, expected = built
    build(zoo, tmp_path / "two", "-j2", *FLAGS)
    other = {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python", "LC_ALL": "C"}
    build(".", tmp_path / "python", *FLAGS, env=other, cwd=zoo)
    assert tree(tmp_path / "two") == tree(tmp_path / "python") == expected


def test_three_shards_merge_by_copying_and_prune_only_their_own(built, tmp_path):
    zoo, expected = built
    seen = []
    for index in (1, 2, 3):
        seen += build(zoo, tmp_path / str(index), f"--shard={index}/3", *FLAGS).results
        shutil.copytree(tmp_path / str(index), tmp_path / "merged", dirs_exist_ok=True)
    assert len(seen) == len(set(seen))
    assert "built" not in build(zoo, tmp_path / "merged", "--shard=2/3", *FLAGS).counts
    assert tree(tmp_path / "merged") == expected
    assert build(zoo, tmp_path / "none", "--shard=1/99999").counts == {}
    build(zoo, tmp_path / "none", "--shard=0/3", expect=2)
