"""Triton repositories, with the configs that teams write by hand."""

import numpy as np
import onnx
import onnx.parser

ONNX = 'backend: "onnxruntime"'
WARM = np.float32([10, 20, 30])


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = '<ir_version: 8, opset_import: ["" : 17]> net '
    onnx.save(onnx.parser.parse_model(header + text), path)


def scale(path, shape="batch,3", gain=2):
    ends = f"(float[{shape}] x) => (float[{shape}] y)"
    save(path, f"{ends} <float gain = {{{gain}}}> {{ y = Mul(x, gain) }}")


def port(name, dims, element="FP32", more=""):
    return f'{{ name: "{name}" data_type: TYPE_{element} dims: [ {dims} ] {more} }}'


def config(folder, batch=8, dims="3", more="", head=ONNX, inputs=None, outputs=None):
    inputs, outputs = inputs or [port("x", dims)], outputs or [port("y", dims)]
    sides = f"input [ {', '.join(inputs)} ]\noutput [ {', '.join(outputs)} ]"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.pbtxt").write_text(f"{head}\nmax_batch_size: {batch}\n{sides}\n{more}\n")


def step(model, inputs, outputs, version=-1):
    maps = [f'input_map {{ key: "{k}" value: "{v}" }}' for k, v in inputs.items()]
    maps += [f'output_map {{ key: "{k}" value: "{v}" }}' for k, v in outputs.items()]
    return f'{{ model_name: "{model}" model_version: {version} {" ".join(maps)} }}'


def ensemble(folder, *steps, batch=4, **sides):
    more = f"ensemble_scheduling {{ step [ {', '.join(steps)} ] }}"
    config(folder, batch, more=more, head='platform: "ensemble"', **sides)
    (folder / "1").mkdir(exist_ok=True)


def chain(folder, first, second, **options):
    steps = step(first, {"x": "x"}, {"y": "mid"}), step(second, {"x": "mid"}, {"y": "y"})
    ensemble(folder, *reversed(steps), **options)  # their order in the file means nothing


def running_sum(folder, initial="zero_data: true", batch=1):
    ends = "(float[b,3] x, float[b,3] sum) => (float[b,3] y, float[b,3] new_sum)"
    body = "{ new_sum = Add(x, sum) y = Add(new_sum, new_sum) }"
    save(folder / "1/model.onnx", f"{ends} {body}")
    first = f'initial_state: {{ name: "first" data_type: TYPE_FP32 dims: [ 3 ] {initial} }}'
    state = 'input_name: "sum" output_name: "new_sum" data_type: TYPE_FP32 dims: [ 3 ]'
    state += f" {first}" if initial else ""
    idle = "max_sequence_idle_microseconds: 60000000"
    config(folder, batch, more=f"sequence_batching {{ {idle} state [ {{ {state} }} ] }}")


def controlled(folder, body="y = Sum(x, start, end, ready)"):
    ends = "(float[b,3] x, float[b,1] start, float[b,1] end, float[b,1] ready, uint64[b,1] id)"
    save(folder / "1/model.onnx", f"{ends} => (float[b,3] y) {{ {body} }}")
    settings = {
        "start": "kind: CONTROL_SEQUENCE_START fp32_false_true: [ 0, 10 ]",
        "end": "kind: CONTROL_SEQUENCE_END fp32_false_true: [ 0, 100 ]",
        "ready": "kind: CONTROL_SEQUENCE_READY fp32_false_true: [ 0, 1000 ]",
        "id": "kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_UINT64",
    }
    listed = ", ".join(f'{{ name: "{n}" control [ {{ {s} }} ] }}' for n, s in settings.items())
    idle = "max_sequence_idle_microseconds: 60000000"
    config(
        folder, 2, more=f"sequence_batching {{ {idle} oldest {{ }} control_input [ {listed} ] }}"
    )


