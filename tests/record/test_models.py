"""`record` from an Open Inference Protocol server's metadata."""

import json
import random
import re
import time
import uuid

import numpy as np
import pytest

from tests.record.servers import json_server, lines_file, requests_passed
from tests.support.cli import ROOT, build, fixturegen, reported, tree
from tests.support.servers import serving

JITTER = random.Random(0)
TOKEN = "s3cret-t0ken"
OUTPUTS = {"y": ("FP32", [-1, 3]), "best": ("INT64", [-1]), "at": ("FP64", [-1])}
OUTPUTS |= {"id": ("BYTES", [-1]), "user": ("BYTES", [-1])}
CONFIGS = {
    "ranker": {"max_batch_size": 2, "instance_group": [{"count": 1}]},
    "chat": {"sequence_batching": {}},
    "pipeline": {"ensemble_scheduling": {"step": [{"model_name": "chat", "model_version": -1}]}},
    "stream": {"model_transaction_policy": {"decoupled": True}},
}


def tensor(name, datatype, values):
    array = np.array(values)
    return {
        "name": name,
        "datatype": datatype,
        "shape": array.shape,
        "data": array.ravel().tolist(),
    }


def inference_server(gain=1.0):
    """JSON only. "ranker" takes two rows at most, "dice" is random, and "broken" always fails."""

    def infer(name, call):
        [given] = call.body["inputs"]
        x = np.reshape(given["data"], given["shape"])
        if name == "broken" or (name == "ranker" and len(x) > 2):
            return 400, {"error": f"no, {call.headers['X-Key']}"}
        if name == "dice":
            return {"outputs": [tensor("y", "FP32", [[JITTER.random() for _ in row] for row in x])]}
        outputs = [
            tensor("y", "FP32", x * 3 * gain * (1 + JITTER.uniform(-1e-4, 1e-4))),
            tensor("best", "INT64", x.argmax(axis=1) + 2**53),
            tensor("at", "FP64", [time.time()] * len(x)),
            tensor("id", "BYTES", [uuid.uuid4().hex] * len(x)),
            tensor("user", "BYTES", [f"key {call.headers['X-Key']}"] * len(x)),
        ]
        return {"outputs": outputs}

    def answer(call):
        if call.path == "/v2/repository/index":
            names = [*CONFIGS, "dice", "broken", "bare", "../up"]
            return [{"name": name, "state": "READY"} for name in names] + [{"name": "unloaded"}]
        found = re.fullmatch("/v2/models/([^/]+)(/config|/infer|)", call.path)
        if not found or (found[2] == "/config" and found[1] not in CONFIGS):
            return 404, {}
        if found[2] == "/infer":
            return infer(found[1], call) if call.body else (400, {"error": "JSON only"})
        inputs = [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}] * (found[1] != "bare")
        ports = list(OUTPUTS.items())[: 1 if found[1] == "dice" else None]
        outputs = [
            {"name": name, "datatype": kind, "shape": shape} for name, (kind, shape) in ports
        ]
        return CONFIGS[found[1]] if found[2] else {"inputs": inputs, "outputs": outputs}

    return answer


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "out"
    flags = "--header", f"X-Key: {TOKEN}", "--no-thorough"
    with json_server(inference_server()) as server:
        return out, reported("record", server.url, out, *flags, expect=1)


def test_each_model_is_recorded_or_says_why_not(made):
    out, run = made
    assert {name: (r["status"], r["code"]) for name, r in run.results.items()} == {
        "ranker/synthetic_0": ("built", None),
        "chat": ("skipped", "not-recordable"),
        "pipeline": ("skipped", "not-recordable"),
        "stream": ("skipped", "not-recordable"),
        "unloaded": ("skipped", "not-ready"),
        "dice/synthetic_0": ("failed", "unsteady-answer"),
        "broken": ("failed", "synthesis-failed"),
        "bare": ("failed", "no-metadata"),
        "../up": ("failed", "invalid-name"),
    }
    assert 'step "chat" is a sequence model' in run.results["pipeline"]["message"]
    assert run.results["ranker/synthetic_0"]["changing"] == ["at", "id", "user"]
    files = tree(out)
    assert {name.partition("/")[0] for name in files} == {"ranker"}
    stored = b"".join(filter(None, files.values())) + json.dumps(run.report).encode()
    assert TOKEN.encode() not in stored


def test_a_canary_passes_and_one_that_is_2_percent_off_fails(made):
    with json_server(inference_server()) as server:
        assert requests_passed(reported("replay", made[0], server.url, "--repeat", 100)) == 1
        server.answer = inference_server(1.02)
        run = reported("replay", made[0], server.url, expect=1)
    assert run.results["ranker/synthetic_0/v2/request.json"]["code"] == "value-mismatch"


