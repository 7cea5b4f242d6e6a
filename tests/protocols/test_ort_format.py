"""Our hand-written wire code against stock protobuf."""

import contextlib
import io
import itertools
import json

import numpy as np
import onnx
import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from fixturegen.core.errors import Fault
from fixturegen.model.graph import load_graph
from fixturegen.protocols import ort_messages, protocol_named
from fixturegen.tensors import wire
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.tensorproto import parse_tensor
from tests.support import zoos
from tests.support.cli import build
from tests.support.decode import Request, Response, read_case, require_identical

NUMERIC = sorted(set(TensorProto.DataType.values()) - {TensorProto.UNDEFINED, TensorProto.STRING})


def sample(code, shape):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 2 + (code == 24)
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(code))


def test_every_element_type_in_raw_and_typed_form(tmp_path):
    fixtures = {}
    for code in NUMERIC:
        tensors = {f"x{rank}": sample(code, shape) for rank, shape in enumerate([(), (5,), (0, 2)])}
        nodes = [node("Identity", [name], [f"{name}_out"]) for name in tensors]
        outputs = {f"{name}_out": array for name, array in tensors.items()}
        model = zoos.recorded(tmp_path / "zoo", nodes, tensors, outputs, name=str(code), opset=25)
        model.record(tensors, outputs, "typed", zoos.typed_proto)
        fixtures |= model.fixtures
    run = build(tmp_path / "zoo", tmp_path / "out")
    assert all(result["verified_by"] for result in run.results.values())
    for key, expected in fixtures.items():
        for got, want in zip(read_case(tmp_path / "out" / key), expected, strict=True):
            require_identical(got, want)


def as_json(proto):
    return json.loads(json_format.MessageToJson(proto, use_integers_for_enums=True))


@pytest.mark.parametrize(("flags", "count"), [([], 300_001), (["--no-verify"], 3_000_001)])
def test_single_tensor_models_get_the_bytes_of_stock_protobuf(tmp_path, flags, count):
    folder = zoos.large(tmp_path / "zoo", count=count).folder / zoos.FIRST_SET
    x, y = (onnx.load_tensor(folder / name) for name in ("input_0.pb", "output_0.pb"))
    x.ClearField("name")
    y.doc_string, y.data_location = "für später", TensorProto.DEFAULT
    onnx.save_tensor(x, folder / "input_0.pb")
    onnx.save_tensor(y, folder / "output_0.pb")
    build(tmp_path / "zoo", tmp_path / "out", *flags)
    request, response = Request(output_filter=["scores"]), Response()
    request.inputs["pixels"].ParseFromString(x.SerializeToString())
    response.outputs["scores"].ParseFromString(y.SerializeToString())
    case = tmp_path / "out/opset17/large" / zoos.FIRST_SET
    assert {path.name: path.read_bytes() for path in case.iterdir()} == {
        "request.pb": request.SerializeToString(),
        "response.pb": response.SerializeToString(),
        "request.json": json.dumps(
            {"inputs": {"pixels": as_json(x)}, "outputFilter": ["scores"]}
        ).encode(),
        "response.json": json.dumps({"outputs": {"scores": as_json(y)}}).encode(),
    }


@st.composite
def raw_protos(draw):
    code = draw(st.sampled_from(NUMERIC))
    proto = numpy_helper.from_array(sample(code, draw(st.lists(st.integers(0, 5), max_size=3))))
    if to_array(parse_tensor(proto.SerializeToString())).itemsize > 1:
        size = len(proto.raw_data)
        proto.raw_data = draw(st.binary(min_size=size, max_size=size))
    for field in ("name", "doc_string"):
        if draw(st.booleans()):
            setattr(proto, field, draw(st.text()))
    return proto


string_protos = st.lists(st.binary()).map(
    lambda texts: TensorProto(dims=[len(texts)], data_type=TensorProto.STRING, string_data=texts)
)


@given(raw_protos() | string_protos, st.text(min_size=1))
def test_any_tensor_is_written_as_stock_protobuf_writes_it(proto, name):
    tensor = parse_tensor(proto.SerializeToString())
    stock = Response()
    stock.outputs[name].ParseFromString(proto.SerializeToString())
    assert b"".join(ort_messages.encode_response({name: tensor}, "pb")) == stock.SerializeToString()
    text = b"".join(ort_messages.encode_response({name: tensor}, "json"))
    assert text == json.dumps({"outputs": {name: as_json(proto)}}).encode()
    assert protocol_named("ort").decode_response(text, "json", {}) == {name: tensor}


@given(raw_protos())
def test_arrays_are_those_of_onnx_and_come_back_whole(proto):
    array = to_array(parse_tensor(proto.SerializeToString()))
    require_identical({"x": array}, {"x": numpy_helper.to_array(proto)})
    assert bytes(from_array(array).data) == proto.raw_data


def test_unusual_but_legal_encodings():
    signalling_nan = bytes.fromhex("0100807f")
    packed_dims, float32 = b"\x0a\x02\x01\x02", b"\x10\x01"
    unpacked = b"\x25" + signalling_nan + b"\x22\x04" + bytes(4)
    for data in (unpacked, b"\x4a\x01x\x4a\x08" + signalling_nan + bytes(4)):
        tensor = parse_tensor(data + float32 + packed_dims)
        assert (tensor.shape, tensor.data) == ((1, 2), signalling_nan + bytes(4))


@st.composite
def mutated(draw, original):
    data = bytearray(original)
    # Near either end, as a large payload fills the middle.
    places = st.integers(-min(len(data), 150), min(len(data), 150) - 1)
    for at, byte in draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        data[at] = byte
    return bytes(data[: draw(st.none() | places)])


