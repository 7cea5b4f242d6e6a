"""`test` on a service that takes texts. The server is written here, on ONNX Runtime itself."""

import base64
import json
import re
import shutil
from functools import partial
from urllib.parse import parse_qs

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer

import fixturegen
from tests.record.servers import json_server
from tests.support.cli import ROOT, build, reported

MODEL = ROOT / "examples/embedder"
SESSION = onnxruntime.InferenceSession(MODEL / "model.onnx")
LIMIT = json.loads((MODEL / "sentence_bert_config.json").read_bytes())["max_seq_length"]
ABSENT = 404, {"error": "no such route"}


def vectors(texts, *, pool=np.mean, limit=None, edit=str, pads=False, unit=True, dtype="f4"):
    tokenizer = Tokenizer.from_file(str(MODEL / "tokenizer.json"))
    tokenizer.enable_truncation(limit or LIMIT)
    tokenizer.enable_padding() if pads else tokenizer.no_padding()
    found = []
    for encoded in tokenizer.encode_batch(list(map(edit, texts))):
        ids = np.array([encoded.ids])
        states = SESSION.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})[0][0]
        vector = pool(states, 0)
        found.append((vector / (np.linalg.norm(vector) if unit else 1)).astype(dtype).tolist())
    return found


def openai(compute=vectors, **steps):
    def answer(call):
        if call.path != "/v1/embeddings":
            return ABSENT
        rows = compute(call.body["input"], **steps)
        if call.body.get("encoding_format") == "base64":
            rows = [base64.b64encode(np.float32(row).tobytes()).decode() for row in rows]
        # By `index`, and so in any order.
        return {"data": [{"index": at, "embedding": row} for at, row in enumerate(rows)][::-1]}

    return answer


def at(path, answer):
    return lambda call: answer(call.body) if call.path == path else ABSENT


def described(call):
    """As FastAPI describes a route whose body is a model."""
    fields = {"sentences": {"type": "array", "items": {"type": "string"}}}
    body = {"application/json": {"schema": {"$ref": "#/components/schemas/Asked"}}}
    document = {
        "openapi": "3.1.0",
        "paths": {"/encode": {"post": {"requestBody": {"content": body}}}},
        "components": {"schemas": {"Asked": {"properties": fields, "required": ["sentences"]}}},
    }
    if call.path == "/openapi.json":
        return document
    return at("/encode", lambda body: {"took": 0.1, "result": vectors(body["sentences"])})(call)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    build(MODEL, out := tmp_path_factory.mktemp("texts") / "out", defaults=True)
    return out


def judged(out, answer, route="", *flags, expect=0, model=MODEL):
    with json_server(answer) as server:
        return reported("test", model, server.url + route, "--out", out, *flags, expect=expect)


HEALTHY = {
    "openai": (openai(dtype="f2"), ""),
    "tei": (at("/embed", lambda body: vectors(body["inputs"])), ""),
    "ollama": (at("/api/embed", lambda body: {"embeddings": vectors(body["input"])}), ""),
    "own": (described, "/encode"),
}


@pytest.mark.parametrize("api", HEALTHY)
def test_a_healthy_server_passes_from_its_url_alone(out, api):
    run = judged(out, *HEALTHY[api])
    assert run.counts["passed"] > 40 and set(run.counts) == {"passed"}
    assert {result["format"] for result in run.results.values()} == {api}


def test_a_route_whose_fields_have_defaults_is_asked_as_its_document_says(out):
    def answer(call):
        if call.path == "/openapi.json":
            document = described(call)
            document["components"]["schemas"]["Asked"]["required"] = []
            return document | {"paths": {"/embed": document["paths"]["/encode"]}}
        return at("/embed", lambda body: vectors(body.get("sentences", ["an example"])))(call)

    for flags in ((), ("--format", "own")):
        run = judged(out, answer, "", *flags)
        assert {result["format"] for result in run.results.values()} == {"own"}


