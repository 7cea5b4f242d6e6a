"""`fixturegen inspect`. tests/slow/test_pasted_commands.py runs the commands that it prints."""

import base64
import gzip
import json
import re
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from fixturegen.tensors.messages import message_class
from tests.support.cli import ROOT, build, fixturegen
from tests.support.explained import BOTH, SCORES, built, echo, tensor
from tests.support.triton_zoo import scale

ROWS = ["[0,:] 0.0 0.25 0.5", "[1,:] 0.75 1.0 1.25"]
HEAD = {"name": "y", "datatype": "FP32", "shape": [2, 3]}
TYPED = HEAD | {"contents": {"fp32_contents": SCORES.ravel().tolist()}}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return built(tmp_path_factory.mktemp("t"), {"m": (SCORES,)}, *BOTH, "--negative")


def described(folder, files, expect=0):
    """What inspect says of each of these files, whose names give nothing away."""
    for number, data in enumerate(files):
        (folder / f"{number:03}.pb").write_bytes(data)
    blocks = []
    for line in fixturegen("inspect", folder, expect=expect).stdout.splitlines():
        if line.startswith(" "):
            blocks[-1].append(line.strip())
        else:
            blocks.append([])
    assert len(blocks) == len(files)
    return blocks


def test_every_encoding_is_known_by_its_content(out, tmp_path):
    kinds = {
        f"{name} {role} ({encoding})": out / "m/case" / folder / f"{role}.{encoding}"
        for name, folder, encodings in (("ort", "", "pb json"), ("v2", "v2", "pb json bin"))
        for encoding in encodings.split()
        for role in ("request", "response")
    }
    blocks = described(tmp_path, [path.read_bytes() for path in kinds.values()])
    for kind, block in zip(kinds, blocks, strict=True):
        port = 'input "x"' if "request" in kind else 'output "y"'
        assert (block[0], block[-4], block[-2:]) == (kind, f"{port}  float32[2,3]", ROWS)
        assert block[-3].startswith(f"min 0.0, max 1.25, mean 0.625, std {SCORES.std():.6g}, ")


def test_captures_from_other_programs(out, tmp_path):
    request, response = (message_class(f"inference.ModelInfer{k}") for k in ("Request", "Response"))
    typed = helper.make_tensor("", TensorProto.FLOAT, [2, 3], SCORES.ravel().tolist())
    ort = message_class("onnxruntime.server.PredictResponse")()
    ort.outputs["y"].ParseFromString(typed.SerializeToString())
    framed = (out / "m/case/v2/response.pb").read_bytes()
    rest = json.dumps({"id": "7", "outputs": [HEAD | {"data": SCORES.tolist()}]}, indent=1)
    raw = base64.b64encode(SCORES.tobytes()).decode()
    captures = [
        ("ort response (pb)", ort.SerializeToString()),
        ("v2 request (pb)", request(inputs=[TYPED], outputs=[{"name": "z"}]).SerializeToString()),
        ("v2 request or response (pb)", response(outputs=[TYPED]).SerializeToString()),
        ("v2 response (pb)", b"\0" + len(framed).to_bytes(4, "big") + framed),
        (
            "v2 response (json)",
            b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\na: b\r\n\r\n" + rest.encode(),
        ),
        ("v2 response (json)", rest.encode("utf-16")),
        ("v2 response (json)", rest.encode("utf-8-sig")),
        ("v2 response (protobuf JSON)", json.dumps({"outputs": [TYPED]}).encode()),
        (
            "v2 response (protobuf JSON)",
            json.dumps({"outputs": [HEAD], "rawOutputContents": [raw]}).encode(),
        ),
    ]
    blocks = described(tmp_path, [data for _, data in captures])
    assert [(block[0], block[-2:]) for block in blocks] == [(kind, ROWS) for kind, _ in captures]


def test_protobuf_that_starts_like_json(tmp_path):
    message = message_class("onnxruntime.server.PredictResponse")()
    message.outputs["n" * 34].ParseFromString(tensor(np.zeros(79, np.uint8)).SerializeToString())
    assert (data := message.SerializeToString()).startswith(b'\n{\n"')
    assert described(tmp_path, [data])[0][0] == "ort response (pb)"


def test_values_and_statistics(tmp_path):
    many = np.random.default_rng(0).normal(3, 2, (1000, 300)).astype(np.float32)
    bfloat16 = helper.make_tensor("", TensorProto.BFLOAT16, [2], [1.5, -2])
    expected = [
        (tensor(many), f"mean {many.mean(dtype='f8'):.6g}, std {many.std(dtype='f8'):.6g}"),
        (tensor(many), "... 288 more\n... 992 more rows"),
        (tensor([np.nan, np.inf, 1, 3]), "min 1.0, max 3.0, mean 2, std 1, 1 NaN, 1 infinite"),
        (tensor([np.nan]), "1 NaN, 0 infinite"),
        (tensor([1e308, 1e308]), "mean 1e+308, std 0"),
        (tensor([2**62 + 1, -1]), f"min -1, max {2**62 + 1}"),
        (tensor([True, False, True]), "2 of 3 true"),
        (tensor([3 + 4j]), "magnitude: min 5.0"),
        (tensor(np.int8(-7)), "[] -7"),
        (tensor(np.zeros((0, 3))), "float64[0,3]"),
        (tensor(np.array(["é\x1b[2J", ""], object)), '[:] "é\\u001b[2J" ""'),
        (tensor([1], "a\nb\x9b"), 'tensor "a\\nb\\x9b"'),
        (bfloat16, "min -2, max 1.5"),
        (helper.make_tensor("", TensorProto.INT4, [3], [-8, 7, 1]), "[:] -8 7 1"),
    ]
    blocks = described(tmp_path, [proto.SerializeToString() for proto, _ in expected])
    for (_, text), block in zip(expected, blocks, strict=True):
        assert text in "\n".join(block)


