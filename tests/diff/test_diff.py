"""`fixturegen diff`, and `inspect --textconv` as git's driver."""

import json
import shlex
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from fixturegen.commands.diff.documents import Tolerances, document_changes
from fixturegen.commands.diff.run import diff
from fixturegen.core.errors import UsageError
from fixturegen.core.tolerance import Tolerance
from fixturegen.protocols.base import Message
from fixturegen.tensors.arrays import from_array
from tests.support.cli import COMMAND, fixturegen, reported
from tests.support.explained import BOTH, ONE_LINE, SCORES, built, changed, tensor

IDS = np.array([2**60, 5])
WORDS = np.array(["é", "b"], object)


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    old = dict.fromkeys(("same", "one", "near", "input", "shape", "nan", "gone"), (SCORES,))
    old |= {"ids": (IDS,), "words": (WORDS,), "renamed": (SCORES,)}
    new = {name: old[name] for name in old if name != "gone"} | {
        "one": (SCORES, changed(SCORES, (1, 2), 7.5)),
        "near": (SCORES, changed(SCORES, (1, 1), 1.0001)),
        "input": (changed(SCORES, (1, 1), 1.0001), SCORES),
        "shape": (SCORES.reshape(3, 2),),
        "nan": (SCORES, changed(SCORES, (0, 1), np.nan)),
        "ids": (IDS, changed(IDS, 0, 2**60 + 1)),
        "words": (WORDS, changed(WORDS, 0, "e\n")),
        "renamed": (SCORES, None, ("x", "z")),
        "fresh": (SCORES,),
    }
    return [built(tmp_path_factory.mktemp("t"), zoo, *BOTH, "--negative") for zoo in (old, new)]


@pytest.fixture(scope="module")
def whole(trees):
    return reported("diff", *trees, expect=1)


def test_one_changed_value_is_one_line(trees, tmp_path):
    run = fixturegen("diff", *trees, "--only", "one", "--html", tmp_path / "page.html", expect=1)
    assert run.stdout.splitlines() == ["FAILED one/case  [changed]", f"  {ONE_LINE}", "1 failed"]
    assert (tmp_path / "page.html").read_text("utf-8").count("[1,2]: 1.25 -&gt; 7.5 (1 of 6") == 1


def test_one_changed_value_is_one_line_in_git_diff(trees, tmp_path):
    def git(*arguments):
        driver = f"diff.fixturegen.textconv={shlex.join(COMMAND)} inspect --textconv"
        command = ["git", "-C", tmp_path, "-c", driver, *arguments]
        return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout

    git("init")
    (tmp_path / ".gitattributes").write_text("*.pb diff=fixturegen\nresponse.* diff=fixturegen\n")
    for out in trees:
        # With new times: git misses a change that keeps a file's size and second.
        case = tmp_path / "case"
        shutil.copytree(out / "one/case", case, dirs_exist_ok=True, copy_function=shutil.copy)
        shutil.copy(out.parent / "zoo/one/case/output_0.pb", tmp_path)
        (tmp_path / "damaged.pb").write_bytes(b"\xff" * (1 + trees.index(out)))
        if out == trees[0]:
            git("add", ".")
    lines = git("diff", "-U0", "--no-color").splitlines()
    edits = [line for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]
    assert edits[:10] == ['-  output "y"[1,2] = 1.25', '+  output "y"[1,2] = 7.5'] * 5
    assert [line.split(",")[0] for line in edits[10:12]] == [
        "-not decoded [unrecognised-file]: 1 bytes",
        "+not decoded [unrecognised-file]: 2 bytes",
    ]
    assert edits[12:] == ["-  tensor[1,2] = 1.25", "+  tensor[1,2] = 7.5"]


def test_added_removed_and_unchanged_cases(whole):
    codes = {name: result["code"] for name, result in whole.results.items()}
    assert (codes["gone/case"], codes["fresh/case"]) == ("removed", "added")
    assert whole.counts == {"unchanged": 1, "passed": 1, "failed": 9}
    assert whole.statuses["same/case"] == "unchanged"
    tensors = [{"name": "y", "differing": 1, "size": 6, "largest": 6.25}]
    assert whole.results["one/case"]["tensors"] == tensors


@pytest.mark.parametrize(
    ("model", "line"),
    [
        ("input", 'input "x"[1,1]: 1.0 -> 1.0001 (1 of 6 values, by 0.0001)'),
        ("shape", 'output "y": float32[2,3] -> float32[3,2]'),
        ("nan", 'output "y"[0,1]: 0.25 -> nan (1 of 6 values, beyond rtol 0.001, atol 1e-05)'),
        ("nan", "files removed: v2/"),
        ("ids", f'output "y"[0]: {2**60} -> {2**60 + 1} (1 of 2 values, by 1)'),
        ("words", 'output "y"[0]: "é" -> "e\\n" (1 of 2 values)'),
        ("renamed", 'output "y" removed: float32[2,3]\n'),
        ("renamed", 'output "z" added: float32[2,3]'),
    ],
)
def test_what_changed(whole, model, line):
    assert line in whole.results[f"{model}/case"]["message"]


def test_a_change_within_tolerance_is_told_and_passes(trees):
    near = [out / "near" for out in trees]
    assert "1.0 -> 1.0001 (1 of 6 values, by 0.0001, within" in fixturegen("diff", *near).stdout
    fixturegen("diff", *near, "--rtol", 0, "--atol", 0, expect=1)


def test_given_tolerances_loosen_floats_only(trees):
    run = reported("diff", *trees, "--atol", 10, expect=1)
    assert (run.statuses["one/case"], run.statuses["ids/case"]) == ("passed", "failed")


