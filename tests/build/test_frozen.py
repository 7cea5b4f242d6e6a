"""Trees, recordings and configs of a release must open, whole, in every later one.

format-1 was written by ff6dd4e, and format-2 by 16ce523.
"""

import shutil

import numpy as np
import pytest

from fixturegen import open_fixtures
from fixturegen.store.manifest import read_manifest
from tests.support.cli import ROOT, build, fixturegen, reported
from tests.support.decode import read_case
from tests.support.servers import serving

FROZEN = ROOT / "tests/frozen"
CASES = {"format-1/out": 3, "format-2/out": 8, "format-2/tensors": 1, "format-2/own-json": 2}


@pytest.mark.parametrize("name", CASES)
def test_it_opens_whole(name):
    fixtures = open_fixtures(out := FROZEN / name)
    assert len(fixtures) == CASES[name]
    assert all(read_manifest(path).intact for path in out.rglob("manifest.json"))
    for fixture in fixtures:
        named = {name for sent in fixture.exchanges for name in (sent.request, sent.response)}
        stored = {fixture.path / name: fixture.read(name) for name in named - {None}}
        assert stored == {path: path.read_bytes() for path in fixture.path.rglob("*.*")}
    listing = fixturegen("inspect", out)
    assert not listing.stderr and all(fixture.model in listing.stdout for fixture in fixtures)
    assert "curl" in fixturegen("inspect", fixtures[-1].path).stdout
    assert reported("diff", out, out).counts == {"unchanged": len(fixtures)}


def test_its_values_are_read_rightly():
    case = FROZEN / "format-1/out/pair/test_data_set_0"
    assert np.array_equal(read_case(case)[1]["total"], [[11.5, 18, 43]])
    assert "11.5" in fixturegen("inspect", case).stdout


@pytest.mark.parametrize("name", CASES)
def test_it_is_served_and_replayed(name):
    """A built tree against its models, and a recording against its own answers."""
    out = FROZEN / name
    zoo = out.with_name("zoo") if out.name == "out" else None
    flags = ("--config", zoo / "fixturegen.toml") if zoo else ()
    with serving(out, *(("--zoo", zoo) if zoo else ())) as server:
        for url in (server.http,) if out.name == "own-json" else (server.http, server.grpc):
            run = reported("replay", out, url, *flags)
            assert set(run.counts) == {"passed"}
            assert all(any(f.id in key for key in run.results) for f in open_fixtures(out))


@pytest.mark.parametrize(
    ("name", "answer"),
    [("format-1", "pair/test_data_set_0/response.pb"), ("format-2", "scale/rows/v2/response.pb")],
)
def test_a_build_without_flags_keeps_every_file_and_answer(name, answer, tmp_path):
    old = FROZEN / name / "out"
    out = shutil.copytree(old, tmp_path / "out")
    build(old.with_name("zoo"), out, defaults=True)
    assert all((out / path.relative_to(old)).exists() for path in old.rglob("*"))
    assert {read_manifest(path).format_version for path in out.rglob("manifest.json")} == {3}
    assert (out / answer).read_bytes() == (old / answer).read_bytes()
    # Suites are new and some requests differ. Tolerances that were measured fail no case.
    results = reported("diff", old, out, expect=1).results.values()
    assert {"passed"} <= {result["status"] for result in results}
    for result in results:
        assert result["code"] in (None, "added") or result["comparable"] is False, result


def test_a_better_guess_at_inputs_fails_no_check(tmp_path):
    """This synthesis has changed as much as it can: it makes nothing at all."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\nsys.modules['fixturegen.generate.synthesis.api'] = None\n"
    )
    changed = {"PYTHONPATH": str(tmp_path)}
    given = FROZEN / "format-1/zoo", tmp_path / "out", "--only=lookup"
    build(*given)
    assert build(*given, "--check", env=changed).counts == {"unchanged": 2}
    with pytest.raises(AssertionError, match=r"fixturegen\.generate\.synthesis"):
        build(*given, "--force", env=changed)
