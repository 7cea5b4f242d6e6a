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
        self.folder = Path(args["model_repository"], args["model_version"])
        self.session = session = ort.InferenceSession(self.folder / "model.onnx")
        inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
        self.scalars = {value.name for value in inputs if not value.shape}
        config = json.loads(args["model_config"])
        # The real backend's rule: an output's dims are exactly the session's, and a scalar is [1].
        shapes = {value.name: value.shape or [1] for value in session.get_outputs()}
        for port in config["output"]:
            dims = [dim if isinstance(dim, int) else -1 for dim in shapes[port["name"]]]
            assert dims == port["dims"], f"{port} is {dims} in the model"
        self.outputs = [port["name"] for port in config["output"]]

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
        results = self.session.run(self.outputs, feeds)
        tensors = map(backend.Tensor, self.outputs, map(np.atleast_1d, results))
        return backend.InferenceResponse(list(tensors))