@pytest.mark.parametrize("send_as", ["query", "form"])
def test_a_text_may_go_in_the_url_or_in_a_form(out, tmp_path, send_as):
    field = {"name": "text", "in": "query", "required": True, "schema": {"type": "string"}}
    form = {"schema": {"properties": {"text": field["schema"]}, "required": ["text"]}}
    body = {"requestBody": {"content": {"application/x-www-form-urlencoded": form}}}
    paths = {
        "/models/{name}/run": {"post": {"parameters": [field]} if send_as == "query" else body}
    }

    def answer(call, paths=paths, **steps):
        path, _, query = call.path.partition("?")
        if path == "/openapi.json" and paths:
            return {"paths": paths}
        if path != "/models/mini/run":
            return ABSENT
        fields = parse_qs(query if send_as == "query" else call.data.decode())
        return vectors(fields["text"], **steps) if fields else (422, {"detail": "no text"})

    assert judged(out, answer, "/models/mini/run").counts["passed"] > 30
    rule = f"""request = '{{"text": "$text"}}'\nsend_as = "{send_as}"\n"""
    (config := tmp_path / "rules.toml").write_text(f'[[endpoint]]\nmatch = "*"\n{rule}')
    with json_server(partial(answer, paths=None, pool=np.max)) as server:
        url = f"{server.url}/models/mini/run"
        said = reported("replay", out, url, "--config", config, expect=1).stdout
    assert "[pooling]" in said and "text=the+soup+was" in said


def test_a_classifier_at_the_root_and_at_predict_is_asked_as_tei(tmp_path):
    config = shutil.copytree(MODEL, folder := tmp_path / "mood") / "config.json"
    head = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "a", "1": "b"}}
    config.write_text(json.dumps(json.loads(config.read_bytes()) | head))
    routes = {"/": (200, [{"label": "a", "score": 0.5}]), "/predict": (401, {})}
    run = judged(tmp_path / "out", lambda c: routes.get(c.path, ABSENT), expect=2, model=folder)
    assert run.report["error"]["code"] == "needs-credentials"


def test_only_an_empty_text_may_get_no_vector(out):
    def dropping(texts):
        return vectors([text for text in texts if text.strip() and len(text) < most])

    most = max(len(item) for each in fixturegen.open_fixtures(out) for item in each.items or ())
    statuses = judged(out, openai(dropping), expect=1).statuses
    assert statuses["embedder/past_network/request.json"] == "failed"
    assert statuses["embedder/text_empty/request.json"] == "passed"


def test_long_texts_are_told_apart_and_a_missing_model_is_told(out):
    assert re.search(
        r'It shows in .*\.\.\." \(\d+ tokens', judged(out, openai(limit=32), expect=1).said
    )
    lacking = at("/api/embed", lambda body: (404, {"error": "model not found, try pulling it"}))
    assert "try pulling it" in judged(out, lacking, expect=2).said


def test_a_build_without_suites_says_that_it_leaves_out_the_service(tmp_path):
    assert "no cases as a service" in build(MODEL, tmp_path / "out").stderr


def by_length(texts):
    return vectors(sorted(texts, key=len))


def first_32(texts):
    return vectors(texts[:32])


FAULTS = {
    "pooling": openai(pool=np.max),
    "normalisation": openai(unit=False),
    "truncation": openai(limit=32),
    "tokenisation": openai(edit=lambda text: text.encode().decode("latin-1")),
    "prompt": openai(edit="query: {}".format),
    "padding": openai(pads=True),
    "order": openai(by_length),
    "batch-size": openai(first_32),
}


@pytest.mark.parametrize("diagnosis", FAULTS)
def test_a_fault_is_caught_and_named_without_the_model(out, diagnosis):
    with json_server(FAULTS[diagnosis]) as server:
        report = fixturegen.replay(out, server.url, concurrency=1)
    failed = [result for result in report.results if result.status == "failed"]
    assert {result.details.get("diagnosis") for result in failed} - {None} == {diagnosis}


