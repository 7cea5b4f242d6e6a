"""`--format json`, against handlers that know nothing of fixtures."""

import json
import shutil
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import pytest
from onnx.helper import make_node as node

from fixturegen import assert_response, open_fixtures
from tests.record.servers import json_server, requests_passed
from tests.support.cli import build, fixturegen, reported
from tests.support.servers import serving
from tests.support.triton_zoo import save
from tests.support.zoos import add_model, declare, f32, i64, negate, rules

BIG = 2**53 + 1
INPUTS = {"x": f32([[0.1, -2, 3], [4, 5, 6.5]]), "id": i64([BIG, 7])}
OUTPUTS = {"495": -INPUTS["x"], "same/id": INPUTS["id"], "spare": abs(INPUTS["x"])}
NODES = [node("Neg", ["x"], ["495"]), node("Identity", ["id"], ["same/id"])]
NODES += [node("Abs", ["x"], ["spare"])]
RULES = """
[[endpoint]]
match = "**"
ready = "/health"

[[endpoint]]
match = "*/flow"
preset = "mlflow"

[[endpoint]]
match = "*/named"
path = "/named?mode=full"
request = '{"data": ["$inputs.x", "$inputs.id"], "top": 5, "price": "$5"}'
outputs = { 495 = "/result/0", "same/id" = "/result/1" }

[[endpoint]]
match = "*/rows"
path = "/rows"
request = '"$rows"'
outputs = { 495 = "/*/scores", "same/id" = "/*/id" }

[[endpoint]]
match = "*/bare"
path = "/bare"
request = '{"input": "$inputs.x"}'
outputs = { 495 = "" }
"""


def negated(rows):
    return (-np.float32(rows)).tolist()


def handlers(call):
    body = call.body
    match call.path:
        case "/invocations":
            x, ids = body["inputs"]["x"], body["inputs"]["id"]
            return {"predictions": {"495": negated(x), "same/id": ids, "spare": np.abs(x).tolist()}}
        case "/named?mode=full":
            assert (body["top"], body["price"]) == (5, "$5")
            return {"result": [negated(body["data"][0]), body["data"][1]], "took": call.at}
        case "/rows":
            return [{"scores": negated(row["x"]), "id": row["id"]} for row in body]
        case "/bare":
            return [[round(value, 6) for value in row] for row in negated(body["input"])]
    return {}


def write_zoo(zoo, names, outputs=OUTPUTS):
    for name in names:
        ports = (declare(side, batched=True) for side in (INPUTS, OUTPUTS))
        add_model(zoo, NODES, *ports, name=name).record(INPUTS, outputs)
    rules(zoo, RULES)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("endpoints")
    write_zoo(root / "zoo", ("flow", "named", "rows", "bare"))
    assert build(root / "zoo", root / "out", "--format", "json", "--negative").counts == {
        "built": 4
    }
    return root / "out"


def test_the_files_are_as_the_rules_say(out):
    def stored(model, role):
        return json.loads((out / f"opset17/{model}/test_data_set_0/json/{role}.json").read_text())

    x = INPUTS["x"].tolist()
    assert stored("flow", "request") == {"inputs": {"x": x, "id": [BIG, 7]}}
    assert stored("flow", "response")["predictions"]["495"] == negated(x)
    assert stored("rows", "request") == [{"x": x[0], "id": BIG}, {"x": x[1], "id": 7}]
    assert stored("named", "response") == {"result": [negated(x), [BIG, 7]]}
    assert stored("bare", "response") == negated(x)
    for fixture in open_fixtures(out):
        np.testing.assert_equal(dict(fixture.inputs), INPUTS)
        assert all(fixture.outputs[name].dtype == OUTPUTS[name].dtype for name in fixture.outputs)


def test_healthy_handlers_pass_once_they_are_ready(out):
    states = iter([(503, {}), (404, {}), {}])
    with json_server(lambda c: next(states, {}) if c.path == "/health" else handlers(c)) as server:
        assert requests_passed(reported("replay", out, server.url, "--wait", 60)) == 4
    assert [call.path for call in server.calls[:3]] == ["/health"] * 3


GOOD = negated(INPUTS["x"])
REPLIES = {
    "gain": ([(np.array(GOOD) * 1.02).tolist(), [BIG, 7]], "value-mismatch", '"495"'),
    "off-by-one": ([GOOD, [BIG - 1, 7]], "value-mismatch", str(BIG - 1)),
    "as-float": ([GOOD, [float(BIG), 7]], "type-mismatch", "no exact integer"),
    "fraction": ([GOOD, [BIG, 7.5]], "type-mismatch", "7.5"),
    "as-text": ([GOOD, [str(BIG), "7"]], "type-mismatch", "a string"),
    "lost-row": ([GOOD[:1], [BIG, 7]], "shape-mismatch", "float32[1,3]"),
    "flat": ([GOOD[0] + GOOD[1], [BIG, 7]], "shape-mismatch", "float32[6]"),
    "ragged": ([[GOOD[0], GOOD[1][:2]], [BIG, 7]], "shape-mismatch", "unequal"),
    "null": ([[[None] * 3] * 2, [BIG, 7]], "type-mismatch", "NaN"),
    "elsewhere": ({"logits": GOOD}, "missing-output", '"/result" is an object with "logits"'),
}


