"""A Triton repository is built as its configs describe it. tests/slow holds it against Triton."""

import json
import shutil
import tarfile

import numpy as np
import pytest

from tests.support import triton_zoo as triton
from tests.support.cli import build, tree
from tests.support.data_zoo import X, assert_refused, tensor_bytes, write
from tests.support.triton_zoo import config, port, scale, step

V2 = "--format=v2"
ROW = X[:1]


def sent(case):
    """A case's request, and its tensors by name."""
    request, reply = (
        json.loads((case / f"v2/{name}.json").read_bytes()) for name in ("request", "response")
    )
    tensors = request["inputs"] + reply["outputs"]
    return request, {t["name"]: np.float32(t["data"]).reshape(t["shape"]) for t in tensors}


def manifest(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def cases(folder):
    found = [sent(folder / name)[1] for name in manifest(folder)["cases"]]
    assert found
    return found


def sequences(folder):
    """Each sequence's tensors, turn by turn."""
    found = {}
    for name, record in manifest(folder)["cases"].items():
        turn = record["turn"]
        found.setdefault(turn["sequence"], {})[turn["index"]] = sent(folder / name)[1]
    return [[turns[index] for index in range(len(turns))] for turns in found.values()]


def incomplete_models(repo):
    for name in ("no_config", "only_backend"):
        for version in (1, 2):
            scale(repo / f"{name}/{version}/model.onnx", "batch", gain=version)
    write(repo / "only_backend/config.pbtxt", triton.ONNX)
    triton.save(repo / "no_shape/1/model.onnx", "(float[b] x) => (float[] y) { y = Neg(x) }")
    ends = "(float[1,2,height,width] x) => (float[1,1,a,b] y) <float[1,2,1,1] w = {1, 2}>"
    body = "{ z = Conv(x, w) y = AveragePool<kernel_shape = [5, 5]>(z) }"
    triton.save(repo / "picture/1/model.onnx", f"{ends} {body}")
    x = port("x", "2, -1, -1", more="reshape { shape: [ 1, 2, -1, -1 ] }")
    config(repo / "picture", 0, inputs=[x], outputs=[port("y", "1, 1, -1, -1")])
    scale(repo / "saved_on_windows/1/model.onnx")
    unknown = 'from_the_future [ { deep [ { a: [1, 2] }, { b: "]" } ] } ]'
    config(repo / "saved_on_windows", 1, more=unknown)
    file = repo / "saved_on_windows/config.pbtxt"
    file.write_bytes(b"# caf\xe9\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))
    triton.chain(repo / "from_git", "pinned", "pinned")
    (repo / "from_git/1").rmdir()
    config(repo / "tokenizer", head='backend: "python"')
    scale(repo / "tokenizer/1/model.onnx")
    write(repo / "engine/1/model.plan", b"ptrt")
    triton.chain(repo / "pipeline", "tokenizer", "pinned")
    triton.chain(repo / "elsewhere", "absent", "pinned")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("triton")
    incomplete_models(triton.rarer_models(triton.common_models(root / "repo")))
    return build(root / "repo", root / "out", V2, "--thorough"), root / "out"


@pytest.mark.parametrize(
    ("model", "gain", "most_rows", "row"),
    [
        ("latest_only/2", 3, 8, (3,)),
        ("pinned/1", 2, 8, (3,)),
        ("two_newest/10", 10, 2, (3,)),
        ("one_at_a_time/1", 2, 1, (3,)),
        ("fixed_length/1", 2, 4, (20,)),
        ("reshaped/1", 2, 8, (1,)),
        ("some_outputs/1", 2, 8, (3,)),
        ("other_file/1", 5, 8, (3,)),
        ("in_a_folder/1", 2, 8, (3,)),
        ("twice/1", 6, 4, (3,)),
        ("nested/1", 12, 2, (3,)),
        ("mixed/1", 4, 1, (3,)),
        ("mixed_without_rows/1", 4, 3, ()),
        ("columns/1", 4, 4, (3, 1)),
        ("from_git/1", 4, 4, (3,)),
        ("no_config/2", 2, 4, (1,)),
        ("only_backend/2", 2, 4, (1,)),
        ("no_shape/1", -1, 4, (1,)),
        ("saved_on_windows/1", 2, 1, (3,)),
    ],
)
def test_requests_are_those_that_triton_takes(built, model, gain, most_rows, row):
    for case in cases(built[1] / model):
        assert list(case) == ["x", "y"]
        assert 1 <= len(case["x"]) <= most_rows and case["x"].shape[1:] == row
        np.testing.assert_allclose(case["y"], case["x"] * gain, rtol=1e-6, strict=True)


def test_names_and_versions(built):
    run, out = built
    served = {model: manifest(out / model)["served_as"] for model in ("net+v2/1", "two_newest/2")}
    assert [tuple(name.values()) for name in served.values()] == [
        ("net+v2", ""),
        ("two_newest", "2"),
    ]
    unserved = {key for key, r in run.results.items() if r["code"] == "version-not-served"}
    assert unserved == {
        "latest_only/1",
        "pinned/2",
        "two_newest/1",
        "no_config/1",
        "only_backend/1",
    }
    assert not any((out / model).exists() for model in unserved)


def test_a_key_of_a_later_triton_and_a_config_that_is_shipped_along_only_warn(built, tmp_path):
    assert any('key "from_the_future"' in warning for warning in built[0].report["warnings"])
    scale(tmp_path / "zoo/net/model.onnx")
    config(tmp_path / "zoo/net")
    run = build(tmp_path / "zoo", tmp_path / "out")
    assert run.counts == {"built": 1} and "no version folder" in run.report["warnings"][0]


def test_other_backends_are_listed_with_the_command_that_records_them(built):
    causes = {"tokenizer": "python", "engine": "model.plan", "pipeline": "python"}
    for name, cause in (causes | {"elsewhere": "absent"}).items():
        result = built[0].results[name]
        assert result["status"] == "skipped" and cause in result["message"]
        assert f"fixturegen record URL OUT --only {name}" in result["message"]


def test_scalars_have_one_axis_and_only_listed_weights_can_be_sent(built):
    for case in cases(built[1] / "unbatched/1"):
        assert case["by"].shape == case["top"].shape == (1,)
    signature = manifest(built[1] / "unbatched/1")["signature"]
    assert [port["name"] for port in signature["overridable"]] == ["bias"]


def test_a_reshape_keeps_the_axes_that_vary(built):
    shapes = {case["y"].shape[1:] for case in cases(built[1] / "folded/1")}
    assert len(shapes) > 1 and {width for _, width in shapes} == {6}
    channels, height, width = sent(built[1] / "picture/1/synthetic_0")[1]["x"].shape
    assert channels == 2 and min(height, width) >= 5


def test_an_ensembles_inputs_suit_the_graphs_of_its_members(built):
    assert {i for case in cases(built[1] / "tokens/1") for i in case["x"].flat} == {0, 1}


@pytest.mark.parametrize(
    ("model", "first", "gain"),
    [("running_sum/1", 0, 1), ("warm_sum/1", triton.WARM, 1), ("summing/1", 0, 3)],
)
def test_the_state_goes_from_turn_to_turn(built, model, first, gain):
    found = sequences(built[1] / model)
    assert max(map(len, found)) > 2
    for turns in found:
        total = first
        for turn in turns:
            total = total + turn["x"] * gain
            assert list(turn) == ["x", "y"] and turn["x"].shape == (1, 3)
            np.testing.assert_allclose(turn["y"], total * 2, rtol=1e-5, atol=1e-5)


def test_control_inputs_come_from_the_server(built):
    for turns in sequences(built[1] / "controlled/1"):
        for turn in turns:
            added = 1000 + 10 * (turn is turns[0]) + 100 * (turn is turns[-1])
            np.testing.assert_allclose(turn["y"], turn["x"] + added, rtol=1e-6)


def test_check_runs_the_stored_sequences_again(built):
    out = built[1]
    run = build(out.with_name("repo"), out, V2, "--thorough", "--check")
    assert set(run.counts) == {"unchanged", "skipped"}


SPECIFIC = "version_policy { specific { versions: [6, 7] } }"
RESHAPED = [port("x", "3", more="reshape { shape: [2] }")]
CONFIG, MISMATCH = "invalid-triton-config", "triton-config-mismatch"
WRONG = {
    "dims": ({"dims": "4"}, MISMATCH, "float32[-1,4]", "float32[batch,3]"),
    "batch_in_dims": ({"dims": "-1, 3"}, MISMATCH, "float32[-1,-1,3]", "max_batch_size 8"),
    "type": ({"inputs": [port("x", "3", "FP16")]}, MISMATCH, "float16[-1,3]", "float32[batch,3]"),
    "output": ({"outputs": [port("Y", "3")]}, MISMATCH, '"Y"', 'Did you mean "y"'),
    "reshape": ({"inputs": RESHAPED}, CONFIG, "[3]", "[2]"),
    "name": ({"more": 'name: "other"'}, CONFIG, '"other"', '"name"'),
    "version": ({"more": SPECIFIC}, CONFIG, "[6, 7]", "[1]"),
    "file": ({"more": 'default_model_filename: "a.onnx"'}, "missing-model", "a.onnx", "model.onnx"),
    "optional": ({"inputs": [port("x", "3", more="optional: true")]}, MISMATCH, "no initializer"),
    "loose_input": ({"inputs": [port("x", "-1")]}, MISMATCH, "float32[-1,-1]", "dims: [3]"),
    "loose_output": ({"outputs": [port("y", "-1")]}, MISMATCH, "float32[-1,-1]", "dims: [3]"),
    "no_dims": ({"dims": ""}, CONFIG, '"x" no dims'),
    "twice": ({"inputs": [port("x", "3")] * 2}, CONFIG, '"x" twice'),
    "scalar": ({"batch": 0, "inputs": [port("x", "1", more="reshape {}")]}, CONFIG, "empty resh"),
    "decoupled": ({"more": "model_transaction_policy { decoupled: true }"}, CONFIG, "decoupled"),
    "preferred": ({"more": "dynamic_batching { preferred_batch_size: [4, 16] }"}, CONFIG, "16"),
    "labels": ({"outputs": [port("y", "3", more='label_filename: "l.txt"')]}, CONFIG, "l.txt"),
    "bom": ({"head": "\ufeff" + triton.ONNX}, CONFIG, "byte order mark"),
    "nested_slip": ({"more": "version_policy: { al {} }"}, CONFIG, "version_policy.al", '"all"'),
    "slip_in_a_list": ({"more": "instance_group [ {}, { cuont: 2 } ]"}, CONFIG, 'mean "count"'),
    "misplaced": ({"more": "preferred_batch_size: [4]"}, CONFIG, "dynamic_batching.preferred"),
    "syntax": ({"more": "input [ {"}, CONFIG, "syntax/config.pbtxt"),
}


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    root = tmp_path_factory.mktemp("refused")
    repo = root / "repo"
    for name, (options, *_) in (WRONG | {"good": ({},)}).items():
        scale(repo / name / "1/model.onnx")
        config(repo / name, **options)
    scale(repo / "rigid/1/model.onnx", "1,3")
    config(repo / "rigid")
    scale(repo / "rigid_unlisted/1/model.onnx", "1,3")
    write(repo / "rigid_unlisted/config.pbtxt", "max_batch_size: 8")
    triton.running_sum(repo / "unlisted")
    config(repo / "unlisted")
    triton.running_sum(repo / "short", 'data_file: "first.bin"')
    write(repo / "short/initial_state/first.bin", bytes(8))
    triton.running_sum(repo / "undefined", "")
    triton.controlled(repo / "by_id", "n = Cast<to = 1>(id) y = Add(x, n)")
    triton.save(repo / "one_row/1/model.onnx", "(float[b,3] x) => (float[rows,3] y) "
                "{ y = ReduceMax<axes = [0]>(x) }")  # fmt: skip
    config(repo / "one_row")
    scale(repo / "fixed_output/1/model.onnx", "batch,tokens")
    config(repo / "fixed_output", dims="20")
    text = "(float[b,3] x, float[n,3] w) => (float[b,3] y) <float[1,3] w = {1, 2, 3}>"
    for name, optional in (("batched_weight", "true"), ("required_weight", "false")):
        triton.save(repo / name / "1/model.onnx", text + " { y = Add(x, w) }")
        config(repo / name, inputs=[port("x", "3"), port("w", "3", more=f"optional: {optional}")])
    scale(repo / "no_version/model.onnx")
    config(repo / "no_version")
    triton.chain(repo / "circle", "good", "circle")
    triton.chain(repo / "too_many", "good", "good", batch=9)
    triton.chain(repo / "narrow", "good", "good", dims="2")
    triton.ensemble(repo / "old", step("good", {"x": "x"}, {"y": "y"}, version=4))
    triton.ensemble(repo / "gap", step("good", {"x": "mid"}, {"y": "y"}))
    triton.ensemble(repo / "misspelt", step("good", {"x": "x"}, {"Y": "y"}))
    return build(repo, root / "out", V2, expect=1), root / "out"


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        *((name, code, words) for name, (_, code, *words) in WRONG.items()),
        ("rigid", MISMATCH, ["float32[-1,3]", "float32[1,3]", "first axis"]),
        ("rigid_unlisted", MISMATCH, ["max_batch_size 8", "float32[1,3]"]),
        ("unlisted", MISMATCH, ['"sum"', "float32[b,3]"]),
        ("short", MISMATCH, ["float32[1,3]", "8 bytes"]),
        ("one_row", MISMATCH, ["float32[1,3]", "first axis"]),
        ("fixed_output", MISMATCH, ['output "y" float32[-1,20]', "dims: [-1]"]),
        ("batched_weight", MISMATCH, ['"w" optional', "batches of 8"]),
        ("required_weight", MISMATCH, ['"w" required', "an initializer"]),
        ("no_version", "missing-model", ["no version folder"]),
        ("circle", CONFIG, ["circle -> circle"]),
        ("too_many", MISMATCH, ["9 rows", '"good" 8']),
        ("narrow", MISMATCH, ["float32[batch,2]", "float32[batch,3]"]),
        ("old", CONFIG, ["version 4", "[1]"]),
        ("gap", CONFIG, ['"mid"']),
        ("misspelt", MISMATCH, ['"Y"', 'Did you mean "y"']),
    ],
)
def test_a_contradiction_gives_both_sides(refused, name, code, words):
    assert_refused(*refused, name, code, *words)


