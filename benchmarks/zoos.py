"""The three benchmark zoos. Models and inputs depend only on fixed seeds."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[np.float32]

LIGHT_MODELS = Path(onnx.__file__).parent / "backend/test/data/light"
VISION_GRAPHS = ("resnet50", "densenet121", "inception_v1", "inception_v2")
VISION_VARIANTS = 3
VISION_DATA_SETS = 3
MANY_MODELS = 1500
MANY_OPSETS = (13, 17, 21)
FAT_SHAPE = (64, 1024, 1024)  # 256 MiB of float32
IR_VERSION = 10


def write_model(folder: Path, model: onnx.ModelProto) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def write_data_set(folder: Path, index: int, x: Array, y: Array) -> None:
    data_set = folder / f"test_data_set_{index}"
    data_set.mkdir(exist_ok=True)
    for name, array in (("input_0.pb", x), ("output_0.pb", y)):
        (data_set / name).write_bytes(numpy_helper.from_array(array).SerializeToString())


def random_weight(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return weights that keep activations finite and batch-norm variances positive."""
    if sum(dim > 1 for dim in shape) <= 1:
        return rng.uniform(0.1, 0.3, shape).astype(np.float32)
    fan_in = int(np.prod(shape)) // next(dim for dim in shape if dim > 1)
    return rng.standard_normal(shape, dtype=np.float32) * np.float32(fan_in**-0.5)


def materialise(graph_name: str, rng: np.random.Generator) -> onnx.ModelProto:
    """Load one of onnx's light graphs and swap its ConstantOfShape nodes for weights."""
    model = onnx.load(LIGHT_MODELS / f"light_{graph_name}.onnx")
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape" and node.input[0] in constants:
            shape = tuple(numpy_helper.to_array(constants[node.input[0]]).tolist())
            name = node.output[0]
            constants[name] = numpy_helper.from_array(random_weight(shape, rng), name)
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input}
    weights = [tensor for name, tensor in constants.items() if name in used]
    # IR version 3, like the classic zoo, lists every initializer as a graph input too.
    inputs = [value for value in graph.input if value.name not in constants]
    inputs += [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in weights]
    return helper.make_model(
        helper.make_graph(nodes, graph.name, inputs, graph.output, weights),
        ir_version=model.ir_version,
        opset_imports=model.opset_import,
    )


def make_vision(root: Path) -> None:
    """Twelve real CNN graphs with random weights and three 1x3x224x224 data sets each."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # must be set before ORT initialises
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    for number, graph_name in enumerate(VISION_GRAPHS):
        for variant in range(VISION_VARIANTS):
            rng = np.random.default_rng([1, number, variant])
            folder = root / "opset9" / f"{graph_name}_{variant}"
            write_model(folder, materialise(graph_name, rng))
            session = ort.InferenceSession(
                folder / "model.onnx", options, providers=["CPUExecutionProvider"]
            )
            for index in range(VISION_DATA_SETS):
                x = rng.standard_normal((1, 3, 224, 224), dtype=np.float32)
                y = session.run(None, {session.get_inputs()[0].name: x})[0]
                write_data_set(folder, index, x, y)


def elementwise_model(op: str, shape: tuple[int, ...], opset: int, w: Array) -> onnx.ModelProto:
    graph = helper.make_graph(
        [helper.make_node(op, ["x", "w"], ["y"])],
        op.lower(),
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)],
        [numpy_helper.from_array(w, "w")],
    )
    return helper.make_model(
        graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", opset)]
    )


def make_many(root: Path, count: int = MANY_MODELS) -> None:
    """One-node models with one small data set each."""
    ops = (("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("Max", np.maximum))
    for number in range(count):
        rng = np.random.default_rng([2, number])
        op, function = ops[number % len(ops)]
        opset = MANY_OPSETS[number % len(MANY_OPSETS)]
        shape = (3, 4, 1 + number % 8)
        x, w = (rng.standard_normal(shape, dtype=np.float32) for _ in range(2))
        folder = root / f"opset{opset}" / f"{op.lower()}_{number:04d}"
        write_model(folder, elementwise_model(op, shape, opset, w))
        write_data_set(folder, 0, x, function(x, w))


def make_fat(root: Path) -> None:
    """One tiny model whose input and output are 256 MiB each."""
    x = np.random.default_rng(3).standard_normal(FAT_SHAPE, dtype=np.float32)
    w = np.array([2.0], dtype=np.float32)
    folder = root / "opset17" / "fat"
    write_model(folder, elementwise_model("Mul", FAT_SHAPE, 17, w))
    write_data_set(folder, 0, x, x * w)


ZOOS: dict[str, Callable[[Path], None]] = {
    "vision": make_vision,
    "many": make_many,
    "fat": make_fat,
    "many-15000": lambda root: make_many(root, 10 * MANY_MODELS),
}
