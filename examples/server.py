"""A small Open Inference Protocol server for one ONNX model with numeric tensors, to try things on.

Usage: server.py MODEL PORT [--drop-mask]

With --drop-mask it has a common fault: it takes every token for a real one, padding too.
"""

import json
import math
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime

TYPES = {"BOOL": "bool", "INT32": "int32", "INT64": "int64", "FP32": "float32", "FP64": "float64"}
DATATYPES = {dtype: datatype for datatype, dtype in TYPES.items()}


def read_inputs(body: bytes, json_length: int) -> dict[str, Any]:
    inputs, offset = {}, json_length
    for tensor in json.loads(body[:json_length])["inputs"]:
        dtype, shape = TYPES[tensor["datatype"]], tensor["shape"]
        if "data" in tensor:
            values = np.array(tensor["data"], dtype)
        else:
            values = np.frombuffer(body, dtype, math.prod(shape), offset)
            offset += values.nbytes
        inputs[tensor["name"]] = values.reshape(shape)
    return inputs


def infer(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    if "--drop-mask" in sys.argv:
        inputs["attention_mask"] = np.ones_like(inputs["attention_mask"])
    return [
        {
            "name": port.name,
            "datatype": DATATYPES[values.dtype.name],
            "shape": values.shape,
            "data": values.ravel().tolist(),
        }
        for port, values in zip(SESSION.get_outputs(), SESSION.run(None, inputs), strict=True)
    ]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200, {"ready": True})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        json_length = int(self.headers.get("Inference-Header-Content-Length", len(body)))
        try:
            self.reply(200, {"outputs": infer(read_inputs(body, json_length))})
        except Exception as error:
            self.reply(400, {"error": str(error)})

    def reply(self, status: int, document: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


if __name__ == "__main__":
    SESSION = onnxruntime.InferenceSession(sys.argv[1] if sys.argv[2:] else sys.exit(__doc__))
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
