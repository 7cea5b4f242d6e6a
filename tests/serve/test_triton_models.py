"""`fixturegen serve` for models that were built as their config.pbtxt says."""

import shutil

import numpy as np
import pytest

from fixturegen import open_fixtures
from fixturegen.protocols.stored import stored_case
from fixturegen.tensors.arrays import to_array
from tests.serve.test_serve import answers, http, inference, tensor
from tests.support import triton_zoo
from tests.support.cli import build, reported
from tests.support.servers import serving

ODD = "net+v2"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    repo = tmp_path_factory.mktemp("triton") / "repo"
    triton_zoo.running_sum(repo / "sum")
    triton_zoo.scale(repo / ODD / "1/model.onnx")
    triton_zoo.config(repo / ODD, 2)
    build(repo, repo.with_name("out"), "--format", "v2", "--format", "ort", "--negative")
    return repo.with_name("out")


@pytest.fixture(scope="module", params=["fixtures", "zoo"])
def server(request, out):
    with serving(out, *(["--zoo", out.with_name("repo")] * (request.param == "zoo"))) as running:
        yield running


def turn(server, x, **parameters):
    body = {"inputs": [tensor("x", x.tolist(), shape=x.shape)], "parameters": parameters}
    return http(server, "/v2/models/sum/infer", body)


def test_each_sequence_has_its_own_state(server, out):
    xs = [to_array(stored_case(f).sample["x"]) for f in open_fixtures(out, only="**/sequence_0_*")]
    assert len(xs) > 1
    for index, x in enumerate(xs):
        for given in (7, "seven"):
            flags = {"sequence_start": not index, "sequence_end": x is xs[-1]}
            reply = turn(server, x, sequence_id=given, **flags)
            np.testing.assert_allclose(answers(reply)["y"], 2 * sum(xs[: index + 1])[0], 1e-5)
    assert "is not open" in turn(server, xs[0], sequence_id=7).json()["error"]
    assert "needs a sequence_id" in turn(server, xs[0]).json()["error"]
    assert "booleans" in turn(server, xs[0], sequence_id=7, sequence_start=1).json()["error"]
    # A later request's stored answer holds the state of those before it.
    early = turn(server, xs[1], sequence_id=8, sequence_start=True)
    if "--zoo" in server.process.args:
        assert answers(early)["y"] == (2 * xs[1][0]).tolist()
    else:
        assert "[no-fixture]" in early.json()["error"]


def test_replay_passes(server, out):
    for url in (server.http, server.grpc):
        assert set(reported("replay", out, url, "--repeat", 2).counts) == {"passed"}


def test_config_and_index(server):
    config = http(server, f"/v2/models/{ODD}/config").json()
    x = {"name": "x", "data_type": "TYPE_FP32", "dims": [3], "optional": False}
    assert (config["name"], config["max_batch_size"], config["input"]) == (ODD, 2, [x])
    assert inference(server, "ModelConfig", name="sum").config.HasField("sequence_batching")
    assert http(server, "/v2/models/absent/config").status == 404
    index = http(server, "/v2/repository/index", b"").json()
    assert index == [{"name": name, "version": "1", "state": "READY"} for name in (ODD, "sum")]
    assert [model.name for model in inference(server, "RepositoryIndex").models] == [ODD, "sum"]


def test_the_batch_limit_holds(server):
    body = {"inputs": [tensor("x", [0] * 9, shape=[3, 3])]}
    assert "1 to 2 rows" in http(server, f"/v2/models/{ODD}/infer", body).json()["error"]


@pytest.mark.parametrize("server", ["fixtures"], indirect=True)
def test_a_recording_needs_no_model(server, out, tmp_path):
    tree, requests = shutil.copytree(out, tmp_path / "out"), tmp_path / "requests.jsonl"
    requests.write_bytes(next((out / ODD).glob("*/*/v2/request.json")).read_bytes())
    url, zoo = f"{server.http}/v2/models/{ODD}/infer", out.with_name("repo")
    reported("record", url, tree, "--requests", requests, "--name", "own")
    run = reported("export", "perf-analyzer", tree, tmp_path / "dest", "--zoo", zoo)
    assert run.results["own"]["code"] == "no-tensors"
    with serving(tree, "--zoo", zoo, "--only", "own") as running:
        run = reported("replay", tree, running.http, "--only", "own")
    assert run.counts == {"passed": 2} and "own/under_load" in run.results
    assert "own was recorded from a server" in running.stderr
