"""`record --requests`, and what the other verbs make of a recording."""

import base64
import itertools
import json
import random
import shutil
import subprocess
import sys
import time
import urllib.request
import uuid
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest

from fixturegen import open_fixtures
from tests.record.servers import json_server, lines_file, requests_passed
from tests.support.cli import COMMAND, ROOT, build, fixturegen, reported, tree
from tests.support.data_zoo import LFS_POINTER
from tests.support.servers import serving

BIG = 2**53 + 1
BODIES = [{"text": text} for text in ("a dog", "the café is shut", "seven geese")]
JITTER, COUNTER = random.Random(0), itertools.count(10**6)


def ranking(call):
    """A healthy server, with all that changes in a real one's replies."""
    size = len(call.body["text"])

    def noisy(value):
        return value * (1 + JITTER.uniform(-1e-4, 1e-4))

    return {
        "request_id": str(uuid.uuid4()),
        "served": next(COUNTER),
        "at": time.time(),
        "created": int(time.time()),
        "day": datetime.now(UTC).strftime("%Y-%m-%d"),
        "latency_ms": 100 + JITTER.random(),
        "spans": {uuid.uuid4().hex: 1},
        "version": "7",
        "user": BIG + 2 * size,
        "rate": noisy(1e-6 * size),
        "items": [
            {"id": uuid.uuid4().hex, "label": label, "score": noisy(size / 20 / rank)}
            for rank, label in enumerate(("cat", "dog", "goose"), 1)
        ],
        "pair": [time.time(), noisy(size / 3), 2**70 + size, None],
        "vector": [[0, noisy(size / 7), 1e-9 * JITTER.random()]],
    }


def altered(change):
    def answer(call):
        reply = ranking(call)
        change(reply)
        return reply

    return answer


def record(url, out, bodies, *flags, **options):
    file = lines_file(out.with_name("bodies.jsonl"), bodies)
    return reported("record", url, out, "--requests", file, *flags, **options)


def config(folder, text):
    (folder / "rules.toml").write_text(text, "utf-8")
    return "--config", folder / "rules.toml"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    out = tmp_path_factory.mktemp("recording") / "out"
    with json_server(ranking) as server:
        run = record(f"{server.url}/v1/rank", out, BODIES)
    return SimpleNamespace(out=out, run=run, calls=server.calls)


@pytest.fixture
def out(made, tmp_path):
    return shutil.copytree(made.out, tmp_path / "out")


def test_what_changes_is_listed_and_the_rest_is_served(made):
    assert made.run.statuses == {f"rank/request_{n}": "built" for n in range(3)}
    changing = {"/request_id", "/served", "/at", "/created", "/day", "/latency_ms", "/spans"}
    for result in made.run.results.values():
        assert set(result["changing"]) == changing | {"/items/*/id", "/pair/0"}
        assert result["warnings"] == []
    assert '"/items/*/id"' in made.run.stdout
    manifest = json.loads((made.out / "rank/manifest.json").read_text())
    case = manifest["cases"]["request_0"]
    assert manifest["format_version"] > 1
    assert {case["verification"], *case["outputs"].values()} == {"served"}
    for body in BODIES:
        times = [call.at for call in made.calls if call.body == body]
        assert times[1] - times[0] > 1


def test_a_healthy_canary_passes_100_replays_years_later(made):
    def later(reply):
        reply.update(at=reply["at"] + 1e8, day="2099-01-01", latency_ms=3)
        reply["pair"][0] += 1e8

    with json_server(altered(later)) as server:
        run = reported("replay", made.out, server.url, "--repeat", 100)
    assert requests_passed(run) == 3
    assert [call.path for call in server.calls if call.body].count("/v1/rank") >= 300


def gain(reply):
    for item in reply["items"]:
        item["score"] *= 1.02


