"""The page of --html, as headless Chromium shows it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from scripts.report_picture import write_page
from tests.slow.environments import call, venv
from tests.support.cli import build, fixturegen
from tests.support.explained import ONE_LINE, SCORES, built, changed, echo
from tests.support.servers import serving

MARKUP = "<img src=x onerror=alert(1)>&amp;$title"
PORT = '</span></script><h2>"y"'
RAMP = np.linspace(0, 1, 1000, dtype=np.float32)
WRONG = changed(changed(RAMP, slice(300, 400), RAMP[300:400] * 2), 905, np.nan)


@pytest.fixture(scope="module")
def browse():
    if not shutil.which("chromium"):
        apt = [
            *(["sudo", "-n"] if os.geteuid() else []),
            "apt-get",
            "-o",
            "DPkg::Lock::Timeout=300",
        ]
        call(*apt, "update")
        call(*apt, "install", "--yes", "--no-install-recommends", "chromium")
    python, script = venv("playwright", "playwright"), Path(__file__).with_name("browse.py")

    def browse(page, *filters):
        seen = json.loads(call(python, script, shutil.which("chromium"), page, *filters))
        assert (seen["requests"], seen["errors"]) == ([page.as_uri()], [])
        return seen

    return browse


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    old = {"a_same": (SCORES + 1,), "one": (SCORES,), "ramp": (RAMP,)}
    old[MARKUP] = (np.array(["a"], object), None, ("x", PORT))
    new = old | {"one": (SCORES, changed(SCORES, (1, 2), 7.5)), "ramp": (RAMP, WRONG)}
    new[MARKUP] = (old[MARKUP][0], np.array(["<h3>"], object), ("x", PORT))
    return [built(tmp_path_factory.mktemp("t"), zoo) for zoo in (old, new)]


@pytest.fixture(scope="module")
def diffed(browse, trees):
    page = trees[1].parent / "diff.html"
    fixturegen("diff", *trees, "--html", page, expect=1)
    return browse(page, "RAMP", "changed 7.5", "<img", "nothing")


def test_one_changed_value_is_one_line(diffed):
    assert [line for line in diffed["text"].splitlines() if "-> 7.5" in line] == [ONE_LINE]
    assert "index\texpected\tactual\n[1, 2]\t1.25\t7.5\n" in diffed["text"]


def test_failures_come_first_and_filters_work(diffed):
    rows = [f"{name}/case" for name in (MARKUP, "one", "ramp", "a_same")]
    assert diffed["rows"] == rows
    assert list(diffed["filtered"].values()) == [[rows[2]], [rows[1]], [rows[0]], [], rows]
    assert (diffed["unticked"], diffed["count"]) == ([rows[3]], "1 of 4 shown")


def test_the_plot_shows_where_the_error_lies(diffed):
    assert diffed["bars"] == [["finite", 5, 5], ["finite", 30, 39], ["infinite", 90, 90]]


def test_names_stay_text(diffed):
    assert not {"img", "script", "h2", "h3"} & set(diffed["tags"])
    assert f"{PORT}: 1 of 1" in diffed["text"] and '"a"\t"<h3>"' in diffed["text"]


def test_light_and_dark(diffed):
    (paper, ink), (night, chalk) = diffed["colours"].values()
    assert min(paper + chalk) > 200 and max(ink + night) < 60


def test_build_and_replay_show_expected_against_actual(browse, trees, tmp_path):
    pages = {verb: tmp_path / f"{verb}.html" for verb in ("build", "replay")}
    build(trees[1].parent / "zoo", tmp_path / "out", "--html", pages["build"], expect=1)
    with serving(trees[0]) as server:
        fixturegen("replay", trees[1], server.http, "--html", pages["replay"], expect=1)
    for verb, page in pages.items():
        seen = browse(page)
        assert seen["title"] == f"fixturegen {verb}: failed"
        assert "[1, 2]\t7.5\t1.25\n" in seen["text"]


def test_a_thorough_suite_against_a_broken_server(browse, tmp_path):
    seen = browse(write_page(tmp_path), "padded")
    [(heading, failed)] = seen["groups"]
    assert "padd" in heading and f"{len(failed)} failures in sentence_encoder" in heading
    assert seen["rows"][: len(failed)] == failed and set(failed) & set(seen["filtered"]["padded"])
    cases = json.loads((tmp_path / "fixtures/sentence_encoder/manifest.json").read_bytes())["cases"]
    assert cases[failed[0].split("/")[1]]["purpose"] in seen["text"]
    assert seen["narrow"] <= 360


def test_an_error_of_the_run_shows(browse, tmp_path):
    fixturegen("diff", tmp_path, tmp_path, "--html", tmp_path / "page.html", expect=1)
    assert "found no fixture" in browse(tmp_path / "page.html")["text"]


def test_two_thousand_failing_models(browse, tmp_path):
    for number in range(2000):
        echo(tmp_path / f"a/zoo/m{number:04}", RAMP)
        echo(tmp_path / f"b/zoo/m{number:04}", RAMP, RAMP + 1)
    page = tmp_path / "page.html"
    fixturegen("diff", *(built(tmp_path / side, {}) for side in "ab"), "--html", page, expect=1)
    seen = browse(page, "m1999")
    assert len(seen["rows"]) == 2000 and seen["filtered"]["m1999"] == ["m1999/case"]
    assert len(seen["bars"]) == 1  # they say the same, so only the first is laid out
