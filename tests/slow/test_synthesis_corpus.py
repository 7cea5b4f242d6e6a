"""ONNX's backend corpus with its data sets taken away."""

import shutil

import onnx
import onnxruntime as ort
import pytest

from tests.slow.corpus import corpus
from tests.support.cli import build
from tests.support.suites import failing_on_optimised_runtime


def loads_with_only_tensors(path):
    graph = onnx.load(path).graph
    if not all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
        return False
    try:
        ort.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception:
        return False
    return True


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("corpus")
    ort.set_default_logger_severity(4)
    source, zoo = corpus(), tmp_path / "zoo"
    models = [path for path in source.glob("*/*/model.onnx") if loads_with_only_tensors(path)]
    for path in models:
        (folder := zoo / path.parent.relative_to(source)).mkdir(parents=True)
        shutil.copy(path, folder)
    return zoo, models, build(zoo, tmp_path / "out", expect=None).results


def test_nearly_every_model_gets_a_synthetic_fixture(plain):
    _, models, results = plain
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


def test_a_thorough_build_loses_no_model_and_passes_on_an_optimised_runtime(plain, tmp_path):
    zoo, _, plain_results = plain
    run = build(zoo, tmp_path, "--thorough", expect=None, timeout=3000)

    def served(results):
        return {
            n.rpartition("/")[0] for n, result in results.items() if result["status"] == "built"
        }

    models = served(run.results)
    assert served(plain_results) <= models
    assert {r["code"] for r in run.results.values() if r["status"] == "failed"} <= {
        "synthesis-failed"
    }
    failing = {
        f"{model}/{case}": cause
        for model in sorted(models)
        for case, cause in failing_on_optimised_runtime(
            zoo / model / "model.onnx", tmp_path / model
        ).items()
    }
    cases = run.counts["built"]
    print(f"{len(models)} models, {cases} cases, {len(failing)} fail", *failing.items(), sep="\n")
    assert cases > 2 * len(models) and len(failing) <= cases / 1000
