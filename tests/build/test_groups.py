"""A source whose cases only a worker can name: here, a table with a case for each row."""

import shutil

import pytest

from tests.support import data_zoo
from tests.support.cli import build, tree
from tests.support.decode import written_cases
from tests.support.zoos import LFS_POINTER, rules

RULE = '[[model]]\nmatch = "m"\ndata = "m/*.csv"\nbatch = 1\n'
ROWS = [f"m/rows_{number}" for number in range(3)]
OTHER = ["m/other_0", "m/other_1"]
GRAPH = "(float[n] x) => (float[n] y) {{ y = {}(x) }}"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    folder = data_zoo.model(root / "zoo/m", GRAPH.format("Neg"))
    (folder / "rows.csv").write_text("x\n1\n2\n3\n")
    (folder / "other.csv").write_text("x\n8\n9\n")
    rules(root / "zoo", RULE)
    assert set(build(root / "zoo", root / "out").results) == {*ROWS, *OTHER}
    return root


@pytest.fixture
def project(original, tmp_path):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    return tmp_path / "zoo", tmp_path / "out"


def codes(run):
    return {name: result["code"] for name, result in run.results.items() if result["code"]}


def test_only_picks_a_case_that_no_manifest_knows_yet(project, tmp_path):
    zoo, out = project[0], tmp_path / "new"
    run = build(zoo, out, "--only", ROWS[1], "--strict")
    assert run.statuses == {ROWS[1]: "built"} and written_cases(out) == {ROWS[1]}
    assert set(codes(build(zoo, out, "--check", expect=1)).values()) == {"missing"}
    assert build(zoo, out).counts == {"built": 4, "unchanged": 1}
    assert tree(out) == tree(project[1])
    assert "matches nothing" in build(zoo, out, "--only", "m/rows_7", expect=1).stderr


def test_only_leaves_the_other_cases_of_a_changed_file_stale(project):
    zoo, out = project
    (zoo / "m/rows.csv").write_text("x\n4\n5\n")
    assert build(zoo, out, "--only", ROWS[0]).statuses == {ROWS[0]: "built"}
    assert codes(build(zoo, out, "--check", expect=1)) == {ROWS[1]: "stale", ROWS[2]: "surplus"}
    build(zoo, out)
    assert written_cases(out) == {*ROWS[:2], *OTHER}


def test_a_skip_rule_takes_one_case_out_until_it_goes(project):
    zoo, out = project
    before = tree(out)
    rules(zoo, f'{RULE}[[skip]]\nmatch = "{ROWS[1]}"\nreason = "no"\n')
    assert build(zoo, out, "--strict").counts == {"unchanged": 4, "skipped": 1}
    assert ROWS[1] not in written_cases(out)
    rules(zoo, RULE)
    assert build(zoo, out).counts == {"unchanged": 4, "built": 1} and tree(out) == before


def test_a_file_that_goes_takes_its_cases_along(project):
    zoo, out = project
    (zoo / "m/rows.csv").unlink()
    assert codes(build(zoo, out, "--check", expect=1)) == dict.fromkeys(ROWS, "surplus")
    assert build(zoo, out).counts == {"unchanged": 2} and written_cases(out) == set(OTHER)


@pytest.mark.parametrize("slip", ["x\n4\nfive\n", LFS_POINTER])
def test_a_group_that_fails_keeps_its_fixtures(project, slip):
    zoo, out = project
    before = tree(out)
    (zoo / "m/rows.csv").write_text(slip)
    assert list(codes(build(zoo, out, expect=1))) == ["m/rows"] and tree(out) == before


@pytest.mark.parametrize("rule", [RULE.replace('"m"', '"n"'), RULE.replace("*", "o*"), None])
def test_a_rule_that_stopped_matching_keeps_its_fixtures(project, rule):
    zoo, out = project
    before = tree(out)
    rules(zoo, rule) if rule else (zoo / "fixturegen.toml").unlink()
    assert codes(build(zoo, out, expect=1)) == {"m": "no-data"} and tree(out) == before


def test_fewer_made_up_cases_must_be_meant(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    data_zoo.model(zoo / "m")
    for match, cases, code, left in (("m", 3, 0, 3), ("typo", 3, 1, 3), ("m", 2, 0, 2)):
        rules(zoo, f'model = [{{match = "{match}", cases = {cases}}}]')
        build(zoo, out, expect=code)
        assert len(written_cases(out)) == left


def test_a_model_that_is_not_fetched_keeps_its_groups(project):
    zoo, out = project
    before = tree(out)
    (zoo / "m/model.onnx").write_text(LFS_POINTER)
    assert codes(build(zoo, out, expect=1)) == {"m": "lfs-pointer"} and tree(out) == before
