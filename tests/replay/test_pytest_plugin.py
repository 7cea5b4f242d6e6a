"""The pytest plugin, loaded through its declared entry point, and assert_response."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
from google.protobuf import json_format

from fixturegen import Fixture, assert_response, open_fixtures
from tests.support.cli import ROOT, build
from tests.support.triton_zoo import running_sum
from tests.support.wrong_servers import (
    Behaviour,
    Summing,
    X,
    compute,
    ort_reply,
    running,
    self_signed,
    v2_reply,
    write_model,
)

RIGHT = compute(X)
OFF = RIGHT | {"next": RIGHT["next"] * 1.01}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("plugin")
    for name in "abcd":
        write_model(root / "zoo" / name)
    build(root / "zoo", root / "out", "--format", "ort", "--format", "v2")
    return root / "out"


@pytest.fixture
def run_pytest(tmp_path):
    """Runs pytest in a user's project, and gives each test's verdict."""
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    info = tmp_path / "site" / "plugin-0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 0\n")
    lines = [f"{name} = {module}" for name, module in points["pytest11"].items()]
    (info / "entry_points.txt").write_text("\n".join(["[pytest11]", *lines]))

    def run(*flags, source="", expect):
        (tmp_path / "test_user.py").write_text(source)
        env = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST")}
        env |= {"PYTHONPATH": str(info.parent), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "-p", "fixturegen", "--junitxml=r.xml", *flags]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == expect, done.stdout + done.stderr
        tests = ElementTree.parse(tmp_path / "r.xml").iter("testcase") if expect < 2 else ()
        verdicts = {t.get("name"): t[0].get("type", t[0].tag) if len(t) else "pass" for t in tests}
        return verdicts, done.stdout + done.stderr

    return run


def test_it_is_idle_unless_asked(run_pytest):
    source = """
import sys
def test_light():
    assert "fixturegen.pytest_plugin" in sys.modules
    assert not {"numpy", "grpc", "urllib3", "click", "fixturegen.core"} & set(sys.modules)
def test_case(fixturegen_case): pass
"""
    verdicts, said = run_pytest(source=source, expect=1)
    assert verdicts == {"test_light": "pass", "test_case": "error"}
    assert "needs --fixturegen=OUT" in said


@pytest.mark.parametrize("flags", [(), ("-p", "xdist.plugin", "-n", "1")])
def test_each_fixture_is_one_test(out, run_pytest, tmp_path, flags):
    (tmp_path / "fixturegen.toml").write_text(
        '[[xfail]]\nmatch = "c"\nduring = "replay"\nreason = "known"\n'
        '[[skip]]\nmatch = "d"\nreason = "later"\n'
    )
    wrong = json.dumps({"outputs": [{"name": "next", "shape": [], "datatype": "FP32", "data": 0}]})
    replies = {"b": (404, b"no tok3n"), "c": (200, wrong.encode())}
    server = Behaviour(
        protocols=("v2",),
        over_http=lambda h: (reply := replies.get(h.path.split("/")[3])) and h.answer(*reply),
    )
    with running("http", server) as url:
        given = f"--fixturegen={out}", f"--fixturegen-url={url}", "--fixturegen-header=Key:tok3n"
        verdicts, said = run_pytest(*given, "--showlocals", *flags, expect=1)
    assert verdicts == {
        "a/set": "pass",
        "b/set": "failure",
        "c/set": "pytest.xfail",
        "d/set": "pytest.skip",
    }
    assert "[request-refused] b/set/v2/request.json" in said and "tok3n" not in said
    assert {headers["key"] for headers in server.headers} == {"tok3n"}


def test_an_unreachable_server_fails_each_chosen_test(out, run_pytest):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"--fixturegen-url=http://127.0.0.1:{closed.getsockname()[1]}"
        verdicts, said = run_pytest(f"--fixturegen={out}", url, "-k", "a/set or b/set", expect=1)
    assert verdicts == {"a/set": "failure", "b/set": "failure"} and "[unreachable]" in said


def test_a_users_test_runs_for_each_fixture(out, run_pytest):
    source = """
from fixturegen import assert_response
def test_client(fixturegen_case):
    name = "request.pb" if fixturegen_case.model == "b" else "response.pb"
    assert_response(fixturegen_case, fixturegen_case.read(name), format="ort")
