"""Models that an export must refuse, and those that were built under a config.pbtxt."""

import base64
import json

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fixturegen import open_fixtures
from fixturegen.protocols.stored import stored_case
from fixturegen.tensors.arrays import to_array
from tests.export.test_export import ONE, codes, export
from tests.support import triton_zoo
from tests.support.cli import build, fixturegen
from tests.support.export_zoo import echo, port, save


def test_cases_of_an_earlier_model_are_refused(tmp_path):
    zoo, out, dest = tmp_path / "zoo", tmp_path / "out", tmp_path / "dest"
    triton_zoo.scale(zoo / "m/model.onnx")
    (zoo / "fixturegen.toml").write_text('[[model]]\nmatch = "m"\ncases = 2\n')
    build(zoo, out)
    triton_zoo.scale(zoo / "m/model.onnx", gain=3)
    build(zoo, out, "--only", "m/synthetic_0")
    for tool, *flags in (("triton", "--zoo", zoo), ("perf-analyzer",)):
        run = export(tool, out, dest, *flags, expect=1)
        assert codes(run) == {"m": "stale"} and "synthetic_1" in run.said
    assert not list(dest.iterdir())
    assert "before it changed: synthetic_1" in fixturegen("inspect", out).stdout
    run = export("triton", out, dest, "--zoo", zoo, "--only=m/synthetic_0", "--only=typo")
    assert '"typo" matches nothing' in run.said


def test_a_tree_built_with_no_flag_is_exported_with_none(tmp_path):
    zoo, out, dest = tmp_path / "zoo", tmp_path / "out", tmp_path / "dest"
    # The newer version knows more words, so some of its cases would stop the older from loading.
    for version, words in ((1, 3), (2, 9)):
        table = f"<float[{words}] table = {{{', '.join(map(str, range(words)))}}}>"
        text = f"(int64[b,n] x) => (float[b,n] y) {table} {{ y = Gather(table, x) }}"
        triton_zoo.save(zoo / f"m/{version}/model.onnx", text)
    np.savez(zoo / "m/2/test_data_old", x=np.int64([[2, 0]]))
    fixturegen("build", zoo, out)
    assert "version 1 cannot run" in export("triton", out, dest).results["m/2"]["warnings"][0]
    warmups = [np.fromfile(path, "i8") for path in (dest / "m/warmup").iterdir()]
    assert max(ids.max() for ids in warmups) == 2
    assert (dest / "m/config.pbtxt").read_text().count("model_warmup") == len(warmups)
    export("perf-analyzer", out, dest)
    steps = json.loads((dest / "m@2.json").read_text())["data"]
    assert len(steps) == len(list(open_fixtures(out, only="m/2"))) > len(warmups)


def test_each_refusal_names_its_cause(tmp_path):
    zoo, out, dest = tmp_path / "zoo", tmp_path / "out", tmp_path / "dest"
    echo(zoo / "good", ONE)
    x = np.ones((1, 2), "f4")
    scores = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    maps = helper.make_sequence_type_proto(
        helper.make_map_type_proto(onnx.TensorProto.INT64, scores)
    )
    nodes = [
        helper.make_node("Neg", ["x"], ["y"]),
        helper.make_node("ZipMap", ["y"], ["p"], domain="ai.onnx.ml", classlabels_int64s=[0, 1]),
    ]
    ports = [port(name, x, x.shape) for name in "xwy"]
    save(
        zoo / "zipped", nodes, ports[:1], [ports[2], helper.make_value_info("p", maps)], [{"x": x}]
    )
    model = onnx.load(path := zoo / "zipped/model.onnx")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, path)

    nodes, weights = [helper.make_node("Add", ["x", "w"], ["y"])], [numpy_helper.from_array(x, "w")]
    save(zoo / "old", nodes, ports[:2], ports[2:], [{"x": x, "w": x}], weights, opset=8)
    onnx.save_tensor(numpy_helper.from_array(x + x, "y"), zoo / "old/test_data_set_0/output_0.pb")
    model = onnx.load(path := zoo / "old/model.onnx")
    model.ir_version = 3
    onnx.save(model, path)
    build(zoo, out, "--no-verify")

    run = export("triton", out, dest, "--zoo", zoo)
    assert codes(run) == {"zipped": "triton-cannot-load", "old": "triton-shape"}
    assert "--no-zipmap" in run.results["zipped"]["message"]
    assert "--no-zipmap" in fixturegen("inspect", zoo / "zipped/model.onnx").stdout
    assert "IR version 4" in run.results["old"]["message"]
    assert [path.name for path in dest.glob("[!.]*")] == ["good"]


