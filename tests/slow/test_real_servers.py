"""Real Triton, KServe and MLServer judge the export and the fixtures. See docs/servers.md."""

import base64
import json
import re
import shutil
from collections import defaultdict
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest

from fixturegen import open_fixtures
from tests.slow.environments import call, conda
from tests.slow.servers import launch
from tests.support.cli import ROOT, build, fixturegen, reported
from tests.support.export_zoo import ECHOES, echo, make_zoo

SERVERS = ("triton", "kserve", "mlserver")
ROWS = {
    "The sample zoo": "sample/",
    "float32": "float32/",
    "bool": "bool/",
    "int64 above 2^53": "int64/",
    "UTF-8 strings": "strings/",
    "float16": "float16/",
    "NaN and infinities": "nan/",
    "A scalar": "scalar/",
    "A tensor of size 0": "empty/",
    "5 MB of float64": "large/",
    "Names with quotes, slashes and accents": "odd names/",
    "External weights, an overridden initializer": "weighted/",
}
PLAIN = ("sample", "scalar", "strings", "weighted")
"""The models of the tree that is built with no flag."""
NEGATIVES = ("missing-input", "wrong-type", "wrong-shape", "short-data", "unknown-output")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("servers")
    zoo = make_zoo(root / "zoo")
    echo(zoo / "large", np.arange(625_000) / 4)
    shutil.copytree(ROOT / "sample_zoo/opset17", zoo / "sample")
    for name in PLAIN:
        shutil.copytree(zoo / name, root / "plain" / name)
    build(root / "plain", root / "default", defaults=True)
    build(zoo, root / "kserve", "--format=v2", "--negative")
    shutil.copytree(root / "kserve", root / "mlserver")
    echo(zoo / "versioned/1", ECHOES["float32"])
    echo(zoo / "versioned/3", ECHOES["float32"] / 2)
    build(zoo, root / "triton", "--format=v2", "--negative", "--scalars-as-1d")
    return root


@pytest.fixture(scope="module")
def server(root):
    """Starts a server on first use."""

    @cache
    def start(name):
        repository = root / f"{name}-repository"
        fixturegen("export", "triton", root / name, repository, "--zoo", root / "zoo")
        started = stack.enter_context(getattr(launch, name)(repository))
        # Whatever a model has been fed by now was warm-up.
        started.warmed = {
            log.parent.relative_to(repository).as_posix(): log.read_text().splitlines()
            for log in repository.glob("*/*/requests.jsonl")
        }
        return started

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="module")
def replayed(root, server):
    @cache
    def replay(name):
        rules = launch.HERE / f"{name}.toml"
        flags = [] if name == "triton" else ["--config", rules]
        urls = f"http://{server(name).http}", f"grpc://{server(name).grpc}"
        return [reported("replay", root / name, url, *flags, expect=None) for url in urls]

    return replay


def test_triton_warms_up_with_every_case(root, server):
    fed = {name: list(map(json.loads, lines)) for name, lines in server("triton").warmed.items()}
    assert len(fed) == len(list(root.glob("triton/**/manifest.json")))
    for name, array in ECHOES.items():
        np.testing.assert_equal(fed[f"{name}/1"], [{"x": array.ravel().tolist()}])
    assert [case.get("bias") for case in fed["weighted/1"]] == [None, [7]]


@pytest.mark.parametrize("name", SERVERS)
def test_replay_passes(replayed, name):
    # Of these models, MLServer's known limits leave nothing to check over HTTP, and over gRPC.
    over_http = ["float16", "nan", "sample/scale_fp16"]
    unchecked = (over_http, ["large", "nan"]) if name == "mlserver" else ([], [])
    for run, models in zip(replayed(name), unchecked, strict=True):
        failed = {key: r["code"] for key, r in run.results.items() if r["status"] == "failed"}
        assert failed == dict.fromkeys(models, "not-tested"), run.said
        assert run.code == bool(failed) and "matches nothing" not in run.said, run.said
        if name == "triton":
            assert set(run.counts) == {"passed"}, run.said


