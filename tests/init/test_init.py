"""`fixturegen init`, and the way from there to a reviewed change."""

import re
import shlex
import tomllib

import pytest

from tests.support.cli import fixturegen, reported, tree
from tests.support.retraining import commit, retrained, save

ODD = 'it\'s "é" #1'


def test_from_init_to_a_reviewed_change(tmp_path):
    retrained(tmp_path / "my models", 1)
    build, replay = fixturegen("init", "my models", cwd=tmp_path).stdout.splitlines()[-2:]
    assert shlex.split(replay) == ["fixturegen", "replay", "fixtures", "http://127.0.0.1:8000"]
    cases = reported(*shlex.split(build)[1:], cwd=tmp_path).counts["built"]
    assert cases > 1 and len(list(tmp_path.glob("fixtures/net/*/request.json"))) == cases
    commit(tmp_path)
    fixturegen("diff", "git:HEAD", "fixtures", cwd=tmp_path)
    retrained(tmp_path / "my models", 1.25)
    fixturegen(*shlex.split(build)[1:], cwd=tmp_path)
    fixturegen("diff", "git:HEAD", "fixtures", "--markdown", "diff.md", cwd=tmp_path, expect=1)
    text = (tmp_path / "diff.md").read_text("utf-8")
    scores, steady = (row.split(" | ") for row in text.splitlines() if row.startswith("| `net`"))
    assert (scores[1], scores[3], scores[4]) == ("`scores`", "25%", f"{cases} of {cases}")
    assert (steady[1], steady[4]) == ("`steady`", f"0 of {cases}")


def test_the_rules_fit_the_zoo(tmp_path):
    zoo = tmp_path / "zoo"
    retrained(zoo, 1)
    (zoo / "net/rows.csv").write_text("a,b,c,d\n1,2,3,4\n")
    (zoo / "net/labels.txt").write_text("a\nb\nc\nd\n")
    save(zoo / ODD / "m.onnx", "g (string[?] text) => (string[?] y) { y = Identity(text) }")
    (zoo / ODD / "lines.txt").write_text("one\ntwo\n")
    (zoo / ODD / "README.txt").write_text("no data")
    save(
        zoo / "bert/onnx/model.onnx", "g (int64[b, seq] ids) => (int64[b, seq] y) { y = Neg(ids) }"
    )
    (zoo / "bert/tokenizer.json").write_text("{}")
    (zoo / "broken.onnx").write_bytes(b"")
    assert "broken.onnx is empty" in fixturegen("init", zoo).stderr
    text = (zoo / "fixturegen.toml").read_text("utf-8")
    assert tomllib.loads(text) == {}
    assert "## input  ids: int64[b,seq]" in text

    rules = tomllib.loads(re.sub("(?m)^# ?", "", text))
    assert [rule for rule in rules["model"] if rule["match"] != "net"] == [
        {"match": "bert/onnx", "data": "sentences.txt", "tokenizer": "bert/tokenizer.json"},
        {"match": "bert/onnx", "cases": 1, "dims": {"b": 2, "seq": 16}},
        {"match": ODD, "data": f"{ODD}/lines.txt"},
        {"match": ODD, "cases": 1, "inputs": {"text": {"shape": [2]}}},
    ]
    usable = re.sub("(?m)^# ?", "", text.replace('# data = "sentences.txt"\n# tokenizer', "## t"))
    (zoo / "fixturegen.toml").write_text(usable, "utf-8")
    run = reported("build", zoo, tmp_path / "out")
    assert {"net/rows", f"{ODD}/lines", "zoo"} <= run.results.keys()
    assert run.report["warnings"] == []


@pytest.mark.parametrize(
    "existing", ["zoo/fixturegen.toml", "zoo/Fixturegen.TOML", "fixturegen.toml"]
)
def test_no_config_is_overwritten_or_shadowed(tmp_path, existing):
    retrained(tmp_path / "zoo", 1)
    (tmp_path / existing).write_text("# mine")
    before = tree(tmp_path)
    assert "[config-exists]" in fixturegen("init", "zoo", cwd=tmp_path, expect=2).stderr
    assert tree(tmp_path) == before


def test_a_zoo_needs_a_model_and_out_lies_outside_it(tmp_path):
    (zoo := tmp_path / "zoo").mkdir()
    assert "[no-fixtures]" in fixturegen("init", ".", cwd=zoo, expect=1).stderr
    retrained(zoo, 1)
    assert "fixturegen build . ../zoo-fixtures\n" in fixturegen("init", ".", cwd=zoo).stdout


def test_sides_are_suggested_for_channels_that_come_last(tmp_path):
    save(tmp_path / "m.onnx", "g (uint8[n,H,W,3] x) => (uint8[n,H,W,3] y) { y = Identity(x) }")
    fixturegen("init", tmp_path)
    assert "dims = { n = 2, H = 224, W = 224 }" in (tmp_path / "fixturegen.toml").read_text()
