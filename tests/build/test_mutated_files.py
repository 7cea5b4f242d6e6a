"""Each parser of ours, on cut and mutated files: a clear error or the right value."""

import gzip
import io
import json
import os
import struct
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fixturegen.commands.inspect.run import textconv
from fixturegen.config.rules import InputRule
from fixturegen.core.case import Case, ServedName
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Port, Signature
from fixturegen.data.array import load_array_file, load_npz
from fixturegen.data.labels import read_labels
from fixturegen.data.picture import load_image
from fixturegen.protocols import protocol_named
from fixturegen.protocols.base import Target
from fixturegen.store.manifest import read_manifest
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.messages import message_class
from fixturegen.zoo import archive
from tests.support.cli import ROOT
from tests.support.explained import SCORES, built

# For a longer hunt: MUTATIONS=5000 pytest tests/build/test_mutated_files.py
FEW = settings(max_examples=int(os.environ.get("MUTATIONS", "15")))
PLACES = st.integers(0, 2**16)
BYTES = st.integers(0, 255) | st.sampled_from(b'0189-.,:"[]{}\n')
DAMAGE = st.tuples(st.lists(st.tuples(PLACES, BYTES), max_size=3), st.none() | PLACES)
"""Bytes to overwrite, and where to cut."""
WORDS = np.array(["é", "", "abc"])
TENSORS = {"x": from_array(SCORES), "n": from_array([7, -300]), "s": from_array(WORDS)}


def mutations(test):
    """The intact file is always tried too, so that refusing everything does not pass."""
    return FEW(example(damage=([], None))(given(damage=DAMAGE)(test)))


def damaged(original, damage):
    data, (edits, cut) = bytearray(original), damage
    for at, byte in edits:
        data[at % len(data)] = byte
    return bytes(data if cut is None else data[: cut % len(data)])