FAULTS = {
    "label": (lambda r: r["items"][1].update(label="fox"), "value-mismatch", "/items/1/label"),
    "lost-row": (lambda r: r["items"].pop(), "shape-mismatch", '"/items" is a list of 2'),
    "big-integer": (lambda r: r.update(user=r["user"] - 1), "value-mismatch", "/user"),
    "rounded-integer": (lambda r: r.update(user=float(r["user"])), "value-mismatch", "/user"),
    "huge-integer": (
        lambda r: r["pair"].insert(2, r["pair"].pop(2) + 1),
        "value-mismatch",
        "/pair",
    ),
    "gain": (gain, "value-mismatch", "/items/0/score"),
    "small-rate": (lambda r: r.update(rate=r["rate"] * 1.02), "value-mismatch", "/rate"),
    "beside-a-clock": (
        lambda r: r["pair"].insert(1, r["pair"].pop(1) * 1.02),
        "value-mismatch",
        "",
    ),
    "integer-among-floats": (lambda r: r["vector"][0].__setitem__(0, 1), "value-mismatch", ""),
    "nan": (lambda r: r.update(rate=float("nan")), "value-mismatch", "/rate"),
    "null": (lambda r: r.update(rate=None), "type-mismatch", "is null"),
    "type-of-an-id": (lambda r: r.update(request_id=5), "type-mismatch", "/request_id"),
    "lost-id": (lambda r: r.pop("request_id"), "missing-output", "/request_id"),
    "new-key": (lambda r: r.update(debug=True), "surplus-output", "/debug"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_canary_fails(made, fault):
    change, code, words = FAULTS[fault]
    with json_server(altered(change)) as server:
        run = reported("replay", made.out, server.url, expect=1)
    assert run.counts == {"failed": 3}
    for result in run.results.values():
        assert result["code"] == code and words in result["message"]


def test_rules_adjust_a_replay(made, tmp_path):
    def newer(reply):
        gain(reply)
        reply.update(version="8", debug=True)

    rules = """
        [[endpoint]]
        match = "rank"
        ignore = ["/version", "/debug"]
        [[tolerance]]
        match = "rank"
        output = "/items"
        rtol = 0.5
    """
    with json_server(altered(newer)) as server:
        fixturegen("replay", made.out, server.url, *config(tmp_path, rules))
        server.answer = altered(FAULTS["big-integer"][0])
        wide = '[[tolerance]]\nmatch = "**"\nrtol = 0.5'
        fixturegen("replay", made.out, server.url, *config(tmp_path, wide), expect=1)
        nothing = '[[endpoint]]\nmatch = "**"\nignore = ["/*"]'
        run = fixturegen("replay", made.out, server.url, *config(tmp_path, nothing), expect=1)
    assert "nothing-to-check" in run.said


def test_rules_given_to_record_are_stored_and_idle_ones_are_named(tmp_path):
    rules = """
        [[endpoint]]
        match = "rank"
        ignore = ["/version", "/verison"]
        [[tolerance]]
        match = "rank"
        output = "/items/*/score"
        rtol = 0.05
        [[tolerance]]
        match = "rank"
        output = "/rat"
        rtol = 0.05
    """
    with json_server(ranking) as server:
        run = record(f"{server.url}/rank", tmp_path / "out", BODIES, *config(tmp_path, rules))
        server.answer = altered(lambda reply: (gain(reply), reply.pop("version")))
        fixturegen("replay", tmp_path / "out", server.url)
    ignore, tolerance = run.report["warnings"]
    assert '"/verison"' in ignore and 'Did you mean "/rate"' in tolerance


def test_two_answers_fail_a_case_and_free_no_field(tmp_path):
    turns = itertools.count()
    moving = [
        lambda new: {"label": "ab"[new]},
        lambda new: {"score": 0.4 * (1 + 0.03 * new)},
        lambda new: {"class_id": 3 + new},
        lambda new: {"pair": [4e5 + 0.5, 0.2 + 0.1 * new]},
        lambda new: {"rows": [1] * (1 + new)},
        lambda new: {"extra": 1} if new else {},
        lambda new: {"text": f"a sampled text, number {JITTER.random()}"},
        lambda new: {"n": "steady"},
    ]

    def answer(call):
        new = next(turns) // len(moving) >= 2  # the rollout comes in the third round
        return {"x": call.body} | moving[call.body](new)

    with json_server(answer) as server:
        run = record(f"{server.url}/p", tmp_path / "out", range(len(moving)), expect=1)
    assert [result["code"] for result in run.results.values()] == ["unsteady-answer"] * 7 + [None]
    assert 'ignore = ["/label"]' in run.results["p/request_0"]["message"]
    assert run.results["p/request_7"]["changing"] == []


def test_answers_that_prove_little_are_called_weak_or_refused(tmp_path):
    def answer(call):
        if call.body == "random":
            return {"job": uuid.uuid4().hex}
        return {"job": uuid.uuid4().hex, "status": "queued"}

    with json_server(answer) as server:
        run = record(f"{server.url}/p", tmp_path / "out", [1, 2, "random"], expect=1)
    assert run.results["p/request_2"]["code"] == "nothing-to-check"
    assert "weak-fixture: p gave every request the same answer" in run.report["warnings"][0]


def test_no_error_is_stored_and_an_earlier_recording_stays(out):
    asked = itertools.count()
    errors = {
        "a dog": lambda call: (503, {}) if next(asked) == 3 else ranking(call),
        "the café is shut": lambda call: {"error": "model not loaded"},
        "page": lambda call: b"<html>Sign in</html>",
        "refused": lambda call: (422, {"detail": "too long"}),
        "deep": lambda call: b"[" * 300 + b"1" + b"]" * 300,
    }
    before = tree(out)
    with json_server(lambda call: errors.get(call.body["text"], ranking)(call)) as server:
        more = [{"text": text} for text in ("page", "refused", "deep")]
        run = record(f"{server.url}/v1/rank", out, BODIES + more, expect=1)
    codes = [
        "unavailable",
        "error-reply",
        "not-stored",
        "invalid-reply",
        "request-refused",
        "invalid-reply",
    ]
    assert [result["code"] for result in run.results.values()] == codes
    assert "line 5" in run.results["rank/request_4"]["message"]
    assert tree(out) == before


def test_another_shape_or_route_replaces_a_recording_only_by_force(tmp_path):
    out = tmp_path / "out"
    with json_server(lambda call: {"y": call.body * 0.37, "hits": []}) as server:
        record(f"{server.url}/p", out, [1, 2])
        server.answer = lambda call: {"y": call.body * 0.5, "hits": [{"at": 1}]}
        record(f"{server.url}/p", out, [1, 2])
        before = tree(out)
        runs = [record(f"{server.url}/other", out, [1, 2], "--name=p", expect=1)]
        for reply in ({"y": "under maintenance", "hits": []}, {"y": 0.0, "hits": []}):
            server.answer = lambda call, reply=reply: reply
            runs.append(record(f"{server.url}/p", out, [1, 2], expect=1))
        assert {run.report["error"]["code"] for run in runs} == {"recording-differs"}
        assert tree(out) == before
        assert record(f"{server.url}/other", out, [1], "--name=p", "--force").counts == {"built": 1}


def test_an_error_is_found_at_any_depth_and_a_prediction_is_none(tmp_path):
    errors = [
        {"results": [{"label": "cat"}, {"error": "model not loaded"}]},
        {"id": 1, "result": {"status": "ERROR", "message": "out of memory"}},
        {"reply": {"error": {"code": 13, "message": "internal"}}},
        {"errors": [{"message": "boom"}], "data": None, "extensions": {"cost": 1}},
    ]
    answers = [
        {"payments": [{"status": "failed", "code": 404, "ok": False, "error": None}]},
        {"levels": {"error": 3, "info": 1}, "fit": {"error": {"mean": 0.5}}},
        {"text": "teh", "errors": [{"at": 0}]},
        {"label": "cat", "debug": {"cache": {"error": "miss"}}},
    ]
    replies, rules = (
        errors + answers,
        config(tmp_path, '[[endpoint]]\nmatch="p"\nignore=["/debug"]'),
    )
    with json_server(lambda call: replies[call.body]) as server:
        run = record(f"{server.url}/p", tmp_path / "out", range(8), *rules, expect=1)
    assert [result["code"] for result in run.results.values()] == ["error-reply"] * 4 + [None] * 4
    assert '["/results/*/error"]' in run.results["p/request_0"]["message"]


def test_a_name_alone_frees_no_prediction_and_a_latency_fails_no_replay(tmp_path):
    predictions = ["delivery_time", "duration", "predicted_latency_ms", "response_time"]

    def answer(call, gain=1, latency=3):
        value = 31.37 * call.body * gain * JITTER.uniform(0.9995, 1.0005)
        own = {"latency_ms": latency, "inferenceTime": JITTER.uniform(1e-5, 9e-5)}
        own |= {"request_id": f"r{next(COUNTER)}", "took": f"{JITTER.uniform(1, 9):.2f}ms"}
        own |= {"pod": JITTER.choice("abcd"), "at": datetime.now(UTC).isoformat(timespec="seconds")}
        return dict.fromkeys(predictions, value) | own | {"timeout_seconds": 30 * gain}

    with json_server(answer) as server:
        record(f"{server.url}/p", tmp_path / "out", [1, 2, 3])
        server.answer = lambda call: answer(call, latency=40)
        reported("replay", tmp_path / "out", server.url)
        server.answer = lambda call: answer(call, 1.02)
        again = reported("replay", tmp_path / "out", server.url, "-v", expect=1)
        server.answer = lambda call: {"x": 1, "wait_time": 60 * call.body + JITTER.uniform(0, 9)}
        noisy = record(f"{server.url}/noisy", tmp_path / "out", [1, 2, 3], expect=1)
    assert all(f'"/{name}"' in again.said for name in [*predictions, "timeout_seconds"])
    assert "unsteady-answer" in {result["code"] for result in noisy.results.values()}


def test_each_number_has_room_for_float16_on_its_own_scale(tmp_path):
    def answer(call, cast=float, small=0.2137):
        vector = np.random.default_rng(call.body).normal(size=64) / 8
        reply = {"vector": [float(cast(x)) for x in vector], "y": [412345.67 * call.body, small]}
        return reply | {"score": 1 if call.body == 1 and cast is float else 0.9995}

    with json_server(answer) as server:
        record(f"{server.url}/p", tmp_path / "out", [1, 2, 3])
        server.answer = lambda call: answer(call, np.float16)
        reported("replay", tmp_path / "out", server.url)
        finer = config(tmp_path, '[[tolerance]]\nmatch = "p"\nprecision = "float32"')
        server.answer = lambda call: answer(call, lambda x: x + 5e-4)
        reported("replay", tmp_path / "out", server.url, *finer, expect=1)
        for fault in ({"small": 0.0}, {"cast": lambda x: x * 1.02}):
            server.answer = lambda call, fault=fault: answer(call, **fault)
            assert reported("replay", tmp_path / "out", server.url, expect=1).counts["failed"] >= 3


def test_a_large_reply_takes_memory_in_proportion(tmp_path):
    values = json.dumps(np.random.default_rng(0).random(10**6).round(6).tolist())
    file = lines_file(tmp_path / "bodies.jsonl", [1])
    # From a small parent, as a child's peak starts at its parent's.
    probe = "import os,sys;_,c,u=os.wait4(os.spawnv(1,sys.argv[1],sys.argv[1:]),0);print(c,u[2])"
    with json_server(lambda call: f'{{"id": "{uuid.uuid4()}", "e": {values}}}'.encode()) as server:
        command = [*COMMAND, "record", f"{server.url}/p", tmp_path / "out", "--requests", file]
        said = subprocess.check_output([sys.executable, "-S", "-c", probe, *command], text=True)
    status, kilobytes = map(int, said.split()[-2:])
    assert status == 0 and kilobytes < 300_000


def test_cases_that_a_new_recording_drops_are_named(out):
    with json_server(ranking) as server:
        run = record(f"{server.url}/v1/rank", out, BODIES[:1])
    assert run.report["warnings"][0].endswith("not asked again: request_1, request_2")


def test_a_run_that_is_killed_loses_nothing(out, tmp_path):
    before, file = tree(out), lines_file(tmp_path / "bodies.jsonl", BODIES[:1])

    def answer(call):
        if len(server.calls) == 4:
            process.kill()
        return ranking(call)

    with json_server(answer) as server:
        command = [*COMMAND, "record", f"{server.url}/v1/rank", out, "--requests", file]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        assert process.wait(120) and tree(out) == before
        assert record(f"{server.url}/v1/rank", out, BODIES[:1]).counts == {"built": 1}
    assert [fixture.id for fixture in open_fixtures(out)] == ["rank/request_0"]


def test_no_credential_is_stored_or_reported_even_if_echoed(tmp_path):
    secrets = ["tok/en+0123456789", "k3y9x", "pass-w0rd-77", "qu3ry-t0ken-55", "90817263"]
    basic = base64.b64encode(f"me:{secrets[2]}".encode()).decode()

    def answer(call):
        echo = {"headers": dict(call.headers), "url": call.path, "pin": int(call.headers["Pin"])}
        echo["by_key"] = {call.headers["X-Token"]: 1}
        echo["who"] = base64.b64decode(call.headers["Authorization"].split()[1]).decode()
        if call.body == "refuse":
            return 401, echo
        return {"error": echo} if call.body == "hide" else {"n": call.body, "debug": echo}

    flags = [f"X-Token: Bearer {secrets[0]}", f"X-Key: {secrets[1]}", f"Pin: {secrets[4]}"]
    flags = [word for header in flags for word in ("--header", header)]
    flags += ["--junit", tmp_path / "report.xml", "--html", tmp_path / "report.html"]
    with json_server(answer) as server:
        root, query = server.url.replace("//", f"//me:{secrets[2]}@"), f"?token={secrets[3]}"
        bodies = [1, 2, "refuse", "hide", {"key": secrets[0]}]
        run = record(f"{root}/p{query}", tmp_path / "out", bodies, *flags, expect=1)
        assert {call.path for call in server.calls} == {f"/p{query}"}
        (tmp_path / "bodies.jsonl").unlink()
        written = [path.read_text("utf-8") for path in tmp_path.rglob("*") if path.is_file()]
        again = reported("replay", tmp_path / "out", root + query, *flags)
    assert run.counts == {"built": 2, "failed": 3} and requests_passed(again) == 2
    assert run.results["p/request_4"]["code"] == "holds-credential"
    everything = "".join([*written, run.said, json.dumps(run.report), again.said])
    assert [secret for secret in (*secrets, basic) if secret in everything] == []


def test_it_replaces_nothing_that_is_not_its_own(out):
    build(ROOT / "sample_zoo", out)
    model = next(fixture for fixture in open_fixtures(out) if fixture.model != "rank")
    (out / "mine/request_0/json").mkdir(parents=True)
    (out / "mine/request_0/json/response.json").write_text("my own")
    before = tree(out)
    refusals = {
        ("/p", "--name", model.model): "name-clash",
        ("/p", "--name", model.id): "name-clash",
        ("/v2/rank",): "recording-differs",
        ("/mine",): "foreign-file",
        ("/p", "--name", "../up"): "invalid-name",
        ("/",): "invalid-name",
    }
    with json_server(ranking) as server:
        for (path, *flags), code in refusals.items():
            run = record(server.url + path, out, BODIES, *flags, expect=None)
            assert run.code and run.report["error"]["code"] == code
    assert tree(out) == before


def test_build_leaves_a_recording_alone(made, out):
    build(ROOT / "sample_zoo", out)
    build(ROOT / "sample_zoo", out, "--check")
    assert tree(out / "rank") == tree(made.out / "rank")


def test_a_file_from_windows_or_from_a_chat_gives_the_same_recording(tmp_path):
    lines = ['{"text": "é\u2028"}', f'{{"n": {BIG}, "x": 1.10}}']
    (tmp_path / "plain").write_bytes("\n".join(lines).encode())
    (tmp_path / "windows").write_bytes(("\r\n" + "\r\n \r\n".join(lines)).encode("utf-16"))
    (tmp_path / "chat").write_bytes("\n".join(["```jsonl", *lines, "```"]).encode())
    with json_server(lambda call: call.body) as server:
        for name in ("plain", "windows", "chat"):
            out = tmp_path / f"{name}.out"
            fixturegen("record", f"{server.url}/p/", out, "--requests", tmp_path / name)
    assert {call.path for call in server.calls} == {"/p/"}
    assert tree(tmp_path / "plain.out") == tree(tmp_path / "windows.out") == tree(out)
    assert (out / "p/request_1/json/request.json").read_text() == lines[1]
    assert open_fixtures(out)[1].outputs["/n"].item() == BIG


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"a": 1}\n\n{"a": }\n', "line 3"),
        (b'{\n "a": 1\n}\n', "line of its own"),
        (bytes(range(256)), "not text"),
        (b"\n", "0 bodies"),
        (b"1\n" * 10_001, "1 to 10,000"),
    ],
    ids=["broken", "indented", "binary", "empty", "too-many"],
)
def test_a_bad_file_is_refused_before_anything_is_sent(tmp_path, content, words):
    (tmp_path / "bodies").write_bytes(content)
    with json_server(ranking) as server:
        flags = "--requests", tmp_path / "bodies"
        run = fixturegen("record", f"{server.url}/p", tmp_path / "out", *flags, expect=2)
    assert words in run.said and not server.calls and not (tmp_path / "out").exists()


