"""Usage: fastapi_app.py MODEL PORT. The header X-Gain spoils its scores."""

import sys
import time
import uuid

import numpy as np
import onnxruntime
import uvicorn
from fastapi import FastAPI, Header
from pydantic import BaseModel

session = onnxruntime.InferenceSession(sys.argv[1])
app = FastAPI()


class Pictures(BaseModel):
    pixels: list


@app.get("/health")
def health():
    return {}


@app.post("/predict")
def predict(body: Pictures, x_gain: float = Header(1.0)):
    start = time.perf_counter()
    [scores] = session.run(None, {"pixels": np.float32(body.pixels)})
    return {
        "id": uuid.uuid4(),
        "scores": (scores * x_gain).tolist(),
        "digits": scores.argmax(axis=1).tolist(),
        "at": time.time(),
        "seconds": time.perf_counter() - start,
    }


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="warning")
