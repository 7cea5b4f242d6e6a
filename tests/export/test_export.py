"""`fixturegen export`. tests/slow/test_real_servers.py gives its files to the real tools."""

import base64
import json
import shutil
import tarfile

import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.support.cli import ROOT, build, reported, tree
from tests.support.export_zoo import ECHOES, ODD_NAME, echo, make_zoo

ONE = np.ones(1, np.float32)
WORDS = b"".join(len(w.encode()).to_bytes(4, "little") + w.encode() for w in ECHOES["strings"].flat)


def export(*arguments, **options):
    return reported("export", *arguments, **options)


def codes(run):
    return {name: result["code"] for name, result in run.results.items() if result["code"]}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    zoo = make_zoo(root / "zoo")
    echo(zoo / "versioned/1", ONE)
    echo(zoo / "versioned/10", ONE * 2)
    echo(root / "packed", ONE)
    with tarfile.open(zoo / "packed.tar.gz", "w:gz") as archive:
        archive.add(root / "packed", "packed")
    build(zoo, root / "out", "--format", "v2", "--copy-model")
    return root


@pytest.fixture
def own(built, tmp_path):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    return tmp_path


def test_triton_repository(built, tmp_path):
    run = export("triton", built / "out", tmp_path / "a", "--zoo", built / "zoo")
    assert run.counts == {"built": 13}
    assert [name for name, result in run.results.items() if result["warnings"]] == ["scalar"]
    files = tree(tmp_path / "a")
    for name in ("model.onnx", "weights.bin"):
        assert files[f"weighted/1/{name}"] == (built / "zoo/weighted" / name).read_bytes()
    assert files["packed/1/model.onnx"] == (built / "packed/model.onnx").read_bytes()
    assert files["int64/warmup/0_0.bin"] == ECHOES["int64"].tobytes()
    assert files["strings/warmup/0_0.bin"] == WORDS
    assert files["weighted/config.pbtxt"].decode().splitlines()[:7] == [
        'name: "weighted"',
        'backend: "onnxruntime"',
        "max_batch_size: 0",
        'input { name: "x" data_type: TYPE_FP32 dims: [-1, 3] }',
        'input { name: "bias" data_type: TYPE_FP32 dims: [1] optional: true }',
        'output { name: "sum" data_type: TYPE_FP32 dims: [-1, 400] }',
        'output { name: "product" data_type: TYPE_FP32 dims: [-1, 400] }',
    ]
    assert b"versions: [1, 10]" in files["versioned/config.pbtxt"]
    assert files["versioned/warmup/0_0.bin"] == (ONE * 2).tobytes()
    assert "versioned/10/model.onnx" in files

    export("triton", built / "out", tmp_path / "from copies")
    assert tree(tmp_path / "from copies") == files


def test_exporting_again_updates_its_own_files_and_keeps_the_users(own):
    arguments = "triton", own / "out", (dest := own / "dest"), "--zoo", own / "zoo"
    export(*arguments)
    (dest / "weighted/notes.txt").write_text("mine")
    (dest / "bool/config.pbtxt").write_text("tuned")
    (dest / "bool/warmup/0_0.bin").unlink()
    shutil.rmtree(own / "zoo/weighted/test_data_set_1")
    build(own / "zoo", own / "out", "--format", "v2", "--copy-model")
    run = export(*arguments, expect=1)
    assert codes(run) == {"bool": "export-conflict"}
    assert run.counts == {"failed": 1, "built": 1, "unchanged": 11}
    assert (dest / "bool/config.pbtxt").read_text() == "tuned"
    assert not (dest / "bool/warmup/0_0.bin").exists()
    assert (dest / "weighted/notes.txt").exists()
    assert list(tree(dest / "weighted/warmup")) == ["0_0.bin"]
    assert "bias" not in (dest / "weighted/config.pbtxt").read_text()


def test_exporting_into_the_zoo_never_removes_its_models(own):
    zoo = own / "zoo"
    before = tree(zoo / "versioned")
    for only in ("versioned/*", "versioned/10"):
        export("triton", own / "out", zoo, "--zoo", zoo, "--only", only)
    assert before.items() <= tree(zoo / "versioned").items()


def test_a_file_in_place_of_a_folder_fails_only_that_model(built, tmp_path):
    (tmp_path / "bool").write_text("mine")
    run = export("triton", built / "out", tmp_path, "--only", "bool", "--only", "nan", expect=1)
    assert codes(run) == {"bool": "export-conflict"} and run.counts == {"failed": 1, "built": 1}
    assert (tmp_path / "bool").read_text() == "mine"