def test_a_rule_says_what_cannot_be_found(out, tmp_path):
    answer = at("/go", lambda body: {"a": vectors([body["s"]])[0], "b": [0.5] * 3})
    error = judged(out, answer, "/go", expect=2).report["error"]
    assert error["code"] == "unclear-api" and "[[endpoint]]" in error["message"]
    rule = """[[endpoint]]\nmatch = "embedder"\nrequest = '{"s": "$text"}'\nanswer = "/a"\n"""
    (config := tmp_path / "rules.toml").write_text(rule)
    assert judged(tmp_path / "out", answer, "/go", "--config", config).counts["passed"] > 30


UNUSABLE = {
    "needs-credentials": lambda call: (401, {"error": "no key"}),
    "unknown-api": at("/v1/rerank", lambda body: {"results": []}),
    "unclear-api": at("/v1/embeddings", lambda body: {"status": "queued"}),
}


@pytest.mark.parametrize("code", UNUSABLE)
def test_a_server_that_cannot_be_judged_is_refused_before_any_build(tmp_path, code):
    assert judged(tmp_path / "out", UNUSABLE[code], expect=2).report["error"]["code"] == code
    assert not (tmp_path / "out").exists()


NEEDED = {"model.onnx": "empty-zoo", "tokenizer.json": "no-tokenizer", "modules.json": "needs-rule"}


@pytest.mark.parametrize(("lacking", "code"), NEEDED.items())
def test_a_folder_that_lacks_a_part_is_refused(tmp_path, lacking, code):
    (shutil.copytree(MODEL, folder := tmp_path / "embedder") / lacking).unlink()
    run = judged(tmp_path / "out", openai(), expect=2, model=folder)
    assert run.report["error"]["code"] == code and not (tmp_path / "out").exists()


def test_a_folders_prompt_dense_layer_and_cut_are_followed(tmp_path):
    folder, width = shutil.copytree(MODEL, tmp_path / "embedder"), len(vectors(["a"])[0])
    settings = {"prompts": {"doc": "the "}, "default_prompt_name": "doc", "truncate_dim": 10}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    modules = json.loads((folder / "modules.json").read_bytes())
    modules.insert(2, {"path": "2_Dense", "type": "sentence_transformers.models.Dense"})
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "2_Dense").mkdir()
    (folder / "2_Dense/config.json").write_text("{}")
    weights = np.random.RandomState(0).randn(16, width).astype(np.float32) / width
    save_file({"linear.weight": weights}, folder / "2_Dense/model.safetensors")

    def compute(texts, prompt="the "):
        rows = np.tanh(vectors([prompt + text for text in texts], unit=False) @ weights.T)
        return (rows / np.linalg.norm(rows, axis=1, keepdims=True))[:, :10].tolist()

    judged(tmp_path / "out", openai(compute), model=folder)
    said = judged(tmp_path / "out", openai(compute, prompt=""), model=folder, expect=1).said
    assert "[prompt]" in said and 'The model asks for "the "' in said


def test_a_damaged_list_of_modules_is_refused(tmp_path):
    (shutil.copytree(MODEL, folder := tmp_path / "embedder") / "modules.json").write_text("[1]")
    run = judged(tmp_path / "out", openai(), expect=2, model=folder)
    assert run.report["error"]["code"] == "invalid-data"


def test_data_must_exist_and_stays_text(tmp_path):
    (config := tmp_path / "rules.toml").write_text('[[model]]\nmatch = "*"\ndata = "own.txt"\n')
    run = judged(tmp_path / "out", openai(), "", "--config", config, expect=2)
    assert "own.txt" in run.report["error"]["message"]
    (tmp_path / "own.txt").write_text("${FIXTUREGEN_SECRET}\n")
    run = judged(tmp_path / "out", openai(), "", "--config", config)
    assert run.statuses["embedder/own_line_1/request.json"] == "passed"


def test_a_url_that_does_not_answer_is_a_wrong_argument(tmp_path):
    with json_server(openai()) as server:
        pass
    with pytest.raises(fixturegen.FixturegenError) as raised:
        fixturegen.test(MODEL, server.url, out=tmp_path / "out")
    assert (raised.value.code, raised.value.exit_code) == ("unreachable", 2)