def test_the_stored_tolerance_applies_and_a_change_of_it_shows(trees, tmp_path):
    (tmp_path / "rules.toml").write_text('[[tolerance]]\nmatch = "**"\natol = 10\n')
    flags = (*BOTH, "--negative", "--config", tmp_path / "rules.toml")
    run = reported(
        "diff", built(tmp_path, {"m": (SCORES,)}, *flags) / "m", trees[1] / "one", expect=1
    )
    assert run.results["one/case"]["message"].splitlines() == [
        "served as: m -> one",
        'tolerance of "y": rtol 0.001, atol 10 -> rtol 0.001, atol 1e-05',
    ]
    assert "7.5 (1 of 6 values, by 6.25, within" in run.stdout


def test_files_that_were_altered_or_deleted_by_hand(trees, tmp_path):
    copy = shutil.copytree(trees[0], tmp_path / "copy")
    shutil.copy(trees[1] / "one/case/v2/response.json", copy / "one/case/v2")
    (copy / "same/case/request.pb").unlink()
    run = reported("diff", trees[0], copy, expect=1)
    altered = f"{copy}/one/case/v2/response.json was altered after it was built"
    assert run.results["one/case"]["message"].splitlines() == [ONE_LINE, altered]
    assert run.results["same/case"]["code"] == "unreadable"
    assert run.counts["failed"] == 2


def test_files_compare_across_encodings(trees):
    old, new = (out / "one/case" for out in trees)
    fixturegen("diff", old / "request.json", new / "v2/request.bin")
    assert (
        ONE_LINE
        in fixturegen("diff", old / "response.pb", new / "v2/response.json", expect=1).stdout
    )
    assert (
        "[incomparable]"
        in fixturegen("diff", old / "request.pb", old / "response.pb", expect=1).said
    )


def test_folders_without_manifests_compare_file_by_file(trees):
    run = reported("diff", *(out.parent / "zoo" for out in trees), expect=1)
    assert run.results["one/case/output_0.pb"]["message"] == ONE_LINE.replace(
        'output "y"', "tensor"
    )
    assert run.statuses["one/model.onnx"] == "unchanged"
    assert 'input "x": float32[2,3] -> float32[3,2]' in run.results["shape/model.onnx"]["message"]


def test_textconv_hides_no_change(tmp_path):
    nans = np.array([0x7FC00000, 0x7FC00001], np.uint32).view(np.float32)
    long = np.array(["a" * 99 + "b", "a" * 99 + "c"], object)
    for pair in ((nans[:1], nans[1:]), (long[:1], long[1:])):
        texts = []
        for values in pair:
            onnx.save_tensor(tensor(values), tmp_path / "t.pb")
            texts.append(fixturegen("inspect", "--textconv", tmp_path / "t.pb").stdout.splitlines())
        assert sum(old != new for old, new in zip(*texts, strict=True)) == 1


def test_comparing_nothing_is_no_success(trees, tmp_path):
    assert "[no-fixtures]" in fixturegen("diff", tmp_path, tmp_path, expect=1).stderr
    assert "[no-fixtures]" in fixturegen("diff", *trees, "--only", "typo", expect=1).stderr
    fixturegen("diff", trees[0], trees[0] / "one/case/request.pb", expect=2)
    fixturegen("diff", *trees, "--atol", "nan", expect=2)


def edited(trees, folder, edit):
    """The manifest of a copy of a model, after `edit` has changed its case."""
    path = shutil.copytree(trees[0] / "same", folder) / "manifest.json"
    manifest = json.loads(path.read_bytes())
    manifest["cases"]["case"]["top_classes"] = [{"index": 2, "label": "cat", "score": 0.5}]
    edit(manifest["cases"]["case"])
    path.write_text(json.dumps(manifest))
    return str(path)


@pytest.mark.parametrize(
    ("edit", "status", "line"),
    [
        (lambda c: c["top_classes"][0].update(label="dog"), "failed", 'class 2: "cat" -> "dog"'),
        (lambda c: c.pop("top_classes"), "failed", "labels: given -> none"),
        (lambda c: c["exchanges"][0].update(http_path="/new"), "failed", '-> "/new"'),
        (lambda c: c["exchanges"][0].update(headers={"a": "b"}), "failed", '-> {"a": "b"}'),
        (lambda c: c.update(verification="reference"), "passed", "by: nothing -> reference"),
        (lambda c: c["outputs"].update(y="computed"), "passed", '"y": recorded -> computed'),
    ],
)
def test_a_change_in_the_manifest_alone_shows(trees, tmp_path, edit, status, line):
    old, new = edited(trees, tmp_path / "a", lambda _: None), edited(trees, tmp_path / "b", edit)
    (result,) = diff(old, new, only=(), rtol=None, atol=None).results
    (said,) = result.notes or result.message.splitlines()
    assert result.status == status and line in said


@pytest.mark.parametrize(
    ("compare", "values", "tolerated"),
    [("rank", SCORES[:1], True), ("rank", SCORES[0], False), ("shape", SCORES[:1], False)],
)
def test_an_output_of_random_shape_may_change_its_shape(compare, values, tolerated):
    old, new = (Message("ort", "pb", "response", {"y": from_array(v)}) for v in (SCORES, values))
    (change,) = document_changes(old, new, Tolerances({}, {"y": Tolerance(compare=compare)}))
    assert change.tolerated == tolerated


def test_only_is_not_ignored_for_files(trees):
    file = str(trees[0] / "one/case/request.pb")
    with pytest.raises(UsageError, match="--only"):
        diff(file, file, only=["x"], rtol=None, atol=None)
