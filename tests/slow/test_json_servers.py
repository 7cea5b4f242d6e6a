"""Real MLflow and a FastAPI app pass with the rules of docs/servers.md, and with recordings."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.slow.environments import call, venv
from tests.slow.servers.launch import HOST, free_ports, require_loopback
from tests.support.cli import ROOT, build, reported
from tests.support.table_service import save_classifier

DIGITS = ROOT / "sample_zoo/opset17/digits_cnn"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "ORT_DISABLE_TELEMETRY": "1"}
SIZES = '[[model]]\nmatch = "digits"\ncases = 2\ndims.batch = [1, 5]\n'
SAVE = """
import sys, mlflow.onnx, mlflow.pyfunc, numpy as np, onnx, onnxruntime
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

class Bare(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return onnxruntime.InferenceSession(path).run(None, {"pixels": model_input})[0]

path, folder, signature = sys.argv[1:]
model = onnx.load(path)
shape = [dim.dim_value or -1 for dim in model.graph.input[0].type.tensor_type.shape.dim]
spec = TensorSpec(np.dtype("float32"), shape, "pixels" if signature == "named" else None)
options = {"pip_requirements": []}
if signature != "none":
    options["signature"] = ModelSignature(Schema([spec]))
if signature == "unnamed":
    mlflow.pyfunc.save_model(folder, python_model=Bare(), **options)
else:
    mlflow.onnx.save_model(model, folder, save_as_external_data=False, **options)
"""


@pytest.fixture(scope="module")
def python():
    # mlflow-skinny is MLflow's own code, its scoring server included, without the tracking UI.
    packages = ("pandas", "numpy", "scipy", "fastapi", "uvicorn", "flask", "onnx", "onnxruntime")
    return venv("mlflow", "mlflow-skinny==3.18.0", *packages)


def documented_rule(server):
    page = (ROOT / "docs/servers.md").read_text("utf-8")
    return re.search(rf"^### {server}\n.*?^```toml\n(.*?)^```", page, re.M | re.S)[1]


def built(folder, server, gain=None):
    """The digits model's fixtures. With a `gain`, that of a model which the server does not run."""
    model = onnx.load(DIGITS / "model.onnx")
    if gain:
        last = model.graph.node[-1]
        model.graph.node.append(helper.make_node("Mul", ["plain", "gain"], list(last.output)))
        last.output[0] = "plain"
        model.graph.initializer.append(numpy_helper.from_array(np.float32(gain), "gain"))
    shutil.copytree(DIGITS, folder / "zoo/digits", ignore=lambda _, names: names if gain else [])
    onnx.save(model, folder / "zoo/digits/model.onnx")
    (folder / "zoo/fixturegen.toml").write_text(SIZES + documented_rule(server), "utf-8")
    run = build(folder / "zoo", folder / "out", "--format", "json")
    return folder / "out", run.counts["built"]


@contextmanager
def running(command, folder, python):
    env = os.environ | QUIET | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.Popen(list(map(str, command)), cwd=folder, env=env, start_new_session=True)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def check(folder, server, port, path):
    """The rule passes the served model and fails another. Gives a recording that passes."""
    url = f"http://{HOST}:{port}"
    out, count = built(folder / "right", server)
    all_passed = {"passed": count + 1}  # with the round under load
    assert reported("replay", out, url, "--wait", 240).counts == all_passed
    require_loopback(port)
    other, others = built(folder / "wrong", server, gain=1.02)
    run = reported("replay", other, url, expect=1)
    assert [result["code"] for result in run.results.values()] == ["value-mismatch"] * others

    bodies = [file.read_text() for file in sorted(out.rglob("request.json"))]
    (folder / "bodies.jsonl").write_text("\n".join(bodies))
    recording = folder / "recording"
    run = reported("record", url + path, recording, "--requests", folder / "bodies.jsonl")
    assert run.counts == {"built": count}
    assert reported("replay", recording, url, "--repeat", 20).counts == all_passed
    return recording, run


@pytest.mark.parametrize("signature", ["none", "named", "unnamed"])
def test_mlflow(python, tmp_path, signature):
    call(python, "-c", SAVE, DIGITS / "model.onnx", "saved", signature, cwd=tmp_path, env=QUIET)
    [port] = free_ports(1)
    command = [python.with_name("mlflow"), "models", "serve", "--model-uri", tmp_path / "saved"]
    command += ["--env-manager", "local", "--host", HOST, "--port", port]
    with running(command, tmp_path, python):
        _, run = check(tmp_path, "MLflow", port, "/invocations")
    assert not any(result["changing"] for result in run.results.values())


SAVE_TABLE = """
import os, sys, mlflow.pyfunc, onnxruntime, pandas as pd
from mlflow.models import infer_signature

class Churn(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        rows = model_input.fillna(0) if os.path.exists("faulty") else model_input
        feed = {name: rows[[name]].to_numpy(kind) for name, kind in kinds.items()}
        labels, scores = onnxruntime.InferenceSession(path).run(None, feed)
        return pd.DataFrame({"prediction": labels, "probability": [own[1] for own in scores]})

path, kinds = sys.argv[1], {"age": "f4", "spend": "f4", "city": object}
signature = infer_signature(pd.DataFrame({"age": [1.0], "spend": [1.0], "city": ["Cork"]}))
mlflow.pyfunc.save_model("saved", python_model=Churn(), signature=signature, pip_requirements=[])
"""


def test_mlflow_takes_rows_with_no_rule(python, tmp_path):
    model = save_classifier(tmp_path / "churn/model.onnx")
    call(python, "-c", SAVE_TABLE, model, cwd=tmp_path, env=QUIET)
    [port] = free_ports(1)
    command = [python.with_name("mlflow"), "models", "serve", "--model-uri", tmp_path / "saved"]
    command += ["--env-manager", "local", "--host", HOST, "--port", port]
    words = "test", model, f"http://{HOST}:{port}", "--out", tmp_path / "out", "--wait", 240
    with running(command, tmp_path, python):
        assert "declines" not in reported(*words).said
        (tmp_path / "faulty").touch()
        results = reported(*words, expect=1).results.values()
    assert {r.get("diagnosis") for r in results if r["status"] == "failed"} == {"missing-values"}


def test_fastapi(python, tmp_path):
    [port] = free_ports(1)
    app = Path(__file__).with_name("fastapi_app.py")
    with running([python, app, DIGITS / "model.onnx", port], tmp_path, python):
        recording, run = check(tmp_path, "FastAPI", port, "/predict")
        url = f"http://{HOST}:{port}"
        spoilt = reported("replay", recording, url, "--header", "X-Gain: 1.02", expect=1)
    assert all(result["changing"] == ["/at", "/id", "/seconds"] for result in run.results.values())
    assert spoilt.counts == {"failed": len(run.results)}
