"""The files of --format v2 and --negative, read with stock protobuf, json and ONNX Runtime."""

import json
import struct

import numpy as np
import onnxruntime
import pytest
from google.protobuf import json_format
from onnx import TensorProto, helper, numpy_helper

from fixturegen.tensors.messages import message_class
from tests.support.cli import build
from tests.support.wire_zoo import BINARY_ONLY, ECHOES, INTEGERS, PORTABLE, echo, make_zoo, save

CASE = "test_data_set_0"
FAULTS = {"missing-input", "wrong-type", "wrong-shape", "short-data", "unknown-output"}
DATATYPES = {name: name.upper() for name in [*INTEGERS, "bool"]} | {
    "float16": "FP16",
    "bfloat16": "BF16",
    "float32": "FP32",
    "float64": "FP64",
    "object": "BYTES",
}
SIDES = [("request", "inputs", "x"), ("response", "outputs", "y")]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("v2")
    zoo = make_zoo(root / "zoo")
    echo(zoo / "complex", np.array([1 + 2j], "c8"))
    echo(zoo / "any_shape", np.ones(2, "f4"), shapes={"x": None})
    echo(zoo / "latin1", np.array([b"caf\xe9"], object))
    one = np.ones(1, "f4")
    constant = helper.make_node("Constant", [], ["no_such_output"], value_floats=[1.0])
    save(zoo / "constant", [constant], ({}, {"no_such_output": one}))
    flags = ["--format", "v2", "--format", "ort", "--negative", "--no-verify"]
    return root, build(zoo, root / "out", *flags)


def folder(built, model):
    return built[0] / "out" / model / CASE


def exchanges(built, model):
    manifest = json.loads((built[0] / "out" / model / "manifest.json").read_text())
    return {sent["request"]: sent for sent in manifest["cases"][CASE]["exchanges"]}


def raw(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join(struct.pack("<I", len(text.encode())) + text.encode() for text in array.flat)


def described(name, array):
    return {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": list(array.shape)}


@pytest.mark.parametrize("model", ECHOES)
def test_pb_is_what_protobuf_writes(built, model):
    array = ECHOES[model]
    request = message_class("inference.ModelInferRequest")(
        model_name=model,
        inputs=[described("x", array)],
        outputs=[{"name": "y"}],
        raw_input_contents=[raw(array)],
    )
    response = message_class("inference.ModelInferResponse")(
        model_name=model, outputs=[described("y", array)], raw_output_contents=[raw(array)]
    )
    assert (folder(built, model) / "v2/request.pb").read_bytes() == request.SerializeToString()
    assert (folder(built, model) / "v2/response.pb").read_bytes() == response.SerializeToString()


@pytest.mark.parametrize("model", PORTABLE)
def test_json_keeps_every_bit(built, model):
    array = PORTABLE[model]
    for file, key, name in SIDES:
        [tensor] = json.loads((folder(built, model) / f"v2/{file}.json").read_bytes())[key]
        assert raw(np.array(tensor.pop("data"), array.dtype)) == raw(array)
        assert tensor == described(name, array)


@pytest.mark.parametrize("model", ECHOES)
def test_bin_is_json_and_then_bytes(built, model):
    array, sent = ECHOES[model], exchanges(built, model)["v2/request.bin"]
    assert sent["http_path"] == f"/v2/models/{model}/infer"
    for (file, key, name), headers in zip(SIDES, ("headers", "response_headers"), strict=True):
        data = (folder(built, model) / f"v2/{file}.bin").read_bytes()
        length = int(sent[headers]["Inference-Header-Content-Length"])
        size = {"parameters": {"binary_data_size": len(raw(array))}}
        assert json.loads(data[:length])[key] == [described(name, array) | size]
        assert data[length:] == raw(array)


def test_json_bytes_are_frozen(built):
    assert (folder(built, "float64") / "v2/request.json").read_text() == (
        '{"outputs":[{"name":"y"}],"inputs":[{"name":"x","shape":[4],"datatype":"FP64",'
        '"data":[0.1,-0.0,5e-324,1.7976931348623157e308]}]}'
    )


def test_tensors_keep_graph_order(built):
    request = json.loads((folder(built, "pair") / "v2/request.json").read_bytes())
    assert [(t["name"], t["data"]) for t in request["inputs"]] == [("b", [10, 20]), ("a", [1, 2])]
    assert request["outputs"] == [{"name": "sum"}, {"name": "gap"}]


@pytest.mark.parametrize("model", [*BINARY_ONLY, "latin1"])
def test_what_json_cannot_carry_is_reported_and_not_written(built, model):
    assert not list((folder(built, model) / "v2").rglob("*.json"))
    assert 'no .json files, as input "x"' in str(built[1].results[f"{model}/{CASE}"]["warnings"])


def test_a_type_without_a_datatype_is_reported(built):
    assert "no datatype for complex64" in built[1].said
    assert not (folder(built, "complex") / "v2").exists()


def test_scalars_as_1d_changes_only_v2(tmp_path):
    echo(tmp_path / "zoo/m", ECHOES["scalar"])
    build(tmp_path / "zoo", tmp_path / "out", "--format=v2", "--format=ort", "--scalars-as-1d")
    case = tmp_path / "out/m" / CASE
    for file, key, name in SIDES:
        assert json.loads((case / f"v2/{file}.json").read_bytes())[key][0]["shape"] == [1]
        assert "dims" not in json.loads((case / f"{file}.json").read_bytes())[key][name]


@pytest.mark.parametrize(
    ("model", "impossible"),
    [
        ("pair", set()),
        ("string", set()),
        ("scalar", {"wrong-shape"}),
        ("any_shape", {"wrong-shape"}),
        ("empty", {"short-data"}),
        ("constant", FAULTS - {"unknown-output"}),
    ],
)
def test_only_faults_that_the_signature_rules_out_are_made(built, model, impossible):
    negative = {name: sent for name, sent in exchanges(built, model).items() if sent["negative"]}
    places = ["negative/{}.pb", "negative/{}.json"]
    places += [f"v2/negative/{{}}.{encoding}" for encoding in ("pb", "json", "bin")]
    assert set(negative) == {p.format(fault) for p in places for fault in FAULTS - impossible}
    assert all(sent["response"] is None for sent in negative.values())


@pytest.mark.parametrize("model", ["pair", "string", "int64", "bool", "streamed", "constant"])
def test_onnx_runtime_refuses_each_negative_request_for_its_own_fault(built, model):
    session = onnxruntime.InferenceSession(built[0] / "zoo" / model / "model.onnx")
    predict_request = message_class("onnxruntime.server.PredictRequest")
    causes = {
        "missing-input": "missing",
        "wrong-type": "Unexpected input data type",
        "wrong-shape": "Invalid rank",
        "short-data": "reshape|size",
        "unknown-output": "Invalid output name",
    }

    def run(path):
        request = predict_request.FromString(path.read_bytes())
        as_json = path.with_suffix(".json").read_text()
        assert json_format.Parse(as_json, predict_request()) == request
        feeds = {
            name: numpy_helper.to_array(TensorProto.FromString(tensor.SerializeToString()))
            for name, tensor in request.inputs.items()
        }
        session.run(list(request.output_filter), feeds)

    run(folder(built, model) / "request.pb")
    files = list(folder(built, model).glob("negative/*.pb"))
    assert files
    for path in files:
        with pytest.raises(Exception, match=causes[path.stem]):
            run(path)
