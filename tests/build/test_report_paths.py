"""A report replaces no input and no fixture, and no old report outlives its run."""

import json
import os
import shutil

import click
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from fixturegen.cli import options
from fixturegen.core.outcome import Report
from tests.support.cli import ROOT, fixturegen, tree
from tests.support.explained import SCORES, echo

RULES = """
[[model]]
match = "absent"
data = "../rows/*.json"
labels = "../names.txt"
prepare = "../prep.py:cases"
inputs.x = { file = "../x.dat" }
"""
BUILD, URL = ("build", "zoo", "out"), "http://127.0.0.1:9"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    echo(root / "zoo/m", SCORES)
    echo(root / "elsewhere/linked", SCORES)
    model = onnx.load(path := root / "zoo/m/model.onnx")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(4, np.float32), "w"))
    (root / "zoo/m/parts").mkdir()
    onnx.save(model, path, save_as_external_data=True, location="parts/w", size_threshold=0)
    (root / "zoo/linked").symlink_to(root / "elsewhere/linked")
    fixturegen(*BUILD, cwd=root)
    (root / "rows").mkdir()
    (root / "rules").mkdir()
    (root / "rules/my.toml").write_text(RULES)
    for name in ("rows/1.json", "names.txt", "prep.py", "x.dat", "ca.pem", "zoo/m/labels.txt"):
        (root / name).write_text("mine")
    (root / "paddle").mkdir()
    for name in ("zoo/m/f1_report.json", "paddle/net.json", "paddle/net.pdiparams"):
        (root / name).write_text("mine")
    (root / "rules/copy.toml").write_text("[build]\ncopy_model = true")
    (root / "fixturegen.toml").touch()
    (root / "soft").symlink_to("zoo/m/model.onnx")
    os.link(root / "out/m/case/response.json", root / "hard")
    return root


@pytest.mark.parametrize(
    ("command", "target"),
    [
        *[(BUILD, f"zoo/m/{name}") for name in ("model.onnx", "parts/w")],
        *[((*BUILD, "--copy-model"), f"zoo/m/{name}") for name in ("labels.txt", "f1_report.json")],
        ((*BUILD, "--config", "rules/copy.toml"), "zoo/m/labels.txt"),
        (("import", "paddle", "new"), "paddle/net.json"),
        *[(BUILD, name) for name in ("zoo/m/case/input_0.pb", "fixturegen.toml", "soft", "hard")],
        (BUILD, "elsewhere/linked/model.onnx"),
        (BUILD, "out/m/manifest.json"),
        (("build", "zoo", "new"), "new/m/case/request.json"),
        *[
            ((*BUILD, "--config", "rules/my.toml"), name)
            for name in ("rules/my.toml", "rows/1.json", "names.txt", "prep.py", "x.dat")
        ],
        (("replay", "out", URL), "out/m/case/request.json"),
        (("replay", "out", URL, "--ca-file", "ca.pem"), "ca.pem"),
        (("replay", "out", URL, "--launch", "server --models=zoo"), "zoo/m/model.onnx"),
        (("diff", "rows", "zoo"), "rows/1.json"),
        (("diff", "x.dat", "names.txt"), "names.txt"),
        (("bench", "zoo/m/model.onnx"), "zoo/m/case/output_0.pb"),
        (("variant", "zoo/m/model.onnx", "new", "--fp16"), "zoo/m/parts/w"),
        (("import", "prep:net", "new"), "prep.py"),
        (("import", "prep:net", "new", "--input", "x=x.dat"), "x.dat"),
        (("export", "triton", "out", "new", "--zoo", "zoo"), "zoo/m/model.onnx"),
        ((*BUILD, "--junit", "./twice"), "twice"),
    ],
)
def test_a_clash_is_refused_before_any_work(project, command, target):
    before = tree(project)
    flag = ("--json", "--html", "--markdown")[len(target) % 3]
    assert "[report-clash]" in fixturegen(*command, flag, target, cwd=project, expect=2).stderr
    assert tree(project) == before


def test_other_files_are_replaced_run_after_run(project, tmp_path):
    root = shutil.copytree(project, tmp_path / "copy")
    (root / "zoo/notes.txt").write_text("no input")
    (root / "zoo/m/r").touch()
    flags = ["--json", "zoo/m/r", "--junit", "out/r", "--html", "zoo/m/r2", "--markdown"]
    for target in ("zoo/m/r3", "zoo/m/r3", "zoo/notes.txt", "/dev/null"):
        fixturegen(*BUILD, *flags, target, cwd=root)
    assert json.loads((root / "zoo/m/r").read_text())["summary"]["unchanged"] == 2
    assert "2 unchanged" in (root / "zoo/notes.txt").read_text()


@pytest.mark.parametrize(
    ("command", "target"),
    [
        (BUILD, "zoo/m/results.json"),
        (("bench", "zoo/m/model.onnx", "--runs", "1"), "zoo/m/times.json"),
        (("diff", "zoo/m/model.onnx", "zoo/m/model.onnx"), "zoo/m/changes.json"),
        (("diff", "out", "out"), "out/changes.json"),
    ],
)
def test_a_file_that_the_run_does_not_read_is_replaced(project, tmp_path, command, target):
    root = shutil.copytree(project, tmp_path / "copy")
    (root / target).write_text("{}")
    if command[0] == "diff":
        (root / "fixturegen.toml").write_text("not read, so it may be broken")
    fixturegen(*command, "--json", target, "--junit", "out/data.json", cwd=root)
    assert json.loads((root / target).read_text())["results"]


def test_the_other_reports_tell_of_a_refusal(project, tmp_path):
    fixturegen(*BUILD, "--html", "soft", "--json", tmp_path / "r", cwd=project, expect=2)
    assert json.loads((tmp_path / "r").read_text())["error"]["code"] == "report-clash"


def test_a_report_leaves_alone_what_its_run_wrote(tmp_path):
    fixturegen("export", "protos", tmp_path, "--json", tmp_path / "predict.proto", expect=2)
    assert (tmp_path / "predict.proto").read_bytes() == (ROOT / "protos/predict.proto").read_bytes()


@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt, "interrupted"), (ZeroDivisionError, "internal-error")]
)
def test_no_old_report_outlives_a_run_that_dies(tmp_path, error, code):
    @click.command()
    @options.reporting
    def verb(console) -> Report:
        assert report.read_bytes() == b""  # as a kill would leave it
        raise error

    (report := tmp_path / "r.json").write_text('{"error": null}')
    assert CliRunner().invoke(verb, ["--json", str(report)]).exit_code
    assert json.loads(report.read_text())["error"]["code"] == code