def test_models_and_fixtures_that_do_not_belong_together_fail_alone(own):
    zoo, out = own / "zoo", own / "out"
    shutil.copy(zoo / "int64/model.onnx", zoo / "bool")
    (zoo / "weighted/weights.bin").write_bytes(bytes(4804))
    shutil.rmtree(zoo / "nan")
    with tarfile.open(zoo / "packed.tar.gz", "w:gz") as archive:
        archive.add(zoo / "int64", "packed")
    (out / "empty/test_data_set_0/v2/request.pb").write_bytes(b"")
    manifest = out / "float16/manifest.json"
    manifest.write_text(manifest.read_text().replace('"name": "float16"', '"name": "../up"'))
    shutil.copytree(out / "strings", out / "strings again")
    for tool in ("triton", "perf-analyzer"):
        run = export(tool, out, own / tool, "--zoo", zoo, expect=1)
        assert codes(run) == {
            "bool": "stale",
            "weighted": "stale",
            "packed": "stale",
            "nan": "missing-model",
            "empty": "altered",
            "float16": "altered",
            "strings": "name-collision",
        }
        written = {path.stem for path in (own / tool).glob("[!.]*")}
        assert "int64" in written and not written & set(codes(run))
    assert not list(own.glob("up*"))


def test_what_triton_cannot_hold_is_named_and_left_out(tmp_path):
    zoo, out, dest = tmp_path / "zoo", tmp_path / "out", tmp_path / "dest"
    echo(zoo / "good", ONE)
    echo(zoo / "complex", ONE.astype(np.complex64))
    echo(zoo / "no rank", np.ones((2, 2), np.float32), shape=None)
    echo(zoo / "zero", ONE[:0], shape=[0])
    echo(zoo / "future", ONE, opset=99)
    echo(zoo / "drifted/1", ONE)
    echo(zoo / "drifted/2", ONE, name="renamed")
    build(zoo, out, "--no-verify")
    run = export("triton", out, dest, "--zoo", zoo, expect=1)
    assert codes(run) == {
        "complex": "triton-cannot-load",
        "no rank": "triton-shape",
        "zero": "triton-shape",
        "future": "triton-cannot-load",
        "drifted/1": "triton-versions",
        "drifted/2": "triton-versions",
    }
    assert [path.name for path in dest.glob("[!.]*")] == ["good"]
    assert codes(export("perf-analyzer", out, dest)) == {"complex": "unsupported-type"}
    zoo = zoo.rename(tmp_path / "moved")
    assert "--zoo" in export("triton", out, dest, "--only", "good", expect=1).said
    assert "no-fixtures" in export("triton", out, dest, "--zoo", zoo, "--only=zero", expect=1).said


def test_perf_analyzer_data(built, tmp_path):
    def document(name):
        return json.loads((tmp_path / f"{name}.json").read_text())

    def entry(data, *shape):
        return {"content": {"b64": base64.b64encode(data).decode()}, "shape": list(shape)}

    export("perf-analyzer", built / "out", tmp_path)
    assert document("strings") == {"data": [{"x": entry(WORDS, 2, 2)}]}
    assert document("scalar") == {"data": [{"x": entry(ECHOES["scalar"].tobytes(), 1)}]}
    assert document("versioned@10") == {"data": [{"x": entry((ONE * 2).tobytes(), 1)}]}
    assert list(document("odd_names")["data"][0]) == [ODD_NAME]
    assert [list(step) for step in document("weighted")["data"]] == [["x"], ["x", "bias"]]

    run = export("perf-analyzer", built / "out", tmp_path, "--validation-data", "--only", "nan")
    assert "refuses validation data" in run.results["nan"]["warnings"][0]
    assert document("nan")["validation_data"] == [{"x_out": entry(ECHOES["nan"].tobytes(), 4)}]
    assert list(document("strings")) == ["data"]


def test_bad_folders(built, tmp_path):
    (tmp_path / "file").touch()
    assert "missing-fixtures" in export("triton", tmp_path / "no", tmp_path / "a", expect=2).said
    assert "no-fixtures" in export("perf-analyzer", tmp_path, tmp_path / "a", expect=1).said
    assert "cannot-write" in export("protos", tmp_path / "file/a", expect=3).said
    assert list(tree(tmp_path)) == ["file"]


def test_protos_are_those_of_the_descriptor_set(tmp_path):
    export("protos", tmp_path)
    described = FileDescriptorSet.FromString((tmp_path / "descriptors.binpb").read_bytes())
    assert {file.name for file in described.file} == {p.name for p in tmp_path.glob("*.proto")}
    assert "LITE_RUNTIME" not in (tmp_path / "onnx-ml.proto").read_text("utf-8")
    for source in (ROOT / "protos").iterdir():
        assert (tmp_path / source.name).read_bytes() == source.read_bytes()
