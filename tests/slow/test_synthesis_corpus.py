"""ONNX's backend corpus with its data sets taken away."""

import shutil

import onnx
import onnxruntime as ort

from tests.slow.corpus import corpus
from tests.support.cli import build


def loads_with_only_tensors(path):
    graph = onnx.load(path).graph
    if not all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
        return False
    try:
        ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception:
        return False
    return True


def test_nearly_every_model_gets_a_synthetic_fixture(tmp_path):
    ort.set_default_logger_severity(4)
    source, zoo = corpus(), tmp_path / "zoo"
    models = [path for path in source.glob("*/*/model.onnx") if loads_with_only_tensors(path)]
    for path in models:
        (folder := zoo / path.parent.relative_to(source)).mkdir(parents=True)
        shutil.copy(path, folder)
    results = build(zoo, tmp_path / "out", expect=None).results
    built = [result for result in results.values() if result["verified_by"] == "onnxruntime"]
    built = [result for result in built if result["status"] == "built"]
    clean = [result for result in built if not result["warnings"]]
    print(f"{len(built)} of {len(models)} built, {len(clean)} of them without a warning")
    for name, result in results.items():
        if result not in clean:
            print(name, result["status"], result["code"], result["warnings"] or result["message"])
    assert len(results) == len(models) >= 1769
    assert all(name.endswith("/synthetic_0") for name in (result["id"] for result in built))
    assert len(clean) >= 1735
    assert {result["code"] for result in results.values() if result["status"] == "failed"} <= {
        "synthesis-failed"
    }