@pytest.mark.parametrize("scheme", ["http", "grpc"])
@pytest.mark.parametrize("name", SERVERS)
def test_the_defaults_pass_a_server_and_fail_it_when_2_percent_off(root, server, name, scheme):
    url = f"{scheme}://{getattr(server(name), scheme)}"
    run = reported("replay", root / "default", url)
    passed = {key for key, result in run.results.items() if result["status"] == "passed"}
    assert {"weighted/many_rows", "weighted/under_load", "scalar/under_load"} <= passed, run.said

    (faults := root / f"{name}-repository/faults.json").write_text('{"gain": 1.02}')
    try:
        run = reported("replay", root / "default", url, expect=1)
    finally:
        faults.unlink()
    failed = [result for result in run.results.values() if result["status"] == "failed"]
    assert {result["code"] for result in failed} == {"value-mismatch"}, run.said
    with_floats = {
        fixture.model
        for fixture in open_fixtures(root / "default")
        if any(array.dtype.kind == "f" for array in fixture.outputs.values())
    }
    assert {result["model"] for result in failed} == with_floats


def test_the_docs_hold_the_results(replayed):
    marks = {"passed": "ok", "xfailed": "xfail", "skipped": "-"}
    cells = defaultdict(set)
    for name in SERVERS:
        for result in (result for run in replayed(name) for result in run.results.values()):
            row = next((row for row, start in ROWS.items() if result["id"].startswith(start)), None)
            if result.get("fixture") in (None, result["id"]):
                continue  # it is about a whole model
            row = f"Refuses `{result['negative']}`" if result["negative"] else row
            cells[row, name, result["encoding"]].add(result["status"])

    def mark(*key):
        worst = (status for status in ("failed", "xfailed", "passed") if status in cells[key])
        return marks.get(next(worst, "skipped"), "FAILED")

    table = [
        f"| {row} | "
        + " | ".join(" / ".join(mark(row, s, e) for e in ("json", "bin", "pb")) for s in SERVERS)
        + " |"
        for row in (*ROWS, *(f"Refuses `{fault}`" for fault in NEGATIVES))
    ]
    assert "\n".join(table) in (ROOT / "docs/servers.md").read_text("utf-8"), "\n".join(table)


def test_perf_analyzer_sends_and_validates_the_data(root, server, tmp_path):
    fixturegen("export", "perf-analyzer", root / "triton", tmp_path, "--validation-data")
    program, env = launch.perf_analyzer()

    def measure(name):
        flags = ["-m", name, "-i", "grpc", "-u", server("triton").grpc, "--request-count", 4]
        return call(program, *flags, "--input-data", tmp_path / f"{name}.json", env=env, timeout=60)

    # It takes no validation data for outputs with a dynamic dimension.
    fixturegen("export", "perf-analyzer", root / "triton", tmp_path, "--only", "weighted")
    for name in ("int64", "strings", "float16", "scalar", "weighted"):
        assert re.search(r"Request count: 4\b", measure(name))
    spoilt = json.loads((tmp_path / "int64.json").read_text())
    spoilt["validation_data"][0]["x_out"]["content"]["b64"] = base64.b64encode(bytes(24)).decode()
    (tmp_path / "int64.json").write_text(json.dumps(spoilt))
    with pytest.raises(AssertionError, match="doesn't match expected output"):
        measure("int64")


def test_grpcurl_calls_triton_with_the_sources_or_the_descriptor_set(server, tmp_path):
    fixturegen("export", "protos", tmp_path)
    grpcurl = conda("grpcurl", "grpcurl") / "grpcurl"
    raw = [base64.b64encode(ECHOES["int64"].tobytes()).decode()]
    inputs = [{"name": "x", "datatype": "INT64", "shape": [3]}]
    body = json.dumps({"model_name": "int64", "inputs": inputs, "raw_input_contents": raw})
    sources = ["-import-path", tmp_path, "-proto", "open_inference.proto"]
    for schema in (
        [*sources, "-proto", "prediction_service.proto"],
        ["-protoset", tmp_path / "descriptors.binpb"],
    ):
        assert "onnxruntime.server.PredictionService" in call(grpcurl, *schema, "list")
        target = server("triton").grpc, "inference.GRPCInferenceService/ModelInfer"
        reply = call(grpcurl, "-plaintext", *schema, "-d", body, *target)
        assert json.loads(reply)["rawOutputContents"] == raw
