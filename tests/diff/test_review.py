"""`diff` against Git, under a config, and where it could pass without having compared."""

import json
import shutil

import numpy as np
import pytest

from tests.support.cli import fixturegen, reported
from tests.support.explained import ONE_LINE, SCORES, built, changed
from tests.support.retraining import commit

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
PADDED = np.array([[1, 1, 1], [1, 1, 0]], np.float32)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Its tree "é x/out" has changed since the commit."""
    root = tmp_path_factory.mktemp("repository")
    models = {"one": (SCORES,), "same": (SCORES,), "asked": (SCORES,), "padded": (PADDED,)}
    out = built(root / "é x", models)
    (root / ".gitattributes").write_text("** export-ignore\n")
    shutil.copytree(out, root / "lfs")
    (root / "lfs/same/case/response.pb").write_text(POINTER)
    (root / "link").symlink_to("lfs")
    commit(root)
    models["one"] = SCORES, changed(SCORES, (1, 2), 7.5)
    models["padded"] = PADDED, changed(PADDED, (1, 2), 9)
    built(root / "é x", models | {"asked": (SCORES + 1,)})
    return root


@pytest.mark.parametrize(
    ("folder", "a", "b"),
    [
        (".", "git:HEAD", "é x/out"),
        ("é x", "git:HEAD:é x/out", "out/"),
        ("é x/out", "git:HEAD:./one", "one"),
        ("é x/out", "git:HEAD", "one/manifest.json"),
        ("..", "git:HEAD", "{root}/é x/out/one/case"),
        ("é x/out/one/case", "git:HEAD", "response.pb"),
    ],
)
def test_a_side_comes_from_git(repository, folder, a, b):
    run = fixturegen("diff", a, b.format(root=repository), cwd=repository / folder, expect=1)
    assert ONE_LINE in run.stdout and "same/case" not in run.stdout


@pytest.mark.parametrize(
    ("a", "b", "exit_code", "said"),
    [
        ("git:nowhere", "lfs", 2, "[not-in-git]"),
        ("git:--help", "lfs", 2, "[not-in-git]"),
        ("git:HEAD:typo", "lfs", 2, "HEAD has no typo"),
        ("git:HEAD", "git:HEAD", 2, "lacks a commit or a path"),
        ("git:HEAD:link", "lfs", 2, "is a link"),
        ("git:HEAD", "lfs", 1, "git:HEAD:lfs/same/case/response.pb is a Git LFS pointer"),
        ("lfs", "é x/out", 1, "lfs/same/case/response.pb is a Git LFS pointer"),
        ("git:HEAD:lfs/one/case/request.pb", "lfs", 2, "compare git:HEAD:lfs/one/case/request.pb"),
        ("git:HEAD", "git:HEAD:é x/out", 0, "4 unchanged"),
        ("é x/out", "é x/out/", 0, "one and the same"),
    ],
)
def test_what_cannot_be_compared_is_named(repository, a, b, exit_code, said):
    assert said in fixturegen("diff", a, b, cwd=repository, expect=exit_code).said


def test_answers_to_different_requests_are_not_compared(repository):
    run = reported("diff", "git:HEAD", "é x/out", cwd=repository, expect=1)
    result = run.results["asked/case"]
    assert "their answers cannot be compared" in result["message"]
    assert 'output "y"' not in result["message"] and "moved" not in result
    assert result["comparable"] is False


def test_a_config_adjusts_the_tolerances(repository, tmp_path):
    (rules := tmp_path / "rules.toml").write_text(
        'tolerance = [{match = "one", max_differing = 0.2}, {match = "padded", mask = "x"},'
        ' {match = "same", mask = "x"}, {match = "typo", atol = 1}]'
    )
    flags = ["--config", rules, *("--only=one", "--only=padded", "--only=nothing")]
    run = reported("diff", "git:HEAD", "é x/out", *flags, cwd=repository)
    assert run.statuses == {"one/case": "passed", "padded/case": "passed"}
    assert ["nothing" in run.report["warnings"][0], "typo" in run.report["warnings"][1]] == [1, 1]
    rules.write_text('tolerance = [{match = "one", mask = "absent"}]')
    run = reported("diff", "git:HEAD", "é x/out", "--config", rules, cwd=repository, expect=1)
    assert run.results["one/case"]["code"] == "invalid-tolerance"


@pytest.mark.parametrize("how", ["no manifest", "link"])
def test_a_model_that_no_manifest_leads_to_is_compared(repository, tmp_path, how):
    for side, source in (("a", "lfs"), ("b", "é x/out")):
        shutil.copytree(repository / "é x/out/same", tmp_path / side / "same")
        if how == "link":
            (tmp_path / side / "one").symlink_to(repository / source / "one")
        else:
            shutil.copytree(repository / source / "one/case", tmp_path / side / "one/case")
    assert ONE_LINE in fixturegen("diff", tmp_path / "a", tmp_path / "b", expect=1).stdout


@pytest.mark.parametrize(
    ("keys", "status"),
    [({"atol": 2e-5}, "passed"), ({"measured": False}, "failed"), ({"compare": "shape"}, "failed")],
)
def test_only_a_measured_tolerance_may_move(repository, tmp_path, keys, status):
    for side, given in (("a", {}), ("b", keys)):
        path = shutil.copytree(repository / "é x/out/same", tmp_path / side) / "manifest.json"
        manifest = json.loads(path.read_bytes()) | {"format_version": 2}
        manifest["cases"]["case"]["tolerance"]["y"] |= {"measured": True} | given
        path.write_text(json.dumps(manifest))
    run = reported("diff", tmp_path / "a", tmp_path / "b", expect=None)
    assert run.statuses == {"same/case": status} and 'tolerance of "y"' in run.stdout


def test_a_misspelt_output_is_named(repository, tmp_path):
    (tmp_path / "rules.toml").write_text('[[tolerance]]\nmatch = "same"\noutput = "yy"\nrtol = 0')
    flags = "--config", tmp_path / "rules.toml"
    run = fixturegen("diff", "git:HEAD", "é x/out/same", *flags, cwd=repository)
    assert 'no case has the output "yy"' in run.stderr


def test_files_without_a_manifest_are_grouped_by_model(tmp_path):
    for side, scores in (("a", SCORES), ("b", SCORES + 1)):
        (built(tmp_path / side, {"net": (scores,)}) / "net/manifest.json").unlink()
    run = reported("diff", tmp_path / "a/out", tmp_path / "b/out", expect=1)
    assert len(run.results) > 1 and {r["model"] for r in run.results.values()} == {"net"}
