"""`fixturegen serve`, asked with plain HTTP and gRPC clients."""

import gzip
import json
import re
import select
import shutil
import socket
import tarfile
from http.client import HTTPConnection

import grpc
import numpy as np
import pytest
import urllib3
from onnx import helper

from fixturegen.tensors.messages import message_class
from tests.support import data_zoo, triton_zoo
from tests.support.cli import build, fixturegen, reported
from tests.support.servers import serving
from tests.support.wire_zoo import ECHOES, echo, make_zoo, save

CASE = "test_data_set_0"
PREDICT = "/onnxruntime.server.PredictionService/Predict"
JSON = {"Content-Type": "application/json"}
BOTH = ["--format", "ort", "--format", "v2"]


def http(server, path, body=None, headers=JSON):
    data = json.dumps(body) if isinstance(body, dict) else body
    method = "GET" if body is None else "POST"
    return urllib3.request(method, server.http + path, body=data, headers=headers, retries=False)


def call(server, method, data, **metadata):
    with grpc.insecure_channel(server.grpc.removeprefix("grpc://")) as channel:
        sent = [(key.replace("_", "-"), value) for key, value in metadata.items()]
        return channel.unary_unary(method)(data, timeout=60, metadata=sent)


def inference(server, method, **fields):
    request = message_class(f"inference.{method}Request")(**fields).SerializeToString()
    reply = call(server, f"/inference.GRPCInferenceService/{method}", request)
    return message_class(f"inference.{method}Response").FromString(reply)


def tensor(name, data, datatype="FP32", **more):
    return {"name": name, "datatype": datatype, "shape": [len(data)], "data": data} | more


def pair(b=(10, 20), a=(1, 2), **more):
    return {"inputs": [tensor("a", a), tensor("b", b)], **more}


def answers(reply):
    assert reply.status == 200, reply.data
    return {output["name"]: output["data"] for output in reply.json()["outputs"]}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("serve")
    zoo = make_zoo(root / "zoo")
    # Two versions that no request tells apart, and that answer differently.
    x = np.array([-1, 4], "i4")
    for version, operator, y in [(2, "Abs", abs(x)), (10, "Neg", -x)]:
        nodes = [helper.make_node(operator, ["v"], ["w"])]
        save(zoo / f"twin/{version}", nodes, ({"v": x}, {"w": y}))
    build(zoo, root / "out", *BOTH, "--negative")
    return root / "out"


@pytest.fixture(scope="module")
def server(out):
    with serving(out, "--max-request-mib", 4) as running:
        yield running


def test_it_listens_on_loopback(server):
    assert server.http.startswith("http://127.0.0.1:")
    assert server.grpc.startswith("grpc://127.0.0.1:")


@pytest.mark.parametrize("model", [*ECHOES, "pair"])
def test_each_stored_request_gets_its_stored_response_or_a_refusal(server, out, model):
    manifest = json.loads((out / model / "manifest.json").read_text())
    for case, record in manifest["cases"].items():
        for sent in record["exchanges"]:
            body = (out / model / case / sent["request"]).read_bytes()
            expected = sent["response"] and (out / model / case / sent["response"]).read_bytes()
            if sent["http_path"]:
                reply = http(server, sent["http_path"], body, sent["headers"])
                assert reply.status == (200 if expected else 400), sent
                assert reply.data == expected if expected else b"[invalid-request]" in reply.data
            if sent["grpc_method"] and expected:
                assert call(server, sent["grpc_method"], body) == expected
            elif sent["grpc_method"]:
                with pytest.raises(grpc.RpcError) as refused:
                    call(server, sent["grpc_method"], body, fixturegen_model=model)
                assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_it_matches_tensors_not_bytes(server):
    asked = pair((30, 40.0), (3, 4), id="7", outputs=[{"name": "gap"}])
    reply = http(server, "/v2/models/pair/infer", asked)
    assert (answers(reply), reply.json()["id"]) == ({"gap": [27, 36]}, "7")
    nested = tensor("x", ECHOES["float32"].tolist(), shape=[2, 3])
    assert answers(http(server, "/v2/models/float32/infer", {"inputs": [nested]}))
    typed = {"name": "x", "datatype": "INT8", "shape": [3]}
    typed["contents"] = {"int_contents": [-128, 1, 127]}
    reply = inference(server, "ModelInfer", model_name="int8", inputs=[typed])
    assert reply.raw_output_contents == [b"\x80\x01\x7f"]


