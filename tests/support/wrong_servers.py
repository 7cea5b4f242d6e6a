"""Servers of both protocols, on stock protobuf, http.server and grpcio, that misbehave on request.

They share no code with the product. Each model gives double = 2x and next = x + 1.
"""

import json
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import numpy as np
import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from onnx import helper, numpy_helper

from tests.support.cli import ROOT

_POOL = descriptor_pool.DescriptorPool()
_DESCRIPTORS = (ROOT / "fixturegen/tensors/descriptors.binpb").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTORS).file:
    _POOL.Add(_file)
DTYPES = {"FP32": "float32", "FP64": "float64", "INT32": "int32"}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}
LENGTH = "Inference-Header-Content-Length"
X = np.arange(1, 7, dtype=np.float32).reshape(2, 3) * 10


def message(name):
    package = "onnxruntime.server" if name.startswith("Predict") else "inference"
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{package}.{name}"))


def compute(x):
    return {"double": x * 2, "next": x + 1}


def write_model(folder, x=X, **cases):
    """With one case, `set`, unless others are given by name."""

    def port(name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["rows", 3])

    nodes = [
        helper.make_node("Add", ["x", "x"], ["double"]),
        helper.make_node("Add", ["x", "one"], ["next"]),
    ]
    one = numpy_helper.from_array(np.float32(1), "one")
    graph = helper.make_graph(nodes, "pair", [port("x")], [port("double"), port("next")], [one])
    folder.mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    for case, given in (cases or {"set": x}).items():
        (folder / case).mkdir()
        for name, values in {
            "input_0": given,
            "output_0": given * 2,
            "output_1": given + 1,
        }.items():
            onnx.save_tensor(numpy_helper.from_array(values), folder / case / f"{name}.pb")


def ort_reply(outputs, typed=False):
    reply = message("PredictResponse")()
    for name, values in outputs.items():
        code = helper.np_dtype_to_tensor_dtype(values.dtype)
        data = values.ravel() if typed else values.tobytes()
        tensor = helper.make_tensor("", code, values.shape, data, raw=not typed)
        reply.outputs[name].ParseFromString(tensor.SerializeToString())
    return reply


def v2_reply(outputs, typed=False):
    reply = message("ModelInferResponse")(id="7")
    for name, values in outputs.items():
        entry = reply.outputs.add(name=name, datatype=DATATYPES[values.dtype.name])
        entry.shape.extend(values.shape)
        if typed:
            entry.contents.fp32_contents.extend(values.ravel())
        else:
            reply.raw_output_contents.append(values.tobytes())
    return reply


class Behaviour:
    """A right server. A test replaces one attribute or method to make it wrong."""

    typed = False
    binary = True
    extensions = ()
    limits = ()
    protocols = ("ort", "v2")
    refusal, grpc_refusal, reason = 500, grpc.StatusCode.INVALID_ARGUMENT, "bad input"
    config = None
    metadata = None
    """The inputs that it declares, as (name, datatype, shape)."""

    def __init__(self, **changes):
        self.bodies, self.headers, self.paths = [], [], []
        self.requests = []
        """Those over gRPC, parsed."""
        self.released = threading.Event()
        vars(self).update(changes)

    def outputs(self, right):
        return right

    def on_bad_request(self):
        """None refuses it; outputs accept it."""

    def ready(self, route):
        return 200

    def over_http(self, handler):
        """Return True after writing a reply of one's own."""

    def over_grpc(self, context):
        """Return bytes to send them as the reply."""

    def infer(self, read):
        try:
            inputs, wanted = read()
            x = inputs["x"]
            if x.dtype != np.float32 or x.ndim != 2 or not set(wanted) <= {"double", "next"}:
                raise ValueError("the request does not fit the model")
        except (ValueError, KeyError):
            return self.on_bad_request()
        return self.outputs(compute(x))


def _ort_inputs(request):
    protos = {
        k: onnx.load_tensor_from_string(v.SerializeToString()) for k, v in request.inputs.items()
    }
    return {name: numpy_helper.to_array(p) for name, p in protos.items()}, request.output_filter


