"""Runs the product as a user does."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support import warm

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "fixturegen"]
_PYTHONPATH = os.environ.get("PYTHONPATH")
_OWN = {".fixturegen", ".fixturegen.json"}


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    report: dict | None = None

    @property
    def said(self):
        return self.stdout + self.stderr

    @property
    def results(self):
        return {result["id"]: result for result in self.report["results"]}

    @property
    def statuses(self):
        return {name: result["status"] for name, result in self.results.items()}

    @property
    def counts(self):
        return {status: count for status, count in self.report["summary"].items() if count}


def _is_usual():
    """Whether the interpreter may start as it does for every other test."""
    return os.environ.get("PYTHONPATH") == _PYTHONPATH and not os.environ.get("FRESH_INTERPRETERS")


def fixturegen(*arguments, expect=0, env=None, python=None, timeout=300, **options):
    """Run the CLI and require this exit code, unless it is None, and no traceback."""
    words = list(map(str, arguments))
    if env is None and not python and options.keys() <= {"cwd", "input"} and _is_usual():
        done = warm.run(words, timeout, **options)
    else:
        done = subprocess.run(
            [str(python or sys.executable), *COMMAND[1:], *words],
            capture_output=True,
            encoding="utf-8",
            env=os.environ | (env or {}),
            timeout=timeout,
            **options,
        )
    run = Run(done.returncode, done.stdout, done.stderr)
    assert "Traceback" not in run.said and "internal-error" not in run.said, run.said
    assert expect in (None, run.code), f"exit {run.code}\n{run.said}"
    return run


def reported(*arguments, **options):
    """Run a verb that writes reports, and read the JSON one."""
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        run = fixturegen(*arguments, "--json", report, **options)
        run.report = json.loads(report.read_text("utf-8")) if report.exists() else None
    return run


def build(zoo, out, *flags, defaults=False, **options):
    """To be quick, only the models' own cases are built.

    Give "--thorough" for the suites, or `defaults=True` for just what a user types.
    """
    quick = () if defaults or "--thorough" in flags else ("--no-thorough",)
    return reported("build", zoo, out, *quick, *flags, **options)


def tree(folder):
    """Every visible file's bytes, and None for every folder."""
    paths = (path for path in sorted(Path(folder).rglob("*")) if _OWN.isdisjoint(path.parts))
    return {
        path.relative_to(folder).as_posix(): None if path.is_dir() else path.read_bytes()
        for path in paths
    }
