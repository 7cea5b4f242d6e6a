"""A build removes and replaces only what a build wrote, and only for a good reason."""

import json
import shutil

import pytest

from fixturegen.store import manifest as manifests
from tests.record.servers import json_server, lines_file
from tests.support import data_zoo, zoos
from tests.support.cli import build, fixturegen, tree
from tests.support.data_zoo import write
from tests.support.decode import written_cases
from tests.support.zoos import FIRST_SET, LFS_POINTER, W, X, negate, rules

BOTH = ("--format=ort", "--format=v2")
MINE = '{"mine": 1}'


def codes(run):
    """By the model's own name."""
    return {name.split("/")[1]: result["code"] for name, result in run.results.items()}


def link(path, target):
    path.unlink()
    path.symlink_to(target)


def test_a_file_that_no_build_wrote_fails_its_model_and_stays(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    negate(zoo, "listed")
    build(zoo, out)
    mine = {
        "listed": (f"{FIRST_SET}/v2/request.bin", MINE),
        "web_app": ("manifest.json", MINE),
        "versioned": ("manifest.json", '{"format_version": 2, "header": {}}'),
        "commented": ("manifest.json", "// mine\n{}"),
        "request": (f"{FIRST_SET}/request.json", MINE),
        "folder": (f"{FIRST_SET}/response.pb/notes.txt", MINE),
        "whole_set": (f"{FIRST_SET}/request.pb", MINE),
    }
    for name, (file, text) in mine.items():
        negate(zoo, name)
        write(out / "opset17" / name / file, text)
    for file in ("request.json", "response.json", "response.pb"):
        write(out / "opset17/whole_set" / FIRST_SET / file, MINE)
    before = tree(out)
    assert codes(build(zoo, out, *BOTH, "--force", expect=1)) == dict.fromkeys(mine, "foreign-file")
    assert tree(out) == before


def test_a_tree_is_repaired_whatever_befell_its_manifests(tmp_path):
    zoo, out, flags = tmp_path / "zoo", tmp_path / "out", (*BOTH, "--negative", "--copy-model")
    damage = {
        "lost": lambda text: None,
        "cut": lambda text: text[:20],
        "empty": lambda text: "",
        "pointer": lambda text: LFS_POINTER,
        "merged": lambda text: f"<<<<<<< HEAD\n{text}=======\n{text}>>>>>>> theirs\n",
    }
    models = {name: negate(zoo, name) for name in (*damage, "renamed")}
    build(zoo, out, *flags)
    for name, harm in damage.items():
        text = harm((path := out / "opset17" / name / "manifest.json").read_text())
        path.unlink() if text is None else path.write_text(text)
    write(out / "opset17/merged" / FIRST_SET / "request.json", "<<<<<<< HEAD")
    for model in models.values():  # so that no file has the bytes that will be written
        model.record({"pixels": W}, {"scores": -W})
    for root in (zoo, out):
        (root / "opset17/renamed").rename(root / "opset17/moved")
    assert build(zoo, out, *flags).counts == {"built": 6}
    build(zoo, tmp_path / "clean", *flags)
    assert tree(out) == tree(tmp_path / "clean")


def test_a_file_of_the_user_serves_as_a_copy_but_is_never_removed(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    weights = {n: zoos.weighted(zoo, n).folder / "weights/gain.bin" for n in ("linked", "same")}
    mine = [write(out / path.relative_to(zoo), W.tobytes()) for path in weights.values()]
    link(weights["linked"], mine[0])
    later = zoos.weighted(zoo, "later").folder / "weights/gain.bin"
    inodes = [path.stat().st_ino for path in mine]
    assert build(zoo, out, "--copy-model").counts == {"built": 3}
    assert build(zoo, out, "--copy-model", "--check").counts == {"unchanged": 3}
    weights["same"].write_bytes(X.tobytes())
    zoos.Model(zoo / "opset17/same").record({"pixels": X}, {"scores": X * X})
    assert codes(build(zoo, out, "--copy-model", expect=1))["same"] == "foreign-file"
    link(later, out / later.relative_to(zoo))  # a copy of ours has become the only one
    build(zoo, out, "--no-copy-model")
    assert [path.stat().st_ino for path in mine] == inodes and later.read_bytes() == W.tobytes()
    assert not list(out.rglob("model.onnx"))


def test_what_is_not_fetched_costs_no_fixture(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    pointer, dangle = (lambda p: p.write_text(LFS_POINTER)), (lambda p: link(p, "absent"))
    harms = {
        "model": ("model.onnx", pointer, "lfs-pointer"),
        "weights": ("weights/gain.bin", pointer, "lfs-pointer"),
        "data": (f"{FIRST_SET}/input_0.pb", pointer, "lfs-pointer"),
        "annexed": ("model.onnx", dangle, "unreadable"),
        "annexed_data": (f"{FIRST_SET}/output_0.pb", dangle, "unreadable"),
        "no_weights": ("weights/gain.bin", lambda p: p.unlink(), "missing-external-data"),
        "no_model": ("model.onnx", lambda p: p.unlink(), "missing-model"),
        "empty": ("model.onnx", lambda p: p.write_text(""), "empty-file"),
        "side_file": ("vocab.txt", pointer, "lfs-pointer"),
    }
    for name in (*harms, "archive"):
        zoos.weighted(zoo, name).write("vocab.txt", b"word")
    shutil.make_archive(zoo / "opset17/archive", "gztar", zoo / "opset17/archive")
    shutil.rmtree(zoo / "opset17/archive")
    build(zoo, out, "--copy-model")
    before = tree(out)
    for name, (file, harm, _) in harms.items():
        harm(zoo / "opset17" / name / file)
    pointer(zoo / "opset17/archive.tar.gz")
    run = build(zoo, out, "--copy-model", expect=1)
    failed = {n.split("/")[1]: r["code"] for n, r in run.results.items() if r["code"]}
    assert failed == {name: harm[2] for name, harm in harms.items()} | {"archive": "lfs-pointer"}
    assert tree(out) == before


def test_only_a_model_whose_folder_is_deleted_is_pruned(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    nested = ("emptied", "dvc", "as_a_whole", "module/net", "deleted", "v1", "v1.5", "grown")
    for name in nested:
        data_zoo.model(zoo / name)
    flat = {"flat/pointer", "flat/deleted", "pair/b", "all/a", "all/b"}
    for name in (*flat, "flat/a", "flat/b", "pair/a", "named/named", "gone/a", "gone/b"):
        write(zoo / f"{name}.onnx", (zoo / "dvc/model.onnx").read_bytes())
    write(zoo / "all/README.md", "Two models")
    build(zoo, out)
    for name in ("emptied/model.onnx", "dvc/model.onnx", *(f"{name}.onnx" for name in flat)):
        (zoo / name).unlink()
    for name in ("as_a_whole", "module/net", "deleted", "v1", "named", "gone"):
        shutil.rmtree(zoo / name)
    for name in ("dvc/model.onnx.dvc", "as_a_whole.dvc", "flat/pointer.onnx.dvc"):
        write(zoo / name, "outs: []")
    shutil.copy(zoo / "grown/model.onnx", zoo / "grown/small.onnx")
    kept = {"emptied", "dvc", "as_a_whole", "module/net", *flat}
    run = build(zoo, out, expect=1)
    failed = {name: r["code"] for name, r in run.results.items() if r["status"] == "failed"}
    assert failed == dict.fromkeys(kept, "missing-model")
    models = {case.rpartition("/")[0] for case in written_cases(out)}
    assert models == kept | {"v1.5", "flat/a", "flat/b", "pair", "grown/model", "grown/small"}
    rules(zoo, 'skip = [{match = "dvc", reason = "retired"}]')
    for name in kept - {"dvc"}:
        shutil.rmtree(out / name)
    build(zoo, out)
    assert not (out / "dvc").exists()


def test_a_data_set_that_is_not_fetched_keeps_its_fixture(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    sets = {name: negate(zoo, name).folder / FIRST_SET for name in ("emptied", "dvc", "deleted")}
    build(zoo, out)
    for folder in sets.values():
        shutil.rmtree(folder)
    sets["emptied"].mkdir()
    write(sets["dvc"].with_suffix(".dvc"), "outs: []")
    said = codes(build(zoo, out, expect=1))
    assert said == {"emptied": "no-data", "dvc": "no-data", "deleted": None}
    assert [name for name in sets if (out / "opset17" / name / FIRST_SET).exists()] == [*sets][:2]


def test_a_machine_that_is_too_small_costs_no_fixture(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    negate(zoo)
    build(zoo, out)
    before = tree(out)
    rules(zoo, 'model = [{match = "**", providers = ["CUDAExecutionProvider"]}]')
    assert codes(build(zoo, out, expect=1)) == {"net": "no-provider"}
    assert tree(out) == before


def test_a_recording_is_left_alone(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    bodies = lines_file(tmp_path / "bodies.jsonl", [{"n": 1}])
    with json_server(lambda call: {"twice": 2 * call.body["n"], "id": 7}) as server:
        fixturegen("record", f"{server.url}/doubler", out, "--requests", bodies)
    recording = tree(out / "doubler")
    data_zoo.model(zoo / "m")
    rules(zoo, 'endpoint = [{match = "doubler", ignore = ["/id"], path = "/doubler"}]')
    assert build(zoo, out, "--strict").statuses == {"m/synthetic_0": "built"}
    assert build(zoo, out, "--strict", "--check").statuses == {"m/synthetic_0": "unchanged"}
    data_zoo.model(zoo / "doubler")
    clash = build(zoo, out, expect=1).results["doubler"]
    assert clash["code"] == "name-clash" and "fixturegen record" in clash["message"]
    assert tree(out / "doubler") == recording
    write(out / "doubler/manifest.json", b"<<<<<<< HEAD\n" + recording["manifest.json"])
    run = build(zoo, out, "--format=ort", expect=1)
    assert run.results["doubler"]["code"] == "foreign-file" and "Remove it" not in run.said


def test_a_manifest_that_could_not_be_read_back_is_not_written(tmp_path, monkeypatch):
    import fixturegen as api

    zoo, out = tmp_path / "zoo", tmp_path / "out"
    for name in ("few", "many"):
        data_zoo.model(zoo / name)
    assert api.build(zoo, out, thorough=False).ok
    before = tree(out)
    monkeypatch.setattr(manifests, "MANIFEST_BYTES", 3 * len(before["many/manifest.json"]))
    rules(zoo, 'model = [{match = "many", cases = 9}]')
    failed = [
        (r.id, r.code) for r in api.build(zoo, out, thorough=False).results if r.status == "failed"
    ]
    assert failed == [("many", "too-large")] and tree(out) == before


@pytest.mark.parametrize("flag", ["--thorough", "--no-thorough"])
def test_an_output_is_refused_from_its_declared_shape(tmp_path, flag):
    graph = """(float[{0}] x) => (float[{0},{1}] y)
    <int64[2] size = {{1,{1}}}, int64[1] last = {{1}}>
    {{ column = Unsqueeze(x, last) y = Expand(column, size) }}"""
    zoo = tmp_path / "zoo"
    data_zoo.model(zoo / "fixed", graph.format(3, 250_000_000))
    folder = data_zoo.model(zoo / "by_its_input", graph.format("n", 250_000_000))
    write(folder / FIRST_SET / "input_0.pb", data_zoo.tensor_bytes(X[0]))
    # Under this cap, running either model would be `out-of-memory`.
    run = build(zoo, tmp_path / "out", flag, "--max-memory=800", expect=1)
    assert [result["code"] for result in run.results.values()] == ["too-large"] * 2
    assert json.dumps(run.results).count("float32[3,250000000]") == 2
