"""Real Triton, configured as teams configure it, judges the fixtures built from its repository."""

import json
import shutil

import pytest

from tests.slow.servers import launch
from tests.support.cli import build, reported
from tests.support.triton_zoo import common_models, rarer_models

KEEP_STATE = {"running_sum", "warm_sum", "summing"}
SEQUENCES = KEEP_STATE | {"controlled"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("triton")
    repository = rarer_models(common_models(root / "repository"))
    build(repository, root / "out", "--format=v2", "--thorough")
    build(repository, root / "negative", "--format=v2", "--negative")
    shutil.copytree(repository, root / "served")
    return root


@pytest.fixture(scope="module")
def server(root):
    with launch.triton(root / "served") as started:
        yield started


@pytest.fixture(params=["http", "grpc"])
def replay(request, root, server):
    """Gives the models' results as (model, status, code), while the server has these faults."""

    def run(out, *flags, expect=0, **faults):
        (root / "served/faults.json").write_text(json.dumps(faults))
        url = f"{request.param}://{getattr(server, request.param)}"
        results = reported("replay", root / out, url, *flags, expect=expect).results
        return {(key.partition("/")[0], r["status"], r["code"]) for key, r in results.items()}

    return run


def models(root):
    return {folder.name for folder in launch.model_folders(root / "repository")}


def test_every_model_passes(root, replay):
    passed = {(name, "passed", None) for name in models(root)}
    assert replay("out", "--strict") == passed
    together = [f"--only={name}/**" for name in SEQUENCES]
    results = replay("out", "--repeat=3", "--concurrency=2", *together)
    assert results == {result for result in passed if result[0] in SEQUENCES}


def test_every_negative_request_is_refused(root, replay):
    assert replay("negative") == {(name, "passed", None) for name in models(root)}


def test_every_model_fails_when_it_is_two_percent_off(root, replay):
    results = replay("out", gain=1.02, expect=1)
    assert {name for name, _, code in results if code == "value-mismatch"} == models(root)


def test_a_server_that_loses_the_state_fails(replay):
    results = replay("out", forgets=True, expect=1)
    assert {name for name, status, _ in results if status != "passed"} == KEEP_STATE


@pytest.fixture(scope="module", params=["http", "grpc"])
def recording(request, root, server):
    (root / "served/faults.json").write_text("{}")
    url = f"{request.param}://{getattr(server, request.param)}"
    return request.param, reported("record", url, root / request.param)


def test_what_record_takes_passes_and_fails_likewise(root, recording, replay):
    out, run = recording
    assert {key for key, status in run.statuses.items() if status == "skipped"} == SEQUENCES
    recorded = models(root) - SEQUENCES
    assert replay(out) == {(name, "passed", None) for name in recorded}
    results = replay(out, gain=1.02, expect=1)
    assert {name for name, _, code in results if code == "value-mismatch"} == recorded