def test_what_only_the_server_knows_is_not_guessed_in_silence(refused):
    results = refused[0].results
    assert "initial_state" in results["undefined/1/synthetic_0"]["warnings"][0]
    assert "sequence's id" in results["by_id/1/synthetic_0"]["message"]
    assert not (refused[1] / "by_id").exists()


def test_recorded_data_is_brought_to_the_served_form(tmp_path):
    repo, out = triton.common_models(tmp_path / "repo"), tmp_path / "out"
    data = {
        "reshaped/1/test_data_graph": {"x": X[0], "y": X[0] * 2},
        "reshaped/1/test_data_wire": {"x": ROW.T, "y": ROW.T * 2},
        "in_a_folder/1/test_data_above": {"x": X, "y": X * 2},
        "twice/1/test_data_whole": {"x": X, "y": X * 6},
        "running_sum/1/test_data_first": {"x": ROW, "sum": ROW * 0, "y": ROW * 2, "new_sum": ROW},
        "running_sum/1/test_data_later": {"x": ROW, "sum": ROW, "y": ROW * 4},
        "one_at_a_time/1/test_data_two": {"x": X, "y": X * 2},
    }
    for name, arrays in data.items():
        np.savez(repo / name, **arrays)
    for file, array in (("input_0", X), ("output_0", -X), ("output_1", X * 2)):
        write(repo / f"some_outputs/1/numbered/{file}.pb", tensor_bytes(array))
    run = build(repo, out, V2, expect=1)
    failed = {key: r["message"] for key, r in run.results.items() if r["status"] == "failed"}
    assert '"sum"' in failed.pop("running_sum/1/test_data_later")
    assert "float32[2,3]" in failed.pop("one_at_a_time/1/test_data_two") and not failed
    for case, x, gain in [
        ("reshaped/1/test_data_graph", ROW.T, 2),
        ("reshaped/1/test_data_wire", ROW.T, 2),
        ("in_a_folder/1/test_data_above", X, 2),
        ("twice/1/test_data_whole", X, 6),
        ("running_sum/1/test_data_first", ROW, 2),
        ("some_outputs/1/numbered", X, 2),
    ]:
        np.testing.assert_equal(sent(out / case)[1], {"x": x, "y": x * gain})


