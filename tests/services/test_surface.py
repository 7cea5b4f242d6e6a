"""Service fixtures in `serve`, the reports, `inspect`, `diff`, `export` and pytest."""

import base64
import json
import shlex
import shutil
import subprocess
import sys
from html import escape
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
import urllib3

from fixturegen import assert_response, open_fixtures
from fixturegen.core.outcome import Outcome, Report
from fixturegen.core.sample import Pair, Picture, Prompt, Row
from fixturegen.report.html import html_report
from tests.support.cli import ROOT, build, fixturegen, reported
from tests.support.servers import serving

MODEL = ROOT / "examples/embedder"
MARKUP = "</blockquote><script>alert(1)</script><img src=x> &amp; $title"
INVOICE = "the invoice is due on friday"


def built(root, edit=lambda folder: None):
    shutil.copytree(MODEL, folder := root / "zoo/embedder")
    (root / "zoo/texts.txt").write_text(MARKUP)
    rule = '[[model]]\nmatch = "embedder"\ndata = ["texts.txt"]\n'
    (root / "zoo/fixturegen.toml").write_text(rule)
    edit(folder)
    build(root / "zoo", root / "out", defaults=True)
    return root / "out"


def pool_by_first_token(folder):
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return built(tmp_path_factory.mktemp("mean"))


@pytest.fixture(scope="module")
def cls_out(tmp_path_factory):
    return built(tmp_path_factory.mktemp("cls"), pool_by_first_token)


def services_of(out):
    return [word for f in open_fixtures(out) if f.task for word in ("--only", f.id)]


@pytest.fixture(scope="module")
def wrong(cls_out):
    """The URL of a server that has only a service's fixtures, and pools in another way."""
    with serving(cls_out, *services_of(cls_out)) as server:
        yield server.http


def case(out, name):
    return open_fixtures(out, only=f"embedder/{name}")[0]


def vector(out, name):
    return json.loads(case(out, name).read("response.json"))["data"][0]["embedding"]


def test_serve_answers_each_api_and_any_batch(cls_out, wrong):
    def post(path, status=200, **body):
        reply = urllib3.request("POST", wrong + path, json=body)
        assert reply.status == status, reply.data
        return reply.json()

    def refusal(status, **body):
        return post("/v1/embeddings", status, **body)["error"]["message"]

    texts = ["umbrella", INVOICE, "umbrella"]
    right = [vector(cls_out, name) for name in ("one_word", "plain", "one_word")]
    assert post("/embed", inputs=texts) == right
    assert post("/api/embed", model="embedder", input=INVOICE)["embeddings"] == right[1:2]
    data = post("/v1/embeddings", model="embedder", input=texts, encoding_format="base64")["data"]
    unpacked = [np.frombuffer(base64.b64decode(one["embedding"]), "<f4") for one in data]
    assert np.array_equal(unpacked, np.float32(right))

    said = post("/embed", 400, inputs=["umbrella", "the invoice is due on monday"])["error"]
    assert said.startswith("[no-fixture]") and "index 1" in said and "embedder/plain" in said
    assert "dimensions" in refusal(400, input=INVOICE, dimensions=4)
    assert "[unknown-model]" in refusal(404, model="other", input=INVOICE)
    for unfit in ([], [[1, 2]], None):
        assert "[invalid-request]" in refusal(400, input=unfit)
    assert reported("replay", cls_out, wrong).counts.keys() == {"passed"}


def test_every_report_names_the_cause(out, wrong, tmp_path):
    files = {kind: tmp_path / kind for kind in ("junit", "html", "markdown")}
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    run = reported("replay", out, wrong, *flags, expect=1)
    head, cause, *rest = run.stdout.splitlines()
    assert head.endswith("  [pooling]") and "first token's vector" in cause
    assert run.stdout.count("FAILED") == 1 and "plain words" in run.stdout
    [command] = [line.partition(": ")[2] for line in rest if "Reproduce" in line]
    assert shlex.split(command)[:3] == ["curl", "-s", f"{wrong}/v1/embeddings"]

    result = run.results["embedder/plain/request.json"]
    assert (result["code"], result["diagnosis"]) == ("value-mismatch", "pooling")
    assert "cosine" in result["message"] and "Reproduce: curl" in result["message"]
    failure = ElementTree.parse(files["junit"]).find(".//failure")
    assert failure.get("message").startswith("[pooling] The server") and "curl" in failure.text
    markdown, page = files["markdown"].read_text("utf-8"), files["html"].read_text("utf-8")
    assert "(`pooling`)" in markdown and "cosine" in markdown and command in markdown
    assert "<mark>pooling</mark>" in page and escape(command) in page
    assert f"<bdi>{escape(MARKUP)}</bdi>" in page
    assert page.count("<script") == 1 and "<img" not in page


