"""The tutorial, as typed: from an empty folder and pip to the commands of CI."""

import os
import sys
from pathlib import Path
from xml.etree import ElementTree

from tests.slow.transcripts import blocks, follow
from tests.support.cli import ROOT

GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **dict.fromkeys(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"], "test"),
    **dict.fromkeys(["GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"], "test@example.invalid"),
}


def test_the_tutorial(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = GIT | {"CLONE": str(ROOT), "PATH": path, "GITHUB_ACTIONS": "false"}
    follow("".join(blocks(ROOT / "docs/tutorial.md", "console")), tmp_path, env)
    assert (tmp_path / ".venv/bin/fixturegen").is_file()
    assert len(ElementTree.parse(tmp_path / "report.xml").findall(".//testcase")) == 22