def test_unsound_files_are_refused(out, tmp_path):
    sequence = onnx.numpy_helper.from_list([SCORES])
    refusals = [
        (b"", "[empty-file]"),
        (b"version https://git-lfs.github.com/spec/v1\n", "[lfs-pointer]"),
        (gzip.compress(b"{}"), "it is a gzip archive"),
        (b'{"error": "no such model"}', 'a server\'s error: "no such model"'),
        (b'{"inputs": ' + b"[" * 100_000, "[unrecognised-file]"),
        (b'{"outputs": [1]}', "[unrecognised-file]"),
        (sequence.SerializeToString(), "it is a sequence"),
        ((out / "m/case/negative/short-data.pb").read_bytes(), "needs 24 bytes, but it has 20"),
    ]
    for path in sorted((out / "m/case").rglob("response.*")):
        whole = path.read_bytes().rstrip()
        refusals += [(whole[:end], "[unrecognised-file]") for end in range(1, len(whole))]
    blocks = described(tmp_path, [data for data, _ in refusals], expect=1)
    for (data, text), block in zip(refusals, blocks, strict=True):
        assert text in block[0], data


def test_what_each_protocol_carries(tmp_path):
    for name, values in {"half": SCORES.astype("f2"), "complex": SCORES.astype("c8")}.items():
        echo(tmp_path / name, values)
    half = fixturegen("inspect", tmp_path / "half/model.onnx").stdout.splitlines()
    facts = {"opset  ai.onnx 17", 'input "x"  float16[2,3]', "v2  carries it as pb, bin"}
    assert facts | {"ort  carries it as pb, json"} <= set(half)
    nameless = shutil.copy(tmp_path / "complex/model.onnx", tmp_path / "blob")
    assert "v2  unsupported: " in fixturegen("inspect", nameless).stdout


def test_a_case_and_a_tree_show_top_classes(tmp_path):
    build(ROOT / "sample_zoo", tmp_path, "--only", "**/traffic_light")
    tree = fixturegen("inspect", tmp_path).stdout
    assert 'verified by onnxruntime, top class "green"' in tree and "models: 1, cases: 1" in tree
    (case,) = (path.parent for path in tmp_path.glob("*/*/*/request.pb"))
    lines = fixturegen("inspect", case).stdout.splitlines()
    assert "green" in lines[lines.index("top classes") + 1]


def test_no_command_sends_an_altered_file(out, tmp_path):
    case = shutil.copytree(out, tmp_path / "copy") / "m/case"
    (case / "v2/request.json").write_text("{}")
    run = fixturegen("inspect", case, expect=1)
    assert "[altered]" in run.stderr and "/infer" not in run.stdout


def test_standard_input_and_usage(out, tmp_path):
    body = (out / "m/case/response.json").read_text()
    assert ROWS[1] in fixturegen("inspect", "-", input=body).stdout
    assert (
        "[not-a-message]" in fixturegen("inspect", "--proto-json", "-", input=body, expect=2).stderr
    )
    assert "[no-fixtures]" in fixturegen("inspect", tmp_path, expect=1).stderr


def test_a_case_says_where_it_came_from_and_a_tree_what_it_leaves_out(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    for name in ("m", "lost"):
        scale(zoo / name / "model.onnx", "batch,1")
    (zoo / "rows.csv").write_text("x\n" + "".join(f"{number}\n" for number in range(22)))
    rules = '[[model]]\nmatch = "m"\ndata = "rows.csv"\n'
    (zoo / "fixturegen.toml").write_text(f'{rules}[[tolerance]]\nmatch = "m"\nmax_differing = 0.1')
    build(zoo, out)
    said = fixturegen("inspect", out / "m/rows").stdout
    assert re.search(r"made from\n  \[0\] .*rows.csv.*\b2\b", said) and "and 2 more" in said
    assert "up to 10% may differ" in said
    (out / "lost/manifest.json").unlink()
    assert "is left out, as no manifest lists it" in fixturegen("inspect", out).stdout
    assert "is left out" in fixturegen("export", "perf-analyzer", out, tmp_path / "dest").said
    (out / "m/rows/response.json").write_text("{}")
    assert "response.json has changed" in fixturegen("inspect", out / "m/rows").stdout
