"""Reads a model in ONNX Runtime's own format, by having ONNX Runtime write it out as ONNX."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from fixturegen.core import sniff
from fixturegen.core.errors import Fault
from fixturegen.engines.base import EngineError
from fixturegen.store.heads import checked_head

_MAGIC = b"ORTM"


@contextmanager
def as_onnx(path: str) -> Iterator[str]:
    """A passing copy to read the graph from. Only that engine runs its fused operators."""
    import onnxruntime as ort

    head = checked_head(path)
    with tempfile.TemporaryDirectory(prefix="fixturegen-") as scratch:
        options = ort.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath = os.path.join(scratch, "model.onnx")
        try:
            if head[4:8] != _MAGIC:
                raise ValueError(f"it is {sniff.other_kind(head) or 'another kind of file'}")
            ort.InferenceSession(path, options, ["CPUExecutionProvider"], enable_fallback=False)
        except Exception as error:
            problem = f"ONNX Runtime cannot load {path}: {EngineError(error)}"
            remedy = "Convert it again from its .onnx file, or put that file in its place"
            raise Fault("invalid-model", problem, remedy) from error
        yield options.optimized_model_filepath
