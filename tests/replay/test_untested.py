"""No run is green for a model that it did not test, without saying so."""

import shutil

import grpc
import numpy as np
import pytest

from fixturegen import FixturegenError, open_fixtures, replay
from tests.replay.support import XFAIL, against, both, built, codes, rules
from tests.support.cli import reported
from tests.support.wrong_servers import Behaviour, X, compute, running

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return built(tmp_path_factory, "--negative", models=("pair", "group/second"))


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "out")


def models(report):
    return {r.details["fixture"].removesuffix("/set") for r in report.results if r.details}


def test_a_model_without_its_manifest_is_named(out, tmp_path):
    (out / "group/second/manifest.json").unlink()
    with running("grpc", Behaviour()) as url:
        assert (
            reported("replay", out, url, expect=1).results["group/second"]["code"] == "no-manifest"
        )
        assert replay(out, url, only="pair").ok
        assert not replay(out, url, only=["pair", "pear"]).ok
        config = rules(tmp_path, '[[skip]]\nmatch = "group/*"\nreason = "old"')
        assert replay(out, url, config=config).ok
    with pytest.warns(UserWarning, match="second holds fixtures, but no manifest"):
        assert len(open_fixtures(out)) == 1


def test_a_users_own_request_files_hide_no_model(out):
    for name in ("request.json", "response.json", "group/request.pb", "pair/request.pb"):
        (out / name).write_text("{}")
    report = against("grpc", out)
    assert report.ok and not report.warnings and models(report) == {"pair", "group/second"}


def test_links_are_followed_once(out, tmp_path):
    (out / "group").symlink_to(shutil.move(out / "group", tmp_path / "elsewhere"))
    for name, target in {"alias": out / "pair", "up": tmp_path, "group/loop": out}.items():
        (out / name).symlink_to(target)
    report = against("grpc", out)
    assert report.ok and models(report) == {"pair", "group/second"}
    assert len({result.id for result in report.results}) == len(report.results)
    shutil.rmtree(tmp_path / "elsewhere")
    report = against("grpc", out)
    assert [(r.id, r.code) for r in report.results if r.code] == [("group", "unreadable")]


@pytest.mark.parametrize("text", ['{"name": "app"}', "// comment", '{"format_version": 9}'])
def test_another_programs_manifest_is_passed_over_but_a_damaged_one_is_not(out, text):
    (out / "web/icons").mkdir(parents=True)
    for folder in ("web", "group", "."):
        (out / folder / "manifest.json").write_text(text)
    assert [fixture.model for fixture in open_fixtures(out)] == ["group/second", "pair"]
    (out / "pair/manifest.json").write_text(text)
    with pytest.raises(FixturegenError, match=r"damaged|format version 9"):
        open_fixtures(out)


def test_git_lfs_is_named(out, tmp_path):
    (out / "pair/set/v2/request.bin").write_text(POINTER)
    [result] = against("grpc", out, only="pair", config=rules(tmp_path, XFAIL)).results
    assert (result.status, result.code) == ("failed", "lfs-pointer")
    assert "git lfs pull" in result.message
    (out / "pair/manifest.json").write_text(POINTER)
    with pytest.raises(FixturegenError, match="git lfs pull"):
        open_fixtures(out)


def test_a_model_whose_requests_are_all_skipped_is_named(tmp_path_factory, original):
    out = built(tmp_path_factory, models=("no_json",), x=X * np.float32("nan"))
    shutil.copytree(original / "pair", out / "pair")
    said = (
        b"Traceback (most recent call last):\n" + b'  File "a.py"\n    f()\n' * 99 + b"it crashed"
    )
    server = Behaviour(over_http=lambda h: h.body[-1:] != b"}" and h.answer(500, said))
    report = against("http", out, server, formats="v2")
    assert report.results[0].message.endswith("It answered HTTP 500: it crashed")
    failed = [(r.id, r.code) for r in report.results if r.status == "failed"]
    assert failed == [("no_json", "not-tested")]


