"""A sequence is selected, sent and repeated whole, in order, and each time under a new id."""

import shlex

import pytest

from fixturegen import open_fixtures, replay
from tests.replay.support import against, rules
from tests.support.cli import build, reported
from tests.support.triton_zoo import running_sum
from tests.support.wrong_servers import Summing, running

TURNS = [f"running_sum/1/sequence_0_turn_{index}" for index in range(4)]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("sequences")
    running_sum(root / "zoo/running_sum")
    build(root / "zoo", root / "out", "--format", "v2", "--negative")
    return root / "out"


def cases(report, status):
    found = (r for r in report.results if r.status == status)
    return list(dict.fromkeys(r.details.get("fixture", r.id) for r in found))


def test_each_repeat_and_encoding_has_its_own_id(out):
    server = Summing()
    report = against("http", out, server, only="**/sequence_*", repeat=5, concurrency=4)
    assert {result.status for result in report.results} == {"passed"}
    lengths = [len(turns) for turns in server.sequences.values()]
    # After each bad request, the sequence is played once more.
    again = sum(bool(r.details["negative"]) for r in report.results) // 2
    assert again and set(lengths) == {3, 4} and min(map(lengths.count, (3, 4))) >= 10 + again
    assert all(turns[0] == "start" and turns[-1] == "end" for turns in server.sequences.values())


def test_a_server_that_mixes_sequences_fails_only_side_by_side(out):
    mixing = Summing(key=lambda _: 0, pause=0.01)
    assert against("http", out, mixing, only="**/sequence_*").ok
    report = against("http", out, mixing, only="**/sequence_*", concurrency=None)
    assert cases(report, "failed") == ["running_sum/1/under_load"]


@pytest.mark.parametrize("only", [TURNS[2], "running_sum/1/sequence_0"])
def test_one_case_selects_its_sequence(out, only):
    report = against("http", out, Summing(), only=only)
    assert report.ok and not report.warnings and cases(report, "passed") == TURNS
    assert [fixture.id for fixture in open_fixtures(out, only=only)] == TURNS


def test_one_case_skips_its_sequence(out, tmp_path):
    config = rules(tmp_path, f'[[skip]]\nmatch = "{TURNS[1]}"\nreason = "later"')
    report = against("http", out, Summing(), config=config)
    assert report.ok and cases(report, "skipped") == TURNS


def test_lost_state_is_named_and_the_command_repeats_the_sequence(out):
    with running("http", Summing(key=lambda _: object())) as url:
        failed = [r for r in replay(out, url).results if r.status == "failed"]
        assert {r.details["cause"] for r in failed} == {"Only the cases with state fail"}
        assert "An earlier case of its sequence failed first" in failed[2].message
        command = shlex.split(failed[2].message.rpartition("Reproduce: fixturegen")[2])
        statuses = reported(*command, expect=1).statuses
    assert [statuses[f"{turn}/v2/request.json"] for turn in TURNS] == ["passed", *["failed"] * 3]
