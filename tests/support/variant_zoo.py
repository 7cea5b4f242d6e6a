"""Small models for variants and engines, and readers that use stock ONNX only."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

ENCODER = """
(int64[batch, tokens] ids) => (float[batch, 4] scores, int64[batch] best)
<int64 one = {1}, int64[1] start = {0}, int64[1] end = {9223372036854775807}, int64[1] axis = {1},
 int64[2] flat = {-1, 8}, float low = {-4}> {
    [shift] shifted = Add(ids, one)
    [cut] all = Slice(shifted, start, end, axis)
    ["embed:0"] vectors = Gather(table, all)
    pooled = ReduceMean<axes = [1]>(vectors)
    [flatten] rows = Reshape(pooled, flat)
    [dense] logits = MatMul(rows, weights)
    [clip] scores = Clip(logits, low)
    best = ArgMax<axis = 1, keepdims = 0>(scores)
}
"""
IDS = [np.array([[0, 3, 5], [7, 2, 2]]), np.array([[4, 8]])]
# What each flag is tried with on the encoder.
VARIANTS = {
    "fp16": "--fp16",
    "kept": "--fp16 --int32 --keep-io",
    "int32": "--int32",
    "int8": "--int8",
    "cast": "--cast embed:0:1:int32",
    "clip": "--clip-bounds",
    "static": "--static",
    "opset": "--opset 21",
    "all": "--fp16 --int32 --int8 --cast embed:0:1:int64 --clip-bounds --dim batch=5 --opset 18",
}


def run(folder, inputs):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return session.run(None, {i.name: v for i, v in zip(session.get_inputs(), inputs, strict=True)})


def save(folder, graph, *cases, opset=17, weights=None, outputs=None, **options):
    """A model folder. Each case is a list of inputs; `outputs` stands in for ONNX Runtime's."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {graph}')
    for name, values in (weights or {}).items():
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", **options)
    for number, inputs in enumerate(cases):
        (data := folder / f"test_data_set_{number}").mkdir()
        for role, arrays in (("input", inputs), ("output", outputs or run(folder, inputs))):
            for index, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{role}_{index}.pb")
    return folder


def encoder(folder, **options):
    table = np.sin(np.arange(80, dtype="f4") ** 2).reshape(10, 8)
    weights = {"table": table, "weights": np.cos(np.arange(32, dtype="f4") ** 2).reshape(8, 4)}
    return save(folder, ENCODER, *([ids] for ids in IDS), weights=weights, **options)


def recorded(folder, role, case=0):
    files = sorted((folder / f"test_data_set_{case}").glob(f"{role}_*.pb"))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def values(folder):
    """The NumPy type's name and the shape of every value, by ONNX's own inference."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(folder / "model.onnx")).graph
    found = {w.name: (w.data_type, list(w.dims)) for w in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        found[value.name] = (
            tensor.elem_type,
            [d.dim_param or d.dim_value for d in tensor.shape.dim],
        )
    return {
        name: (onnx.helper.tensor_dtype_to_np_dtype(code).name, shape)
        for name, (code, shape) in found.items()
    }


def node(folder, name):
    return next(n for n in onnx.load(folder / "model.onnx").graph.node if n.name == name)


def input_types(folder, name):
    known = values(folder)
    return [known[value][0] for value in node(folder, name).input]
