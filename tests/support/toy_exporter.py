"""Stands in for an exporter, so that fixturegen's own side is tested without a framework.

The model is y = 2x. The source file holds JSON settings that make it another, or misbehave:
`numpy` is what the framework computes, and `graph` or `body` what the export does.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from fixturegen.convert.importing.exporters import job_protocol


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
    from onnx import helper, parser, save  # late, as it is slow to load

    graph = settings.get("graph") or f"(float[1] y) {{ y = {settings.get('body', 'Add(x, x)')} }}"
    header = '<ir_version: 8, opset_import: ["": 17]> toy (float[1] x)'
    model = parser.parse_model(f"{header} => {graph}")
    element = helper.np_dtype_to_tensor_dtype(first.dtype)
    for value in [*model.graph.input, *([] if "graph" in settings else model.graph.output)]:
        value.type.CopyFrom(helper.make_tensor_type_proto(element, first.shape))
    save(model, job.model_file)


del sys.argv[1]  # the real exporter
job_protocol._PROBE_SECONDS = 2
job_protocol.main(export, [])
