"""An MLServer runtime for ONNX models."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from faults import spoilt
from mlserver import MLModel
from mlserver.codecs import NumpyCodec, StringCodec
from mlserver.types import InferenceResponse


class Model(MLModel):
    async def load(self):
        self.session = ort.InferenceSession(self.settings.parameters.uri)
        return True

    async def predict(self, request):
        feeds = {tensor.name: decode(tensor) for tensor in request.inputs}
        names = [output.name for output in request.outputs or self.session.get_outputs()]
        outputs = list(map(encode, names, spoilt(self.session.run(names, feeds))))
        return InferenceResponse(model_name=self.name, outputs=outputs)


def decode(tensor):
    if tensor.datatype == "BYTES":
        return np.array(StringCodec.decode_input(tensor), object).reshape(tensor.shape)
    return NumpyCodec.decode_input(tensor)


def encode(name, array):
    if array.dtype == object:
        output = StringCodec.encode_output(name, list(array.flat))
    else:
        output = NumpyCodec.encode_output(name, array)
    output.shape = list(array.shape)  # the codecs turn [n] into [n, 1]
    return output