@given(st.data(), raw_protos() | st.just(zoos.typed_proto("x", zoos.i64([1, -2, 300]))))
def test_a_mutated_tensor_is_refused_or_read_as_onnx_reads_it(data, proto):
    damaged = data.draw(mutated(proto.SerializeToString()))
    try:
        array = to_array(parse_tensor(damaged))
    except ValueError:
        return
    require_identical({"x": array}, {"x": numpy_helper.to_array(TensorProto.FromString(damaged))})


@given(st.lists(st.sampled_from([0, 1, 126, 127, 128, 1000, 1020, 1024, 20_000]), max_size=30))
def test_fields_are_found_wherever_they_lie(sizes):
    proto = TensorProto(dims=[2**62, *sizes], string_data=[bytes(size) for size in sizes])
    data = proto.SerializeToString()
    found, rest = wire.split(io.BytesIO(data), 0, len(data), {(6, wire.BYTES)})
    assert [data[field.start : field.end] for field in found] == proto.string_data
    assert rest == TensorProto(dims=proto.dims).SerializeToString()
    with pytest.raises(ValueError, match="cut off"):
        list(wire.fields(io.BytesIO(data[:-1]), 0, len(data) - 1))


@pytest.mark.parametrize("flags", [[], ["--no-verify"]])
def test_weights_in_constant_nodes_stay_on_disk_and_are_still_checked(tmp_path, flags):
    gain = np.arange(21_000, dtype=np.float32).reshape(7000, 3)
    weight = numpy_helper.from_array(gain, "weight")
    outputs = {"scores": zoos.X * gain, "gain": gain}

    def add(name):
        nodes = [node("Constant", [], ["gain"], value=weight), *zoos.SCALE]
        return zoos.recorded(tmp_path / "zoo", nodes, zoos.NEG_IN, outputs, name=name)

    model = add("whole")
    weight.raw_data = weight.raw_data[:-4]
    add("short")
    assert load_graph(str(model.folder / "model.onnx")).model.ByteSize() < 1000
    run = build(tmp_path / "zoo", tmp_path / "out", "--strict", *flags, expect=1)
    assert "needs 84000 bytes, but has 83996" in run.results["opset17/short"]["message"]
    ((key, expected),) = model.fixtures.items()
    for got, want in zip(read_case(tmp_path / "out" / key), expected, strict=True):
        require_identical(got, want)


def test_large_weights_in_typed_fields_are_counted_without_being_loaded(tmp_path):
    hollow = {}
    for code in [*NUMERIC, TensorProto.STRING]:
        text = code == TensorProto.STRING
        array = np.full(80_000, "a", object) if text else sample(code, (80_000,))
        weight = zoos.typed_proto("gain", array)
        for constant, promised in itertools.product([False, True], [79_992, 80_000, 80_008]):
            weight.dims[0] = promised
            nodes = [node("Constant", [], ["gain"], value=weight)] if constant else []
            name = f"{code}_{constant}_{promised}"
            model = zoos.recorded(
                tmp_path / "zoo",
                [*nodes, *zoos.NEG],
                zoos.NEG_IN,
                zoos.NEG_OUT,
                weights=[] if constant else [weight],
                name=name,
            )
            path = str(model.folder / "model.onnx")
            if promised > 80_000:
                with pytest.raises(Fault, match='weight "gain" needs'):
                    load_graph(path)
            else:
                hollow[name] = load_graph(path).hollow
    assert hollow == {name: {"gain"} if name.endswith("80000") else set() for name in hollow}


def test_a_large_typed_weight_that_is_short_fails_without_verification(tmp_path):
    gain = np.ones((30_000, 3), np.float32)
    weight = zoos.typed_proto("gain", gain)
    del weight.float_data[-3:]
    zoos.recorded(tmp_path / "zoo", zoos.SCALE, zoos.NEG_IN, {"scores": gain}, weights=[weight])
    run = build(tmp_path / "zoo", tmp_path / "out", "--no-verify", expect=1)
    assert [result["code"] for result in run.results.values()] == ["invalid-model"]


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    gain = np.ones((7000, 3), np.float32)
    weights, outputs = zoos.protos({"gain": gain}), {"scores": gain}
    zoo = tmp_path_factory.mktemp("zoo")
    model = zoos.recorded(zoo, zoos.SCALE, zoos.NEG_IN, outputs, weights=weights)
    return model.folder / "model.onnx"


@given(st.data())
def test_a_mutated_model_is_refused_or_read_as_onnx_reads_it(model_file, data):
    path = model_file.with_name("mutated.onnx")
    path.write_bytes(data.draw(mutated(model_file.read_bytes())))
    try:
        graph = load_graph(str(path))
    except Fault as fault:
        assert "mutated.onnx" in str(fault)
        return
    stock = onnx.ModelProto.FromString(path.read_bytes()).graph
    assert [port.name for port in graph.signature.outputs] == [v.name for v in stock.output]
    assert len(graph.model.graph.initializer) == len(stock.initializer)


@pytest.mark.parametrize("encoding", ["pb", "json"])
@given(data=st.data())
def test_a_mutated_request_is_refused_or_read_as_stock_protobuf_reads_it(encoding, data):
    original = b"".join(ort_messages.encode_request({"x": from_array(zoos.X)}, ["y"], encoding))
    damaged = data.draw(mutated(original))
    request = None
    with contextlib.suppress(ValueError):
        request = protocol_named("ort").decode_request(damaged, encoding, {})
    if request is None:
        assert damaged != original
        return
    stock = Request.FromString(damaged) if encoding == "pb" else Request()
    if encoding == "json":
        json_format.Parse(damaged, stock, ignore_unknown_fields=True)
    assert list(request.outputs) == stock.output_filter
    assert {n: t.shape for n, t in request.inputs.items()} == {
        n: tuple(t.dims) for n, t in stock.inputs.items()
    }
