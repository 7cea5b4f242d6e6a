"""Serves a Triton repository with KServe. Takes KServe's flags; REPOSITORY names the folder."""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import kserve
import numpy as np
import onnxruntime as ort
import uvicorn
from faults import spoilt
from grpc.aio._server import Server
from kserve.utils.numpy_codec import from_np_dtype


class Model(kserve.Model):
    def __init__(self, folder):
        super().__init__(folder.name)
        self.session = ort.InferenceSession(folder / "1/model.onnx")
        self.ready = True

    def predict(self, request, headers=None):
        feeds = {tensor.name: as_text(tensor.as_numpy()) for tensor in request.inputs}
        names = [output.name for output in request.request_outputs or self.session.get_outputs()]
        outputs = []
        for name, array in zip(names, spoilt(self.session.run(names, feeds)), strict=True):
            outputs.append(kserve.InferOutput(name, list(array.shape), from_np_dtype(array.dtype)))
            binary = request.use_binary_outputs or request.from_grpc
            outputs[-1].set_data_from_numpy(array, binary_data=binary)
        return kserve.InferResponse(
            request.id or "0",
            self.name,
            outputs,
            use_binary_outputs=request.use_binary_outputs,
            requested_outputs=request.request_outputs,
        )


def as_text(array):
    if array.dtype != object:
        return array
    texts = [text.decode() if isinstance(text, bytes) else text for text in array.flat]
    return np.array(texts, object).reshape(array.shape)


def bind_loopback():
    """KServe has no setting for its addresses, and would listen on every interface."""
    configure, add_port = uvicorn.Config.__init__, Server.add_insecure_port
    uvicorn.Config.__init__ = lambda *args, **keys: configure(*args, **keys | {"host": "127.0.0.1"})
    Server.add_insecure_port = lambda self, at: add_port(self, f"127.0.0.1:{at.split(':')[-1]}")


if __name__ == "__main__":
    bind_loopback()
    files = Path(os.environ["REPOSITORY"]).glob("*/config.pbtxt")
    kserve.ModelServer().start([Model(file.parent) for file in files])
