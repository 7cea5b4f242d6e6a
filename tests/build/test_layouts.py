"""Models as they are found: which ids they get, and whose data is whose."""

import gzip
import io
import tarfile

import numpy as np
import onnx
import pytest

from tests.support.cli import build, tree
from tests.support.data_zoo import (
    LFS_POINTER,
    X,
    assert_refused,
    assert_stored,
    data_set,
    model,
    parse,
    stored,
    tensor_bytes,
    write,
)
from tests.support.zoos import as_ort

SET, SYNTHETIC = "test_data_set_0", "synthetic_0"
ABS = "(float[n,3] x) => (float[n,3] y) { y = Abs(x) }"
APPLE_DOUBLE = bytes.fromhex("0005160700020000") + bytes(18)
SNAPSHOT = "hub/models--acme--net/snapshots/0a1b2c"
MEMBERS = {
    "net/model.onnx": parse().SerializeToString(),
    f"net/{SET}/input_0.pb": tensor_bytes(X),
    f"net/{SET}/output_0.pb": tensor_bytes(-X),
}
LITTER = dict.fromkeys(["._net", "net/._model.onnx", f"net/{SET}/._input_0.pb"], APPLE_DOUBLE)


def packed(members):
    """A .tar.gz of these files. A str stands for a symlink to that path."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def claiming_9_gib():
    member = tarfile.TarInfo("net/model.onnx")
    member.size = 9 * 2**30
    return gzip.compress(member.tobuf() + bytes(1024))


def shifted(folder):
    """A model that adds X, which it keeps in model.onnx_data."""
    net = parse("(float[2,3] x) => (float[2,3] y) { y = Add(x, shift) }")
    net.graph.initializer.append(onnx.numpy_helper.from_array(X, "shift"))
    folder.mkdir(parents=True)
    options = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 0}
    onnx.save(net, folder / "model.onnx", **options)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def hub_cache(zoo):
    repository, folder = zoo / "hub/models--acme--net", zoo / SNAPSHOT / "onnx"
    for number, (name, data) in enumerate(shifted(folder).items()):
        write(repository / f"blobs/{number:064}", data)
        (folder / name).unlink()
        (folder / name).symlink_to(f"../../../blobs/{number:064}")
    write(repository / "refs/main", "0a1b2c")
    write(repository / ".no_exist/0a1b2c/model_quantized.onnx", b"")


def triton_repository(folder):
    model(folder / "net/1")
    model(folder / "net/2", ABS)
    write(folder / "net/config.pbtxt", 'backend: "onnxruntime"')
    write(folder / "tf/1/model.savedmodel/saved_model.pb", b"\x08\x01")
    write(folder / "python/1/model.py", "")
    write(folder / "trt/1/model.plan", b"ptrt")
    (folder / "ensemble/1").mkdir(parents=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("layouts")
    zoo = root / "zoo"
    model(model(zoo / "flat", file="a.onnx"), ABS, "b.ONNX")
    data_set(model(zoo / "deep/er/and deeper/é", file="any-name.onnx"), name="my sample")
    data_set(model(model(zoo / "several/default"), ABS, "other.onnx"))
    data_set(model(model(zoo / "several/net", file="net.onnx"), ABS, "other.onnx"))
    data_set(model(model(zoo / "unowned", file="a.onnx"), ABS, "b.onnx"))
    data_set(zoo / "orphan")
    hub_cache(zoo)
    triton_repository(zoo / "triton")
    archives = {
        "zoo/net-8.tar.gz": packed(MEMBERS | LITTER),
        "zoo/top.tgz": packed({f"./{name[4:]}": data for name, data in MEMBERS.items()}),
        "zoo/weights.tar.gz": packed(shifted(root / "scratch")),
        "zoo/two.tar.gz": packed(MEMBERS | {"abs/model.onnx": parse(ABS).SerializeToString()}),
        "zoo/sources.tar.gz": packed({"README": b"no model"}),
        "both/net.tar.gz": packed(MEMBERS),
        "bad/cut.tar.gz": packed(MEMBERS)[:-20],
        "bad/page.tar.gz": b"<html>Not found</html>",
        "bad/pointer.tar.gz": LFS_POINTER,
        "bad/vast.tar.gz": claiming_9_gib(),
        "bad/climbs.tar.gz": packed(MEMBERS | {"../escaped": b"x"}),
        "bad/absolute.tar.gz": packed(MEMBERS | {f"{root}/escaped": b"x"}),
        "bad/link.tar.gz": packed({"model.onnx": str(zoo / "flat/a.onnx")}),
    }
    for name, data in archives.items():
        write(zoo / name, data)
    model(zoo / "both", file="net.onnx")
    before = tree(zoo)
    run = build(zoo, root / "out", expect=1)
    assert tree(zoo) == before
    return run, root / "out"


def made(run, folder):
    """The cases that were built below a folder, which must hold nothing else."""
    below = {name: s for name, s in run.statuses.items() if name.startswith(f"{folder}/")}
    assert set(below.values()) == {"built"}, run.said
    return sorted(name.removeprefix(f"{folder}/") for name in below)


def test_flat_folder(built):
    run, out = built
    assert made(run, "flat") == [f"a/{SYNTHETIC}", f"b/{SYNTHETIC}"]
    first, second = (stored(out / "flat" / name / SYNTHETIC) for name in "ab")
    assert (first["y"] == -first["x"]).all() and (second["y"] == abs(second["x"])).all()


def test_any_depth_and_any_names(built):
    assert made(built[0], "deep") == ["er/and deeper/é/my sample"]
    assert_stored(built[1] / "deep/er/and deeper/é/my sample", x=X, y=-X)


def test_data_among_several_models(built):
    assert made(built[0], "several/default") == [f"model/{SET}", f"other/{SYNTHETIC}"]
    assert made(built[0], "several/net") == [f"net/{SET}", f"other/{SYNTHETIC}"]
    assert_refused(*built, "unowned", "ambiguous-data", "a.onnx", "b.onnx", "file =")
    assert_refused(*built, "orphan", "missing-model", SET)


def test_hugging_face_cache(built):
    run, out = built
    assert made(run, "hub") == [f"{SNAPSHOT[4:]}/onnx/{SYNTHETIC}"]
    case = stored(out / SNAPSHOT / "onnx" / SYNTHETIC)
    np.testing.assert_array_equal(case["y"], case["x"] + X)


def test_triton_repository(built):
    run, out = built
    own = {name: status for name, status in run.statuses.items() if name.startswith("triton/net")}
    assert own == {"triton/net/1": "skipped", f"triton/net/2/{SYNTHETIC}": "built"}
    run = build(out.with_name("zoo") / "triton", out.with_name("for-ort"), "--format=ort")
    assert made(run, "net") == [f"1/{SYNTHETIC}", f"2/{SYNTHETIC}"]


def test_archives(built):
    run, out = built
    assert made(run, "zoo") == [
        f"net-8/{SET}",
        f"top/{SET}",
        f"two/abs/{SYNTHETIC}",
        f"two/net/{SET}",
        f"weights/{SYNTHETIC}",
    ]
    for name in ("net-8", "top", "two/net"):
        assert_stored(out / "zoo" / name / SET, x=X, y=-X)
    case = stored(out / "zoo/weights" / SYNTHETIC)
    np.testing.assert_array_equal(case["y"], case["x"] + X)


def test_archive_beside_its_own_model(built):
    assert made(built[0], "both") == [f"net.tar.gz/{SET}", f"net/{SYNTHETIC}"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("cut", "invalid-archive"),
        ("page", "invalid-archive"),
        ("pointer", "lfs-pointer"),
        ("vast", "too-large"),
        ("climbs", "unsafe-archive"),
        ("absolute", "unsafe-archive"),
        ("link", "unsafe-archive"),
    ],
)
def test_bad_archive(built, name, code):
    assert_refused(*built, f"bad/{name}", code, f"{name}.tar.gz")
    assert not list(built[1].parent.rglob("escaped"))


@pytest.mark.parametrize(
    ("given", "model_id"),
    [(".", "mine"), ("model.onnx", "mine"), ("../a/other.onnx", "other"), ("../x.tar.gz", "x")],
)
def test_one_model_as_the_zoo(tmp_path, given, model_id):
    data_set(model(tmp_path / "mine"))
    data_set(model(tmp_path / "a", file="other.onnx"))
    write(tmp_path / "x.tar.gz", packed(MEMBERS))
    run = build(given, tmp_path / "out", cwd=tmp_path / "mine")
    assert run.statuses == {f"{model_id}/{SET}": "built"}
    assert_stored(tmp_path / "out" / model_id / SET, x=X, y=-X)


def test_a_changed_archive_is_built_again(tmp_path):
    zoo, out = write(tmp_path / "zoo/net.tar.gz", packed(MEMBERS)).parent, tmp_path / "out"
    build(zoo, out)
    assert build(zoo, out).counts == {"unchanged": 1}
    doubled = dict(zip(list(MEMBERS)[1:], map(tensor_bytes, (2 * X, -2 * X)), strict=True))
    write(zoo / "net.tar.gz", packed(MEMBERS | doubled))
    assert build(zoo, out).counts == {"built": 1}
    assert_stored(out / "net" / SET, x=2 * X, y=-2 * X)


def test_a_clone_of_lfs_pointers_gets_one_summary(tmp_path):
    for number in range(20):
        for suffix in ("onnx", "tar.gz"):
            write(tmp_path / f"zoo/net{number}/model/net{number}-8.{suffix}", LFS_POINTER)
    run = build(tmp_path / "zoo", tmp_path / "out", expect=1)
    assert [result["code"] for result in run.results.values()] == ["lfs-pointer"] * 40
    assert run.said.count("git lfs pull") == 1 and len(run.stdout.splitlines()) < 12, run.said


def test_ort_files(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    source = model(zoo / "both") / "model.onnx"
    for name in ("both/model.ort", "both/mobile.ort", "alone/net.ort", "flat/a.ort", "flat/b.ORT"):
        as_ort(source, zoo / name.lower())
        (zoo / name.lower()).rename(zoo / name)
    data_set(zoo / "alone")
    lookup = "(int64[16] x) => (float[16] y) <float[2] table = {5, 7}> { y = Gather(table, x) }"
    as_ort(model(tmp_path, lookup) / "model.onnx", zoo / "lookup/model.ort")
    data_set(zoo / "wrong")
    as_ort(model(tmp_path, ABS) / "model.onnx", zoo / "wrong/model.ort")
    write(zoo / "cut/model.ort", (zoo / "alone/net.ort").read_bytes()[:200])
    write(zoo / "pointer/model.ort", LFS_POINTER)
    run = build(zoo, out, "--copy-model", expect=1)
    assert run.statuses[f"both/{SYNTHETIC}"] == "built"
    assert [key for key, s in run.statuses.items() if s == "skipped"] == ["both/mobile.ort"]
    assert made(run, "flat") == [f"a/{SYNTHETIC}", f"b/{SYNTHETIC}"]
    assert_stored(out / "alone" / SET, x=X, y=-X)
    assert (out / "alone/model.ort").read_bytes() == (zoo / "alone/net.ort").read_bytes()
    assert set(stored(out / "lookup" / SYNTHETIC)["y"]) == {5, 7}
    assert_refused(run, out, "wrong", "value-mismatch")
    assert_refused(run, out, "cut", "invalid-model", "model.ort")
    assert_refused(run, out, "pointer", "lfs-pointer")
    unverified = build(zoo / "alone/net.ort", tmp_path / "one", "--no-verify", "--strict")
    assert unverified.statuses == {f"net/{SET}": "built"}


def test_data_under_another_name_is_named_on_every_run(tmp_path):
    folder = model(tmp_path / "zoo/net")
    build(folder.parent, tmp_path / "out", "--strict")
    np.savez(folder / "io.npz", x=X, y=-X)
    np.savez(folder / "sample.npz", x=X, note=1)
    np.savez(folder / "statistics.npz", mean=X)
    write(folder / "broken.npz", b"PK")
    run = build(folder.parent, tmp_path / "out")
    assert run.counts == {"unchanged": 1}
    assert [
        name for name in ("io", "sample", "statistics", "broken") if f"{name}.npz" in run.said
    ] == [
        "io",
        "sample",
    ]


def test_names_without_latin_letters(tmp_path):
    zoo = tmp_path / "zoo"
    for name in ("a/b", "a_b", "猫"):
        model(zoo / name)
    build(zoo, tmp_path / "out", "--strict")
    model(zoo / "犬")
    assert "served_as" in build(zoo, tmp_path / "out").said
    build(zoo, tmp_path / "out", "--strict", expect=1)
    write(zoo / "fixturegen.toml", '[[model]]\nmatch = "犬"\nserved_as = "dog"\n')
    build(zoo, tmp_path / "out", "--strict")
