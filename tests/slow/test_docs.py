"""The manual's commands run as typed, and its links and configs are sound."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from fixturegen.config.load import find_config
from tests.slow.environments import call
from tests.support.cli import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def pages_with(*languages):
    chosen = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def in_a_checkout(folder, script):
    for name in ("sample_zoo", "examples"):
        shutil.copytree(ROOT / name, folder / name, dirs_exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return call("bash", "-euc", script, cwd=folder, env={"PATH": path})


@pages_with("sh")
def test_commands(page, tmp_path):
    script = "".join(
        ["fixturegen build sample_zoo build/fixtures\n", *blocks(page, "sh"), "echo end"]
    )
    assert in_a_checkout(tmp_path, script).endswith("end\n")


def test_the_readme_shows_the_real_output(tmp_path):
    assert (
        in_a_checkout(tmp_path, "fixturegen build sample_zoo out")
        in blocks(ROOT / "README.md", "console")[0]
    )


def test_the_api_example(tmp_path):
    (tmp_path / "example.py").write_text(blocks(ROOT / "docs/cli.md", "python")[0])
    assert "/v1/models/opset17_digits_cnn:predict" in in_a_checkout(tmp_path, "python example.py")


@pages_with("toml")
def test_configs(page, tmp_path):
    for block in blocks(page, "toml"):
        (tmp_path / "rules.toml").write_text(block, "utf-8")
        assert "[[" not in block or find_config(tmp_path / "rules.toml").unmatched([])


def test_links():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            titles = (
                re.findall("^#+ (.*)", target.read_text("utf-8"), re.M) if target.is_file() else []
            )
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            if not target.exists() or anchor not in {"", *anchors}:
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
