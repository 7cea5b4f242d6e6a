"""Stands in for an exporter, so that fixturegen's own side is tested without a framework.

The model is y = 2x. The source file holds JSON settings that make it misbehave.
"""

import json
import os
import sys
from pathlib import Path

from fixturegen.convert.importing.exporters.job_protocol import main


def export(job):
    settings = json.loads(Path(job.settings["files"][0]).read_text())
    print("chatter on stdout", flush=True)
    if settings.get("crash"):
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(9)

    def run(case):
        assert len(case[0]) <= settings.get("most", 100), "too many samples"
        return [case[0] * (len(case[0]) + 1 if settings.get("counts") else 2)]

    first = job.record(job.ask([{"name": "x", **settings.get("port", {})}]), run)[0][0]
    from onnx import helper, parser, save  # late, as it is slow to load

    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> toy (float[1] x) => (float[1] y)'
        f"{{ y = {settings.get('body', 'Add(x, x)')} }}"
    )
    element = helper.np_dtype_to_tensor_dtype(first.dtype)
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.CopyFrom(helper.make_tensor_type_proto(element, first.shape))
    save(model, job.model_file)


del sys.argv[1]  # the real exporter
main(export, [])
