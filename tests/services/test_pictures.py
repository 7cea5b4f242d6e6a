"""Picture services, against servers that prepare pictures with Pillow alone."""

import base64
import email
import io
import json
import re
import shutil
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image, ImageOps

from tests.support.cli import reported

LABELS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
RULE = f"""
[[model]]
match = "*"
task = "classify"
labels = "labels.txt"
data = "mine.png"
inputs.pixels = {{ resize = 40, crop = 32, mean = {MEAN}, std = {STD} }}
"""
OLD_FILE = {"type": "string", "format": "binary"}
NEW_FILE = {"type": "string", "contentMediaType": "application/octet-stream"}


def body_of(media_type, **fields):
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return {media_type: {"schema": schema}}


UPLOAD = body_of("multipart/form-data", photo=OLD_FILE)
UPLOADS = body_of("multipart/form-data", photo={"type": "array", "items": NEW_FILE})
BASE64 = body_of("application/json", photo=NEW_FILE | {"contentEncoding": "base64"})
DATA_URL = body_of("application/json", photo={"type": "string"})
RAW = {"image/*": {"schema": OLD_FILE}}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    weights = np.random.RandomState(0).randn(3 * 32 * 32, len(LABELS)).astype(np.float32) / 40
    nodes = [
        helper.make_node("Flatten", ["pixels"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weights"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "animals",
        [helper.make_tensor_value_info("pixels", TensorProto.FLOAT, ["n", 3, 32, 32])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", len(LABELS)])],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, folder / "animals.onnx")
    (folder / "labels.txt").write_text("\n".join(LABELS))
    (folder / "fixturegen.toml").write_text(RULE)
    Image.radial_gradient("L").resize((61, 43)).save(folder / "mine.png")
    return folder


def classifier(project, edit=lambda p: p, exif=True, top=255, labels=LABELS, after=lambda s: s):
    session = onnxruntime.InferenceSession(project / "animals.onnx")

    def classify(file):
        picture = Image.open(io.BytesIO(file))
        picture = edit((ImageOps.exif_transpose(picture) if exif else picture).convert("RGB"))
        width, height = (side * 40 // min(picture.size) for side in picture.size)
        left, upper = (width - 32) // 2, (height - 32) // 2
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        pixels = np.asarray(picture.crop((left, upper, left + 32, upper + 32)))
        feed = ((pixels / top - MEAN) / STD).transpose(2, 0, 1)[None].astype(np.float32)
        scores = after(session.run(None, {"pixels": feed})[0][0].astype(float))
        best = np.argsort(-scores.round(4), kind="stable")[:3]
        return [{"label": labels[at], "score": round(scores[at], 4)} for at in best]

    return lambda files: [classify(file) for file in files]


@contextmanager
def serving(content, classify):
    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, document):
            self.send_response(status)
            self.send_header("Content-Length", len(body := json.dumps(document).encode()))
            self.end_headers()
            self.wfile.write(body)

        def do_GET(self):
            paths = {"/label": {"post": {"requestBody": {"content": content}}}}
            self.answer(*((200, {"paths": paths}) if self.path == "/openapi.json" else (404, {})))

        def do_POST(self):
            files = [body := self.rfile.read(int(self.headers["Content-Length"]))]
            if self.path != "/label":
                return self.answer(404, {})
            if content is DATA_URL:
                if "," not in (text := json.loads(body)["photo"]):
                    return self.answer(422, {"detail": "no data URL"})
                files = [base64.b64decode(text.partition(",")[2])]
            elif content is BASE64:
                files = [base64.b64decode(json.loads(body)["photo"])]
            elif content is not RAW:
                head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
                parts = email.message_from_bytes(head + body).get_payload()
                named = (p for p in parts if 'name="photo"' in p["Content-Disposition"])
                files = [part.get_payload(decode=True) for part in named]
            found = classify(files)
            return self.answer(200, {"results": found if content is UPLOADS else found[0]})

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/label"
        finally:
            server.shutdown()


def judged(project, url, expect, model="animals.onnx"):
    flags = "--out", "out", "--concurrency", 1
    return reported("test", model, url, *flags, cwd=project, expect=expect)


def causes(run):
    return Counter(r.get("diagnosis") for r in run.report["results"] if r["status"] == "failed")


def dithered(picture):
    noise = np.random.RandomState(1).randint(-1, 2, (picture.height, picture.width, 3), np.int16)
    return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


def test_another_decoder_and_a_few_rounded_scores_pass(project):
    with serving(UPLOAD, classifier(project, dithered)) as url:
        run = judged(project, url, 0)
    for name in ("own_mine", "picture_cmyk", "picture_exif_6", "picture_transparent"):
        assert any(f"/{name}" in each and s == "passed" for each, s in run.statuses.items())


@pytest.mark.parametrize(
    ("write", "expect"),
    [
        (lambda score: round(100 * score, 1), 0),
        (lambda score: f"{score:.1%}", 0),
        (lambda score: f"{score / 2:.1%}", 1),
    ],
)
def test_scores_in_percent_are_judged(project, write, expect):
    right = classifier(project)

    def classify(files):
        return [[each | {"score": write(each["score"])} for each in own] for own in right(files)]

    with serving(RAW, classify) as url:
        judged(project, url, expect)


@pytest.mark.parametrize(("picked", "expect"), [(0, 0), (-1, 1)])
def test_a_prediction_beside_the_best_labels_is_judged(project, picked, expect):
    def classify(files):
        best = classifier(project)(files)
        return [{"prediction": own[picked]["label"], "best": own} for own in best]

    with serving(RAW, classify) as url:
        judged(project, url, expect)


@pytest.mark.parametrize(
    ("content", "fault", "cause"),
    [
        (UPLOAD, {"edit": lambda p: Image.merge("RGB", p.split()[::-1])}, "channels"),
        (BASE64, {"top": 1}, "scaling"),
        (RAW, {"edit": lambda p: p.resize((32, 32))}, "resize"),
        (UPLOADS, {"exif": False}, "orientation"),
        (DATA_URL, {"labels": sorted(LABELS, reverse=True)}, "labels"),
        (RAW, {"after": lambda s: np.exp(s) / np.exp(s).sum()}, "activation"),
    ],
)
def test_a_fault_is_named_and_its_curl_line_shows_it(project, content, fault, cause):
    with serving(content, classifier(project, **fault)) as url:
        run = judged(project, url, 1)
        assert causes(run).most_common(1)[0][0] == cause, run.said
        assert causes(run).keys() <= {cause, None}, run.said
        if not shutil.which("curl"):
            pytest.skip("curl is not installed")
        line = re.search("Reproduce: (.*)", run.stdout)[1]
        reply = subprocess.run(line, shell=True, cwd=project, capture_output=True, check=True)
    best = json.loads(reply.stdout)["results"][0]
    best = best[0] if content is UPLOADS else best
    assert f"{best['score']:.4g}" in run.stdout


@pytest.mark.parametrize(
    ("kept", "cause"), [(slice(None, None, -1), "order"), (slice(8), "batch-size")]
)
def test_several_files_in_one_upload(project, kept, cause):
    with serving(UPLOADS, lambda files: classifier(project)(files[kept])) as url:
        assert causes(judged(project, url, 1)).keys() == {cause}


def test_what_is_in_doubt_is_not_guessed(project, tmp_path):
    with serving(body_of("application/json", image_url={"type": "string"}), None) as url:
        shutil.copy(project / "animals.onnx", tmp_path)
        printed = judged(tmp_path, url, 2).said
        rule = printed[printed.index("[[model]]") :].replace('labels = "labels.txt"', "")
        (tmp_path / "fixturegen.toml").write_text(rule)
        assert "take a link" in judged(tmp_path, url, 2).said
    form = body_of("multipart/form-data", mask=OLD_FILE, photo=OLD_FILE)
    with serving(form, classifier(project)) as url:
        assert 'upload = "file"' in judged(project, url, 2).said
        (project / "fixturegen.toml").write_text(f'{RULE}[[endpoint]]\nmatch="*"\nupload="photo"')
        try:
            judged(project, url, 0)
        finally:
            (project / "fixturegen.toml").write_text(RULE)


def test_a_label_without_a_score_is_noted(project):
    with serving(RAW, lambda files: [[classifier(project)(files)[0][0]["label"]]]) as url:
        assert "only its label is judged" in judged(project, url, 0).said


def test_a_folder_says_how_its_pictures_are_prepared(project, tmp_path):
    (folder := tmp_path / "animals").mkdir()
    shutil.copy(project / "animals.onnx", folder / "model.onnx")
    config = {"architectures": ["ResNetForImageClassification"], "model_type": "resnet"}
    (folder / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate(LABELS))}))
    with serving(UPLOAD, classifier(project)) as url:
        assert "inputs.pixels.preset" in judged(tmp_path, url, 2, "animals").said
        steps = {"size": 32, "crop_pct": 0.8, "resample": 2, "image_mean": MEAN, "image_std": STD}
        steps["image_processor_type"] = "ConvNextImageProcessor"
        (folder / "preprocessor_config.json").write_text(json.dumps(steps))
        judged(tmp_path, url, 0, "animals")
