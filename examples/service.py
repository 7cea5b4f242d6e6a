"""A small server of OpenAI's embeddings API for one model's folder, to try things on.

Usage: service.py FOLDER PORT [--mean-pooling]

It has a common fault: it returns the first token's vector, whatever the folder asks for.
--mean-pooling mends that for examples/embedder.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


def embed(text: str) -> list[float]:
    ids = np.array([TOKENIZER.encode(text).ids])
    states = SESSION.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0][0]
    vector = states.mean(axis=0) if "--mean-pooling" in sys.argv else states[0]
    return [float(number) for number in vector / np.linalg.norm(vector)]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200 if self.path == "/health" else 404, {})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != "/v1/embeddings":
            return self.reply(404, {"error": "no such route"})
        try:
            texts = json.loads(body)["input"]
            vectors = map(embed, [texts] if isinstance(texts, str) else texts)
            data = [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)]
        except Exception as error:
            return self.reply(400, {"error": str(error)})
        return self.reply(200, {"object": "list", "data": data})

    def reply(self, status: int, document: object) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *arguments: object) -> None:
        """A run sends hundreds of requests."""


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[2:] else sys.exit(__doc__))
    SESSION = onnxruntime.InferenceSession(folder / "model.onnx")
    TOKENIZER = Tokenizer.from_file(str(folder / "tokenizer.json"))
    settings = json.loads((folder / "sentence_bert_config.json").read_bytes())
    TOKENIZER.enable_truncation(settings["max_seq_length"])
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
