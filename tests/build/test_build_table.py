"""A build's settings: from its flags, else from [build], else from what OUT remembers."""

import json
import os
import shutil

import pytest

import fixturegen
from fixturegen.store.origins import config_of
from tests.support import data_zoo, triton_zoo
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
    build(zoo, out, "--format=ort", "--no-negative", "--no-copy-model", "--strict")
    assert tree(out) == plain


def test_out_remembers_its_settings_and_config_wherever_the_checkout_lies(tmp_path):
    first, moved = tmp_path / "first", tmp_path / "moved"
    data_zoo.model(first / "zoo/m", SCALAR)
    (first / "rules.toml").write_text('model = [{match = "m", cases = 2}]')
    build("zoo", "out", *FLAGS, "--config=rules.toml", cwd=first)
    assert tmp_path.name not in (first / "out/.fixturegen.json").read_text()
    before = tree(first.rename(moved) / "out")
    (zoo := moved / "models").mkdir()
    (moved / "zoo/m").rename(zoo / "m")
    (moved / "zoo").rmdir()
    out = moved / "out"
    for flags in (["--check"], []):
        assert build(zoo, out, *flags, defaults=True).counts == {"unchanged": 2}
    assert tree(out) == before and config_of(out / CASE) == str(moved / "rules.toml")
    assert "--negative" in build(zoo, out, "--no-negative", "--check", expect=1).stdout
    build(zoo, out, "--only", CASE, "--no-negative")  # a trial on a part is not remembered
    assert build(zoo, out).counts == {"built": 1, "unchanged": 1} and tree(out) == before
    (out / ".fixturegen.json").unlink()
    assert build(zoo, out, "--config", moved / "rules.toml").counts == {"unchanged": 2}
    (moved / "rules.toml").write_text('model = [{match = "m", cases = 2}]\nbuild.negative = false')
    build(zoo, out)
    assert not list(out.rglob("negative")) and (out / CASE / "v2").exists()
    (moved / "rules.toml").unlink()
    assert "../rules.toml" in build(zoo, out, "--check", expect=1).report["warnings"][0]
    (out / ".fixturegen.json").write_text("<<<<<<< HEAD")
    assert ".fixturegen.json is damaged" in build(zoo, out, expect=2).stderr


@pytest.mark.parametrize("remembered", [True, False])
def test_another_folder_takes_nothing_from_the_first(project, tmp_path, remembered):
    zoo, out = project
    data_zoo.model(zoo / "n")
    build(zoo, out, *FLAGS)
    if not remembered:
        (out / ".fixturegen.json").unlink()
    before = tree(out)
    assert build(zoo / "m", out, expect=1).results["m"]["code"] == "name-clash"
    for name in ("m", "own"):
        data_zoo.model(tmp_path / "other" / name)
    run = build(tmp_path / "other", out, "--format=ort", expect=1)
    assert run.statuses == {"m": "failed", "own/synthetic_0": "built"}
    both = tree(out)
    assert before.items() < both.items()
    assert build(zoo, out).counts == {"unchanged": 2} and tree(out) == both
    copy = shutil.copytree(zoo, tmp_path / "copy")
    assert build(copy, out, "--check").counts == {"unchanged": 2}
    shutil.rmtree(zoo / "n")
    build(zoo, out)
    assert {path.parent.name for path in out.glob("*/manifest.json")} == {"m", "own"}


def test_a_path_of_this_machine_is_remembered_but_not_committed(project):
    zoo, out = project
    build(zoo, out, "--config", os.devnull)  # no rules, from a place that is far from any OUT
    assert os.devnull not in (out / ".fixturegen.json").read_text()
    assert config_of(out) == os.devnull
    shutil.rmtree(out / ".fixturegen")
    assert config_of(out) is None and build(zoo, out, "--strict").counts == {"unchanged": 1}


def test_a_tree_cannot_bring_its_own_code(project):
    zoo, out = project
    out.mkdir()
    rules(out, 'model = [{match = "other", library = "ops.so"}]')
    build(zoo, out, "--config", out / "fixturegen.toml")
    assert "library-not-allowed" in build(zoo, out, expect=2).stderr


def test_without_a_format_tritons_configs_count_and_names_may_clash(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    for version in (1, 2):
        triton_zoo.scale(zoo / f"repo/net/{version}/model.onnx")
    triton_zoo.config(zoo / "repo/net", batch=2)
    triton_zoo.running_sum(zoo / "repo/sum")
    triton_zoo.save(zoo / "repo/lone/1/model.onnx", SCALAR)
    triton_zoo.config(zoo / "repo/lone", batch=0, dims="1")
    for name in ("a/b", "a_b"):
        data_zoo.model(zoo / name)
    assert build(zoo, out, "--strict").statuses["repo/net/1"] == "skipped"
    manifest = json.loads((out / "repo/net/2/manifest.json").read_bytes())
    assert (manifest["served_as"]["name"], manifest["signature"]["max_batch_size"]) == ("net", 2)
    for fixture in fixturegen.open_fixtures(out):
        wanted = "v2" if fixture.model == "repo/sum/1" else "ort"
        assert {exchange.format for exchange in fixture.exchanges} == {wanted}
    assert "built" not in build(zoo, out, "--check").counts
    triton_zoo.scale(zoo / "repo/net/3/model.onnx")
    build(zoo, out)
    assert [path.name for path in (out / "repo/net").iterdir()] == ["3"]


def test_thorough_is_a_key_too(project):
    zoo, out = project
    assert len(build(zoo, out, defaults=True).results) > 1
    assert "with a suite" in build(zoo, out, "--no-thorough", "--check", expect=1).stdout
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
    build(zoo, out, "--format=ort")
    before = tree(out)
    rules(zoo, ROUTE)
    build(zoo, default := out.with_name("default"), "--strict")
    assert {"request.pb", "json/request.json"} <= tree(default / CASE).keys()
    run = build(zoo, out)
    assert run.counts == {"unchanged": 1} and "--format json" in run.report["warnings"][0]
    build(zoo, out, "--force")
    assert tree(out) == before and json.loads(before["m/manifest.json"])["format_version"] == 3
    assert build(zoo, out, "--format=json").report["warnings"] == []
    rules(zoo, f'{ROUTE}path = "/score"\n')
    assert "[[endpoint]]" in build(zoo, out, "--format=json", "--check", expect=1).stdout