def test_serve_answers_as_recorded(made):
    with serving(made.out) as server:
        assert requests_passed(reported("replay", made.out, server.http)) == 3
        other_spelling = json.dumps(BODIES[1], indent=2).encode()
        with urllib.request.urlopen(f"{server.http}/v1/rank", other_spelling) as reply:
            assert json.load(reply)["user"] == BIG + 2 * len(BODIES[1]["text"])


def test_inspect_shows_the_fields(made):
    said = fixturegen("inspect", made.out / "rank/request_0").stdout
    assert "/items/*/score" in said and str(BIG + 10) in said and "/v1/rank" in said
    assert "goose" in fixturegen("inspect", made.out / "rank/request_0/json/response.json").stdout
    assert "request_2" in fixturegen("inspect", made.out).stdout


def test_diff_passes_noise_and_fails_a_change(made, tmp_path):
    def answer(call):
        change = {"a dog": lambda reply: None, "seven geese": gain}
        return altered(change.get(call.body["text"], lambda r: r.update(empty=[])))(call)

    with json_server(answer) as server:
        record(f"{server.url}/v1/rank", tmp_path / "new", BODIES)
    run = reported("diff", made.out, tmp_path / "new", expect=1)
    assert list(run.statuses.values()) == ["passed", "failed", "failed"]
    for name, text in (("a", "[[1, 2], [3], null]"), ("b", "[[1], [2, 3], []]")):
        (tmp_path / name / "json").mkdir(parents=True)
        (tmp_path / name / "json/response.json").write_text(text)
    loose = fixturegen("diff", *(tmp_path / name / "json/response.json" for name in "ab"), expect=1)
    assert "null" in loose.stdout and '"/0/1" -> "/1/0"' in loose.stdout
    assert "/empty" in run.results["rank/request_1"]["message"]
    assert "/items/*/score" in run.results["rank/request_2"]["message"]