def _v2_inputs(request):
    pairs = zip(request.inputs, request.raw_input_contents, strict=True)
    inputs = {i.name: np.frombuffer(raw, DTYPES[i.datatype]).reshape(i.shape) for i, raw in pairs}
    return inputs, [output.name for output in request.outputs]


def _rest_inputs(document, tail):
    inputs = {}
    for entry in document["inputs"]:
        dtype = DTYPES[entry["datatype"]]
        flat = np.array(entry["data"], dtype) if "data" in entry else np.frombuffer(tail, dtype)
        inputs[entry["name"]] = flat.reshape(entry["shape"])
    return inputs, [output["name"] for output in document["outputs"]]


class Summing(Behaviour):
    """Over HTTP, twice the running sum of each sequence. Its state is kept under `key(id)`."""

    pause = 0

    def __init__(self, **changes):
        super().__init__(sums={}, sequences={}, **changes)

    def key(self, sequence_id):
        return sequence_id

    def over_http(self, handler):
        split = int(handler.headers.get(LENGTH, len(handler.body)))
        document = json.loads(handler.body[:split])
        try:
            inputs, wanted = _rest_inputs(document, handler.body[split:])
            if (inputs["x"].dtype, inputs["x"].shape, wanted) != ("float32", (1, 3), ["y"]):
                raise ValueError("the request does not fit the model")
        except (ValueError, KeyError):
            return handler.answer(400, Connection="close")
        given = document["parameters"]
        key, places = self.key(given["sequence_id"]), ("start", "end")
        place = next((name for name in places if given.get(f"sequence_{name}")), "")
        self.sequences.setdefault(given["sequence_id"], []).append(place)
        total = self.sums[key] = inputs["x"] + (0 if place == "start" else self.sums.get(key, 0))
        time.sleep(self.pause)
        entry = {"name": "y", "shape": [1, 3], "datatype": "FP32", "data": (total * 2).tolist()}
        return handler.answer(200, json.dumps({"outputs": [entry]}).encode(), Connection="close")


def _described(behaviour):
    keys = "name", "datatype", "shape"
    outputs = [(name, "FP32", [-1, 3]) for name in ("double", "next")]
    sides = {"inputs": behaviour.metadata, "outputs": outputs}
    return {k: [dict(zip(keys, port, strict=True)) for port in ports] for k, ports in sides.items()}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):  # the client hangs up on a wrong server
            super().handle()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        return True

    def do_GET(self):
        behaviour = self.server.behaviour
        if "/v2" in self.path and "v2" not in behaviour.protocols:
            self.answer(404)
        elif self.path.endswith("/config"):
            self.answer(200 if behaviour.config else 404, json.dumps(behaviour.config).encode())
        elif self.path.partition("?")[0] == "/v2":
            self.answer(200, json.dumps({"extensions": behaviour.extensions}).encode())
        elif behaviour.metadata and not self.path.endswith("/ready"):
            self.answer(200, json.dumps(_described(behaviour)).encode())
        else:
            self.answer(behaviour.ready("model" if "/models/" in self.path else "server"))

    def do_POST(self):
        behaviour = self.server.behaviour
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        if ("ort" if ":predict" in self.path else "v2") not in behaviour.protocols:
            self.answer(404)
            return
        behaviour.bodies.append(self.body)
        behaviour.headers.append({name.lower(): value for name, value in self.headers.items()})
        behaviour.paths.append(self.path)
        if behaviour.over_http(self):
            self.close_connection = True
        else:
            (self._ort if ":predict" in self.path else self._v2)(behaviour)

    def _ort(self, behaviour):
        request, is_json = message("PredictRequest")(), "json" in self.headers["Content-Type"]
        json_format.Parse(self.body, request) if is_json else request.ParseFromString(self.body)
        if (outputs := behaviour.infer(lambda: _ort_inputs(request))) is None:
            return self.answer(400, b'{"error_code": 400, "error_message": "bad input"}')
        reply = ort_reply(outputs, behaviour.typed)
        if is_json and not behaviour.typed:
            text = json_format.MessageToJson(reply).encode()
            return self.answer(200, text, **{"Content-Type": "application/json; charset=utf-8"})
        return self.answer(200, reply.SerializeToString(), **{"Content-Type": "x/protobuf"})

    def _v2(self, behaviour):
        if LENGTH in self.headers and not behaviour.binary:
            return self.answer(422, b"not JSON")
        split = int(self.headers.get(LENGTH, len(self.body)))
        document, tail = json.loads(self.body[:split]), self.body[split:]
        if (outputs := behaviour.infer(lambda: _rest_inputs(document, tail))) is None:
            return self.answer(behaviour.refusal, json.dumps({"error": behaviour.reason}).encode())
        raw = LENGTH in self.headers and not behaviour.typed
        entries = [
            {"name": name, "shape": v.shape, "datatype": DATATYPES[v.dtype.name]}
            | ({"parameters": {"binary_data_size": v.nbytes}} if raw else {"data": v.tolist()})
            for name, v in outputs.items()
        ]
        head = json.dumps({"model_name": "m", "outputs": entries}).encode()
        tail = b"".join(values.tobytes() for values in outputs.values()) if raw else b""
        return self.answer(200, head + tail, **{LENGTH: len(head) if raw else None})