def test_the_default_suite_keeps_to_the_batch_limit_and_the_rules(tmp_path):
    rules = '[[model]]\nmatch = "ranker"\ninputs.x = { range = [5, 6] }'
    (tmp_path / "rules.toml").write_text(rules)
    with json_server(inference_server()) as server:
        url, flags = f"{server.url}/v2/models/ranker/infer", ("--config", tmp_path / "rules.toml")
        run = reported("record", url, tmp_path / "out", *flags)
        sent = [call.body["inputs"][0] for call in server.calls if call.body]
        assert requests_passed(reported("replay", tmp_path / "out", server.url)) == len(run.results)
    assert len(run.results) > 2 and {given["shape"][0] for given in sent} == {1, 2}
    assert any(result.get("purpose") for result in run.results.values())
    stored = (tmp_path / "out").rglob("request.json")
    values = [x for file in stored for x in json.loads(file.read_text())["inputs"][0]["data"]]
    assert 5 <= min(values) < max(values) < 6


def test_one_unavailable_model_leaves_the_others_recorded(tmp_path):
    healthy = inference_server()

    def answer(call):
        return (503, {}) if "second" in call.path else healthy(call)

    with json_server(answer) as server:
        flags = "--only", "ranker", "--only", "second", "--no-thorough"
        run = reported("record", server.url, tmp_path / "out", *flags, expect=1)
    assert run.statuses == {"ranker/synthetic_0": "built", "second": "failed"}
    assert run.results["second"]["code"] == "unavailable"


def test_a_model_does_not_replace_a_recording_of_own_requests(tmp_path):
    out, bodies = tmp_path / "out", lines_file(tmp_path / "bodies.jsonl", [1])
    with json_server(lambda call: {"label": "cat"}) as server:
        reported("record", f"{server.url}/ranker", out, "--requests", bodies)
        before, server.answer = tree(out), inference_server()
        run = reported("record", server.url, out, "--only=ranker", "--only=broken", expect=1)
    assert run.results["ranker"]["code"] == "recording-differs" and tree(out) == before
    assert "refused" in run.said and not re.search("xfail]|--format|good request", run.stdout)


def test_a_name_that_a_built_model_serves_leaves_the_tree_servable(tmp_path):
    out, bodies = tmp_path / "out", lines_file(tmp_path / "bodies.jsonl", [1])
    rules = '[[model]]\nmatch = "**"\nserved_as = "ranker"\n[[endpoint]]\nmatch = "**"\n'
    (tmp_path / "rules.toml").write_text(rules + 'preset = "mlflow"')
    flags = "--only=*/scale_fp16", "--format=json", "--config", tmp_path / "rules.toml"
    build(ROOT / "sample_zoo", out, *flags)
    with json_server(inference_server()) as server:
        run = reported("record", server.url, out, "--only=ranker", expect=1)
        server.answer = lambda call: {"label": "cat"}
        reported("record", f"{server.url}/ranker", out, "--requests", bodies)
    assert run.results["ranker"]["code"] == "name-clash"
    with serving(out) as server:
        assert requests_passed(reported("replay", out, server.http, "--only=ranker")) == 1


def test_another_kind_of_server_is_pointed_to_requests(tmp_path):
    with json_server(lambda call: (404, {})) as server:
        assert "--requests" in fixturegen("record", server.url, tmp_path / "out", expect=1).said


def test_what_grpc_gives_passes_over_http_and_is_served_again(tmp_path):
    zoo, only = ROOT / "sample_zoo", ("--only", "*/scale_fp16", "--only", "*/sentence_encoder")
    build(zoo, tmp_path / "built", "--format", "v2", *only)
    with serving(tmp_path / "built", "--zoo", zoo) as server:
        run = reported("record", server.grpc, tmp_path / "out", "--no-thorough")
        assert requests_passed(reported("replay", tmp_path / "out", server.http)) == 3
    assert run.counts == {"built": 2}
    with serving(tmp_path / "out") as server:
        assert requests_passed(reported("replay", tmp_path / "out", server.grpc)) == 2


def test_another_version_does_not_replace_a_recording(made):
    before, answer = tree(made[0]), inference_server()

    def any_version(call):
        call.path = call.path.replace("/versions/2", "")
        return answer(call)

    with json_server(any_version) as server:
        run = reported("record", f"{server.url}/v2/models/ranker/versions/2", made[0], expect=1)
    assert run.results["ranker"]["code"] == "recording-differs" and tree(made[0]) == before
