"""A rerun does just what a change calls for, and ends in the tree of a clean run."""

import json
import shutil

import onnxruntime
import pytest

from tests.support import zoos
from tests.support.cli import build, fixturegen, tree
from tests.support.decode import written_cases
from tests.support.zoos import FIRST_SET, W, X, negate, rules

A0, A1, B = f"opset17/a/{FIRST_SET}", "opset17/a/second", f"opset17/weighted/{FIRST_SET}"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    negate(root / "zoo", "a").record({"pixels": W}, {"scores": -W}, "second")
    zoos.weighted(root / "zoo").remove("output_0")
    build(root / "zoo", root / "out")
    return root


@pytest.fixture
def project(original, tmp_path):
    """A fresh checkout: the same bytes, elsewhere and with new times."""
    shutil.copytree(original, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return tmp_path / "zoo", tmp_path / "out"


def rebuilt(run):
    return {key: r["message"] for key, r in run.results.items() if r["status"] == "built"}


def require_clean(zoo, out, *flags, expect=0):
    build(zoo, out.with_name("clean"), *flags, expect=expect)
    assert tree(out) == tree(out.with_name("clean"))


def test_an_up_to_date_build_and_help_import_no_engine(project, tmp_path):
    # Workers inherit the path, so these would stop them too.
    for name in ("onnx", "onnxruntime", "numpy"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    trap = {"PYTHONPATH": str(tmp_path)}
    stamps = [path.stat().st_mtime_ns for path in sorted(project[1].glob("opset17/**/*.*"))]
    assert build(*project, env=trap).counts == {"unchanged": 3}
    assert stamps == [path.stat().st_mtime_ns for path in sorted(project[1].glob("opset17/**/*.*"))]
    assert "build" in fixturegen("--help", env=trap).stdout
    assert "no-worker" in build(*project, "--force", env=trap, expect=3).stderr


def test_changed_data_and_weights_rebuild_what_they_touch(project):
    zoo, out = project
    zoos.Model(zoo / "opset17/a").record({"pixels": X}, {"scores": -X}, "second")
    (zoo / "opset17/weighted/weights/gain.bin").write_bytes(X.tobytes())
    run = build(zoo, out, "-v")
    assert rebuilt(run) == {A1: "second/input_0.pb changed", B: "weights/gain.bin changed"}
    assert "weights/gain.bin changed" in run.stdout
    require_clean(zoo, out)


def test_a_rule_rebuilds_its_case_and_damage_is_repaired(project):
    zoo, out = project
    rules(zoo, f'tolerance = [{{match = "{A1}", atol = 0.5}}]')
    (out / B / "request.json").write_text("{}")
    assert rebuilt(build(zoo, out)) == {A1: "its rules changed", B: f"{B}/request.json was altered"}
    manifest = out / "opset17/a/manifest.json"
    manifest.write_text(manifest.read_text().replace("0.5", "5.0"))
    (out / "opset17/weighted/manifest.json").write_text("<<<<<<< HEAD")
    assert set(rebuilt(build(zoo, out))) == {A0, A1, B}
    require_clean(zoo, out)


def test_an_unverified_fixture_is_verified_when_asked(project):
    zoo, out = project
    build(zoo, out, "--no-verify", "--force")
    assert set(rebuilt(build(zoo, out))) == {A0, A1}
    assert build(zoo, out, "--no-verify").counts == {"unchanged": 3}


def test_pruning_spares_other_files_and_all_outside_the_selection(project):
    zoo, out = project
    shutil.rmtree(zoo / "opset17/weighted")
    rules(zoo, f'skip = [{{match = "{A1}", reason = "no"}}]')
    (out / A1 / "notes.txt").write_text("mine")
    build(zoo, out, "--only", A0)
    assert written_cases(out) == {A0, A1, B}
    build(zoo, out)
    assert written_cases(out) == {A0} and not (out / "opset17/weighted").exists()
    assert [path.name for path in (out / A1).iterdir()] == ["notes.txt"]


def test_a_manifest_cannot_point_pruning_out_of_the_tree(project, tmp_path):
    zoo, out = project
    shutil.rmtree(zoo / "opset17/weighted")
    (tmp_path / "precious").write_text("mine")
    path = out / "opset17/weighted/manifest.json"
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"copies": {"../../../precious": ""}})
    )
    build(zoo, out)
    assert (tmp_path / "precious").exists()


def test_a_failed_case_keeps_its_fixture_until_a_rule_excuses_it(project):
    zoo, out = project
    before = tree(out)
    zoos.Model(zoo / "opset17/a").record({"pixels": X}, {"scores": X}, "second")
    for _ in range(2):
        assert build(zoo, out, expect=1).statuses == {A0: "unchanged", A1: "failed", B: "unchanged"}
    assert tree(out) == before
    # A green run must leave nothing behind that is out of date.
    rules(zoo, f'xfail = [{{match = "{A1}", during = "build", reason = "known"}}]')
    build(zoo, out)
    require_clean(zoo, out)


