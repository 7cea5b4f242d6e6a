"""[build] holds the flags that a build and its --check must agree on."""

import json

import pytest

import fixturegen
from tests.support import data_zoo
from tests.support.cli import build, tree
from tests.support.zoos import rules

SCALAR = "(float x) => (float y) { y = Neg(x) }"
TABLE = '[build]\nformats = ["v2"]\nnegative = true\nscalars_as_1d = true\ncopy_model = true\n'
FLAGS = ("--format=v2", "--negative", "--scalars-as-1d", "--copy-model")
CASE = "m/synthetic_0"
ROUTE = '[[endpoint]]\nmatch = "m"\npreset = "mlflow"\n'


@pytest.fixture
def project(tmp_path):
    data_zoo.model(tmp_path / "zoo/m", SCALAR)
    return tmp_path / "zoo", tmp_path / "out"


def test_keys_do_what_flags_do_and_flags_override_them_either_way(project, tmp_path):
    zoo, out = project
    assert fixturegen.build(zoo, tmp_path / "plain", thorough=False).ok
    plain = tree(tmp_path / "plain")
    files = [f"{CASE}/{role}.{end}" for role in ("request", "response") for end in ("json", "pb")]
    assert sorted(name for name in plain if plain[name]) == ["m/manifest.json", *files]
    rules(zoo, "[build]\nnegative = false\nscalars_as_1d = false\ncopy_model = false\n")
    build(zoo, tmp_path / "flagged", *FLAGS)
    rules(zoo, TABLE)
    build(zoo, out)
    assert tree(out) == tree(tmp_path / "flagged")
    assert fixturegen.build(zoo, out, check=True, thorough=False, strict=True).ok
    off = {"formats": ["ort"], "negative": False, "copy_model": False}
    assert fixturegen.build(zoo, tmp_path / "plain", check=True, thorough=False, **off).ok
    run = build(zoo, out, "--format=ort", "--no-negative", "--no-copy-model", "--strict")
    assert tree(out) == plain
    for removed in ("the v2 files of 1 case", "the negative requests of 1 case", "m/model.onnx"):
        assert removed in run.stderr


def test_check_names_each_flag_that_differs(project):
    zoo, out = project
    build(zoo, out, *FLAGS)
    said = {key: r["message"] for key, r in build(zoo, out, "--check", expect=1).results.items()}
    assert said[CASE].startswith(
        "it was built with --format v2 and with --negative and with --scalars-as-1d, and this run "
        "is with --format ort and without --negative and without --scalars-as-1d "
        "([build] formats, negative, scalars_as_1d)"
    )
    assert "--copy-model" in said["m/model.onnx"]
    only_one = build(zoo, out, *FLAGS, "--no-negative", "--check", expect=1).stdout
    assert "--negative" in only_one and "--format" not in only_one
    assert "without --thorough" in build(zoo, out, *FLAGS, "--thorough", "--check", expect=1).stdout


def test_thorough_is_a_key_too(project):
    zoo, out = project
    assert len(build(zoo, out, defaults=True).results) > 1
    assert "with --thorough" in build(zoo, out, "--no-thorough", "--check", expect=1).stdout
    rules(zoo, "[build]\nthorough = false\n")
    assert [result.id for result in fixturegen.build(zoo, out).results] == [CASE]


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        ('formats = ["v3"]', "not a format"),
        ("formats = []", "formats"),
        ("negativ = true", '"negative"'),
    ],
)
def test_a_wrong_key_is_refused(project, text, mention):
    rules(project[0], f"[build]\n{text}\n")
    assert mention in build(*project, expect=2).stderr


def test_a_route_concerns_only_the_formats_that_use_one(project):
    zoo, out = project
    build(zoo, out)
    before = tree(out)
    rules(zoo, ROUTE)
    run = build(zoo, out)
    assert run.counts == {"unchanged": 1} and "--format json" in run.report["warnings"][0]
    build(zoo, out, "--force")
    assert tree(out) == before and json.loads(before["m/manifest.json"])["format_version"] == 3
    assert build(zoo, out, "--format=json").report["warnings"] == []
    rules(zoo, f'{ROUTE}path = "/score"\n')
    assert "[[endpoint]]" in build(zoo, out, "--format=json", "--check", expect=1).stdout