def test_an_answer_that_equals_a_header_is_checked_or_refused(tmp_path):
    flags = "--header", "X-Language: english"
    with json_server(lambda call: {"label": "english", "n": call.body}) as server:
        record(f"{server.url}/p?lang=english", tmp_path / "out", [1], *flags)
        run = record(f"{server.url}/q?key=english", tmp_path / "out", [1], expect=1)
        server.answer = lambda call: {"label": "klingon", "n": call.body}
        reported("replay", tmp_path / "out", server.url, *flags, expect=1)
    assert run.results["q/request_0"]["code"] == "holds-credential"


def test_credentials_in_a_path_a_body_and_a_reply_are_left_out(tmp_path):
    hook, key, out = "u7Kq2ZxP9mVb4TnR8cLw3HdY", "open sesame", tmp_path / "out"
    bodies = [{"n": 1, "api_key": "${FIXTUREGEN_SECRET_KEY}", "text": "${HOME}"}]
    bodies += [{"n": 2, "api_key": "swordfish"}, {"n": 3, "api_key": "${HOME}"}]
    env = {"FIXTUREGEN_SECRET_KEY": key}

    def answer(call, label="cat"):
        if (call.path, call.body["api_key"]) != (f"/hooks/{hook}/run", key):
            return 403, {}
        said = f"{label} for {call.body['api_key']} and {call.body['text']}"
        return {"said": said, "access_token": f"issued{next(COUNTER)}"}

    with json_server(answer) as server:
        url = f"{server.url}/hooks/{hook}/run"
        unset = record(url, out, bodies, expect=2)
        run = record(url, out, bodies, "--html", tmp_path / "r.html", env=env, expect=1)
        assert requests_passed(reported("replay", out, url, env=env)) == 1
        assert "unset-variable" in fixturegen("replay", out, url, expect=2).said
        assert "/hooks/***/run" in fixturegen("replay", out, server.url, env=env, expect=2).said
        server.answer = lambda call: answer(call, "dog")
        wrong = reported("replay", out, url, env=env, expect=1)
    with serving(out) as server:
        reported("replay", out, f"{server.http}/hooks/any/run", env=env)
    assert unset.report["error"]["code"] == "unset-variable"
    assert [result["code"] for result in run.results.values()] == [None, *["holds-credential"] * 2]
    stored = b"".join(filter(None, tree(out).values())).decode()
    assert "cat for <***> and ${HOME}" in stored
    everything = stored + run.said + wrong.said + (tmp_path / "r.html").read_text()
    assert [word for word in (hook, key, "swordfish", "issued") if word in everything] == []