def test_the_page_shows_every_kind_of_item_as_text():
    items = [
        Pair(MARKUP, "a document"),
        Row({MARKUP: None}),
        Prompt(8, turns=({"role": "user", "content": MARKUP},)),
        Picture(f'"{MARKUP}', "image/png", b"pixels"),
        Picture("drawing.svg", "image/svg+xml", b"<svg/>"),
    ]
    results = tuple(Outcome(f"m/{n}", "failed", items=(item,)) for n, item in enumerate(items))
    page = html_report(Report(results), "test")
    assert page.count(escape(MARKUP)) == 5 and page.count("<script") == page.count("<img") == 1
    assert 'src="data:image/png;base64,cGl4ZWxz"' in page and "drawing.svg, 6 bytes" in page


def test_inspect(out):
    said = fixturegen("inspect", out / "embedder/plain").stdout
    assert "task  embed texts" in said and f'text "{INVOICE}"' in said
    assert f"answer  {vector(out, 'plain')[0]:.6g}, " in said
    assert "rival cls_pooling  [pooling]  cosine" in said
    assert said.splitlines()[-1].endswith("request.json http://127.0.0.1:8000/v1/embeddings")
    assert "rival cut_at_32  [truncation]" in fixturegen("inspect", out).stdout
    assert INVOICE in fixturegen("inspect", out / "embedder/plain/request.json").stdout


def test_diff_goes_by_the_tasks_distance(out, cls_out, tmp_path):
    def nudge(folder):
        model = onnx.load(folder / "model.onnx")
        weights = model.graph.initializer[-1]
        weights.raw_data = (onnx.numpy_helper.to_array(weights) * np.float32(1.0001)).tobytes()
        onnx.save(model, folder / "model.onnx")

    assert reported("diff", out, out).counts.keys() == {"unchanged"}
    only = "--only", "embedder/plain"
    assert reported("diff", out, nudged := built(tmp_path, nudge), *only).counts == {"passed": 1}
    assert reported("diff", out, nudged, *only, "--atol", 0, expect=1).counts == {"failed": 1}
    changed = reported("diff", out, cls_out, expect=1).results["embedder/plain"]
    assert changed["code"] == "changed" and f'"{INVOICE}": cosine 0.' in changed["message"]
    assert not changed["moved"][0]["tolerated"]
    other = fixturegen("diff", out / "embedder/plain", out / "embedder/facts", expect=1)
    assert "cannot be compared" in other.stdout


def test_export_takes_only_tensors(out, tmp_path):
    run = fixturegen("export", "triton", out, tmp_path / "a", "--only", "*/plain", expect=1)
    assert "[no-tensors]" in run.stderr and not (tmp_path / "a").exists()
    run = reported("export", "triton", out, tmp_path / "b")
    assert run.counts == {"built": 1} and "left out" in run.stderr


def test_assert_response(out, cls_out):
    plain = case(out, "plain")
    assert (plain.task, plain.items) == ("embed", (INVOICE,))
    assert_response(plain, plain.read("response.json"))
    assert_response(plain, np.array([vector(out, "plain")]), format="tei")
    with pytest.raises(AssertionError, match=r"value-mismatch(.|\n)*cosine"):
        assert_response(plain, json.loads(case(cls_out, "plain").read("response.json")))
    with pytest.raises(AssertionError, match="invalid-reply"):
        assert_response(plain, {"error": "busy"})


def test_the_pytest_plugin(out, wrong, tmp_path):
    flags = f"--fixturegen={out}", f"--fixturegen-url={wrong}", "-k", "plain or facts or praise"
    command = [sys.executable, "-m", "pytest", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "[pooling] embedder/plain/request.json" in done.stdout
