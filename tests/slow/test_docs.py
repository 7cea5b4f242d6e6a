"""The manual's commands run as typed, its links and configs are sound, and it is complete."""

import ast
import os
import re
import shutil
import sys
from collections import Counter
from pathlib import Path

import click
import pytest

from fixturegen.cli.main import _cli
from fixturegen.config import endpoint_rule, rules
from fixturegen.config.load import find_config
from tests.slow.environments import call
from tests.slow.transcripts import blocks, follow
from tests.support.cli import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
CARRIERS = r"\w*(Fault|Error|Unsupported|Mismatch|Refusal|Outcome|Unfit|Blocked)"
FLAG_PAGES = {
    "import": "converting",
    "export": "triton",
    "serve": "serve",
    "record": "record",
    "inspect": "inspect",
    "diff": "inspect",
    "variant": "converting",
    "bench": "converting",
}


def pages_with(*languages):
    chosen = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def as_a_checkout(folder):
    """Fills the folder, and gives the environment for commands in it."""
    for name in ("sample_zoo", "examples"):
        shutil.copytree(ROOT / name, folder / name, dirs_exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {"PATH": path, "GITHUB_ACTIONS": "false"}


def in_a_checkout(folder, script):
    return call("bash", "-euc", script, cwd=folder, env=as_a_checkout(folder))


@pages_with("sh")
def test_commands(page, tmp_path):
    script = "".join(
        ["fixturegen build sample_zoo build/fixtures\n", *blocks(page, "sh"), "echo end"]
    )
    assert in_a_checkout(tmp_path, script).endswith("end\n")


def test_the_readme_shows_the_real_output(tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    follow(blocks(ROOT / "README.md", "console")[1], tmp_path, as_a_checkout(tmp_path))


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
            is_page = target.suffix == ".md" and target.is_file()
            titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M) if is_page else []
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            if not target.exists() or anchor not in {"", *anchors}:
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    unlinked = [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in readme]
    assert unlinked == ["README.md"]


def test_each_error_code_stands_once():
    page = (ROOT / "docs/errors.md").read_text("utf-8").partition("## Named warnings")[0]
    rows = re.findall(r"^\| (`.*?) \| \S.* \|$", page, re.M)
    listed = Counter(re.findall("`(.*?)`", "".join(rows)))
    assert [code for code, count in listed.items() if count > 1] == []
    tables = [page.name for page in PAGES if "\n| Code |" in page.read_text("utf-8")]
    assert tables == ["errors.md"]

    texts, raised = set(), set()
    for path in ROOT.glob("fixturegen/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant):
                texts.add(node.value)
            elif isinstance(node, ast.Call) and re.fullmatch(CARRIERS, ast.unparse(node.func)):
                raised |= {part.value for part in node.args[:3] if isinstance(part, ast.Constant)}
    codes = {code for code in raised if re.fullmatch("[a-z]+(-[a-z]+)+", str(code))}
    assert len(codes) > 100 and codes - set(listed) == set()
    assert set(listed) - texts == set()


def test_every_config_key_is_listed():
    page = (ROOT / "docs/config.md").read_text("utf-8")
    tables = [rules.BuildTable, *rules.Rule.__subclasses__()]
    assert endpoint_rule.EndpointRule in tables
    assert [
        key for table in tables for key in table.__struct_fields__ if f"`{key}`" not in page
    ] == []


def flags_of(command):
    if not isinstance(command, click.Group):
        return {flag for option in command.params for flag in option.opts if flag.startswith("--")}
    context = click.Context(command)
    verbs = (command.get_command(context, name) for name in command.list_commands(context))
    return set().union(*map(flags_of, verbs))


@pytest.mark.parametrize("verb", _cli.list_commands(None))
def test_every_flag_is_explained(verb):
    page = (ROOT / f"docs/{FLAG_PAGES.get(verb, 'cli')}.md").read_text("utf-8")
    first_shared = "### Connection flags" if verb == "record" else "## Reports"
    shared = (ROOT / "docs/cli.md").read_text("utf-8").partition(first_shared)[2]
    explained = set(re.findall("`(--[a-z0-9-]+)", page + shared))
    assert flags_of(_cli.get_command(None, verb)) - explained == set()