def common_models(repo):
    """One model for each thing that a config commonly changes."""
    for name in ("latest_only", "pinned"):
        scale(repo / name / "1/model.onnx")
        scale(repo / name / "2/model.onnx", gain=3)
    config(repo / "latest_only")
    config(repo / "pinned", more="version_policy: { specific: { versions: [ 1 ] } }")
    scale(repo / "one_at_a_time/1/model.onnx")
    config(repo / "one_at_a_time", 1)
    scale(repo / "fixed_length/1/model.onnx", "batch,tokens")
    queue = "dynamic_batching { max_queue_delay_microseconds: 9 }"
    config(repo / "fixed_length", 4, "20", queue, outputs=[port("y", "-1")])
    scale(repo / "reshaped/1/model.onnx", "batch")
    x, y = ([port(name, "1", more="reshape: { shape: [ ] }")] for name in "xy")
    config(repo / "reshaped", inputs=x, outputs=y)
    ends = "(float[b,3] x) => (float[b,3] hidden, float[b,3] y)"
    save(repo / "some_outputs/1/model.onnx", ends + " { y = Add(x, x) hidden = Neg(x) }")
    config(repo / "some_outputs")
    scale(repo / "other_file/1/model.onnx")
    scale(repo / "other_file/1/tuned.onnx", gain=5)
    config(repo / "other_file", more='default_model_filename: "tuned.onnx"')
    scale(repo / "in_a_folder/1/model.onnx/model.onnx")
    config(repo / "in_a_folder")
    scale(repo / "net+v2/1/model.onnx")
    config(repo / "net+v2")
    running_sum(repo / "running_sum")
    chain(repo / "twice", "latest_only", "some_outputs")
    return repo


def rarer_models(repo):
    """These go with the common ones, some of which their ensembles run."""
    for version in (1, 2, 10):
        scale(repo / f"two_newest/{version}/model.onnx", gain=version)
    tuning = """version_policy { latest { num_versions: 2 } }  # [two] of "three"
        instance_group [ { count: 1 kind: KIND_CPU } ]
        parameters [ { key: "note" value: { string_value: "a [b] # c" } } ]"""
    config(
        repo / "two_newest", 2, more=tuning, head='name: "two_newest" platform: "onnxruntime_onnx"'
    )
    ends = "(float[3] x, float by, float[3] bias, float[3] shift) => (float[3] y, float top)"
    weights = "<float[3] bias = {1, 2, 3}, float[3] shift = {0, 0, 1}>"
    body = "{ z = Mul(x, by) y = Sum(z, bias, shift) top = ReduceMax<keepdims = 0>(y) }"
    save(repo / "unbatched/1/model.onnx", f"{ends} {weights} {body}")
    inputs = [port("x", "3"), port("by", "1"), port("bias", "3", more="optional: true")]
    config(repo / "unbatched", 0, inputs=inputs, outputs=[port("y", "3"), port("top", "1")])
    scale(repo / "folded/1/model.onnx", "batch,frames,2,3")
    x, y = ([port(name, "-1, 6", more="reshape { shape: [ -1, 2, 3 ] }")] for name in "xy")
    config(repo / "folded", inputs=x, outputs=y)
    running_sum(repo / "warm_sum", 'data_file: "warm.bin"', batch=4)
    (repo / "warm_sum/initial_state").mkdir()
    WARM.tofile(repo / "warm_sum/initial_state/warm.bin")
    controlled(repo / "controlled")
    scale(repo / "no_rows/1/model.onnx", "3")
    config(repo / "no_rows", 0, more="version_policy { specific { versions: [ 1, 7 ] } }")
    chain(repo / "mixed", "no_rows", "pinned")
    chain(repo / "mixed_without_rows", "pinned", "no_rows", batch=0)
    x, y = ([port(name, "3, 1", more="reshape { shape: [ 3 ] }")] for name in "xy")
    chain(repo / "columns", "pinned", "pinned", inputs=x, outputs=y)
    chain(repo / "nested", "twice", "pinned", batch=2)
    chain(repo / "summing", "latest_only", "running_sum", batch=1)
    body = "<float[2,3] table = {1, 2, 3, 4, 5, 6}> { y = Gather(table, x) }"
    save(
        repo / "lookup/1/model.onnx", f"(int64[batch,tokens] x) => (float[batch,tokens,3] y) {body}"
    )
    ids = {"inputs": [port("x", "-1", "INT64")], "outputs": [port("y", "-1, 3")]}
    config(repo / "lookup", **ids)
    ensemble(repo / "tokens", step("lookup", {"x": "x"}, {"y": "y"}, version=1), **ids)
    return repo
