"""Recorded data in .npy and .npz files."""

import io
import os
import struct
import zipfile

import numpy as np
import pytest

from tests.support.cli import build
from tests.support.data_zoo import (
    LFS_POINTER,
    X,
    assert_refused,
    assert_stored,
    data_set,
    identity,
    model,
    record,
    write,
)

W = X[::-1] * 10
PAIR = (
    "(float[n,3] x, float[n,3] w) => (float[n,3] d, float[n,3] s) { d = Sub(x, w) s = Add(x, w) }"
)
UNRANKED = "(float[] x) => (float[] y) { y = Neg(x) }"
LIKE_LEGACY = "(float[n,3] inputs) => (float[n,3] outputs) { outputs = Neg(inputs) }"
LARGE = np.arange(30_000, dtype=np.float32).reshape(-1, 3)
WORDS = np.array(["café", "", "日本"])


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def npz(save=np.savez, **arrays):
    save(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def header(shape, descr="<f4"):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), fields)
    return buffer.getvalue()


def zipped(data, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("x.npy", data)
    return buffer.getvalue()


def claiming_3_gib():
    data = bytearray(zipped(header((2**28, 3))))
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, 3 * 2**30 + 128)
    return bytes(data)


class Trap:
    """Makes a folder if it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


NEGATED = {"x": X, "y": -X}
PAIRED = {"x": X, "w": W, "d": X - W, "s": X + W}
ARCHIVES = {
    "counted": (None, npz(inputs=[X], outputs=[-X]), NEGATED),
    "bare": (None, npz(inputs=X, outputs=-X), NEGATED),
    "mixed": (None, npz(inputs=[X], outputs=-X), NEGATED),
    "batch_of_one": (None, npz(inputs=X[:1], outputs=-X[:1]), {"x": X[:1], "y": -X[:1]}),
    "inputs_only": (None, npz(inputs=[X]), NEGATED),
    "compressed": (None, npz(np.savez_compressed, x=X, y=-X), NEGATED),
    "pair_counted": (PAIR, npz(inputs=[X, W], outputs=[X - W, X + W]), PAIRED),
    "pair_by_name": (PAIR, npz(s=X + W, w=W, d=X - W, x=X), PAIRED),
    "unranked": (UNRANKED, npz(inputs=X, outputs=-X), NEGATED),
    "own_names": (LIKE_LEGACY, npz(inputs=X, outputs=-X), {"inputs": X, "outputs": -X}),
    "own_names_counted": (LIKE_LEGACY, npz(inputs=[X]), {"inputs": X, "outputs": -X}),
}
ARRAYS = {
    "plain": ("float[n,3]", X, X),
    "fortran": ("float[n,3]", np.asfortranarray(X), X),
    "big_endian": ("float[n,3]", X.astype(">f4"), X),
    "large": ("float[n,3]", LARGE, LARGE),
    "large_fortran": ("float[n,3]", np.asfortranarray(LARGE), LARGE),
    "large_big_endian": ("float[n,3]", LARGE.astype(">f4"), LARGE),
    "empty": ("float[n,3]", X[:0], X[:0]),
    "scalar": ("int64", np.array(7), np.array(7)),
    "flags": ("bool[2,3]", X > 2, X > 2),
    "words": ("string[3]", WORDS, WORDS.astype(object)),
    "bytes": ("string[3]", np.char.encode(WORDS, "utf-8"), WORDS.astype(object)),
}
NPY, NPZ = "set/input_0.npy", "test_data_0.npz"
BAD = {
    "empty_npy": (NPY, b"", "empty-file", "input_0.npy"),
    "pointer": (NPZ, LFS_POINTER, "lfs-pointer", NPZ),
    "cut_npy": (NPY, npy(X)[:-4], "invalid-numpy", "needs 24 bytes, but it has 20"),
    "saved_twice": (NPY, npy(X) * 2, "invalid-numpy", "needs 24 bytes"),
    "cut_header": (NPY, npy(X)[:40], "invalid-numpy", "input_0.npy"),
    "open_header": (NPY, npy(X).replace(b"}", b"("), "invalid-numpy", "input_0.npy"),
    "boastful": (NPY, header((2**40, 3)), "invalid-numpy", "but it has 0"),
    "negative": (NPY, header((-2, -3)) + bytes(24), "invalid-numpy", "impossible"),
    "widthless": (NPY, header((2**40,), "<U0"), "invalid-numpy", "no width"),
    "dates": (NPY, npy(np.zeros(3, "M8[s]")), "invalid-numpy", "datetime64"),
    "npz_as_npy": (NPY, npz(x=X), "invalid-numpy", "zip archive"),
    "npy_as_npz": (NPZ, npy(X), "invalid-numpy", ".npy file"),
    "cut_npz": (NPZ, npz(x=X)[:-30], "invalid-numpy", "cut off"),
    "flipped": (NPZ, npz(x=X).replace(X.tobytes(), W.tobytes()), "invalid-numpy", "CRC"),
    "boastful_npz": (NPZ, zipped(header((2**40, 3))), "invalid-numpy", "but it has 0"),
    "bomb": (NPZ, claiming_3_gib(), "too-large", "2,147,483,647"),
    "bzip2": (NPZ, zipped(npy(X), zipfile.ZIP_BZIP2), "invalid-numpy", "NumPy does not use"),
    "no_arrays": (NPZ, npz(), "invalid-numpy", "no array"),
    "stray_key": (NPZ, npz(x=X, yy=-X), "unknown-key", 'Did you mean "y"'),
    "positional": (NPZ, npz(inputs=[X], arr_0=X), "unknown-key", "arr_0"),
    "outputs_only": (NPZ, npz(y=-X), "missing-input", '"x"'),
    "doubles": (NPZ, npz(x=X.astype(float)), "type-mismatch", "float64[2,3]"),
    "too_many": (NPZ, npz(inputs=[X, X]), "shape-mismatch", "float32[2,2,3]"),
    "wrong_output": (NPZ, npz(x=X, y=X), "value-mismatch", '"y"'),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("numpy")
    zoo = root / "zoo"
    for name, (graph, data, _) in ARCHIVES.items():
        write((model(zoo / name, graph) if graph else model(zoo / name)) / NPZ, data)
    for name, (declared, array, _) in ARRAYS.items():
        write(identity(zoo / name, declared) / NPY, npy(array))
    for name, (file, data, *_) in BAD.items():
        write(model(zoo / name) / file, data)
    trap = np.array([Trap(root / "unpickled")])
    write(model(zoo / "pickled_npy") / NPY, npy(trap))
    write(model(zoo / "pickled_npz") / NPZ, npz(inputs=trap))
    write(model(zoo / "ambiguous", UNRANKED) / NPZ, npz(inputs=[X], outputs=[-X]))
    (data_set(model(zoo / "beside_pb"), name="set") / "set/input_0.pb").unlink()
    write(zoo / "beside_pb" / NPY, npy(X))
    write(model(zoo / "configured") / "mine.npy", npy(W))
    rule = '[[model]]\nmatch = "configured"\ninputs.x = { file = "configured/mine.npy" }'
    write(zoo / "fixturegen.toml", rule)
    return build(zoo, root / "out", expect=1), root / "out"


@pytest.mark.parametrize("name", ARCHIVES)
def test_archive_is_bound(built, name):
    run, out = built
    assert run.results[f"{name}/test_data_0"]["warnings"] == []
    assert_stored(out / name / "test_data_0", **ARCHIVES[name][2])


def test_outputs_are_computed_only_if_absent(built):
    _, out = built
    assert record(out / "counted/test_data_0")["outputs"] == {"y": "recorded"}
    assert record(out / "inputs_only/test_data_0")["outputs"] == {"y": "computed"}


@pytest.mark.parametrize("name", ARRAYS)
def test_array_keeps_its_values(built, name):
    expected = ARRAYS[name][2]
    assert_stored(built[1] / name / "set", x=expected, y=expected)


def test_npy_beside_pb_and_from_a_rule(built):
    _, out = built
    assert_stored(out / "beside_pb/set", **NEGATED)
    assert_stored(out / "configured/synthetic_0", x=W, y=-W)


@pytest.mark.parametrize("name", BAD)
def test_bad_file_is_refused(built, name):
    assert_refused(*built, name, *BAD[name][2:])


def test_nothing_is_unpickled(built):
    assert_refused(*built, "pickled_npy", "pickled-data", "input_0.npy")
    assert_refused(*built, "pickled_npz", "pickled-data", NPZ)
    assert not (built[1].parent / "unpickled").exists()


def test_leading_axis_is_not_guessed(built):
    assert_refused(*built, "ambiguous", "ambiguous-npz", "float32[1,2,3]")
