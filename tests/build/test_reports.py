"""What a run prints and reports, and the public API."""

import os
import pty
import re
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

import pytest

import fixturegen
from tests.support import cli, zoos
from tests.support.cli import COMMAND, ROOT, build
from tests.support.data_zoo import write

HOSTILE = 'a&<b>"\x1b[2J\n::error::x'


def test_reports_agree_and_keep_names_as_text(tmp_path):
    zoo = tmp_path / "zoo"
    zoos.negate(zoo, HOSTILE).write("model.onnx", b"")
    zoos.negate(zoo, "good")
    zoos.negate(zoo, "old")
    zoos.rules(zoo, 'skip = [{match = "*/old", reason = "retired"}]')
    junit = tmp_path / "new folder/junit.xml"
    run = build(zoo, tmp_path / "out", "--junit", junit, env={"GITHUB_ACTIONS": "true"}, expect=1)
    assert run.report["version"] == 1 and run.counts == {"built": 1, "skipped": 1, "failed": 1}
    keys = {"id", "status", "code", "message", "warnings", "verified_by"}
    assert set(run.results[f"opset17/{HOSTILE}"]) == keys
    suite = ElementTree.parse(junit).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert suite.find("*/failure").get("type") == "empty-file"
    assert suite.find("*/skipped").get("message") == "retired"
    assert "\x1b" not in run.said and "[2/2] opset17/" in run.stderr
    (command,) = [line for line in run.said.splitlines() if line.lstrip().startswith("::")]
    assert command.startswith("::error title=opset17/a&<b>") and "is empty%0ACopy" in command


def test_many_results_with_one_cause_are_one_entry(tmp_path):
    zoo, page, comment = tmp_path / "zoo", tmp_path / "r.html", tmp_path / "r.md"
    for number in range(12):
        for name in ("old", "a", "b", "c", "d") if number == 0 else ("old", "a"):
            write(zoo / f"team_{number}/{name}/model.onnx", b"")
    zoos.rules(zoo, 'skip = [{match = "*/old", reason = "retired"}]')
    flags = "--html", page, "--markdown", comment
    run = build(zoo, tmp_path / "out", *flags, env={"GITHUB_ACTIONS": "true"}, expect=1)
    assert run.counts == {"skipped": 12, "failed": 15}
    assert run.stdout.count("SKIPPED") == 1 and "and 9 more\n  retired" in run.stdout
    assert run.stdout.count("FAILED") == 12 and "3 more like this" in run.stdout
    titles = re.findall("^::error title=(.*?)::", run.stdout, re.M)
    assert len(titles) == 10
    assert (titles[0], titles[-1]) == ("team_0/a and 3 more [empty-file]", "3 more failures")
    assert "11 more like this" in page.read_text() and comment.read_text().count("retired") == 1
    every = build(zoo, tmp_path / "out", "-v", expect=1).stdout
    assert (every.count("SKIPPED"), every.count("FAILED")) == (12, 15)


def test_no_report_repeats_a_credential(tmp_path):
    token = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL"
    zoos.negate(zoo := tmp_path / "zoo")
    zoos.negate(zoo, "private")
    zoos.rules(zoo, f'skip = [{{match = "*/private", reason = "fetch it with {token}"}}]')
    files = {kind: tmp_path / f"r.{kind}" for kind in ("junit", "html", "markdown")}
    run = build(zoo, tmp_path / "out", *(f"--{kind}={path}" for kind, path in files.items()))
    for text in (run.said, str(run.report), *(path.read_text() for path in files.values())):
        assert "fetch it with ***" in text and token not in text


def test_a_terminal_gets_a_bar_and_quiet_gets_nothing(tmp_path):
    zoos.negate(tmp_path / "zoo")
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "CI": ""}
    command = [*COMMAND, "build", tmp_path / "zoo", tmp_path / "out", "--no-thorough"]
    shown = b""
    with subprocess.Popen(command, stderr=terminal, env=environment), suppress(OSError):
        os.close(terminal)
        while chunk := os.read(reader, 4096):
            shown += chunk
    os.close(reader)
    assert "━".encode() in shown and b"[1/1]" not in shown
    assert build(tmp_path / "zoo", tmp_path / "out", "-q", "--force").said == ""


def test_every_help_has_an_example():
    listing = cli.fixturegen("--help").stdout
    verbs = re.findall(r"^  (\w+)  ", listing.partition("Commands:")[2], re.M)
    assert {"build", "diff", "bench"} <= set(verbs) and "Example:" in listing
    assert [v for v in verbs if f"  fixturegen {v} " not in cli.fixturegen(v, "-h").stdout] == []


def test_every_error_code_is_documented():
    raising = (
        r"(?:Fault|Error|Unsupported|Outdated|Mismatch)\(\s*(?:name,\s*)?\"([a-z]+(?:-[a-z]+)*)\","
    )
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("fixturegen/**/*.py"))
    codes = set(re.findall(raising, sources))
    pages = [path.read_text("utf-8") for path in ROOT.glob("docs/*.md")]
    tables = "".join(page.partition(" codes\n")[2] for page in pages)
    listed = set(re.findall(r"`([a-z-]+)`", "".join(re.findall(r"^\|[^|]*", tables, re.M))))
    assert len(codes) > 50 and codes - listed == set()


def test_the_public_api(tmp_path):
    assert fixturegen.__all__ == [
        *["Exchange", "Fixture", "FixturegenError", "Outcome", "Report"],
        *["assert_response", "build", "open_fixtures", "replay", "test"],
    ]
    zoos.negate(tmp_path / "zoo")
    report = fixturegen.build(tmp_path / "zoo", tmp_path / "out", formats=["ort"], thorough=False)
    assert report.ok and report.summary["built"] == 1
    assert all(callable(getattr(fixturegen, name)) for name in fixturegen.__all__)
    (fixture,) = fixturegen.open_fixtures(tmp_path / "out", only="opset17/*")
    assert fixture.id == report.results[0].id == "opset17/net/test_data_set_0"
    assert fixture.read(fixture.exchanges[1].request).startswith(b'{"inputs": {"pixels"')
    (fixture.path / "request.pb").write_bytes(b"")
    with pytest.raises(fixturegen.FixturegenError, match="has changed"):
        fixture.read("request.pb")
