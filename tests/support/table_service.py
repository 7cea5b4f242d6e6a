"""Small models of named columns, and a server that computes the same answers without them."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import onnx
from onnx import TensorProto, helper

CITIES = ["Cork", "Malmö"]
# A feature, its threshold, and what is added to the risk at or below it, and above it.
STUMPS = [(0, 30.5, 0.3, 0.02), (0, 60.5, 0.01, 0.17), (1, 2.37, 0.03, 0.11)]
STUMPS += [(1, 7.81, 0.0, 0.13), (3, 0.5, 0.04, 0.25)]


def risk(row):
    age = 45 if row["age"] is None else row["age"]
    features = [age, row["spend"], *(row["city"] == city for city in CITIES)]
    return sum(low if features[at] <= cut else high for at, cut, low, high in STUMPS)


def _ml(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs, outputs, domain="ai.onnx.ml", **attributes)


def _save(path, nodes, inputs, outputs):
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(nodes, "table", inputs, outputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def save_classifier(path):
    """It gives `risk` as the probability of class 1, behind a ZipMap as skl2onnx has it."""
    count = len(STUMPS)
    leaves = [value for stump in STUMPS for value in stump[2:]]
    trees = _ml(
        "TreeEnsembleClassifier",
        ["features"],
        ["label", "scores"],
        classlabels_int64s=[0, 1],
        nodes_treeids=[tree for tree in range(count) for _ in range(3)],
        nodes_nodeids=[0, 1, 2] * count,
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * count,
        nodes_featureids=[at for stump in STUMPS for at in (stump[0], 0, 0)],
        nodes_values=[cut for stump in STUMPS for cut in (stump[1], 0.0, 0.0)],
        nodes_truenodeids=[1, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        class_treeids=[tree for tree in range(count) for _ in range(2)],
        class_nodeids=[1, 2] * count,
        class_ids=[0] * len(leaves),
        class_weights=leaves,
    )
    nodes = [
        _ml("Imputer", ["age"], ["a"], imputed_value_floats=[45.0], replaced_value_float=math.nan),
        _ml("OneHotEncoder", ["city"], ["hot"], cats_strings=CITIES),
        helper.make_node("Flatten", ["hot"], ["flat"]),
        helper.make_node("Concat", ["a", "spend", "flat"], ["features"], axis=1),
        trees,
        _ml("ZipMap", ["scores"], ["probabilities"], classlabels_int64s=[0, 1]),
    ]
    types = {"age": TensorProto.FLOAT, "spend": TensorProto.FLOAT, "city": TensorProto.STRING}
    inputs = [helper.make_tensor_value_info(name, own, [None, 1]) for name, own in types.items()]
    score = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(TensorProto.INT64, score))
    label = helper.make_tensor_value_info("label", TensorProto.INT64, [None])
    return _save(path, nodes, inputs, [label, helper.make_value_info("probabilities", maps)])


def price(row):
    return 90_000 + 30_000.5 * (row["area"] - 80) / 25 + 7_000.25 * (row["rooms"] - 3) / 1.25


def save_regressor(path):
    """It gives `price`, from one matrix whose columns have no names."""
    weights = {"coefficients": [30_000.5, 7_000.25], "intercepts": [90_000.0]}
    nodes = [
        _ml("Scaler", ["X"], ["scaled"], offset=[80.0, 3.0], scale=[0.04, 0.8]),
        _ml("LinearRegressor", ["scaled"], ["variable"], **weights),
    ]
    given, made = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])
        for name, width in (("X", 2), ("variable", 1))
    )
    return _save(path, nodes, [given], [made])


def record(**types):
    """An object's schema."""
    fields = {name: {"type": own} if isinstance(own, str) else own for name, own in types.items()}
    return {"type": "object", "properties": fields, "required": list(fields)}


@contextmanager
def serving_rows(path, answer, schema=None):
    """`answer` turns a request's JSON into a reply's. ValueError is 422, and OverflowError 500."""
    body = {"requestBody": {"content": {"application/json": {"schema": schema}}}}

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, document):
            data = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def do_GET(self):
            is_there = schema and self.path == "/openapi.json"
            self.reply(*((200, {"paths": {path: {"post": body}}}) if is_there else (404, {})))

        def do_POST(self):
            asked = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                self.reply(*((200, answer(json.loads(asked))) if self.path == path else (404, {})))
            except ValueError as error:
                self.reply(422, {"detail": str(error)})
            except OverflowError as error:
                self.reply(500, {"detail": str(error)})

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
