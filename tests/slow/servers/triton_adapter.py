"""Stands in for Triton's ONNX Runtime backend, which is not on PyPI. Runs in its Python backend."""

import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
import triton_python_backend_utils as backend


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.folder = Path(args["model_repository"], args["model_version"])
        named = config["parameters"].get("file", {}).get("string_value", "model.onnx")
        file = self.folder / named
        self.session = session = ort.InferenceSession(
            file / "model.onnx" if file.is_dir() else file
        )
        inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
        self.scalars = {value.name for value in inputs if not value.shape}
        # The real backend's rule: an output's dims are exactly the session's, and a scalar is [1].
        shapes = {value.name: value.shape or [1] for value in session.get_outputs()}
        for port in () if config["max_batch_size"] else config["output"]:
            dims = [dim if isinstance(dim, int) else -1 for dim in shapes[port["name"]]]
            assert dims == port.get("reshape", {"shape": port["dims"]})["shape"], f"{port}: {dims}"
        self.outputs = [port["name"] for port in config["output"]]
        # The Python backend gets the initial state from Triton, but cannot write the next one.
        states = config.get("sequence_batching", {}).get("state", [])
        self.carried = {state["output_name"]: state["input_name"] for state in states}
        self.kept = {}

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        feeds = {}
        for tensor in request.inputs():
            array = tensor.as_numpy()
            if array.dtype == object:
                array = np.array([text.decode() for text in array.flat], object).reshape(
                    array.shape
                )
            feeds[tensor.name()] = array.reshape(()) if tensor.name() in self.scalars else array
        # Lets the suite see what the warm-up really fed to the model.
        with open(self.folder / "requests.jsonl", "a") as log:
            heads = {name: array.ravel()[:8].tolist() for name, array in feeds.items()}
            print(json.dumps(heads), file=log)
        faults = self.folder.parents[1] / "faults.json"
        faults = json.loads(faults.read_text()) if faults.exists() else {}
        sequence, starts = (
            request.correlation_id(),
            backend.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START,
        )
        if self.carried and not (request.flags() & starts or faults.get("forgets")):
            feeds |= self.kept[sequence] if sequence else {}  # id 0 fills a batch's idle slots
        names = [*self.outputs, *self.carried]
        results = dict(zip(names, self.session.run(names, feeds), strict=True))
        self.kept[sequence] = {taken: results[given] for given, taken in self.carried.items()}
        arrays = [np.atleast_1d(results[name]) for name in self.outputs]
        if gain := faults.get("gain"):
            arrays = [a * a.dtype.type(gain) if a.dtype.kind == "f" else a for a in arrays]
        return backend.InferenceResponse(list(map(backend.Tensor, self.outputs, arrays)))
