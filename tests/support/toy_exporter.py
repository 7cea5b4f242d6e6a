"""Stands in for an exporter, so that fixturegen's own side is tested without a framework.

The model is y = 2x. The source file holds JSON settings that make it another, or misbehave:
`numpy` is what the framework computes. The weights file holds the export.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from fixturegen.convert.importing.exporters import job_protocol
from fixturegen.core.tensor import BY_NAME
from fixturegen.tensors.messages import parse


def export(job):
    settings = json.loads(Path(job.settings["files"][0]).read_text())
    print("chatter on stdout", flush=True)
    if settings.get("crash"):
        print("out of \x1b[96mluck\x1b[0m", file=sys.stderr, flush=True)
        os._exit(9)

    def run(case):
        assert len(case[0]) <= settings.get("most", 100), "too \x1b[1;96mmany\x1b[0m samples"
        if case[0].min() < 0 and (mishap := settings.get("if_negative")):
            os._exit(9) if mishap == "crash" else time.sleep(60)
        if code := settings.get("numpy"):
            with np.errstate(all="ignore"):
                return list(eval(f"[{code}]", {"np": np, "x": case[0]}))
        return [case[0] * (len(case[0]) + 1 if settings.get("counts") else 2)]

    first = job.record(job.ask([{"name": "x", **settings.get("port", {})}]), run)[0][0]
    model = parse("onnx.ModelProto", Path(job.settings["files"][1]).read_bytes())  # onnx is slow
    for value in [*model.graph.input, *([] if "graph" in settings else model.graph.output)]:
        tensor = value.type.tensor_type
        tensor.elem_type = BY_NAME[first.dtype.name].code
        tensor.ClearField("shape")
        for size in first.shape:
            tensor.shape.dim.add(dim_value=size)
    Path(job.model_file).write_bytes(model.SerializeToString())


del sys.argv[1]  # the real exporter
job_protocol._PROBE_SECONDS = 1
job_protocol.main(export)