def test_a_model_that_loads_for_ever_fails_alone(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    # A server's session works out constants as it loads.
    powers = " ".join(f"m{i + 1} = MatMul(m{i}, m{i})" for i in range(400))
    body = (
        f"m0 = ConstantOfShape(size) {powers} top = ReduceMax<keepdims = 0>(m400) y = Add(x, top)"
    )
    echo(zoo / "a_slow", ONE)
    onnx.save_tensor(numpy_helper.from_array(ONE), zoo / "a_slow/test_data_set_0/output_0.pb")
    text = f"(float[1] x) => (float[1] y) <int64[2] size = {{3000, 3000}}> {{ {body} }}"
    triton_zoo.save(zoo / "a_slow/model.onnx", text)
    echo(zoo / "good", ONE)
    build(zoo, out, "--no-verify")
    run = export("triton", out, tmp_path / "dest", "--zoo", zoo, "--timeout", 3, expect=1)
    assert codes(run) == {"a_slow": "timeout"} and run.statuses["good"] == "built"


def test_a_link_in_place_of_an_exported_file_is_the_users(tmp_path):
    zoo, out, dest = tmp_path / "zoo", tmp_path / "out", tmp_path / "dest"
    echo(zoo / "m", ONE)
    build(zoo, out)
    export("perf-analyzer", out, dest)
    (dest / "m.json").symlink_to((dest / "m.json").rename(tmp_path / "kept.json"))
    run = export("perf-analyzer", out, dest, "--validation-data", expect=1)
    assert codes(run) == {"m": "export-conflict"} and (dest / "m.json").is_symlink()


def test_models_under_a_config(tmp_path):
    repo, out, dest = tmp_path / "repo", tmp_path / "out", tmp_path / "dest"
    rows = np.arange(6, dtype="f4").reshape(2, 3)
    echo(repo / "net+v2/1", rows, shape=["rows", 3])
    triton_zoo.config(repo / "net+v2", outputs=[triton_zoo.port("x_out", "3")])
    triton_zoo.running_sum(repo / "sum")
    triton_zoo.scale(repo / "flat/1/model.onnx", "batch")
    x, y = ([triton_zoo.port(name, "1", more="reshape: { shape: [ ] }")] for name in "xy")
    triton_zoo.config(repo / "flat", inputs=x, outputs=y)
    build(repo, out, "--format", "v2")

    def step(name, row):
        return {name: {"content": {"b64": base64.b64encode(row.tobytes()).decode()}, "shape": [3]}}

    run = export("perf-analyzer", out, dest, "--zoo", repo, "--validation-data")
    assert not any(result["warnings"] for result in run.results.values())
    assert json.loads((dest / "net+v2.json").read_text()) == {
        "data": [step("x", row) for row in rows],
        "validation_data": [step("x_out", row) for row in rows],
    }
    sequences = [
        [
            step("x", to_array(stored_case(f).sample["x"]))
            for f in open_fixtures(out, only=f"sum/1/{name}_*")
        ]
        for name in ("sequence_0", "sequence_1", "synthetic")
    ]
    assert json.loads((dest / "sum.json").read_text())["data"] == sequences

    idle = export("perf-analyzer", out, dest, "--config", tmp_path / "rules.toml")
    assert "--config is not read without --zoo" in idle.report["warnings"][0]

    run = export("triton", out, dest, "--zoo", repo)
    assert codes(run) == dict.fromkeys(["flat/1", "sum/1"], "triton-repository")
    assert (dest / "net+v2/config.pbtxt").read_text().startswith('name: "net+v2"')
