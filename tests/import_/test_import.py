"""`fixturegen import` without the frameworks, which tests/slow/test_import.py adds."""

import sys
import zipfile

import numpy as np
import pytest

from tests.support.cli import build, fixturegen, tree
from tests.support.importing import declared, interpreter, recorded

PADDLE = '{"base_code":{"magic":"pir"},"program":{"#":"p"}}'
MXNET = {"n-symbol.json": "{}", "n-0000.params": "w"}


def archive(*members):
    return tuple(f"model/{member}" for member in members)


def write(folder, files):
    for name, content in files.items():
        if isinstance(content, tuple):
            with zipfile.ZipFile(folder / name, "w") as file:
                for member in content:
                    file.writestr(member, "")
        else:
            (folder / name).write_text(content)


def test_given_values_are_recorded_with_a_second_batch_size(toy, tmp_path):
    np.save(tmp_path / "a=b.npy", np.array([[1, 2, 3]], "int32"))
    result = toy("--input a=b.npy --dynamic x=0 --opset 19").results["zoo/toy"]
    assert (result["status"], result["cases"], result["opset"]) == ("built", 2, 19)
    folder = tmp_path / "zoo/toy"
    assert declared(folder) == {"x": ["batch", 3], "y": ["batch", 3]}
    assert recorded(folder, 0, "input")["x"].tolist() == [[1, 2, 3]]
    assert recorded(folder, 1, "output")["y"].tolist() == [[2, 4, 6], [6, 2, 4]]
    assert build(tmp_path / "zoo", tmp_path / "out", "--strict").counts == {"built": 2}


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"body": "Mul(x, x)"}, "export-differs", "values differ"),
        ({"counts": True}, "export-differs", "at another batch size"),
        ({"body": "Frobnicate(x)"}, "export-unusable", "Frobnicate"),
        ({"most": 1}, "source-failed", "too many samples"),
        ({"crash": True}, "export-failed", "out of luck"),
    ],
)
def test_a_wrong_export_writes_nothing(toy, settings, code, words):
    result = toy("--shape 1,3 --dynamic 0", expect=1, **settings).results["zoo/toy"]
    assert result["code"] == code and words in result["message"]


@pytest.mark.parametrize(
    ("flags", "port", "code", "words"),
    [
        ("", {"shape": [None, None]}, "missing-shape", "--shape x="),
        ("--shape X=1,3", {}, "invalid-input", 'Did you mean "x"'),
        ("--shape 1,3 --shape 1,4", {}, "invalid-input", "more than once"),
        ("--shape 1,4", {"shape": [None, 3]}, "invalid-input", "any[?,3]"),
        ("--input x.npy", {"type": "float32"}, "invalid-input", "x.npy: float64[3]"),
        ("--dynamic 0", {"shape": [1, 3]}, "static-source", "fixes axis 0"),
        ("--shape 99999,99999", {}, "too-large", "256 MiB"),
        ("--shape 1,-3", {}, "invalid-input", "no shape"),
        ("--type flaot32", {}, "invalid-input", 'Did you mean "float32"'),
    ],
)
def test_flags_that_do_not_fit_the_model(toy, tmp_path, flags, port, code, words):
    np.save(tmp_path / "x.npy", np.ones(3))
    run = toy(flags, expect=2, port=port)
    assert f"[{code}]" in run.stderr and words in run.stderr


@pytest.mark.parametrize(
    ("files", "source", "code", "words"),
    [
        ({"m.zip": archive("archive_format")}, "m.zip", "missing-framework", "torch==2.13.0"),
        (MXNET | {"labels.json": "[]"}, ".", "missing-framework", "pip install mxnet==1.9.1"),
        ({"m.json": PADDLE, "m.pdiparams": "w"}, ".", "missing-framework", "paddle2onnx==2.1.0"),
        ({"init_net.pb": "w", "predict_net.pb": "g"}, ".", "missing-framework", "micromamba"),
        ({"m.pth": archive("data.pkl")}, "m.pth", "unknown-source", "module:function"),
        (MXNET | {"n-0001.params": "w"}, "n-symbol.json", "ambiguous-source", "n-0001.params"),
        ({"m.json": PADDLE}, "m.json", "incomplete-source", "m.pdiparams"),
        ({"m.pt2": "version https://git-lfs.github.com/spec/v1"}, ".", "lfs-pointer", "m.pt2"),
        ({}, "m.pt2", "no-source", "m.pt2"),
        ({"m.py": ""}, "typo/m.py:make", "no-source", "typo/m.py does not"),
    ],
)
def test_sources_are_told_apart(tmp_path, files, source, code, words):
    write(tmp_path, files)
    before = tree(tmp_path)
    bare = interpreter(tmp_path.with_name(f"{tmp_path.name}-python"), sys.executable, "-S")
    expect = 1 if code in ("incomplete-source", "lfs-pointer") else 2
    run = fixturegen("import", source, "out", "--python", bare, cwd=tmp_path, expect=expect)
    assert f"[{code}]" in run.said and words in run.said
    assert tree(tmp_path) == before


@pytest.mark.parametrize(("dest", "code"), [(".", "dest-not-empty"), ("new", "no-interpreter")])
def test_a_taken_dest_and_a_missing_interpreter(tmp_path, dest, code):
    write(tmp_path, MXNET)
    run = fixturegen("import", ".", dest, "--python", "./absent", cwd=tmp_path, expect=2)
    assert f"[{code}]" in run.stderr and set(tree(tmp_path)) == set(MXNET)
