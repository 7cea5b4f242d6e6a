"""One tiny zoo for each kind of fault that people report, with the right result.

Expected values come from NumPy or are written out, never from a runtime. A fixture given as None
is synthetic, and running the model grades it.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from tests.support.zoos import (
    FIRST_SET,
    LFS_POINTER,
    LOOKUP,
    NEG,
    NEG_IN,
    NEG_OUT,
    PAIR,
    PAIR_IN,
    PAIR_OUT,
    SCALE,
    TABLE,
    Json,
    Model,
    Tensors,
    W,
    X,
    add_model,
    bare_negate,
    declare,
    external_proto,
    f32,
    i64,
    negate,
    protos,
    recorded,
    typed_proto,
    unnamed,
)


def ok(*models: Model, mentions: Sequence[str] = ()) -> Json:
    fixtures = {key: value for model in models for key, value in model.fixtures.items()}
    return {"outcome": "ok", "fixtures": fixtures, "mentions": mentions}


def error(*mentions: str) -> Json:
    return {"outcome": "error", "fixtures": {}, "mentions": mentions}


CASES: dict[str, Callable[[Path], Json]] = {}


def case(build: Callable[[Path], Json]) -> Callable[[Path], Json]:
    CASES[build.__name__.replace("_", "-")] = build
    return build


# --- Matching files to graph inputs and outputs ------------------------------------------


@case
def baseline(zoo: Path) -> Json:
    """Control: two opsets and two data sets, nothing wrong."""
    model = negate(zoo)
    model.record({"pixels": W}, {"scores": -W}, "test_data_set_1")
    return ok(model, negate(zoo, opset=8))


@case
def names_missing(zoo: Path) -> Json:
    """No tensor has a name, so position decides."""
    return ok(recorded(zoo, PAIR, PAIR_IN, PAIR_OUT, encode=unnamed))


@case
def names_stale(zoo: Path) -> Json:
    """The tensors carry names that the graph does not have."""
    model = negate(zoo)
    model.put("input_0", numpy_helper.from_array(X, "old_input"))
    model.put("output_0", numpy_helper.from_array(-X, "old_output"))
    return ok(model)


@case
def names_reordered(zoo: Path) -> Json:
    """Names are right and file order is not, so names decide."""
    model = add_model(zoo, PAIR, declare(PAIR_IN), declare(PAIR_OUT))
    model.record(dict(reversed(PAIR_IN.items())), dict(reversed(PAIR_OUT.items())))
    return ok(model)


@case
def names_misleading(zoo: Path) -> Json:
    """File order is right and the names are swapped; only position fits the types."""
    best = i64([[X.argmax()]])
    nodes = [*NEG, node("ArgMax", ["pixels"], ["best"], axis=1)]
    model = recorded(zoo, nodes, NEG_IN, {**NEG_OUT, "best": best})
    model.put("output_0", numpy_helper.from_array(-X, "best"))
    model.put("output_1", numpy_helper.from_array(best, "scores"))
    return ok(model)


@case
def twelve_inputs(zoo: Path) -> Json:
    """input_10.pb must come after input_2.pb."""
    inputs = {f"part{index}": f32([index]) for index in range(12)}
    nodes = [node("Concat", list(inputs), ["joined"], axis=0)]
    return ok(recorded(zoo, nodes, inputs, {"joined": f32(range(12))}, encode=unnamed))


@case
def initializer_as_input(zoo: Path) -> Json:
    """An IR 3 graph lists a weight ahead of its real input."""
    inputs, outputs = declare({"gain": W, "pixels": X}), {"scores": X * W}
    model = add_model(zoo, SCALE, inputs, declare(outputs), weights=protos({"gain": W}), opset=8)
    model.record(NEG_IN, outputs, encode=unnamed)
    return ok(model)


@case
def output_file_extra(zoo: Path) -> Json:
    """There are more output files than outputs."""
    negate(zoo).put("output_1", numpy_helper.from_array(W))
    return error("output_1.pb")


@case
def input_file_missing(zoo: Path) -> Json:
    """One of two required inputs has no file."""
    recorded(zoo, PAIR, PAIR_IN, PAIR_OUT).remove("input_1")
    return error(FIRST_SET, "rhs")


@case
def outputs_not_recorded(zoo: Path) -> Json:
    """The data set has inputs only."""
    model = negate(zoo)
    model.remove("output_0")
    return ok(model)


# --- Data that disagrees with the model --------------------------------------------------


@case
def batch_axis_missing(zoo: Path) -> Json:
    """Tensors are stored as [3] where the graph wants [1, 3]."""
    bare_negate(zoo).record({"pixels": X[0]}, {"scores": -X[0]})
    return error("input_0.pb", "pixels")


@case
def input_dtype_wrong(zoo: Path) -> Json:
    """NumPy's default float64 was saved for a float32 input."""
    bare_negate(zoo).record({"pixels": X.astype(np.float64)}, NEG_OUT)
    return error("input_0.pb", "pixels")


