"""Installs what the slow suites need. Each thing is installed once, under .cache/."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("FIXTUREGEN_TEST_CACHE", ROOT / ".cache"))


def call(*command, **options):
    environment = os.environ | {"UV_PYTHON_DOWNLOADS": "never"} | options.pop("env", {})
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, **options
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-5000:]}\n{done.stderr[-5000:]}"
    return done.stdout


def cached(name, recipe, make):
    """The folder that `make(folder)` fills. A change of `recipe` makes a new one."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not Path(f"{folder}.done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            Path(f"{folder}.done").touch()
    return folder


def uv(*arguments, **options):
    return call(sys.executable, "-m", "uv", *arguments, **options)


@contextmanager
def locked(name, python):
    """The flags that hold an environment to its lock. Delete that, and it is written anew."""
    lock = ROOT / f".ci/locks/{name}.txt"
    yield ["--constraint", lock] if lock.exists() else []
    if not lock.exists():
        installed = uv("pip", "freeze", "--python", python).splitlines()
        pins = [re.sub(r"\+\w+$", "", line) for line in installed if "==" in line]
        lock.write_text("\n".join([*pins, ""]), "utf-8")


def venv(name, *requirements, python=sys.executable, project=None):
    """The interpreter of an environment with these requirements.

    `project` adds this checkout, editable, with those extras: "" or "serve,images".
    """
    recipe = [requirements, str(python)]
    if project is not None:
        requirements += ("-e", f"{ROOT}[{project}]" if project else str(ROOT))
        recipe += [requirements, (ROOT / "pyproject.toml").read_text("utf-8")]

    def make(folder):
        uv("venv", "--python", python, folder)
        with locked(name, folder) as constraints:
            uv(
                "pip",
                "install",
                "--compile-bytecode",
                "--python",
                folder,
                *constraints,
                *requirements,
            )

    return cached(name, recipe, make) / "bin/python"


def conda(name, *packages):
    """The bin folder of an environment with these conda-forge packages."""
    micromamba = shutil.which("micromamba")
    assert micromamba, "this suite installs programs with micromamba, which is not on PATH"

    def make(folder):
        flags = ["--yes", "--override-channels", "--channel", "conda-forge", "--prefix", folder]
        call(micromamba, "create", *flags, *packages)

    return cached(name, packages, make) / "bin"