def test_outputs_come_as_json_or_bytes_as_asked(server):
    outputs = [{"name": "sum", "parameters": {"binary_data": False}}, {"name": "gap"}]
    asked = pair(outputs=outputs, parameters={"binary_data_output": True})
    reply = http(server, "/v2/models/pair/infer", asked)
    length = int(reply.headers["Inference-Header-Content-Length"])
    assert json.loads(reply.data[:length])["outputs"][0]["data"] == [11, 22]
    assert reply.data[length:] == np.array([9, 18], "f4").tobytes()


def test_an_unknown_request_names_the_nearest_fixture(server):
    reply = http(server, "/v2/models/pair/infer", pair((30, 41), (3, 4)))
    assert reply.status == 400
    assert 'nearest is pair/test_data_set_1: 1 of 2 values of "b" differ' in reply.json()["error"]


def one(*arguments, **more):
    return {"inputs": [tensor("x", *arguments, **more)]}


@pytest.mark.parametrize(
    ("model", "body", "status", "said"),
    [
        ("piar", pair(), 404, 'Did you mean "pair"'),
        ("pair/versions/3", pair(), 404, 'no version "3"'),
        ("pair", b"{", 400, "not JSON"),
        ("pair", b"[" * 100_000, 400, "not JSON"),
        ("pair", b'{"inputs": 1}', 400, "$.inputs"),
        ("pair", pair((10, None)), 400, "holds null"),
        ("pair", pair((10, 1e39)), 400, "do not fit float32"),
        ("pair", {"inputs": pair()["inputs"] * 2}, 400, "twice"),
        (
            "pair",
            pair(outputs=[{"name": "sum", "parameters": {"classification": 1}}]),
            400,
            "lacks",
        ),
        ("int8", one([128, 1, 127], "INT8"), 400, "do not fit int8"),
        ("int8", one([-128, 1.5, 127], "INT8"), 400, "holds 1.5"),
        ("int8", one([1], "INT9"), 400, '"INT9" is none of'),
        ("int8", one([1], "INT8", shape=[2**40]), 400, "needs 1099511627776 values"),
        ("int8", one([1], "INT8", shape=[-1]), 400, "impossible"),
        ("float32", one([[1, 2], [3, 4], [5, 6]], shape=[2, 3]), 400, "not nested"),
        ("float64", one([0.1, 0.0, 5e-324, 1.7976931348623157e308], "FP64"), 400, "sign of a zero"),
        ("float16", one([0.1, 65504], "FP16"), 400, "[no-json-form]"),
        ("nan", one([np.nan, -np.inf, 1]), 400, "[no-json-form]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_reason(server, model, body, status, said):
    reply = http(server, f"/v2/models/{model}/infer", body)
    assert reply.status == status and said in reply.json()["error"]


def test_an_id_that_cannot_be_repeated_is_the_clients_fault(server):
    reply = http(server, "/v2/models/pair/infer", pair(id="\ud800"))
    assert reply.status == 400 and "its id" in reply.json()["error"]


def test_bytes_must_add_up(server, out):
    body = (out / "string" / CASE / "v2/request.bin").read_bytes()
    length = body.index(b"]}\0") + 2
    for data, header, said in [
        (body + b"!", length, "belong to no tensor"),
        (body[:-1], length, "bytes are left"),
        (body[:length] + b"\xff" + body[length + 1 :], length, "cut off"),
        (body, 10**6, "Inference-Header-Content-Length"),
    ]:
        headers = {"Inference-Header-Content-Length": str(header)}
        assert said in http(server, "/v2/models/string/infer", data, headers).json()["error"]


@pytest.mark.parametrize(
    ("contents", "raw", "said"),
    [
        ({"int_contents": [-128, 1, 383]}, [], "do not fit"),
        ({"fp32_contents": [1, 2, 3]}, [], "has values in fp32_contents"),
        ({"int_contents": [1, 2, 3]}, [b"abc"], "both raw and typed"),
        ({}, [b"abc", b"abc"], "raw contents for 2"),
    ],
)
def test_bad_grpc_contents_are_refused(server, contents, raw, said):
    inputs = [{"name": "x", "datatype": "INT8", "shape": [3], "contents": contents}]
    with pytest.raises(grpc.RpcError, match=said):
        inference(server, "ModelInfer", model_name="int8", inputs=inputs, raw_input_contents=raw)


def test_health_and_metadata(server):
    assert http(server, "/").data == b"Healthy"
    for path in (
        "health/live",
        "health/ready",
        "models/pair/ready",
        "models/pair/versions/1/ready",
    ):
        assert http(server, f"/v2/{path}").status == 200
    assert http(server, "/v2/models/absent/ready").status == 404
    assert http(server, "/v3").json()["error_code"] == 404
    assert http(server, "/v2").json()["extensions"] == ["binary_tensor_data"]
    inputs = http(server, "/v2/models/pair").json()["inputs"]
    assert inputs == [{"name": name, "datatype": "FP32", "shape": [-1]} for name in "ba"]
    assert inference(server, "ServerLive").live and inference(server, "ServerReady").ready
    assert inference(server, "ModelReady", name="pair").ready
    assert not inference(server, "ModelReady", name="absent").ready
    assert inference(server, "ModelMetadata", name="twin").versions == ["2", "10"]


def test_the_newest_version_is_the_default(server):
    asked = {"inputs": [tensor("v", [-1, 4], "INT32")]}
    assert answers(http(server, "/v2/models/twin/infer", asked)) == {"w": [1, -4]}
    assert answers(http(server, "/v2/models/twin/versions/2/infer", asked)) == {"w": [1, 4]}


def test_it_never_guesses_between_models(server, out):
    case = out / "twin/2" / CASE
    request = (case / "request.pb").read_bytes()
    with pytest.raises(grpc.RpcError, match="ambiguous-model"):
        call(server, PREDICT, request)
    reply = call(server, PREDICT, request, fixturegen_model="twin/2")
    assert reply == (case / "response.pb").read_bytes()


def test_ort_headers(server, out):
    request = (out / "pair" / CASE / "request.json").read_bytes()
    reply = http(server, "/score", request, JSON | {"x-ms-client-request-id": "mine"})
    assert reply.data == (out / "pair" / CASE / "response.pb").read_bytes()
    assert reply.headers["x-ms-client-request-id"] == "mine" and reply.headers["x-ms-request-id"]
    refused = http(server, "/score", request, {"Content-Type": "text/plain"}).json()
    assert refused["error_code"] == 400 and "text/plain" in refused["error_message"]


def test_the_size_limit_holds_however_a_request_comes(server):
    big = bytes(4 * 2**20 + 1)
    zipped = {"Content-Encoding": "gzip"}
    for body, headers in [(big, {}), (iter([big]), {}), (gzip.compress(big), zipped)]:
        reply = http(server, "/v2/models/pair/infer", body, headers)
        assert reply.status == 413 and "--max-request-mib" in reply.json()["error"]
    with pytest.raises(grpc.RpcError) as refused:
        call(server, PREDICT, big)
    assert refused.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_taken_port_is_exit_3(server, out, transport):
    port = getattr(server, transport).rpartition(":")[2]
    run = fixturegen("serve", out, f"--{transport}", port, "--only", "pair", expect=3, timeout=60)
    assert "[cannot-listen]" in run.stderr and not run.stdout


def test_it_does_not_start_on_a_wrong_tree(out, tmp_path):
    def said(*flags, expect):
        return fixturegen("serve", tmp_path, "--http", 0, *flags, expect=expect, timeout=60).stderr

    assert "[no-fixtures]" in said(expect=1)
    shutil.copytree(out / "pair", tmp_path / "one")
    assert "[model-not-in-zoo]" in said("--zoo", out.parent / "zoo/bool", expect=2)
    shutil.copytree(out / "pair", tmp_path / "two")
    assert "[name-clash]" in said(expect=2)
    (tmp_path / "one" / CASE / "response.pb").write_bytes(b"")
    assert "[altered]" in said(expect=1)


def test_one_format_serves_both_protocols_and_v_logs_requests(tmp_path):
    echo(tmp_path / "zoo/m", np.array([1.5], "f4"))
    build(tmp_path / "zoo", tmp_path / "out")
    with serving(tmp_path / "out", "-v") as running:
        assert answers(http(running, "/v2/models/m/infer", one([1.5]))) == {"y": [1.5]}
    assert "POST '/v2/models/m/infer' 200" in running.stderr
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", running.http.rpartition(":")[2]))


def test_with_a_zoo_it_runs_the_models_and_outlives_their_failures(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    echo(zoo / "scalar", ECHOES["scalar"])
    echo(tmp_path / "packed", ECHOES["string"])
    with tarfile.open(zoo / "packed.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "packed", "packed")
    six, two, three = np.array([[6], [2], [3]], "i4")
    nodes = [helper.make_node("Div", ["a", "b"], ["q"])]
    save(
        zoo / "div", nodes, ({"a": six, "b": two}, {"q": three}), shapes={n: [None] for n in "abq"}
    )
    build(zoo, out, *BOTH, "--negative", "--scalars-as-1d")
    with serving(out, "--zoo", zoo) as running:

        def divide(a, b):
            inputs = [tensor("a", a, "INT32"), tensor("b", b, "INT32")]
            return http(running, "/v2/models/div/infer", {"inputs": inputs})

        assert "[run-failed]" in divide([1, 2], [1, 2, 3]).json()["error"]
        divide([-(2**31)], [-1])  # kills ONNX Runtime on x86
        assert answers(divide([100, 81], [5, 9])) == {"q": [20, 9]}
        assert set(reported("replay", out, running.http).counts) == {"passed"}


def test_an_endless_model_holds_up_no_other_and_a_changed_one_is_named(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    body = "body = g (int64 i, bool go, float[1] v) => (bool on, float[1] w)"
    body += "{ on = Identity(go) w = Neg(v) }"
    text = f"(int64 n, bool c, float[1] x) => (float[1] y) {{ y = Loop<{body}>(n, c, x) }}"
    triton_zoo.save(zoo / "endless/model.onnx", text)
    for name in ("changed", "later", "same"):
        triton_zoo.scale(zoo / name / "model.onnx", "1")
    build(zoo, out)
    triton_zoo.scale(zoo / "changed/model.onnx", "1", gain=3)
    n, c = tensor("n", [2**62], "INT64", shape=[]), tensor("c", [True], "BOOL", shape=[])
    endless = json.dumps({"inputs": [n, c, x := tensor("x", [1])]})
    with serving(out, "--zoo", zoo, "--only=*", "--only=typo") as running:
        triton_zoo.scale(zoo / "later/model.onnx", "1", gain=4)
        waiting = [HTTPConnection(running.http.removeprefix("http://")) for _ in range(8)]
        for connection in waiting:
            connection.request("POST", "/v2/models/endless/infer", endless)
        for name, y in {"same": 2, "changed": 3, "later": 4}.items():
            assert answers(http(running, f"/v2/models/{name}/infer", {"inputs": [x]})) == {"y": [y]}
        assert not select.select([connection.sock for connection in waiting], [], [], 0)[0]
    for connection in waiting:
        connection.close()
    assert re.findall(r"has changed since (\w+) was built", running.stderr) == ["changed", "later"]
    assert '--only "typo" matches nothing' in running.stderr


def test_rows_that_no_fixture_holds_are_no_limit_of_the_server(tmp_path):
    data_zoo.identity(tmp_path / "zoo/net", "float[N, 3]")
    build(tmp_path / "zoo", tmp_path / "out", defaults=True)
    with serving(tmp_path / "out") as running:
        for url in (running.http, running.grpc):
            assert "refuses" not in fixturegen("replay", tmp_path / "out", url).said
