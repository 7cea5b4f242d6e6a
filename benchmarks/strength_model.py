"""A model with the healthy and the faulty servers that can be made of it."""

import hashlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.strength_faults import CONCURRENT, Array, Fault, Memory, Run, Tensors, basic_faults
from benchmarks.strength_further_faults import FURTHER
from benchmarks.strength_server import to_bytes

VISIBLE = 0.02
"""A fault shows if it moves a value by more than this share of its output's largest."""


class ModelUnderTest:
    def __init__(self, folder: Path, name: str) -> None:
        self._path = folder / "zoo" / name / "model.onnx"
        self._witnesses = [load(file) for file in sorted(folder.glob(f"witness/{name}/*.npz"))]
        if not self._witnesses:
            sys.exit(f"{folder / 'witness' / name} holds no .npz request")
        session = session_of(self._path, optimised=False)
        self._outputs = [port.name for port in session.get_outputs()]
        self.run = self._on_onnxruntime(session)
        """What the faults wrap."""
        inputs = [port.name for port in session.get_inputs()]
        sets = {"basic": basic_faults(inputs, self._outputs), "further": FURTHER}
        self.faults = {
            group: {name: fault for name, fault in faults.items() if self._shows(name, fault)}
            for group, faults in sets.items()
        }
        self.healthy = {"onnxruntime": self._on_onnxruntime(session_of(self._path, optimised=True))}
        if on_openvino := self._on_openvino():
            self.healthy["openvino"] = on_openvino
        if in_float16 := self._in_float16():
            self.healthy["float16"] = in_float16

    def _on_onnxruntime(self, session: Any) -> Run:
        return remembered(
            lambda feed: dict(zip(self._outputs, session.run(None, feed), strict=True))
        )

    def _on_openvino(self) -> Run | None:
        """None unless it is installed, runs the model, and answers the witnesses rightly."""
        if not find_spec("openvino"):
            return None
        # Importing it sends an analytics event, unless its telemetry package cannot be imported.
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        core = import_module("openvino").Core()

        def infer(feed: Tensors) -> Tensors:
            return dict(zip(self._outputs, map(np.array, compiled(feed).to_tuple()), strict=True))

        run = remembered(infer)
        try:
            compiled = core.compile_model(self._path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
            return None if any(differ(self.run(x), run(x)) for x in self._witnesses) else run
        except Exception:
            return None

    def _in_float16(self) -> Run | None:
        """None unless ONNX Runtime's converter takes it, and it answers the witnesses rightly."""
        convert = import_module("onnxruntime.transformers.float16").convert_float_to_float16
        try:
            half = convert(import_module("onnx").load(self._path), keep_io_types=True)
            run = self._on_onnxruntime(session_of(half.SerializeToString(), optimised=False))
            return None if any(differ(self.run(x), run(x)) for x in self._witnesses) else run
        except Exception:
            return None

    def _shows(self, name: str, fault: Fault) -> bool:
        memory: Memory = {}

        def wrong(feed: Tensors) -> bool:
            right = self.run(feed)
            try:
                with np.errstate(all="ignore"):
                    return differ(right, fault(feed, self.run, memory))
            except Exception:
                return True

        if name not in CONCURRENT:
            return any(map(wrong, self._witnesses))
        for feed in self._witnesses:  # so that the requests below are quick, and meet
            self.run(feed)
        with ThreadPoolExecutor(len(self._witnesses)) as pool:
            return any(pool.map(wrong, self._witnesses))


def load(path: Path) -> Tensors:
    return {n: a.astype(object) if a.dtype.kind == "U" else a for n, a in np.load(path).items()}


def session_of(model: Path | bytes, *, optimised: bool) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 2 if optimised else 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options)


def remembered(run: Run) -> Run:
    """Most faults leave most requests as they are, so each is computed once."""
    known: dict[bytes, Tensors] = {}
    lock = threading.Lock()

    def cached(feed: Tensors) -> Tensors:
        parts = (f"{name}{a.shape}".encode() + to_bytes(a) for name, a in feed.items())
        key = hashlib.sha1(b"".join(parts)).digest()
        with lock:
            if key not in known:
                known[key] = run({name: np.array(a, order="C") for name, a in feed.items()})
            return known[key]

    return cached


def differ(right: Tensors, got: Tensors) -> bool:
    def apart(a: Array, b: Array) -> bool:
        if a.shape != b.shape or a.dtype.kind != "f":
            return not np.array_equal(a, b)
        largest = float(np.nanmax(np.abs(a), initial=0))
        return not np.allclose(b, a, 0, VISIBLE * largest, equal_nan=True)

    return any(apart(a, got[name]) for name, a in right.items())