@case
def output_values_stale(zoo: Path) -> Json:
    """The recorded output came from another version of the model."""
    bare_negate(zoo).record(NEG_IN, {"scores": 1 - X})
    return error(FIRST_SET, "scores")


@case
def gather_out_of_range(zoo: Path) -> Json:
    """A recorded index is past the end of a two-row table."""
    inputs = {"token_ids": i64([0, 2])}
    recorded(zoo, LOOKUP, inputs, {"vectors": TABLE}, weights=protos({"table": TABLE}))
    return error(FIRST_SET, "Gather")


# --- Files and folders -------------------------------------------------------------------


@case
def npz_wrapped(zoo: Path) -> Json:
    """Legacy archive whose leading axis counts the tensors."""
    model = add_model(zoo, PAIR, declare(PAIR_IN), declare(PAIR_OUT))
    np.savez(model.folder / "test_data_0.npz", inputs=[X, W], outputs=[X - W, X + W])
    model.expect(PAIR_IN, PAIR_OUT, "test_data_0")
    return ok(model)


@case
def macos_sidecars(zoo: Path) -> Json:
    """AppleDouble files, as left by unpacking a tarball made on macOS."""
    model = negate(zoo)
    inside_set = [f"{FIRST_SET}/._input_0.pb", f"{FIRST_SET}/._output_0.pb"]
    for name in ["../._net", "._model.onnx", "._test_data_0.npz", f"._{FIRST_SET}", *inside_set]:
        model.write(name, bytes.fromhex("0005160700020000") + bytes(18))
    return ok(model)


@case
def lfs_pointer_model(zoo: Path) -> Json:
    """The model was never fetched from Git LFS."""
    negate(zoo).write("model.onnx", LFS_POINTER.encode())
    return error("model.onnx", "LFS")


@case
def tensor_file_empty(zoo: Path) -> Json:
    """Zero bytes parse as a valid but blank TensorProto."""
    negate(zoo).write(f"{FIRST_SET}/input_0.pb", b"")
    return error("input_0.pb")


@case
def raw_data_short(zoo: Path) -> Json:
    """raw_data holds fewer elements than dims promises."""
    tensor = numpy_helper.from_array(X, "pixels")
    tensor.raw_data = tensor.raw_data[:-4]
    negate(zoo).put("input_0", tensor)
    return error("input_0.pb")


@case
def two_model_files(zoo: Path) -> Json:
    """Two different graphs share one folder and one data set."""
    folder = recorded(zoo, PAIR, PAIR_IN, PAIR_OUT).folder
    (folder / "model.onnx").rename(folder / "pair.onnx")
    negate_file = bare_negate(zoo).folder / "model.onnx"
    negate_file.rename(folder / "negate.onnx")
    return error("negate.onnx", "pair.onnx")


@case
def no_test_data(zoo: Path) -> Json:
    """A lookup model with no data; any synthesised ids must stay within two rows."""
    inputs, outputs = declare({"token_ids": i64([0, 1])}), declare({"vectors": TABLE})
    model = add_model(zoo, LOOKUP, inputs, outputs, weights=protos({"table": TABLE}))
    model.fixtures["opset17/net/synthetic_0"] = None
    return ok(model)


@case
def one_bad_among_good(zoo: Path) -> Json:
    """A broken model must not stop its neighbours."""
    healthy = ok(negate(zoo, "alpha"), negate(zoo, "omega"))
    (negate(zoo, "broken").folder / "model.onnx").unlink()
    return {**error("opset17/broken"), "fixtures": healthy["fixtures"]}


def scale_by_external_weights(zoo: Path) -> Model:
    weights = [external_proto("gain", W, "weights/gain.bin")]
    return recorded(zoo, SCALE, NEG_IN, {"scores": X * W}, weights=weights)


@case
def external_weights(zoo: Path) -> Json:
    """Weights are in a subfolder, as for models over 2 GB."""
    model = scale_by_external_weights(zoo)
    model.write("weights/gain.bin", W.astype("<f4").tobytes())
    return ok(model)


@case
def external_weights_missing(zoo: Path) -> Json:
    """The model was copied without its weights."""
    scale_by_external_weights(zoo)
    return error("gain.bin")


# --- Values and shapes that encodings get wrong ------------------------------------------


def echo(zoo: Path, tensors: Tensors, *, typed: bool = False) -> Model:
    """Add a model that returns each input unchanged, as <name>_out."""
    nodes = [node("Identity", [name], [f"{name}_out"]) for name in tensors]
    outputs = {f"{name}_out": array for name, array in tensors.items()}
    return recorded(zoo, nodes, tensors, outputs, encode=typed_proto if typed else None)


@case
def strings(zoo: Path) -> Json:
    """Multi-byte text, a base64 look-alike, and a trailing NUL that NumPy's str type drops."""
    words = ["", "l\u2019été", "数\U0001f642", 'a"b\\\n', "nul\0", "QUJD"]
    return ok(echo(zoo, {"words": np.array(words, dtype=object).reshape(2, 3)}))