def test_what_changes_an_answer_rebuilds_and_nothing_else(tmp_path):
    repo, out = tmp_path / "repo", tmp_path / "out"
    scale(repo / "net/1/model.onnx")
    config(repo / "net")
    triton.running_sum(repo / "sum", 'data_file: "first.bin"')
    first = write(repo / "sum/initial_state/first.bin", bytes(12))
    triton.chain(repo / "both", "net", "sum", batch=1)

    def rebuilt():
        statuses = build(repo, out, V2).statuses
        return {key.partition("/")[0] for key, status in statuses.items() if status == "built"}

    assert rebuilt() == {"net", "sum", "both"}
    config(repo / "net", more="instance_group [ { count: 2 } ]  # for speed")
    assert rebuilt() == set()
    config(repo / "net", batch=1)
    assert rebuilt() == {"net", "both"}
    scale(repo / "net/1/model.onnx", gain=7)
    assert rebuilt() == {"net", "both"}
    triton.WARM.tofile(first)
    assert rebuilt() == {"sum", "both"}
    scale(repo / "net/2/model.onnx")
    assert rebuilt() == {"net", "both"} and not (out / "net/1").exists()


def test_a_rule_may_repeat_a_size_of_the_config_but_not_contradict_it(tmp_path):
    repo = tmp_path / "repo"
    rules = {"same": "tokens = 20, batch = 1", "other": "tokens = 5", "rows": "batch = 2"}
    for name in rules:
        scale(repo / name / "1/model.onnx", "batch,tokens")
        config(repo / name, 1, "20", outputs=[port("y", "-1")])
    text = (f'[[model]]\nmatch = "{name}/1"\ndims = {{ {d} }}\n' for name, d in rules.items())
    write(repo / "fixturegen.toml", "".join(text))
    run = build(repo, tmp_path / "out", V2, expect=1)
    assert run.statuses["same/1/synthetic_0"] == "built"
    assert_refused(run, tmp_path / "out", "other", "invalid-input-rule", "tokens", "5", "20")
    assert_refused(run, tmp_path / "out", "rows", "invalid-input-rule", "batch", "2", "1")