def read(reader, path, original, damage):
    """What the reader makes of the damaged file, or None if it refuses it by name."""
    path.write_bytes(data := damaged(original, damage))
    try:
        return reader(str(path))
    except Fault as fault:
        assert data != original and path.name in fault.problem
        return None


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mutated")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("array", [np.asfortranarray(SCORES, ">f4"), WORDS], ids=["floats", "text"])
@mutations
def test_npy_is_read_as_numpy_reads_it(folder, array, damage):
    if tensor := read(load_array_file, folder / "x.npy", saved(np.save, array), damage):
        assert tensor == from_array(np.load(folder / "x.npy"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@mutations
def test_npz_gives_the_saved_values(folder, save, damage):
    signature = Signature(*((Port(name, type="float32", shape=(2, 3)),) for name in "xy"))
    original = saved(save, x=SCORES, y=-SCORES)
    if sides := read(lambda path: load_npz(path, signature), folder / "x.npz", original, damage):
        found = [to_array(tensor).tolist() for side in sides for _, tensor in side]
        assert found == [SCORES.tolist(), (-SCORES).tolist()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lines.txt", "0: cat\r\n1: café\r\n2: dog\r\n"),
        ("table.csv", '0,cat\n1,"café"\n2,dog\n'),
        ("list.json", '["cat", "café", "dog"]'),
        ("dict.txt", "{0: 'cat', 1: 'café', 2: 'dog'}"),
    ],
)
@mutations
def test_labels_are_text_that_the_file_holds(folder, name, text, damage):
    if labels := read(read_labels, folder / name, text.encode(), damage):
        assert all(type(i) is int and type(label) is str for i, label in labels.items())
        if (held := (folder / name).read_bytes()) == text.encode():
            assert labels == {0: "cat", 1: "café", 2: "dog"}
        elif name == "list.json" and b"'" not in held and b"\\" not in held:
            assert all(label.encode() in held for label in labels.values() if label.isascii())


@mutations
def test_a_picture_fills_its_input(folder, damage):
    pytest.importorskip("PIL")
    port, rule = Port("x", type="float32", shape=(1, 3, 2, 2)), InputRule(image="x.png")
    original = (ROOT / "sample_zoo/opset17/traffic_light/green.png").read_bytes()
    if tensor := read(lambda p: load_image(p, rule, port), folder / "x.png", original, damage):
        assert port.takes(tensor)


def encoded(name, file):
    case = protocol_named(name).encode(Case(TENSORS, TENSORS), Target(ServedName("m")))
    return b"".join(case.files[file]), case.exchanges


def stock_tensors(data, encoding, key, length):
    """The shape and the JSON values or raw bytes of each tensor, as stock parsers see them."""
    if encoding == "pb":
        kind = "Request" if key == "inputs" else "Response"
        message = message_class(f"inference.ModelInfer{kind}").FromString(data)
        raw = iter(getattr(message, f"raw_{key[:-1]}_contents"))
        return {t.name: (list(t.shape), next(raw, b"")) for t in getattr(message, key)}
    found, tail = {}, io.BytesIO(data[length:])
    for entry in json.loads(data[:length])[key]:
        size = entry.get("parameters", {}).get("binary_data_size", 0)
        found[entry["name"]] = (entry["shape"], entry.get("data") or tail.read(size))
    return found


@pytest.mark.parametrize("encoding", ["pb", "json", "bin"])
@pytest.mark.parametrize("key", ["inputs", "outputs"])
@mutations
def test_v2_is_read_as_stock_parsers_read_it(encoding, key, damage):
    role = "request" if key == "inputs" else "response"
    original, exchanges = encoded("v2", f"v2/{role}.{encoding}")
    sent = next(sent for sent in exchanges if sent.encoding == encoding)
    headers = sent.headers if key == "inputs" else sent.response_headers
    data = damaged(original, damage)
    try:
        found = getattr(protocol_named("v2"), f"decode_{role}")(data, encoding, headers)
    except ValueError:
        assert data != original
        return
    tensors = found.inputs if key == "inputs" else found
    length = int(headers.get("Inference-Header-Content-Length", len(data)))
    stock = stock_tensors(data, encoding, key, length)
    assert list(tensors) == list(stock)
    for tensor, (shape, values) in zip(tensors.values(), stock.values(), strict=True):
        assert list(tensor.shape) == shape
        if isinstance(values, bytes):
            texts = b"".join(struct.pack("<I", len(text)) + text for text in tensor.strings)
            assert (texts or bytes(tensor.data)) == values
        else:
            array = to_array(tensor).ravel()
            assert array.tolist() == np.array(values, array.dtype).tolist()


@pytest.mark.parametrize(
    "file", ["request.pb", "response.json", "v2/response.pb", "v2/request.json", "v2/response.bin"]
)
@mutations
def test_textconv_has_lines_for_any_file(folder, file, damage):
    original, _ = encoded("v2" if "/" in file else "ort", file)
    lines = read(lambda path: list(textconv(path)), folder / "capture", original, damage)
    assert lines and (damage != ([], None) or "not decoded" not in lines[0])


@pytest.fixture(scope="module")
def manifest(folder):
    return built(folder, {"m": (SCORES,)}) / "m/manifest.json"


@mutations
def test_a_manifest_is_intact_only_if_it_says_the_same(folder, manifest, damage):
    if found := read(read_manifest, folder / "manifest.json", manifest.read_bytes(), damage):
        original = read_manifest(str(manifest))
        assert original.intact and (found == original or not found.intact)


@pytest.fixture(scope="module")
def packed():
    files, plain = {"m/model.onnx": b"graph" * 9, "m/case/input_0.pb": b"values"}, io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return files, gzip.compress(plain.getvalue(), mtime=0)


@mutations
def test_an_archive_gives_the_packed_files(folder, packed, damage):
    def unpacked(path):
        with tempfile.TemporaryDirectory() as place:
            archive.unpack(path, "", place)
            return {name: Path(place, name).read_bytes() for name in archive.member_names(path)}

    files, original = packed
    assert read(unpacked, folder / "m.tar.gz", original, damage) in (None, files)
