"""`fixturegen serve` before real clients, ONNX's corpus and many clients at once."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import urllib3

from tests.slow.corpus import corpus
from tests.slow.environments import call, conda, venv
from tests.support.cli import build, reported
from tests.support.servers import serving
from tests.support.triton_zoo import running_sum
from tests.support.wire_zoo import ECHOES, make_zoo

CLIENTS = 32


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("clients")
    build(make_zoo(root / "zoo"), root / "out", "--format", "ort", "--format", "v2")
    return root / "out"


@pytest.fixture(scope="module")
def server(out):
    with serving(out) as running:
        yield running


def stored(out):
    """Each good exchange of a tree, with its model's served name and both bodies."""
    for path in sorted(out.rglob("manifest.json")):
        manifest = json.loads(path.read_text())
        for case, record in manifest["cases"].items():
            for sent in record["exchanges"]:
                if sent["response"]:
                    files = (path.parent / case / sent[key] for key in ("request", "response"))
                    yield manifest["served_as"]["name"], sent, *map(Path.read_bytes, files)


def test_tritonclient(server, tmp_path):
    python = venv("tritonclient", "tritonclient[http,grpc]")
    # An .npz holds no bfloat16, and objects only by pickling.
    arrays = {name: array for name, array in ECHOES.items() if name != "bfloat16"}
    np.savez(tmp_path / "arrays.npz", **arrays | {"string": arrays["string"].astype(str)})
    script = Path(__file__).with_name("triton_client.py")
    checked = call(python, script, server.http, server.grpc, tmp_path / "arrays.npz", timeout=120)
    assert len(checked.splitlines()) == 3 * len(arrays) - 2


def test_tritonclient_sends_a_sequence(tmp_path):
    python = venv("tritonclient", "tritonclient[http,grpc]")
    running_sum(tmp_path / "repo/sum")
    build(tmp_path / "repo", tmp_path / "out", "--format", "v2")
    with serving(tmp_path / "out", "--zoo", tmp_path / "repo") as live:
        script = Path(__file__).with_name("triton_client.py")
        assert len(call(python, script, live.http, live.grpc, timeout=120).splitlines()) == 6


def test_curl(server, out, tmp_path):
    program, body, reply = conda("curl", "curl") / "curl", tmp_path / "body", tmp_path / "reply"

    def curl(path, *flags):
        call(program, "--fail", "--noproxy", "*", "-o", reply, *flags, server.http + path)
        return reply.read_bytes()

    for _, sent, request, response in stored(out):
        if sent["http_path"]:
            body.write_bytes(request)
            headers = [f"-H{name}: {value}" for name, value in sent["headers"].items()]
            assert curl(sent["http_path"], *headers, "--data-binary", f"@{body}") == response
    typed = '{"inputs": [{"name": "x", "shape": [], "datatype": "FP32", "data": [2.5]}]}'
    assert json.loads(curl("/v2/models/scalar/infer", "-d", typed))["outputs"][0]["data"] == [2.5]


def test_the_corpus_replays(tmp_path):
    built = build(corpus(), tmp_path, expect=None).counts["built"]
    assert built > 1700
    with serving(tmp_path) as running:
        alone = "--concurrency", 1  # how many models the round under load reaches depends on time
        run = reported("replay", tmp_path, running.http, "--format", "ort", *alone)
        assert run.counts == {"passed": 2 * built}
        assert reported("replay", tmp_path, running.grpc, *alone).counts == {"passed": built}
        # Many of these models take the same tensors, and Predict itself names no model.
        with grpc.insecure_channel(running.grpc.removeprefix("grpc://")) as channel:
            for name, sent, request, response in stored(tmp_path):
                if sent["grpc_method"]:
                    predict = channel.unary_unary(sent["grpc_method"])
                    assert predict(request, metadata=[("fixturegen-model", name)]) == response


@pytest.mark.parametrize(
    ("live", "requests"), [(False, 10_000), (True, 1000)], ids=["fixtures", "zoo"]
)
def test_many_clients_each_get_their_own_answers(out, live, requests):
    exchanges = [exchange for exchange in stored(out) if exchange[0] != "streamed"]

    def client(number):
        """Alternates models, protocols and encodings, so that a crossed reply shows."""
        with (
            urllib3.PoolManager(retries=False, timeout=120) as pool,
            grpc.insecure_channel(
                running.grpc.removeprefix("grpc://"), [("grpc.use_local_subchannel_pool", 1)]
            ) as channel,
        ):
            right = 0
            for turn in range(number, requests, CLIENTS):
                _, sent, request, response = exchanges[turn % len(exchanges)]
                if sent["grpc_method"]:
                    reply = channel.unary_unary(sent["grpc_method"])(request, timeout=120)
                else:
                    url = running.http + sent["http_path"]
                    reply = pool.request("POST", url, body=request, headers=sent["headers"]).data
                right += reply == response
            return right

    # A computed ort reply lacks the recorded tensors' names, so its bytes differ.
    exchanges = [exchange for exchange in exchanges if not live or exchange[1]["format"] == "v2"]
    flags = ["--zoo", out.parent / "zoo"] if live else []
    with serving(out, *flags) as running, ThreadPoolExecutor(CLIENTS) as clients:
        assert sum(clients.map(client, range(CLIENTS))) == requests