@pytest.mark.parametrize("fault", REPLIES)
def test_a_wrong_reply_fails_with_its_cause(out, fault):
    result, code, words = REPLIES[fault]
    with json_server(lambda call: {"result": result}) as server:
        run = reported("replay", out, server.url, "--only", "*/named", expect=1)
    [found] = run.results.values()
    assert found["code"] == code and words in found["message"]


def test_pytest_takes_the_format(out, tmp_path):
    [fixture] = open_fixtures(out, only="*/bare")
    assert_response(fixture, json.dumps(GOOD).encode(), format="json")
    with pytest.raises(AssertionError, match="495"):
        assert_response(fixture, json.dumps(GOOD[::-1]).encode(), format="json")
    with json_server(lambda call: {} if call.path == "/rows" else handlers(call)) as server:
        flags = ["--fixturegen", out, "--fixturegen-url", server.url, "-p", "no:cacheprovider"]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *flags], cwd=tmp_path, capture_output=True, text=True
        )
    assert "1 failed, 3 passed" in done.stdout, done.stdout + done.stderr


def post(url, body):
    try:
        with urllib.request.urlopen(url, json.dumps(body).encode()) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        with error:
            return json.load(error)


def test_serve_answers_from_fixtures_and_from_models(out):
    short = {"data": [[[0.1, -2, 3], [4, 5, 6.5]], [BIG, 7]], "top": 5, "price": "$5"}
    with serving(out) as server:
        assert requests_passed(reported("replay", out, server.http, "--wait", 60)) == 4
        named = f"{server.http}/named?mode=full"
        assert post(named, short) == {"result": [GOOD, [BIG, 7]]}
        assert '"/top"' in post(named, short | {"top": 3})["error"]
        assert "no-fixture" in post(f"{server.http}/rows", [{"x": [1, 2, 3], "id": 1}])["error"]
    with serving(out, "--zoo", out.with_name("zoo")) as server:
        assert requests_passed(reported("replay", out, server.http)) == 4
        reply = post(f"{server.http}/rows", [{"x": [1, 2, 3], "id": BIG + 2}])
        assert reply == [{"scores": [-1, -2, -3], "id": BIG + 2}]
        assert "float32[1,2]" in post(f"{server.http}/rows", [{"x": [1, 2], "id": 1}])["error"]


def test_inspect_and_diff_name_the_tensors(out, tmp_path):
    said = fixturegen("inspect", out / "opset17/rows/test_data_set_0").stdout
    assert 'output "495"  float32[2,3]' in said and "/rows" in said
    write_zoo(tmp_path / "zoo", ["rows"], OUTPUTS | {"same/id": i64([BIG - 1, 7])})
    build(tmp_path / "zoo", tmp_path / "out", "--format", "json", "--no-verify")
    run = fixturegen("diff", out, tmp_path / "out", "--only", "*/rows", expect=1)
    assert f'"same/id"[0]: {BIG} -> {BIG - 1}' in run.stdout


def test_an_edited_rule_makes_its_model_stale(out, tmp_path):
    zoo = shutil.copytree(out.with_name("zoo"), tmp_path / "zoo")
    rules(zoo, RULES.replace('"top": 5', '"top": 6'))
    run = build(zoo, out, "--format", "json", "--negative", "--check", expect=1)
    assert [name for name, status in run.statuses.items() if status == "failed"] == [
        "opset17/named/test_data_set_0"
    ]


def test_texts_go_to_a_server_that_tokenises(tmp_path):
    words = {"words": np.array(["a", "b"], object)}
    ports = declare(words, batched=True), declare({"same": words["words"]}, batched=True)
    add_model(tmp_path / "zoo", [node("Identity", ["words"], ["same"])], *ports)
    (tmp_path / "zoo/lines.txt").write_text('café "au" lait\n$inputs\n', "utf-8")
    rule = """
        [[model]]
        match = "*/net"
        data = "lines.txt"
        [[endpoint]]
        match = "*/net"
        path = "/embed"
        request = '{"texts": "$texts"}'
        outputs = { same = "" }
    """
    rules(tmp_path / "zoo", rule)
    for flags in ((), ("--check",)):
        build(tmp_path / "zoo", tmp_path / "out", "--format", "json", *flags)
    with json_server(lambda call: call.body["texts"]) as server:
        assert requests_passed(reported("replay", tmp_path / "out", server.url)) == 1
    assert {"texts": ['café "au" lait', "$inputs"]} in [call.body for call in server.calls]


