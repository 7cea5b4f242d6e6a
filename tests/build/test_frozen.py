"""Trees and configs that were stored with a release must open, whole, in every later one."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from fixturegen import open_fixtures
from fixturegen.store.manifest import read_manifest
from tests.support.cli import COMMAND, ROOT, build, fixturegen, reported
from tests.support.decode import read_case
from tests.support.servers import serving

FROZEN = ROOT / "tests/frozen/format-1"
ZOO, OUT, CONFIG = FROZEN / "zoo", FROZEN / "out", FROZEN / "zoo/fixturegen.toml"


def test_the_tree_opens_whole():
    fixtures = open_fixtures(OUT)
    assert [fixture.id for fixture in fixtures] == [
        "lookup/synthetic_0",
        "lookup/synthetic_1",
        "pair/test_data_set_0",
    ]
    for fixture in fixtures:
        named = {name for sent in fixture.exchanges for name in (sent.request, sent.response)}
        stored = {fixture.path / name: fixture.read(name) for name in named - {None}}
        assert stored == {path: path.read_bytes() for path in fixture.path.rglob("*.*")}
    assert np.array_equal(read_case(fixtures[2].path)[1]["total"], [[11.5, 18, 43]])
    assert "11.5" in fixturegen("inspect", fixtures[2].path).stdout


def test_it_replays_against_its_models_under_its_config():
    with serving(OUT, "--zoo", ZOO) as server:
        for url in (server.http, server.grpc):
            assert set(reported("replay", OUT, url, "--config", CONFIG).counts) == {"passed"}


def test_a_build_finds_it_up_to_date(tmp_path):
    out = shutil.copytree(OUT, tmp_path / "out")
    run = build(ZOO, out, "--format=ort", "--format=v2", "--negative", "--check")
    assert run.counts == {"unchanged": 3, "skipped": 1, "xfailed": 1}
    assert run.report["warnings"] == []


@pytest.mark.parametrize("path", sorted(OUT.glob("*/manifest.json")), ids=lambda p: p.parent.name)
def test_keys_that_were_added_since_do_not_enter_its_checksums(path):
    assert read_manifest(path).intact


def test_a_better_guess_at_inputs_does_not_fail_its_check(tmp_path):
    """This synthesis has changed as much as it can: it makes nothing at all."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules['fixturegen.cases.synthesis'] = None\n"
    )
    changed = {"PYTHONPATH": str(tmp_path)}
    flags = ("--format=ort", "--format=v2", "--negative", "--only=lookup")
    assert build(ZOO, OUT, *flags, "--check", env=changed).counts == {"unchanged": 2}
    arguments = [*COMMAND, "build", ZOO, tmp_path / "out", *flags]
    done = subprocess.run(arguments, env=os.environ | changed, capture_output=True, text=True)
    assert "fixturegen.cases.synthesis" in done.stdout