def test_one_folder_or_an_archive_as_the_zoo(built, tmp_path):
    repo = built[1].with_name("repo")
    with tarfile.open(tmp_path / "packed.tar.gz", "w:gz") as archive:
        for name in ("twice", "latest_only", "some_outputs"):
            archive.add(repo / name, f"models/{name}")
    with tarfile.open(tmp_path / "lone.tar.gz", "w:gz") as archive:
        archive.add(repo / "other_file", ".")
    for number, (zoo, model, name, gain) in enumerate(
        [
            (repo / "twice", "1", "twice", 6),
            (tmp_path / "packed.tar.gz", "packed/models/twice/1", "twice", 6),
            (tmp_path / "lone.tar.gz", "lone", "lone", 5),
        ]
    ):
        build(zoo, out := tmp_path / str(number), V2)
        assert manifest(out / model)["served_as"]["name"] == name
        [case] = cases(out / model)
        np.testing.assert_allclose(case["y"], case["x"] * gain, rtol=1e-6)


def test_a_config_that_changes_nothing_changes_no_request(tmp_path):
    scale(tmp_path / "bare/net/1/model.onnx")
    shutil.copytree(tmp_path / "bare", tmp_path / "configured")
    config(tmp_path / "configured/net")
    fixtures = []
    for name in ("bare", "configured"):
        build(tmp_path / name, tmp_path / f"{name}-out", V2, "--format=ort")
        fixtures.append(tree(tmp_path / f"{name}-out/net/1/synthetic_0"))
    assert fixtures[0] == fixtures[1] != {}