@pytest.mark.parametrize("before", ["", "you sent the following token, which is bad: "])
def test_no_start_of_a_long_token_is_shown(out, before):
    token = "SECRET" + uuid.UUID(int=1).hex * 3
    with json_server(altered(lambda reply: reply.update(version=before + token))) as server:
        run = reported("replay", out, server.url, "--header", f"X-Key: {token}", expect=1)
    assert "***" in run.stdout and "SECRET" not in run.stdout + json.dumps(run.report)


def test_a_noisy_large_column_does_not_excuse_a_small_one(tmp_path):
    def detector(gain):
        def answer(call):
            size = len(call.body["text"])
            rows = [[size, 40, 640 - size, 480, 0.9 * gain], [0, 3, 70, 90, 0.5 * gain]]
            return {"boxes": [[v * (1 + JITTER.uniform(-1e-4, 1e-4)) for v in r] for r in rows]}

        return answer

    with json_server(detector(1)) as server:
        run = record(f"{server.url}/detect", tmp_path / "out", BODIES)
        assert not any(result["warnings"] for result in run.results.values())
        reported("replay", tmp_path / "out", server.url, "--repeat", 100)
        server.answer = detector(0.98)
        assert reported("replay", tmp_path / "out", server.url, expect=1).counts == {"failed": 3}


