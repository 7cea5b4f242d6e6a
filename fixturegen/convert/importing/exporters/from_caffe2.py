"""Exports a Caffe2 predict net and its init net."""
# mypy: disable-error-code="import-not-found"

from __future__ import annotations

from copy import deepcopy
from pathlib import Path
from typing import Any

from job_protocol import Task, main, needing

with needing("onnx", "caffe2.python.onnx.frontend"):
    import onnx
    from caffe2.proto import caffe2_pb2
    from caffe2.python import workspace
    from caffe2.python.onnx import frontend

# Arguments that choose an algorithm or its memory. The exporter takes them for ONNX attributes.
HINTS = {"ws_nbytes_limit", "exhaustive_search", "cudnn_exhaustive_search", "use_cudnn"}
HINTS |= {"deterministic", "cudnn_state", "shared_buffer", "enable_tensor_core", "algo"}
HINTS |= {"force_algo", "force_algo_fwd", "force_algo_dgrad", "force_algo_wgrad"}
HINTS |= {"convolution_transform_strategy", "no_gradient_to_input"}


def without_hints(net: Any) -> Any:
    plain = deepcopy(net)
    for op in plain.op:
        for at in reversed(range(len(op.arg))):
            if op.arg[at].name in HINTS:
                del op.arg[at]
    return plain


def export(job: Task) -> None:
    predict, init = (
        caffe2_pb2.NetDef.FromString(Path(file).read_bytes()) for file in job.settings["files"]
    )
    predict.name = predict.name or "model"
    known = {name for op in init.op for name in op.output}
    names = []
    for op in predict.op:
        names += [name for name in dict.fromkeys(op.input) if name not in known]
        known.update(op.input, op.output)
    # Nets exported for mobile also fill their input, the first external one, with a placeholder.
    names = names or list(predict.external_input[:1])
    fills = [op for op in init.op if not set(op.output) & set(names)]
    del init.op[:]
    init.op.extend(fills)
    predict.external_input.extend(name for name in names if name not in predict.external_input)
    if not predict.external_output:
        predict.external_output.append(predict.op[-1].output[0])
    cases = job.ask([{"name": name} for name in names])

    def run(case: list[Any]) -> list[Any]:
        workspace.ResetWorkspace()
        workspace.RunNetOnce(init)
        for at, name in enumerate(names):
            workspace.FeedBlob(name, case[at])
        workspace.RunNetOnce(predict)
        return [workspace.FetchBlob(name) for name in predict.external_output]

    first = job.record(cases, run)[0]
    inputs = {
        name: (onnx.numpy_helper.from_array(first[at]).data_type, first[at].shape)
        for at, name in enumerate(names)
    }
    # It renames the blobs of the nets that it is given, and the probes have yet to run.
    model = frontend.caffe2_net_to_onnx_model(without_hints(predict), deepcopy(init), inputs)
    # The exporter numbers each blob's versions, so an input "data" becomes "data_0".
    job.result["renamed"] = {f"{name}_0": name for name in names}
    onnx.save(model, job.model_file)


if __name__ == "__main__":
    main(export)