def test_check_names_each_drift_and_writes_nothing(project, tmp_path):
    zoo, out = project
    assert build(zoo, out, "--check").counts == {"unchanged": 3}
    negate(zoo, "new")
    shutil.rmtree(zoo / "opset17/weighted")
    zoos.Model(zoo / "opset17/a").record({"pixels": X}, {"scores": -X}, "second")
    (out / A0 / "response.pb").write_bytes(b"x")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    run = build(zoo, out, "--check", expect=1)
    codes = {key: result["code"] for key, result in run.results.items()}
    assert codes == {
        A0: "altered",
        A1: "stale",
        B: "surplus",
        f"opset17/new/{FIRST_SET}": "missing",
    }
    build(zoo, tmp_path / "absent", "--check", expect=1)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(("factor", "code"), [(1 + 1e-6, 0), (1.1, 1)])
def test_computed_outputs_outlast_an_engine_upgrade_and_are_checked_by_tolerance(
    project, tmp_path, factor, code
):
    (tmp_path / "sitecustomize.py").write_text(
        "import onnxruntime as o\nrun = o.InferenceSession.run\n"
        f"o.InferenceSession.run = lambda *a: [y * {factor} for y in run(*a)]\n"
    )
    upgraded = {"PYTHONPATH": str(tmp_path)}
    assert build(*project, env=upgraded).counts == {"unchanged": 3}
    build(*project, "--check", env=upgraded, expect=code)


def test_copies_load_where_they_are_and_follow_their_originals(project):
    zoo, out = project
    source, copy = zoo / "opset17/weighted", out / "opset17/weighted"
    (source / "model.onnx").rename(source / "scale.onnx")
    (source / "vocab.txt").write_text("one")
    (source / "manifest.json").write_text("someone else's")
    assert "manifest.json is not copied" in build(zoo, out, "--copy-model").stdout
    session = onnxruntime.InferenceSession(copy / "model.onnx")
    assert session.run(None, {"pixels": X})[0].tolist() == (X * W).tolist()
    (source / "vocab.txt").write_text("two")
    assert rebuilt(build(zoo, out, "--copy-model")) == {"opset17/weighted": "vocab.txt changed"}
    assert (copy / "vocab.txt").read_text() == "two"
    assert build(zoo, out, "--copy-model").counts == {"unchanged": 3}
    build(zoo, out, "--no-copy-model")
    require_clean(zoo, out)


def test_no_credential_is_copied(project):
    zoo, out = project
    token, beside = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o", zoo / "opset17/a"
    (beside / "credentials.json").write_text("{}")
    (beside / "deploy.sh").write_text(f"export HF_TOKEN={token}\n")
    (beside / "db.json").write_text('{"password": "correct-horse-battery"}')
    (beside / "db.yaml").write_text("password: correct-horse-battery\n")
    (beside / "notes.txt").write_text("none yet")
    assert "deploy.sh is not copied" in build(zoo, out, "--copy-model", "--strict").stderr
    assert build(zoo, out, "--check").counts == {"unchanged": 3}
    assert (out / "opset17/a/notes.txt").exists()
    (beside / "notes.txt").write_text(f"log in with {token}")
    build(zoo, out)
    assert {path.name for path in out.glob("opset17/a/*.*")} == {"manifest.json", "model.onnx"}


def test_a_newer_format_is_refused_and_left_alone(project):
    zoo, out = project
    (out / "opset17/a/manifest.json").write_text('{"format_version": 99}')
    before = tree(out)
    assert "Upgrade fixturegen" in build(zoo, out, expect=2).stderr
    assert tree(out) == before


def test_a_rule_that_changes_only_an_infinity_rebuilds(project):
    zoo, out = project
    for value in ("inf", "-inf"):
        rules(zoo, f'model = [{{match = "*/a", inputs.pixels.values = [[{value}, 1, 2]]}}]')
        assert set(rebuilt(build(zoo, out))) == {"opset17/a/synthetic_0"}


def test_a_selection_hides_no_fault_and_an_unreadable_folder_prunes_nothing(project):
    zoo, out = project
    (zoo / "opset17/a/input_0.pb").touch()
    assert build(zoo, out, "--only", f"**/{FIRST_SET}", expect=1).statuses["opset17/a"] == "failed"
    shutil.rmtree(zoo / "opset17")
    (zoo / "opset17").symlink_to("unmounted")
    assert build(zoo, out, "--only", B, expect=1).results["opset17"]["code"] == "unreadable"
    assert written_cases(out) == {A0, A1, B}


def test_fixtures_that_no_manifest_lists_are_named_and_kept(project):
    zoo, out = project
    shutil.copytree(out / "opset17/weighted", out / "old")
    assert "no manifest lists" in build(zoo, out).stderr
    assert build(zoo, out, "--check", expect=1).results[f"old/{FIRST_SET}"]["code"] == "surplus"


def test_a_copy_never_replaces_a_file_of_the_user(project):
    zoo, out = project
    (out / "opset17/a/model.onnx").write_text("mine")
    assert build(zoo, out, "--copy-model", expect=1).results["opset17/a"]["code"] == "foreign-file"
    (zoo / "opset17/a/model.onnx").rename(out / "opset17/a/model.onnx")
    (zoo / "opset17/a/model.onnx").symlink_to(out / "opset17/a/model.onnx")
    assert "overlapping-paths" in build(zoo, out, "--copy-model", expect=2).stderr


def test_a_rule_that_can_do_nothing_is_warned_of(project):
    rules(project[0], f'model = [{{match = "*/a", dims.n = 2}}, {{match = "{A0}", cases = 2}}]')
    first, second = build(*project).report["warnings"]
    assert "no synthetic case" in first and "only cases" in second
