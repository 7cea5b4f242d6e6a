"""An Open Inference server around a function. It shares no code with what it judges."""

import json
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import numpy as np

from benchmarks.strength_faults import Array, Run, Tensors

LENGTH = "Inference-Header-Content-Length"
TYPES = {"BOOL": "bool", "FP16": "float16", "FP32": "float32", "FP64": "float64", "BYTES": "object"}
TYPES |= {f"{u}INT{n}": f"{u.lower()}int{n}" for u in ("", "U") for n in (8, 16, 32, 64)}
DATATYPES = {dtype: name for name, dtype in TYPES.items()}


def to_bytes(a: Array) -> bytes:
    if a.dtype != object:
        return a.tobytes()
    return b"".join(struct.pack("<I", len(b)) + b for b in (text.encode() for text in a.flat))


def from_bytes(raw: bytes, dtype: str) -> Array:
    if dtype != "object":
        return np.frombuffer(raw, dtype)
    found = []
    while raw:
        end = 4 + struct.unpack_from("<I", raw)[0]
        found.append(raw[4:end].decode())
        raw = raw[end:]
    return np.array(found, object)


def read_request(body: bytes, at: int) -> tuple[Tensors, list[str]]:
    head, feed = json.loads(body[:at]), {}
    for tensor in head["inputs"]:
        dtype = TYPES[tensor["datatype"]]
        if "data" in tensor:
            flat = np.array(tensor["data"], dtype)
        else:
            size = tensor["parameters"]["binary_data_size"]
            flat, at = from_bytes(body[at : at + size], dtype), at + size
        feed[tensor["name"]] = flat.reshape(tensor["shape"])
    return feed, [output["name"] for output in head.get("outputs", [])]


def write_reply(outputs: Tensors) -> tuple[bytes, bytes]:
    raw = {name: to_bytes(a) for name, a in outputs.items()}
    described = [
        {
            "name": name,
            "datatype": DATATYPES[a.dtype.name],
            "shape": a.shape,
            "parameters": {"binary_data_size": len(raw[name])},
        }
        for name, a in outputs.items()
    ]
    return json.dumps({"model_name": "m", "outputs": described}).encode(), b"".join(raw.values())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    answer: Run

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def reply(self, status: int, head: bytes, rest: bytes | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(head) + len(rest or b"")))
        if rest is not None:
            self.send_header(LENGTH, str(len(head)))
        self.end_headers()
        self.wfile.write(head + (rest or b""))

    def do_GET(self) -> None:
        if self.path.endswith(("/v2", "/ready", "/live")):
            self.reply(200, b'{"name": "s", "version": "1", "extensions": ["binary_tensor_data"]}')
        else:
            self.reply(404, b'{"error": "no such route"}')

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            feed, wanted = read_request(body, int(self.headers.get(LENGTH, len(body))))
            with np.errstate(all="ignore"):
                outputs = type(self).answer(feed)
            self.reply(200, *write_reply({name: outputs[name] for name in wanted or outputs}))
        except Exception as error:
            self.reply(500, json.dumps({"error": str(error)[:200]}).encode())


@contextmanager
def serving(answer: Run) -> Iterator[str]:
    """The URL of a server that gives these answers."""
    handler = type("Bound", (Handler,), {"answer": staticmethod(answer)})
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