def test_check_passes_older_fixtures_only_if_triton_takes_them(tmp_path):
    repo, out = tmp_path / "repo", tmp_path / "out"
    sides = {
        "suits": {},
        "fewer_rows": {"batch": 1},
        "fewer_outputs": {},
        "scalar": {"batch": 0, "dims": "1"},
    }
    for name in ("suits", "fewer_rows"):
        scale(repo / name / "1/model.onnx")
    both = "(float[b,3] x) => (float[b,3] y, float[b,3] z) { y = Neg(x) z = Abs(x) }"
    triton.save(repo / "fewer_outputs/1/model.onnx", both)
    triton.save(repo / "scalar/1/model.onnx", "(float x) => (float y) { y = Neg(x) }")
    build(repo, out, V2)
    for name, options in sides.items():
        config(repo / name, **options)
    results = build(repo, out, V2, "--check", expect=1).results
    codes = {key.partition("/")[0]: result["code"] for key, result in results.items()}
    assert codes == dict.fromkeys(sides, "stale") | {"suits": None}


def test_a_slip_in_a_config_is_named(tmp_path):
    repo = tmp_path / "repo"
    for name, more in {"scaler": "", "slip": "version_polcy { all {} }"}.items():
        scale(repo / name / "1/model.onnx")
        config(repo / name, more=more + ' model_warmup [{ inputs { key: "x" } batch_size: 1 }]')
    triton.chain(repo / "pipeline", "scaler", "scalre")
    triton.chain(repo / "elsewhere", "scaler", "ranker")
    config(repo / "backend", head='backend: "onnx"')
    scale(repo / "backend/1/model.onnx")
    run = build(repo, tmp_path / "out", V2, expect=1)
    assert_refused(run, tmp_path / "out", "slip", "invalid-triton-config", 'mean "version_policy"')
    backend, pipeline = run.report["warnings"]
    assert 'mean "onnxruntime"' in backend and 'mean "scaler"' in pipeline
    assert run.statuses["scaler/1/synthetic_0"] == "built"
