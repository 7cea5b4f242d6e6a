"""Exports an MXNet or Gluon symbol and its parameters."""
# mypy: disable-error-code="import-not-found"

import json
from typing import Any

from job_protocol import Task, main, needing

with needing("mxnet", "onnx"):
    import mxnet as mx
    import onnx

# The newest opset that the exporter has converters for. Left alone, it would write these
# operators and declare the newest opset of the installed onnx.
OPSET = 13
# What each loss layer computes at inference. The exporter trips over their label inputs.
LOSSES = {
    "SoftmaxOutput": ("softmax", {"axis": "1"}),
    "LogisticRegressionOutput": ("sigmoid", {}),
    "LinearRegressionOutput": ("_copy", {}),
    "MAERegressionOutput": ("_copy", {}),
}


def without_losses(symbol_json: str) -> str:
    graph = json.loads(symbol_json)
    for node in graph["nodes"]:
        if node["op"] in LOSSES:
            node["op"], node["attrs"] = LOSSES[node["op"]]
            del node["inputs"][1:]
    return json.dumps(graph)


def export(job: Task) -> None:
    symbol_file, params_file = job.settings["files"]
    symbol = mx.sym.load(symbol_file)
    weights = {
        key[4:] if key.startswith(("arg:", "aux:")) else key: value
        for key, value in mx.nd.load(params_file).items()
    }
    weights = {name: weights[name] for name in symbol.list_inputs() if name in weights}
    inference = mx.sym.load_json(without_losses(symbol.tojson()))
    names = [name for name in inference.list_inputs() if name not in weights]
    cases = job.ask([{"name": name} for name in names])

    def run(case: list[Any]) -> list[Any]:
        feeds = {name: case[at] for at, name in enumerate(names)}
        types = {name: array.dtype for name, array in {**weights, **feeds}.items()}
        shapes = {name: array.shape for name, array in {**weights, **feeds}.items()}
        executor = symbol.simple_bind(mx.cpu(), grad_req="null", type_dict=types, **shapes)
        for name, slot in {**executor.arg_dict, **executor.aux_dict}.items():
            if name in weights:
                weights[name].copyto(slot)
        return [output.asnumpy() for output in executor.forward(is_train=False, **feeds)]

    first = job.record(cases, run)[0]
    onnx.defs.onnx_opset_version = lambda: OPSET
    shapes, types = [array.shape for array in first], [array.dtype for array in first]
    mx.onnx.export_model(inference, dict(weights), shapes, types, job.model_file)
    model = onnx.load(job.model_file)
    model.opset_import[0].version, model.ir_version = OPSET, 7
    onnx.save(model, job.model_file)


if __name__ == "__main__":
    main(export)