"""
    verdicts, said = run_pytest(f"--fixturegen={out}", source=source, expect=1)
    assert verdicts == {f"test_client[{m}/set]": "failure" if m == "b" else "pass" for m in "abcd"}
    assert "[missing-output]" in said


def test_a_model_without_a_checked_reply_fails(out, run_pytest, tmp_path):
    write_model(tmp_path / "zoo/no_json", X * np.float32("nan"))
    write_model(tmp_path / "zoo/partly", nan=X * np.float32("nan"), plain=X)
    build(tmp_path / "zoo", tmp_path / "out", "--format", "v2")
    shutil.copytree(out / "a/set", tmp_path / "out/lost/set")
    own, client = self_signed(tmp_path / "a.pem", "DNS:a.example"), self_signed(tmp_path / "b.pem")
    tls = "ca-file=a.pem", "cert-file=b.pem", "key-file=b.key", "authority=a.example"
    with running("https", Behaviour(binary=False), own, client) as url:
        given = "--fixturegen=out", *(f"--fixturegen-{flag}" for flag in (f"url={url}", *tls))
        verdicts, said = run_pytest(*given, expect=1)
    assert "[not-tested] no_json" in said and "lost holds fixtures, but no" in said
    partly = {"partly/nan": "pytest.skip", "partly/plain": "pass"}
    assert verdicts == partly | dict.fromkeys(("lost", "no_json/set"), "failure")


def test_a_sequence_is_one_test_that_any_of_its_cases_selects(run_pytest, tmp_path):
    running_sum(tmp_path / "zoo/sum")
    build(tmp_path / "zoo", tmp_path / "out", "--format", "v2")
    with running("http", Summing(key=lambda _: object())) as url:
        given = "--fixturegen=out", f"--fixturegen-url={url}", "-k", "sequence_1_turn_2"
        verdicts, said = run_pytest(*given, expect=1)
    assert verdicts == {"sum/1/sequence_1": "failure"} and "Only the cases with state fail" in said


def test_a_fixture_gives_its_arrays(out):
    fixture = open_fixtures(out)[0]
    assert isinstance(fixture, Fixture) and list(fixture.inputs) == ["x"]
    fixture.inputs["x"][:] = 0
    np.testing.assert_array_equal(fixture.inputs["x"], X, strict=True)
    np.testing.assert_equal(fixture.outputs, RIGHT)


def test_fixtures_that_no_test_takes_are_named(out, run_pytest):
    said = run_pytest(f"--fixturegen={out}", source="def test_other(): pass", expect=0)[1]
    assert "no fixture was tested" in said


def test_a_tree_without_fixtures_is_a_usage_error(run_pytest):
    assert "holds no fixture" in run_pytest("--fixturegen=site", expect=4)[1]


def rest(outputs):
    entries = [
        {"name": name, "shape": values.shape, "datatype": "FP32", "data": values.tolist()}
        for name, values in outputs.items()
    ]
    return json.dumps({"outputs": entries}).encode()


JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (dict, {}),
        (ort_reply, {}),
        (lambda outputs: v2_reply(outputs, typed=True), {}),
        (lambda outputs: v2_reply(outputs).SerializeToString(), {"format": "v2"}),
        (rest, {"format": "v2", "headers": JSON}),
        (
            lambda outputs: json_format.MessageToJson(ort_reply(outputs)).encode(),
            {"format": "ort", "headers": JSON},
        ),
    ],
)
def test_assert_response_reads_each_kind_of_response(out, make, options):
    fixture = open_fixtures(out)[0]
    assert_response(fixture, make(RIGHT), **options)
    with pytest.raises(AssertionError, match=r'a/set  \[value-mismatch\]\n"next": 6 of 6'):
        assert_response(fixture, make(OFF), **options)


def test_assert_response_warns_of_a_misspelt_output(out, tmp_path):
    rule = '[[tolerance]]\nmatch = "{}"\noutput = "{}"\nrtol = 0\n'.format
    config = tmp_path / "rules.toml"
    config.write_text(rule("a", "next") + rule("**", "of_another_model") + rule("a", "nxet"))
    with pytest.warns(UserWarning, match='rule 3 .* no case has the output "nxet"') as warned:
        assert_response(open_fixtures(out)[0], RIGHT, config=config)
    assert len(warned) == 1


def test_assert_response_guesses_nothing(out, tmp_path):
    fixture = open_fixtures(out)[0]
    with pytest.raises(ValueError, match="several formats"):
        assert_response(fixture, fixture.read("response.pb"))
    with pytest.raises(TypeError, match="not list"):
        assert_response(fixture, list(RIGHT.values()))
    with pytest.raises(AssertionError, match="invalid-reply"):
        assert_response(fixture, rest(RIGHT), format="v2")
    with pytest.raises(AssertionError, match="type-mismatch"):
        assert_response(fixture, {name: values.tolist() for name, values in RIGHT.items()})
    (tmp_path / "rules.toml").write_text('[[tolerance]]\nmatch = "a"\nrtol = 0.02')
    assert_response(fixture, OFF, config=tmp_path / "rules.toml")
