"""With no flag and no config: a broken server is red, and a healthy one green."""

import json
import shlex
import threading
import time

import grpc
import numpy as np
import onnx.parser
import pytest

from benchmarks.replay_memory import write_model
from fixturegen import assert_response, open_fixtures, replay
from tests.replay.support import both, rules
from tests.support.cli import build, reported
from tests.support.servers import serving
from tests.support.wrong_servers import Behaviour, compute, running, v2_reply

GRAPH = """<ir_version: 8, opset_import: ["": 17]>
pair (float[rows, 3] x) => (float[rows, 3] double, float[rows, 3] next) <float one = {1}> {
    double = Add(x, x)
    next = Add(x, one)
}"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("defaults")
    for name in "ab":
        (root / "zoo" / name).mkdir(parents=True)
        onnx.save(onnx.parser.parse_model(GRAPH), root / "zoo" / name / "model.onnx")
    build(root / "zoo", root / "out", defaults=True)
    return root / "out"


class V2Only(Behaviour):
    protocols = ("v2",)


class Batching(V2Only):
    """`answer` sees the requests that came within 50 ms of a first one. A bad one is None."""

    def __init__(self, answer, **changes):
        super().__init__(answer=answer, lock=threading.Lock(), batch=[], closes=0, **changes)

    def joined(self, item):
        with self.lock:
            if time.monotonic() >= self.closes:
                self.batch, self.closes = [], time.monotonic() + 0.05
            batch, closes = self.batch, self.closes
            batch.append(item)
        time.sleep(max(0, closes - time.monotonic()))
        return batch

    def on_bad_request(self):
        self.joined(None)

    def outputs(self, right):
        return self.answer(right, self.joined(right))


def first_of_its_shape(own, batch):
    return next(other for other in batch if other and other["next"].shape == own["next"].shape)


def gain(right):
    return {name: values * np.float32(1.02) for name, values in right.items()}


def failed(report):
    return [result for result in report.results if result.status == "failed"]


@both
def test_a_default_tree_tests_a_server_of_either_protocol(out, scheme):
    for protocol in ("ort", "v2"):
        with running(scheme, Behaviour(protocols=(protocol,))) as url:
            run = reported("replay", out, url)
        assert set(run.counts) == {"passed"} and not run.report["warnings"]
        assert {result["format"] for result in run.results.values()} == {protocol}
        assert {"a/many_rows", "a/under_load", "b/under_load"} <= run.results.keys()
        with running(scheme, Behaviour(protocols=(protocol,), outputs=gain)) as url:
            assert failed(replay(out, url, only="a"))


def test_a_reply_in_a_protocol_that_is_not_stored_can_be_asserted(out):
    fixture = open_fixtures(out, only="a/synthetic_0")[0]
    right = compute(fixture.inputs["x"])
    assert_response(fixture, v2_reply(right))
    with pytest.raises(AssertionError, match="value-mismatch"):
        assert_response(fixture, v2_reply(right | {"next": right["double"]}))


def test_the_reply_that_tells_the_protocol_is_judged_too(out):
    replies = iter([lambda right: compute(right["next"])])
    cold = Behaviour(outputs=lambda right: next(replies, lambda same: same)(right))
    with running("grpc", cold) as url:
        assert len(failed(replay(out, url, only="a"))) == 1


def test_a_pass_names_the_precision_that_it_needed(out, tmp_path):
    def in_half(right):
        return {name: values.astype("f2").astype("f4") * 1.001 for name, values in right.items()}

    with running("http", V2Only(outputs=in_half)) as url:
        assert "a passes at float16" in reported("replay", out, url, "--only", "a").stdout
        config = rules(tmp_path, '[[tolerance]]\nmatch = "a"\nprecision = "float32"')
        assert failed(replay(out, url, only="a", config=config))


UNDER_LOAD = {
    "other cases of its shape": first_of_its_shape,
    "requests of other sizes": lambda own, batch: (
        own if len({len(other["next"]) for other in batch if other}) == 1 else None
    ),
    "a bad request": lambda own, batch: own if all(batch) else None,
}


@pytest.mark.parametrize("company", UNDER_LOAD)
def test_a_fault_that_needs_company_is_caught_and_reproduced(out, company, tmp_path):
    server = Batching(UNDER_LOAD[company])
    with running("grpc", server) as url:
        [result] = failed(replay(out, url, only="a"))
        assert (result.id, result.details["diagnosis"]) == ("a/under_load", "load")
        assert f"right alone, and wrong beside {company}" in result.message
        if company == "a bad request":
            words = shlex.split(result.message.rpartition("Reproduce: fixturegen")[2])
            reported(*words, expect=1)
            assert replay(out, url, only="a/synthetic_0", concurrency=1).ok
            known = '[[xfail]]\nmatch = "a"\nduring = "replay"\ndiagnosis = "load"\nreason = "r"'
            report = replay(out, url, only="a/synthetic_0", config=rules(tmp_path, known))
            assert report.ok and report.summary["xfailed"] == 1


def test_models_that_interfere_are_caught(out):
    class Shared(Batching):
        def over_http(self, handler):
            return len(set(self.joined(handler.path))) > 1 and handler.answer(500, b"busy buffer")

        def outputs(self, right):
            return right

        def on_bad_request(self):
            pass

    with running("http", Shared(None)) as url:
        result = failed(replay(out, url, only="*/synthetic_0"))[0]
    assert "beside another model's requests" in result.message
    assert "--only a" in result.message and "--only b" in result.message


@both
def test_rows_past_a_limit_must_be_refused_clearly_or_answered(out, scheme):
    def losing(right):
        kept = np.arange(len(right["next"]))[:, None] < 64
        return {name: np.where(kept, values, np.float32(0)) for name, values in right.items()}

    def at_most_40(right):
        return right if len(right["next"]) <= 40 else None

    def many_rows(server):
        with running(scheme, server) as url:
            report = replay(out, url, only="a", concurrency=1)
        [result] = [result for result in report.results if result.id == "a/many_rows"]
        assert failed(report) in ([], [result])
        return result

    lost = many_rows(V2Only(outputs=losing))
    assert lost.details["diagnosis"] == "batch-size" and "wrong with 65" in lost.message
    limited = many_rows(V2Only(outputs=at_most_40, refusal=400))
    assert limited.status == "passed" and "takes 33 rows, and refuses 65" in limited.notes[0]
    crashing = V2Only(outputs=at_most_40, refusal=500, grpc_refusal=grpc.StatusCode.INTERNAL)
    assert many_rows(crashing).status == "failed"


def test_a_stated_limit_excuses_only_the_batches_past_it(out):
    def limited(most, said):
        def outputs(right):
            return right if len(right["next"]) <= most else None

        with running("http", V2Only(outputs=outputs, refusal=400, reason=said)) as url:
            return replay(out, url, only="a", concurrency=1)

    report = limited(2, "inference request batch-size must be <= 2 for 'a'")
    assert report.ok and any("declines" in note for r in report.results for note in r.notes)
    assert failed(limited(2, "bad input")) and failed(limited(2, "batch-size must be <= 64"))


def test_rows_that_affect_each_other_are_not_mixed_under_load(tmp_path):
    graph = GRAPH.replace("Add(x, x)", "Softmax<axis = 0>(x)")
    (tmp_path / "zoo/a").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "zoo/a/model.onnx")
    build(tmp_path / "zoo", tmp_path / "out", defaults=True)
    with serving(tmp_path / "out") as server:
        results = {result.id: result for result in replay(tmp_path / "out", server.http).results}
    assert "beside copies of itself" in results["a/under_load"].message


def test_a_cache_is_named_and_hides_no_crossed_replies(out):
    cache = {}

    def cached(own, batch):
        return cache.setdefault(own["next"].tobytes(), first_of_its_shape(own, batch))

    with running("http", Batching(cached, config={"response_cache": {"enable": True}})) as url:
        report = replay(out, url, only="a")
    assert [result.id for result in failed(report)] == ["a/under_load"]
    assert "the server caches the replies of a" in report.warnings[0]


def test_a_rate_limit_is_waited_for_as_long_as_it_asks(out):
    times = []

    def limited(handler):
        times.append(time.monotonic())
        return len(times) == 2 and handler.answer(429, **{"Retry-After": 1})

    with running("http", V2Only(over_http=limited)) as url:
        assert replay(out, url, only="a/synthetic_0", formats="v2", concurrency=1).ok
    assert times[2] - times[1] >= 1


def test_the_zoos_rules_reach_replay_and_the_folders_come_after(tmp_path):
    (tmp_path / "zoo/a").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(GRAPH), tmp_path / "zoo/a/model.onnx")
    known = '[[xfail]]\nmatch = "a"\nduring = "replay"\nreason = "{}"'.format
    (tmp_path / "zoo/fixturegen.toml").write_text(known("the zoo's"))
    build(tmp_path / "zoo", tmp_path / "out")
    with running("http", Behaviour(outputs=lambda right: compute(right["next"]))) as url:
        assert "the zoo's" in reported("replay", tmp_path / "out", url).stdout
        (tmp_path / "fixturegen.toml").write_text(known("our own"))
        assert "our own" in reported("replay", "out", url, cwd=tmp_path).stdout


def test_shedding_passes_unless_the_server_stays_down(out):
    class OneAtATime(V2Only):
        def over_http(self, handler):
            if self.down or not self.lock.acquire(blocking=False):
                self.down = self.breaks
                handler.answer(503, b"busy")
                return True
            time.sleep(0.05)
            self.lock.release()
            return False

    for breaks in (False, True):
        with running("http", OneAtATime(lock=threading.Lock(), down=False, breaks=breaks)) as url:
            report = replay(out, url, only="a/synthetic_0")
        assert [result.id for result in failed(report)] == ["a/under_load"] * breaks


def test_models_under_one_name_fail_where_the_protocol_names_them(tmp_path):
    for name in ("x/a", "x_a"):
        (tmp_path / "zoo" / name).mkdir(parents=True)
        onnx.save(onnx.parser.parse_model(GRAPH), tmp_path / "zoo" / name / "model.onnx")
    build(tmp_path / "zoo", tmp_path / "out")
    with running("http", V2Only()) as url:
        clashes = failed(replay(tmp_path / "out", url))
    assert [result.code for result in clashes] == ["name-clash"] * 2
    with running("http", Behaviour(protocols=("ort",))) as url:
        assert replay(tmp_path / "out", url, concurrency=1).ok


def test_a_model_with_a_route_is_tested_through_it_beside_a_v2_model(tmp_path):
    for name in ("a", "texts"):
        (tmp_path / "zoo" / name).mkdir(parents=True)
    echo = GRAPH.split("\n")[0] + "g (string[n] words) => (string[n] y) { y = Identity(words) }"
    onnx.save(onnx.parser.parse_model(GRAPH), tmp_path / "zoo/a/model.onnx")
    onnx.save(onnx.parser.parse_model(echo), tmp_path / "zoo/texts/model.onnx")
    rule = """path = "/embed"\nrequest = '"$texts"'\noutputs = { y = "" }"""
    (tmp_path / "zoo/fixturegen.toml").write_text(f'[[endpoint]]\nmatch = "texts"\n{rule}')
    build(tmp_path / "zoo", tmp_path / "out", defaults=True)

    def serving(change):
        def embed(handler):
            if handler.path != "/embed":
                return False
            handler.answer(200, json.dumps(list(map(change, json.loads(handler.body)))).encode())
            return True

        return running("http", V2Only(over_http=embed))

    with serving(str) as url:
        run = reported("replay", tmp_path / "out", url)
    sent = {(result["model"], result["format"]) for result in run.results.values()}
    assert sent == {("a", "v2"), ("texts", "json")} and "texts/under_load" in run.results
    with serving(str.lower) as url:
        assert failed(replay(tmp_path / "out", url, only="texts"))


def test_a_huge_case_stays_out_of_the_round_under_load(tmp_path):
    write_model(tmp_path / "zoo/huge", 5_000_000)
    build(tmp_path / "zoo", tmp_path / "out", "--no-verify")
    with serving(tmp_path / "out") as server:
        report = replay(tmp_path / "out", server.grpc)
    assert [result.id for result in report.results] == ["huge/set/request.pb"] and report.ok
    assert "did not reach huge" in report.warnings[0]
