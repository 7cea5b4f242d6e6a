"""How `variant` and `bench` open and run a model: rules, crashes and time limits."""

import json

import numpy as np
import pytest

from tests.support.cli import ROOT, build, fixturegen
from tests.support.variant_zoo import save

TRAP = """(int32[1] x) => (int32[1] y) <int32[1] low = {-2147483648}, int32[1] one = {1}>
{ zero = Sub(x, x) a = Add(zero, low) b = Sub(zero, one) y = Div(a, b) }"""
ENDLESS = """(float[1] x) => (float[1] y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool go, float[1] v) => (bool on, float[1] w)
        { on = Identity(go) w = Neg(v) }>
}"""


@pytest.fixture(scope="module")
def older_report(tmp_path_factory):
    model = ROOT / "sample_zoo/opset17/text_sentiment"
    return json.dumps(build(model, tmp_path_factory.mktemp("out"), "--no-verify").report, indent=2)


@pytest.fixture(params=["variant", "bench"])
def verb(request, tmp_path, older_report):
    """Runs it on the folder m, over an older report, and gives the new report's codes."""

    def run(*flags, expect):
        own = ["v", "--opset", 18] if request.param == "variant" else ["--runs", 2]
        (report := tmp_path / "report.json").write_text(older_report)
        fixturegen(request.param, "m", *own, *flags, "--json", report, cwd=tmp_path, expect=expect)
        assert not (expect and (tmp_path / "v").exists())
        found = json.loads(report.read_text())
        return [(e["code"], e["message"]) for e in (*found["results"], found["error"]) if e]

    return run


def test_a_model_that_kills_its_process_is_reported(verb, tmp_path):
    save(tmp_path / "m", TRAP)
    ((code, message),) = verb(expect=1)
    assert code == "crash" and "SIGFPE" in message


def test_an_endless_model_is_stopped(verb, tmp_path):
    one = np.ones(1, "f4")
    save(tmp_path / "m", ENDLESS, [one], outputs=[one])
    ((_, message),) = verb("--timeout", 2, expect=1)
    assert "not done after 2 s" in message and "--timeout" in message


@pytest.mark.parametrize(
    ("key", "flags", "exit_code", "code"),
    [
        ('providers = ["AbsentExecutionProvider"]', [], 1, "no-provider"),
        ('library = "absent.so"', [], 2, "library-not-allowed"),
        ('library = "absent.so"', ["--allow-library"], 1, "invalid-library"),
    ],
)
def test_a_rules_providers_and_library_count(verb, tmp_path, key, flags, exit_code, code):
    save(tmp_path / "m", "(float[1] x) => (float[1] y) { y = Neg(x) }", [np.ones(1, "f4")])
    (tmp_path / "m/fixturegen.toml").write_text(f'[[model]]\nmatch = "m"\n{key}\n')
    assert [found for found, _ in verb(*flags, expect=exit_code)] == [code]
