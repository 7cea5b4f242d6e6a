"""ONNX's own test models, graded bit for bit by stock protobuf."""

import json
import subprocess

import onnx
import pytest

from tests.slow.corpus import corpus
from tests.support.cli import ROOT
from tests.support.decode import read_case, require_identical, to_array, written_cases

NEITHER_ENGINE_REPRODUCES = [
    "test_maxunpool_export_with_output_shape",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
]


def recorded(folder, role, values):
    return {
        value.name: to_array(onnx.load_tensor(folder / f"{role}_{index}.pb"))
        for index, value in enumerate(values)
        if value.type.HasField("tensor_type")
    }


@pytest.mark.parametrize(
    ("flag", "right", "failed"), [("", 1873, NEITHER_ENGINE_REPRODUCES), ("--no-verify", 1876, [])]
)
def test_make_fixtures_on_the_corpus(tmp_path, flag, right, failed):
    zoo, out, report = corpus(), tmp_path / "it's $out here", tmp_path / "report.json"
    flags = f"-q --no-thorough --json {report} {flag}"
    command = ["make", "fixtures", f"ZOO={zoo}", f"OUT={out}", f"ARGS={flags}"]
    assert bool(subprocess.run(command, cwd=ROOT).returncode) == bool(failed)
    results = json.loads(report.read_text())["results"]
    assert [r["id"].split("/")[1] for r in results if r["status"] == "failed"] == failed
    assert sum(result["status"] == "unsupported" for result in results) == 29
    assert len(written_cases(out)) == right
    for case in written_cases(out):
        graph = onnx.load((zoo / case).parent / "model.onnx").graph
        weights = {tensor.name for tensor in graph.initializer}
        declared = [value for value in graph.input if value.name not in weights]
        inputs, outputs = read_case(out / case)
        require_identical(inputs, recorded(zoo / case, "input", declared))
        require_identical(outputs, recorded(zoo / case, "output", graph.output))