def test_a_format_that_was_asked_for_but_not_built_is_named(original):
    report = against("grpc", original, formats=["v2", "json"], only="pair")
    [failed] = [result for result in report.results if result.status == "failed"]
    assert failed.message == "--format json has no request that grpc carries"


def test_xfail_takes_a_known_wrong_reply_but_not_a_known_refusal(original, tmp_path):
    options = {"only": "pair", "config": rules(tmp_path, XFAIL)}
    assert against("grpc", original, Behaviour(outputs=lambda _: compute(-X)), **options).ok
    report = against("http", original, Behaviour(over_http=lambda h: h.answer(400)), **options)
    assert [r.code for r in report.results if r.status == "failed"] == ["not-tested"]


def aborting(status, text="no"):
    return "grpc", {"over_grpc": lambda context: context.abort(grpc.StatusCode[status], text)}


def answering(*reply, **headers):
    return "http", {"over_http": lambda handler: handler.answer(*reply, **headers)}


WALLS = {
    **{status: answering(status, b"{}") for status in (401, 403, 404, 407, 429)},
    "sign-in as JSON": answering(200, b'{"message": "Please sign in"}'),
    "redirect": answering(302, Location="/login"),
    "page": answering(200, b"\n<!DOCTYPE html><title>Sign in</title>"),
    "labelled page": answering(200, b"Sign in", **{"Content-Type": "text/html"}),
    **{s: aborting(s) for s in ("UNAUTHENTICATED", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED")},
    "gateway": aborting("UNAVAILABLE", "local_rate_limited"),
}


@pytest.mark.parametrize("wall", WALLS)
def test_xfail_covers_no_gatekeeper(original, tmp_path, wall):
    scheme, changes = WALLS[wall]
    config = rules(tmp_path, XFAIL)
    report = against(scheme, original, Behaviour(**changes), only="pair", config=config, timeout=1)
    assert {r.status for r in report.results if not r.details["negative"]} == {"failed"}


def test_xfail_still_covers_a_limit_on_sizes(original, tmp_path):
    server = Behaviour(limits={"grpc.max_receive_message_length": 20})
    report = against("grpc", original, server, only="pair", config=rules(tmp_path, XFAIL))
    assert report.summary["xfailed"] == 2 and codes(report)[-1] == "not-tested"


def test_a_quota_is_no_refusal_of_a_bad_request(original):
    calls, status = [], grpc.StatusCode.RESOURCE_EXHAUSTED
    server = Behaviour(over_grpc=calls.append, on_bad_request=lambda: calls[-1].abort(status, "?"))
    report = against("grpc", original, server, only="pair", formats="v2", timeout=1)
    assert codes(report) == [None] + ["unavailable"] * 5


@both
def test_served_as_chooses_the_model(original, tmp_path, scheme):
    server, config = Behaviour(), rules(tmp_path, '[[model]]\nmatch = "pair"\nserved_as = "canary"')
    assert against(scheme, original, server, only="pair", formats="v2", config=config).ok
    if scheme == "http":
        assert set(server.paths) == {"/v2/models/canary/infer"}
    else:
        assert {request.model_name for request in server.requests} == {"canary"}


def test_a_rule_without_effect_is_named(original, tmp_path):
    rule = '[[tolerance]]\nmatch = "{}"\noutput = "{}"\nrtol = 0\n'
    text = rule.format("pair", "nxt") + rule.format("pear", "next") + rule.format("**", "next")
    text += '[[model]]\nmatch = "pair/set"\nserved_as = "canary"'
    served, output, match = against("grpc", original, config=rules(tmp_path, text)).warnings
    assert 'the output "nxt". Did you mean "next"?' in output
    assert '"pear") matches nothing' in match and "`served_as`" in served


def test_a_misspelt_mask_fails_despite_xfail(original, tmp_path):
    config = rules(tmp_path, f'{XFAIL}[[tolerance]]\nmatch = "pair"\nmask = "xx"')
    first = against("grpc", original, only="pair", config=config).results[0]
    assert (first.status, first.code) == ("failed", "invalid-tolerance") and "xx" in first.message