class _Rpc(grpc.GenericRpcHandler):
    def __init__(self, behaviour):
        self.behaviour = behaviour

    def service(self, details):
        call = details.method.rpartition("/")[2]
        if ("ort" if call == "Predict" else "v2") not in self.behaviour.protocols:
            return None
        if call in ("Predict", "ModelInfer"):
            return grpc.unary_unary_rpc_method_handler(lambda *both: self._infer(call, *both))
        if call in ("ServerReady", "ModelReady"):
            ready = self.behaviour.ready(call.removesuffix("Ready").lower()) == 200
            reply = message(f"{call}Response")(ready=ready).SerializeToString()
            return grpc.unary_unary_rpc_method_handler(lambda *_: reply)
        if call == "ModelMetadata" and self.behaviour.metadata:
            reply = message("ModelMetadataResponse")(**_described(self.behaviour))
            return grpc.unary_unary_rpc_method_handler(lambda *_: reply.SerializeToString())
        return None

    def _infer(self, call, body, context):
        behaviour = self.behaviour
        behaviour.bodies.append(body)
        behaviour.headers.append(dict(context.invocation_metadata()))
        if (own := behaviour.over_grpc(context)) is not None:
            return own
        read, write = (_ort_inputs, ort_reply) if call == "Predict" else (_v2_inputs, v2_reply)
        request = message(f"{call}Request").FromString(body)
        behaviour.requests.append(request)
        if (outputs := behaviour.infer(lambda: read(request))) is None:
            context.abort(behaviour.grpc_refusal, behaviour.reason)
        return write(outputs, behaviour.typed).SerializeToString()


@contextmanager
def running(scheme, behaviour, certificate=None, client_ca=None):
    """The server's URL. `behaviour.stop()` ends it early."""
    if scheme.startswith("grpc"):
        options = list(({"grpc.max_receive_message_length": -1} | dict(behaviour.limits)).items())
        server = grpc.server(ThreadPoolExecutor(8), [_Rpc(behaviour)], options=options)
        if certificate:
            pair = certificate.with_suffix(".key").read_bytes(), certificate.read_bytes()
            clients = client_ca and client_ca.read_bytes()
            trust = grpc.ssl_server_credentials([pair], clients, bool(clients))
            port = server.add_secure_port("127.0.0.1:0", trust)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        behaviour.stop = lambda: server.stop(0)
    else:
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.behaviour, port = behaviour, server.server_port
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            if client_ca:
                tls.load_verify_locations(client_ca)
                tls.verify_mode = ssl.CERT_REQUIRED
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        behaviour.stop = lambda: (server.shutdown(), server.server_close())
    try:
        yield f"{scheme}://127.0.0.1:{port}"
    finally:
        behaviour.released.set()
        behaviour.stop()


def self_signed(path, names="IP:127.0.0.1"):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = [
        "-out",
        path,
        "-keyout",
        path.with_suffix(".key"),
        "-addext",
        f"subjectAltName={names}",
    ]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    return path