@case
def float16_in_int32_data(zoo: Path) -> Json:
    """int32_data holds half-precision bit patterns, not numbers."""
    half = np.array([1, -2.5, 65504, 2**-24], dtype=np.float16)
    return ok(echo(zoo, {"half": half}, typed=True))


@case
def typed_fields(zoo: Path) -> Json:
    """Narrow types are widened into int32_data or uint64_data."""
    tensors: Tensors = {
        "flags": np.array([True, False]),
        "signed": np.array([-128, 127], dtype=np.int8),
        "octets": np.array([0, 255], dtype=np.uint8),
        "counts": np.array([0, 2**32 - 1], dtype=np.uint32),
        "reals": X,
    }
    return ok(echo(zoo, tensors, typed=True))


@case
def non_finite(zoo: Path) -> Json:
    """NaN and infinities, which strict JSON cannot spell as numbers."""
    inputs = {"pixels": f32([0, -1, 1, np.inf, np.nan])}
    outputs = {"scores": f32([-np.inf, np.nan, 0, np.inf, np.nan])}
    return ok(recorded(zoo, [node("Log", ["pixels"], ["scores"])], inputs, outputs))


@case
def float_precision(zoo: Path) -> Json:
    """Floats that need every digit, plus negative zero and the range limits."""
    largest, smallest = float(np.finfo(np.float32).max), 2.0**-149
    single = f32([1234567.5, 0.1, 1 + 2.0**-23, -0.0, largest, smallest])
    return ok(echo(zoo, {"single": single, "double": np.array([0.1 + 0.2, 5e-324])}))


@case
def scalars(zoo: Path) -> Json:
    """Rank 0 is not the same as shape [1]."""
    return ok(echo(zoo, {"limit": i64(7)}))


@case
def batch_dynamic(zoo: Path) -> Json:
    """The batch size differs from one data set to the next."""
    model = add_model(zoo, NEG, declare(NEG_IN, batched=True), declare(NEG_OUT, batched=True))
    both = np.concatenate([X, W])
    model.record(NEG_IN, NEG_OUT)
    model.record({"pixels": both}, {"scores": -both}, "test_data_set_1")
    return ok(model)


# --- Models that runtimes or protocols cannot handle -------------------------------------


@case
def zipmap_output(zoo: Path) -> Json:
    """A classifier returns a label and a sequence of maps."""
    label = {"label": i64([[X.argmax()]])}
    nodes = [
        node("ArgMax", ["pixels"], ["label"], axis=1),
        node("ZipMap", ["pixels"], ["odds"], domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2]),
    ]
    number = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    rows = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, number))
    outputs = [*declare(label), helper.make_value_info("odds", rows)]
    model = add_model(zoo, nodes, declare(NEG_IN), outputs)
    model.record(NEG_IN, label)
    odds = numpy_helper.from_list([dict(zip(i64(range(3)), X[0], strict=True))], "odds")
    model.write(f"{FIRST_SET}/output_1.pb", odds.SerializeToString())
    return ok(model, mentions=["odds"])


@case
def sequence_input(zoo: Path) -> Json:
    """input_0.pb is a SequenceProto, which a TensorProto parser accepts without complaint."""
    inputs = [helper.make_tensor_sequence_value_info("frames", TensorProto.FLOAT, X.shape)]
    outputs = {"joined": np.concatenate([X, W])}
    nodes = [node("ConcatFromSequence", ["frames"], ["joined"], axis=0)]
    model = add_model(zoo, nodes, inputs, declare(outputs))
    model.record({}, outputs)
    frames = numpy_helper.from_list([X, W], "frames")
    model.write(f"{FIRST_SET}/input_0.pb", frames.SerializeToString())
    return error("frames", "sequence")


@case
def random_output(zoo: Path) -> Json:
    """The recorded output is one draw of many; a replay can check only type and shape."""
    nodes = [node("RandomUniformLike", ["pixels"], ["noise"])]
    model = recorded(zoo, nodes, NEG_IN, {"noise": f32([[0.25, 0.5, 0.75]])})
    return ok(model)


@case
def custom_operator(zoo: Path) -> Json:
    """The server has an operator library that this machine lacks."""
    nodes = [node("Flip", ["pixels"], ["scores"], domain="org.example")]
    return ok(recorded(zoo, nodes, NEG_IN, NEG_OUT), mentions=["unverified"])


@case
def loads_but_cannot_run(zoo: Path) -> Json:
    """Non-spatial BatchNormalization with per-channel weights fails only at run time."""
    image = np.ones((1, 2, 2, 2), dtype=np.float32)
    stats = {name: f32([1, 1]) for name in ("scale", "bias", "mean", "variance")}
    nodes = [node("BatchNormalization", ["pixels", *stats], ["scores"], spatial=0)]
    inputs, outputs = declare({"pixels": image, **stats}), declare({"scores": image})
    model = add_model(zoo, nodes, inputs, outputs, weights=protos(stats), opset=8)
    model.record({"pixels": image}, {"scores": image})
    return error("opset8/net", "BatchNormalization")
