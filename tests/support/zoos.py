"""Builds tiny zoos, and remembers the fixtures that they should give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from onnx.helper import make_node as node

Array = npt.NDArray[Any]
Tensors = Mapping[str, Array]
Json = dict[str, Any]

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
FIRST_SET = "test_data_set_0"
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 4096\n"


def f32(values: npt.ArrayLike) -> Array:
    return np.array(values, dtype=np.float32)


def i64(values: npt.ArrayLike) -> Array:
    return np.array(values, dtype=np.int64)


def declare(tensors: Tensors, *, batched: bool = False) -> list[ValueInfoProto]:
    """Declare graph inputs or outputs with the types and shapes of sample tensors."""
    return [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            ["batch", *array.shape[1:]] if batched else array.shape,
        )
        for name, array in tensors.items()
    ]


def protos(tensors: Tensors) -> list[TensorProto]:
    return [numpy_helper.from_array(array, name) for name, array in tensors.items()]


def typed_proto(name: str, array: Array) -> TensorProto:
    """Store values in float_data, int32_data and so on instead of raw_data."""
    data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor(name, data_type, array.shape, array.ravel().tolist())


def external_proto(name: str, array: Array, location: str) -> TensorProto:
    """Describe a tensor whose bytes are in the file `location`."""
    tensor = numpy_helper.from_array(array, name)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return tensor


@dataclass
class Model:
    """One model folder, and the fixtures that a correct tool derives from it."""

    folder: Path
    fixtures: Json = field(default_factory=dict)

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    def put(self, stem: str, tensor: TensorProto, data_set: str = FIRST_SET) -> None:
        self.write(f"{data_set}/{stem}.pb", tensor.SerializeToString())

    def remove(self, stem: str) -> None:
        (self.folder / FIRST_SET / f"{stem}.pb").unlink()

    def expect(self, inputs: Tensors, outputs: Tensors, data_set: str = FIRST_SET) -> None:
        key = f"{self.folder.parent.name}/{self.folder.name}/{data_set}"
        self.fixtures[key] = (inputs, outputs)

    def record(
        self,
        inputs: Tensors,
        outputs: Tensors,
        data_set: str = FIRST_SET,
        encode: Callable[[str, Array], TensorProto] | None = None,
    ) -> None:
        """Write a test data set, in the order given, and expect it back unchanged."""
        for role, tensors in (("input", inputs), ("output", outputs)):
            for index, (name, array) in enumerate(tensors.items()):
                tensor = encode(name, array) if encode else numpy_helper.from_array(array, name)
                self.put(f"{role}_{index}", tensor, data_set)
        self.expect(inputs, outputs, data_set)


def add_model(
    zoo: Path,
    nodes: Sequence[NodeProto],
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
    *,
    weights: Sequence[TensorProto] = (),
    name: str = "net",
    opset: int = 17,
) -> Model:
    domains = sorted({item.domain for item in nodes} - {""})
    proto = helper.make_model(
        helper.make_graph(nodes, name, inputs, outputs, weights),
        opset_imports=[helper.make_opsetid(d, 1 if d else opset) for d in ["", *domains]],
        ir_version=3 if opset < 9 else 8,
    )
    model = Model(zoo / f"opset{opset}" / name)
    model.write("model.onnx", proto.SerializeToString())
    return model


def recorded(
    zoo: Path,
    nodes: Sequence[NodeProto],
    inputs: Tensors,
    outputs: Tensors,
    *,
    weights: Sequence[TensorProto] = (),
    name: str = "net",
    opset: int = 17,
    encode: Callable[[str, Array], TensorProto] | None = None,
) -> Model:
    """Add a fixed-shape model together with one test data set."""
    model = add_model(
        zoo, nodes, declare(inputs), declare(outputs), weights=weights, name=name, opset=opset
    )
    model.record(inputs, outputs, encode=encode)
    return model


def unnamed(_name: str, array: Array) -> TensorProto:
    return numpy_helper.from_array(array)


X = f32([[1.5, -2, 3]])
W = f32([[10, 20, 40]])
NEG = [node("Neg", ["pixels"], ["scores"])]
NEG_IN, NEG_OUT = {"pixels": X}, {"scores": -X}
SCALE = [node("Mul", ["pixels", "gain"], ["scores"])]
# Both inputs and both outputs look alike, so only the values reveal a mix-up.
PAIR = [node("Sub", ["lhs", "rhs"], ["spread"]), node("Add", ["lhs", "rhs"], ["total"])]
PAIR_IN, PAIR_OUT = {"lhs": X, "rhs": W}, {"spread": X - W, "total": X + W}
LOOKUP = [node("Gather", ["table", "token_ids"], ["vectors"], name="lookup")]
TABLE = f32([[1, 2], [3, 4]])


def negate(zoo: Path, name: str = "net", opset: int = 17) -> Model:
    return recorded(zoo, NEG, NEG_IN, NEG_OUT, name=name, opset=opset)


def bare_negate(zoo: Path) -> Model:
    return add_model(zoo, NEG, declare(NEG_IN), declare(NEG_OUT))


def dividing(zoo, name="crash"):
    """int32 Div(INT_MIN, -1) kills an x86 process with SIGFPE."""
    inputs = {"a": np.int32([-(2**31)] * 2), "b": np.int32([-1, -1])}
    return recorded(zoo, [node("Div", ["a", "b"], ["y"])], inputs, {"y": inputs["a"]}, name=name)


def endless(zoo, name="hang"):
    """A Loop that never ends."""
    go, step = np.array(True), i64(0)
    nodes = [node("Identity", ["go"], ["again"]), node("Neg", ["x"], ["next"])]
    body_inputs, body_outputs = {"i": step, "go": go, "x": X}, {"again": go, "next": X}
    body = helper.make_graph(nodes, "body", declare(body_inputs), declare(body_outputs))
    loop = node("Loop", ["", "start", "pixels"], ["scores"], body=body)
    return recorded(zoo, [loop], NEG_IN, NEG_OUT, weights=protos({"start": go}), name=name)


def greedy(zoo, name="greedy"):
    """Fills 4 GiB."""
    nodes = [node("Expand", ["one", "size"], ["big"]), node("ReduceMax", ["big"], ["y"])]
    weights = protos({"size": i64([2**30])})
    return recorded(zoo, nodes, {"one": f32([1])}, {"y": f32([1])}, weights=weights, name=name)


def weighted(zoo, name="weighted"):
    """A model with external weights."""
    weights = [external_proto("gain", W, "weights/gain.bin")]
    model = recorded(zoo, SCALE, NEG_IN, {"scores": X * W}, weights=weights, name=name)
    model.write("weights/gain.bin", W.tobytes())
    return model


def large(zoo, name="large", count=500_000, sign=1):
    values = np.arange(count, dtype=np.float32) * sign
    return recorded(zoo, NEG, {"pixels": values}, {"scores": -values}, name=name)


def rules(zoo, text):
    (zoo / "fixturegen.toml").write_text(text, "utf-8")


def as_ort(source, target):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    target.parent.mkdir(parents=True, exist_ok=True)
    onnxruntime.InferenceSession(source, options)