def test_texts_get_a_suite_that_catches_a_server_which_changes_them(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    save(zoo / "net/model.onnx", "(string[n] words) => (string[n] y) { y = Identity(words) }")
    rule = """path = "/e"\nrequest = '"$texts"'\noutputs = { y = "" }"""
    rules(zoo, f'[[endpoint]]\nmatch = "net"\n{rule}')
    fixturegen("build", zoo, out)
    faults = {
        "none": lambda texts: texts,
        "capitals": lambda texts: [text.replace("NASA", "nasa") for text in texts],
        "long": lambda texts: [text[:500] for text in texts],
        "many": lambda texts: texts[:8],
        "repeated": lambda texts: list(dict.fromkeys(texts)),
        "spaces": lambda texts: [text.strip() for text in texts],
    }
    for name, fault in faults.items():
        with json_server(lambda call, fault=fault: fault(call.body)) as server:
            flags = "--format=json", "--concurrency=1"
            run = reported("replay", out, server.url, *flags, expect=int(name != "none"))
        failed = {key.split("/")[1] for key, status in run.statuses.items() if status == "failed"}
        assert failed - {"many_rows"} == {f"texts_{name}"} - {"texts_none"}


def test_rows_hold_plain_numbers_and_nulls(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    body = "{ gap = IsNaN(age) known = Where(gap, ids, age) y = Add(known, ids) }"
    save(zoo / "net/model.onnx", f"(float[n,1] age, float[n,k] ids) => (float[n,k] y) {body}")
    np.savez(zoo / "net/test_data_0", age=f32([[3.5], [np.nan]]), ids=f32([[1], [2]]))
    rule = """path = "/p"\nrequest = '"$rows"'\noutputs = { y = "/*/y" }"""
    rules(zoo, f'[[endpoint]]\nmatch = "net"\n{rule}')
    for flags in ((), ("--check",)):
        build(zoo, out, "--format=json", *flags)
    rows = json.loads((out / "net/test_data_0/json/request.json").read_text())
    assert rows == [{"age": 3.5, "ids": [1]}, {"age": None, "ids": [2]}]
    with serving(out, "--zoo", zoo) as server:
        rows = [{"age": None, "ids": [4]}, {"age": 1, "ids": [4]}]
        assert post(f"{server.http}/p", rows) == [{"y": [8]}, {"y": [5]}]


def test_mlflow_may_leave_its_one_tensor_unnamed(tmp_path):
    negate(tmp_path / "zoo")
    rules(tmp_path / "zoo", '[[endpoint]]\nmatch = "**"\npreset = "mlflow"')
    build(tmp_path / "zoo", tmp_path / "out", "--format=json")
    for wrap, code in ((lambda y: y, 0), (lambda y: {"scores": y}, 0), (lambda y: {"z": y}, 1)):
        with json_server(lambda c, w=wrap: {"predictions": w(negated(c.body["inputs"]))}) as server:
            fixturegen("replay", tmp_path / "out", server.url, expect=code)


def test_a_model_that_its_rule_does_not_fit_says_why(tmp_path):
    endpoints = {
        "none": ("", "no-endpoint"),
        "partial": ('path = "/p"', "invalid-endpoint"),
        "input": ("preset = 'mlflow'\nrequest = '\"$inputs.pixel\"'", "invalid-endpoint"),
        "output": ("preset = 'mlflow'\noutputs = { score = '' }", "invalid-endpoint"),
        "texts": ("preset = 'mlflow'\nrequest = '\"$texts\"'", "no-texts"),
        "secret": (
            'preset = "mlflow"\nrequest = \'{"x": "$inputs", "api_key": "k"}\'',
            "holds-credential",
        ),
        "variable": ('preset = "mlflow"\nrequest = \'["$inputs", "${FIXTUREGEN_SECRET}"]\'', None),
        "nan": ("preset = 'mlflow'", "unsupported-value"),
        "fine": ("preset = 'mlflow'", None),
    }
    for name in endpoints:
        model = negate(tmp_path / "zoo", name)
        if name == "nan":
            model.record({"pixels": f32([[np.nan, 1, 2]])}, {"scores": f32([[np.nan, -1, -2]])})
    tables = (
        f'[[endpoint]]\nmatch = "*/{n}"\n{keys}\n' for n, (keys, _) in endpoints.items() if keys
    )
    rules(tmp_path / "zoo", "".join(tables))
    run = build(tmp_path / "zoo", tmp_path / "out", "--format", "json", expect=1)
    codes = {name.split("/")[1]: result["code"] for name, result in run.results.items()}
    assert codes == {name: code for name, (_, code) in endpoints.items()}
    assert 'Did you mean "pixels"' in run.said and 'Did you mean "scores"' in run.said


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("", "it needs `preset`"),
        ('path = "http://host/predict"', "after the host"),
        ("request = '{\"input\": $inputs}'", "double quotes"),
        ('request = \'{"input": "$input"}\'', 'meant to be "$inputs"'),
        ('request = \'{"input": "all $inputs"}\'', "same for every case"),
        ('outputs = { y = "result.y" }', "no JSON pointer"),
        ("outputs = {}", "nothing would be compared"),
        ('ignore = [""]', "nothing would be compared"),
    ],
)
def test_a_bad_rule_is_refused(out, tmp_path, keys, words):
    rules(tmp_path, f'[[endpoint]]\nmatch = "**"\n{keys}')
    flags = "--config", tmp_path / "fixturegen.toml"
    assert words in build(out.with_name("zoo"), tmp_path / "out", *flags, expect=2).said
