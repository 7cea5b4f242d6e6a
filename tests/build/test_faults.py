"""Each kind of reported fault gives the right fixtures, or a message that names the cause."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from tests.support import zoos
from tests.support.cli import build, tree
from tests.support.decode import read_case, require_identical, require_reproducible, written_cases
from tests.support.fault_zoos import CASES, case, error, ok
from tests.support.zoos import FIRST_SET, NEG_IN, NEG_OUT, PAIR, PAIR_IN, PAIR_OUT, W, X, negate

INPUT = f"{FIRST_SET}/input_0.pb"
TENSOR = numpy_helper.from_array(X).SerializeToString()


def damaged(name, file, content, *mentions):
    def make(zoo):
        model = negate(zoo)
        model.write(
            file, content((model.folder / file).read_bytes()) if callable(content) else content
        )
        return error(file.rpartition("/")[2], *mentions)

    CASES[name] = make


def tensor(**fields):
    return TensorProto(**{"dims": [1, 3], "data_type": 1} | fields).SerializeToString()


def nested_model(depth):
    graph = b""
    for _ in range(depth):
        for tag in b"\x32\x2a\x0a":  # attribute.g, node.attribute, graph.node
            graph = bytes([tag, len(graph) & 0x7F | 0x80, len(graph) >> 7]) + graph
    return bytes([0x3A, len(graph) & 0x7F | 0x80, len(graph) >> 7]) + graph


OUTSIDE = zoos.external_proto("pixels", X, "../../secret.bin").SerializeToString()
damaged("model-empty", "model.onnx", b"", "empty-file")
damaged("model-cut", "model.onnx", lambda data: data[:-20], "invalid-model")
damaged("model-cut-at-a-field", "model.onnx", lambda data: data[:-6], "no opset")
damaged("model-is-html", "model.onnx", b"<!DOCTYPE html><html>404", "web page")
damaged("model-is-zip", "model.onnx", b"PK\x03\x04" + bytes(40), "zip")
damaged("model-is-tensor", "model.onnx", TENSOR, "invalid-model")
damaged("model-too-deep", "model.onnx", nested_model(500), "nested")
damaged("tensor-cut", INPUT, lambda data: data[:-3], "cut off")
damaged("tensor-cut-at-a-field", INPUT, tensor(), "needs 12 bytes")
damaged("tensor-lfs-crlf", INPUT, zoos.LFS_POINTER.replace("\n", "\r\n").encode(), "git lfs pull")
damaged("tensor-is-json", INPUT, b'{"dims": [1, 3]}', "JSON")
damaged("tensor-huge-dims", INPUT, tensor(dims=[2**20, 2**20], raw_data=bytes(12)), "needs")
damaged("tensor-negative-dims", INPUT, tensor(dims=[-1, -3], raw_data=bytes(12)), "impossible")
damaged("tensor-two-fields", INPUT, tensor(raw_data=bytes(12), float_data=[1, 2, 3]), "both")
damaged("tensor-wrong-field", INPUT, tensor(int64_data=[1, 2, 3]), "int64_data")
damaged("tensor-overflow", INPUT, tensor(data_type=3, int32_data=[1, 2, 300]), "do not fit")
damaged("tensor-data-outside", INPUT, OUTSIDE, "outside")
damaged("near-miss", f"{FIRST_SET}/input1.pb", TENSOR, "misnamed-file")
damaged("copy-litter", f"{FIRST_SET}/input_0 (1).pb", TENSOR, "misnamed-file")
damaged("number-gap", f"{FIRST_SET}/output_2.pb", TENSOR, "output_1.pb")
damaged("data-json-broken", "data.json", b'{"rtol": "x"}', "rtol")


@case
def letter_case_and_other_folders(zoo):
    model = zoos.bare_negate(zoo)
    model.record(NEG_IN, NEG_OUT, "Set A é")
    (model.folder / "Set A é/input_0.pb").rename(model.folder / "Set A é/Input_0.PB")
    (model.folder / "model.onnx").rename(model.folder / "Net.ONNX")
    model.write("docs/notes.txt", b"not data")
    return ok(model)


@case
def data_in_a_form_that_is_not_read(zoo):
    files = ["a/output.npz", "b/input_0.pb.gz", f"{FIRST_SET}/x.bin", "inputs.npz"]
    for number, file in enumerate(files):
        zoos.add_model(zoo, zoos.NEG, zoos.declare(NEG_IN), zoos.declare(NEG_OUT), name=str(number))
        zoos.Model(zoo / f"opset17/{number}").write(file, TENSOR)
    return error(*files)


@case
def by_key_and_by_position(zoo):
    folder = zoos.add_model(zoo, PAIR, zoos.declare(PAIR_IN), zoos.declare(PAIR_OUT)).folder
    (folder / FIRST_SET).mkdir()
    for name in ("lhs.npy", "input_0.npy"):
        np.save(folder / FIRST_SET / name, X)
    return error("lhs.npy", "by position")


@case
def sparse_constant_weights_missing(zoo):
    values = zoos.external_proto("values", X[0], "sparse.bin")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(zoos.i64([0, 1, 2])), [1, 3])
    zoos.recorded(zoo, [node("Constant", [], ["y"], sparse_value=sparse)], {}, {"y": X})
    return error("sparse.bin", "missing-external-data")


@case
def initializer_overridden(zoo):
    inputs = {"gain": X, "pixels": X}
    weights = zoos.protos({"gain": W})
    return ok(zoos.recorded(zoo, zoos.SCALE, inputs, {"scores": X * X}, weights=weights))


@case
def one_output_unrecorded(zoo):
    model = zoos.recorded(zoo, PAIR, PAIR_IN, PAIR_OUT)
    model.remove("output_1")
    return ok(model, mentions=["total", "computed"])


@case
def tensor_with_external_data(zoo):
    model = negate(zoo)
    model.put("input_0", zoos.external_proto("pixels", X, "pixels.bin"))
    model.write(f"{FIRST_SET}/pixels.bin", X.tobytes())
    return ok(model)


@case
def weights_short(zoo):
    zoos.weighted(zoo).write("weights/gain.bin", bytes(8))
    return error("gain.bin", "cut off")


@case
def empty_tensor(zoo):
    nothing = np.zeros((0, 3), np.float32)
    return ok(zoos.recorded(zoo, zoos.NEG, {"pixels": nothing}, {"scores": nothing}))


@case
def corrupt_behind_custom_operator(zoo):
    zoos.recorded(zoo, [node("Flip", ["nowhere"], ["scores"], domain="x.y")], NEG_IN, NEG_OUT)
    return error("nowhere")


@case
def only_the_reference_runs_it(zoo):
    inputs, outputs = {"a": np.int16([2]), "b": np.int16([3])}, {"y": np.int16([3])}
    nodes = [node("Identity", ["a"], ["unused"]), node("Relu", ["b"], ["y"])]
    return ok(zoos.recorded(zoo, nodes, inputs, outputs), mentions=["reference evaluator"])


@case
def large_integers_differ_by_one(zoo):
    inputs, outputs = {"a": zoos.i64([2**60])}, {"b": zoos.i64([2**60 + 1])}
    zoos.recorded(zoo, [node("Identity", ["a"], ["b"])], inputs, outputs)
    return error(str(2**60 + 1))


@case
def data_json_widens(zoo):
    model = zoos.recorded(zoo, zoos.NEG, NEG_IN, {"scores": -X * np.float32(1.05)})
    model.write("data.json", b"\xef\xbb\xbf" + json.dumps({"rtol": 0.1}).encode())
    return ok(model)


@case
def optional_input(zoo):
    inner = helper.make_tensor_type_proto(TensorProto.FLOAT, [1, 3])
    inputs = [helper.make_value_info("maybe", helper.make_optional_type_proto(inner))]
    nodes = [node("OptionalGetElement", ["maybe"], ["scores"])]
    zoos.add_model(zoo, nodes, inputs, zoos.declare(NEG_OUT))
    return error("maybe", "optional")


@case
def symlink_loop(zoo):
    model = negate(zoo)
    (zoo / "opset17/back").symlink_to("..")
    return {**error("symlink loop"), "fixtures": model.fixtures}


@case
def folders_too_deep(zoo):
    zoo.joinpath(*"d" * 70).mkdir(parents=True)
    return error("too-deep")


@case
def tensor_over_two_gib(zoo):
    with open(negate(zoo).folder / INPUT, "r+b") as file:
        file.truncate(2**31)
    return error("2 GiB")


@case
def request_over_two_gib(zoo):
    halves = {name: np.broadcast_to(np.float32(0), [2**28]) for name in PAIR_IN}
    model = zoos.add_model(
        zoo, PAIR[:1], zoos.declare(halves), zoos.declare({"spread": halves["lhs"]})
    )
    for stem in ("input_0", "input_1", "output_0"):
        proto = zoos.external_proto("", X, "zeros.bin")
        proto.dims[:] = [2**28]
        model.put(stem, proto)
    with open(model.folder / FIRST_SET / "zeros.bin", "wb") as file:
        file.truncate(2**30)
    return error("request would have", "2 GiB")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    zoo, out = tmp_path_factory.mktemp("zoo"), tmp_path_factory.mktemp("out")
    expected = {name: make(zoo / name) for name, make in CASES.items()}
    before = {path: path.lstat().st_mtime_ns for path in zoo.rglob("*")}
    # The caps show that every refusal is cheap.
    run = build(zoo, out, "--max-memory", 800, "--timeout", 120, expect=1)
    assert {path: path.lstat().st_mtime_ns for path in zoo.rglob("*")} == before
    return zoo, out, run, expected


@pytest.mark.parametrize("name", CASES)
def test_fault(built, name):
    zoo, out, run, expected = built
    want = expected[name]
    results = [result for key, result in run.results.items() if key.split("/")[0] == name]
    said = json.dumps(results).replace(name, "").lower()
    assert all(result["status"] == "built" for result in results) == (want["outcome"] == "ok"), said
    assert [word for word in want["mentions"] if word.lower() not in said] == [], said
    assert written_cases(out / name) == set(want["fixtures"])
    for key, tensors in want["fixtures"].items():
        if tensors is None:
            require_reproducible((zoo / name / key).parent / "model.onnx", out / name / key)
        else:
            for got, wanted in zip(read_case(out / name / key), tensors, strict=True):
                require_identical(got, wanted)


def test_the_report_names_who_verified(built):
    results = built[2].results
    names = ("baseline", "only-the-reference-runs-it", "custom-operator")
    found = [results[f"{name}/opset17/net/{FIRST_SET}"]["verified_by"] for name in names]
    assert found == ["onnxruntime", "reference", None]
    assert results["sequence-input/opset17/net"]["status"] == "unsupported"


def test_a_random_output_is_marked(built):
    manifest = json.loads((built[1] / "random-output/opset17/net/manifest.json").read_text())
    assert manifest["cases"][FIRST_SET]["tolerance"]["noise"]["compare"] == "shape"


def test_no_verify_runs_nothing_but_still_checks_types_and_the_graph(tmp_path):
    zoo = tmp_path / "zoo"
    for name in ("output-values-stale", "input-dtype-wrong", "raw-data-short", "weights-short"):
        CASES[name](zoo / name)
    zoos.endless(zoo)
    mixed = {"a": X, "b": zoos.i64([1])}
    zoos.recorded(zoo, [node("Add", ["a", "b"], ["scores"])], mixed, NEG_OUT, name="mixed")
    run = build(zoo, tmp_path / "out", "--no-verify", expect=1)
    assert {key.rsplit("/opset17")[0]: r["code"] for key, r in run.results.items()} == {
        "input-dtype-wrong": "type-mismatch",
        f"opset17/hang/{FIRST_SET}": None,
        f"opset17/mixed/{FIRST_SET}": "invalid-model",
        "output-values-stale": None,
        "raw-data-short": "invalid-tensor",
        "weights-short": "short-external-data",
    }


def test_strict_refuses_warnings_and_unsupported_models(tmp_path):
    for name in ("names-stale", "sequence-input", "names-missing"):
        CASES[name](tmp_path / "zoo" / name)
    assert build(tmp_path / "zoo", tmp_path / "out").counts == {"built": 2, "unsupported": 1}
    run = build(tmp_path / "zoo", tmp_path / "out", "--strict", expect=1)
    assert run.counts == {"unchanged": 1, "failed": 2}
    assert len(written_cases(tmp_path / "out")) == 2
    build(tmp_path / "zoo", tmp_path / "new", "--strict", expect=1)
    assert written_cases(tmp_path / "new") == {f"names-missing/opset17/net/{FIRST_SET}"}


def test_bad_paths_are_refused_and_nothing_is_lost(tmp_path):
    zoo, out, empty = tmp_path / "zoo", tmp_path / "out", tmp_path / "empty"
    negate(zoo)
    empty.mkdir()
    (tmp_path / "link").symlink_to(zoo)
    build(zoo, out)
    before = tree(tmp_path)
    assert "does not exist" in build(tmp_path / "typo", out, expect=2).stderr
    assert "no .onnx model" in build(empty, out, expect=1).stderr
    assert "OUT lies inside ZOO" in build(zoo, tmp_path / "link/out", expect=2).stderr
    assert "ZOO lies inside OUT" in build(zoo, tmp_path, expect=2).stderr
    assert "matches nothing" in build(zoo, out, "--only", "opset17", expect=1).stderr
    assert tree(tmp_path) == before
