"""Holds today's code to the first release, by running that release beside it."""

import json
import subprocess
import tarfile
from importlib.metadata import version

import pytest

from tests.slow.environments import ROOT, cached, call, venv
from tests.support import servers
from tests.support.cli import build, fixturegen, reported, tree

RELEASE = "ff6dd4e"
BOTH = ("--format", "ort", "--format", "v2")
EVERY_FLAG = (*BOTH, "--negative", "--scalars-as-1d", "--copy-model")


def unpack_release(folder):
    found = subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT, capture_output=True)
    assert found.returncode == 0, (
        f"this clone lacks the released commit {RELEASE}. Run `git fetch --unshallow`, "
        "or give actions/checkout `fetch-depth: 0`"
    )
    folder.mkdir()
    call("git", "archive", "--output", folder / "release.tar", RELEASE, cwd=ROOT)
    with tarfile.open(folder / "release.tar") as archive:
        archive.extractall(folder, filter="data")


@pytest.fixture(scope="module")
def source():
    return cached("release-source", RELEASE, unpack_release)


@pytest.fixture(scope="module")
def released(source, tmp_path_factory):
    """The options that make a helper run the release."""
    # Computed outputs are the same bit for bit only on the same engine.
    same = [f"{name}=={version(name)}" for name in ("onnxruntime", "numpy", "pillow")]
    python = venv("release", f"{source}[images,serve]", *same)
    options = {"python": python, "cwd": tmp_path_factory.mktemp("away_from_the_checkout")}
    assert "--thorough" not in fixturegen("build", "--help", **options).stdout
    return options


@pytest.fixture(scope="module")
def trees(source, released, tmp_path_factory):
    """The zoo, then the release's tree and today's."""
    zoo, root = source / "sample_zoo", tmp_path_factory.mktemp("trees")
    theirs = build(zoo, root / "theirs", *EVERY_FLAG, **released)
    assert build(zoo, root / "ours", *EVERY_FLAG).statuses == theirs.statuses
    return zoo, root / "theirs", root / "ours"


def test_a_released_command_line_writes_the_same_bytes(trees, released, tmp_path):
    zoo, theirs, ours = trees
    assert len(tree(theirs)) > 100 and tree(ours) == tree(theirs)
    build(zoo, tmp_path / "theirs", *BOTH, **released)
    build(zoo, tmp_path / "ours", *BOTH)
    assert tree(tmp_path / "ours") == tree(tmp_path / "theirs")


def test_each_side_finds_the_tree_of_the_other_up_to_date(trees, released):
    zoo, theirs, ours = trees
    for out, options in ((theirs, {}), (ours, released)):
        written = {path: path.stat().st_mtime_ns for path in out.glob("[!.]*/**/*")}
        for flags in (["--check"], []):
            run = build(zoo, out, *EVERY_FLAG, *flags, **options)
            assert run.counts["unchanged"] and "built" not in run.counts
        assert {path: path.stat().st_mtime_ns for path in out.glob("[!.]*/**/*")} == written


def test_check_names_the_flags_that_the_release_was_given(trees):
    zoo, theirs, _ = trees
    said = build(zoo, theirs, "--check", expect=1).stdout
    for flag in ("with --format ort --format v2", "--negative", "--scalars-as-1d", "--copy-model"):
        assert flag in said


@pytest.mark.parametrize("whose", ["their server", "our server"])
def test_each_replay_passes_the_server_of_the_other(trees, released, whose, monkeypatch):
    zoo, replayed, served = trees
    client = released
    if whose == "their server":
        served, replayed, client = replayed, served, {}
        monkeypatch.setattr(servers, "COMMAND", [released["python"], "-I", "-m", "fixturegen"])
    with servers.serving(served, "--zoo", zoo) as running:
        for url in (running.http, running.grpc):
            counts = reported("replay", replayed, url, **client).counts
            assert list(counts) == ["passed"] and counts["passed"] > 20


def test_the_release_says_upgrade_to_what_it_would_misread(source, released, tmp_path):
    zoo, out = source / "sample_zoo", tmp_path / "out"
    (tmp_path / "rules.toml").write_text('[[tolerance]]\nmatch = "**"\nmax_differing = 0.1\n')
    build(zoo, out, "--config", tmp_path / "rules.toml", "--only", "*/digits_cnn")
    versions = {json.loads(path.read_bytes())["format_version"] for path in out.rglob("manifest.*")}
    assert versions == {2}
    before = tree(out)
    for arguments in (("build", zoo, out), ("serve", out, "--http", 0, "--grpc", 0)):
        assert "Upgrade fixturegen" in fixturegen(*arguments, expect=2, **released).stderr
    assert tree(out) == before
