"""A report replaces only a report, and no old report outlives its run."""

import json
import os
import subprocess

import click
import pytest
from click.testing import CliRunner

from fixturegen.cli import options
from fixturegen.core.outcome import Report
from fixturegen.report.files import json_report
from tests.support.cli import COMMAND, ROOT, fixturegen, tree
from tests.support.explained import SCORES, echo

BUILD, DIFF = ("build", "zoo", "out", "--no-thorough"), ("diff", "out", "out")
FLAGS = ("--json", "--junit", "--html", "--markdown")
MINE = {
    "README.md": "<!-- fixturegen badge -->\n# Mine\n",
    "report.json": '{"version": 1, "summary": "mine"}',
    "junit.xml": '<?xml version="1.0"?>\n<testsuites><testsuite name="pytest"/></testsuites>',
    "index.html": "<!doctype html><title>fixturegen at our company</title>",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    echo(root / "zoo/m", SCORES)
    fixturegen(*BUILD, cwd=root)
    for name, text in MINE.items():
        (root / name).write_text(text)
    (root / "soft").symlink_to("zoo/m/model.onnx")
    return root


@pytest.mark.parametrize(
    ("command", "target"),
    [
        *[(("build", "zoo", "new"), name) for name in MINE],
        (DIFF, "soft"),
        (("export", "protos", "new"), "out/m/manifest.json"),
        (("variant", "zoo/m", "new", "--fp16"), "zoo/m/model.onnx"),
        ((*BUILD, "--junit", "./twice"), "twice"),
    ],
)
def test_any_other_file_is_refused_before_any_work(project, command, target):
    before = tree(project)
    flag = ("--json", "--html", "--markdown")[len(target) % 3]
    assert "[report-clash]" in fixturegen(*command, flag, target, cwd=project, expect=2).stderr
    assert tree(project) == before


def test_a_report_of_any_kind_or_an_empty_file_is_replaced(project, tmp_path):
    paths = [tmp_path / str(number) for number in range(4)]
    paths[0].touch()
    for order in (paths, paths[::-1]):
        flags = [f"{flag}={path}" for flag, path in zip(FLAGS, order, strict=True)]
        fixturegen(*DIFF, *flags, cwd=project)
        assert json.loads(order[0].read_text())["error"] is None
    fixturegen(*DIFF, *flags[:2], "--html", paths[1], "--misspelt", cwd=project, expect=2)
    assert [bool(path.read_bytes()) for path in paths] == [True, False, False, False]


def test_a_log_and_a_step_summary_are_added_to(project, tmp_path):
    log, summary = tmp_path / "log", tmp_path / "summary"
    for path in (log, summary):
        path.write_text("earlier\n")
    command = [*COMMAND, *DIFF, "--json", "/dev/stdout", "--markdown", summary, "--html=/dev/null"]
    env = os.environ | {"GITHUB_STEP_SUMMARY": str(summary)}
    with open(log, "a") as stdout:
        for _ in range(2):
            subprocess.run(command, cwd=project, stdout=stdout, env=env, check=True)
    for path, mark in ((log, '"summary"'), (summary, "### fixturegen diff")):
        assert path.read_text().startswith("earlier\n") and path.read_text().count(mark) == 2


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

    (report := tmp_path / "r.json").write_text(json_report(Report(())))
    assert CliRunner().invoke(verb, ["--json", str(report)]).exit_code
    assert json.loads(report.read_text())["error"]["code"] == code