def test_a_date_is_found_in_other_forms(tmp_path):
    def answer(call):
        now = datetime.now(UTC)
        return {"run": f"run-{now:%Y-%m-%d}", "at": f"{now:%d/%m/%Y}", "born": "01/02/1990"}

    with json_server(answer) as server:
        run = record(f"{server.url}/p", tmp_path / "out", BODIES[:1])
    assert run.results["p/request_0"]["changing"] == ["/at", "/run"]


def test_a_server_that_answers_503_as_it_loads_is_waited_for(out, tmp_path):
    def loading():
        refusals = iter(range(3))
        return lambda call: ranking(call) if next(refusals, None) is None else (503, {})

    with json_server(loading()) as server:
        assert requests_passed(reported("replay", out, server.url, "--wait", 60)) == 3
        server.answer = loading()
        run = record(f"{server.url}/p", tmp_path / "new", BODIES[:1], "--wait", 60)
        assert run.counts == {"built": 1}
        server.answer = lambda call: ranking(call) if call.body else (404, {})
        rules = config(tmp_path, '[[endpoint]]\nmatch = "rank"\nready = "/helth"')
        assert (
            "/helth" in fixturegen("replay", out, server.url, "--wait=0.1", *rules, expect=3).stderr
        )


def test_a_recording_that_is_not_fetched_is_not_to_be_removed(out):
    (out / "rank/manifest.json").write_bytes(LFS_POINTER)
    assert "Remove" not in build(ROOT / "sample_zoo/opset17/scale_fp16", out).said
    with json_server(ranking) as server:
        run = record(f"{server.url}/v1/rank", out, BODIES, expect=1)
    assert "git lfs pull" in run.stderr
