"""An interpreter for each framework that `import` reads, with the pins that it recommends."""

import sys

from fixturegen.convert.importing.frameworks import FRAMEWORKS
from tests.slow.environments import cached, call, conda, locked, uv, venv


def python_for(name):
    pins = FRAMEWORKS[name].pins
    if name == "torch":
        return cached(name, pins, lambda folder: _with_pip(folder, pins)) / "bin/python"
    if packages := FRAMEWORKS[name].conda:
        python = conda(name, *packages) / "python"
        recipe = (packages, pins)
        cached(f"{name}-pins", recipe, lambda _: uv("pip", "install", "--python", python, *pins))
        return python
    return venv(name, *pins)


def _with_pip(folder, pins):
    # Unlike uv, pip follows a machine's pip.conf to a CPU build, which saves gigabytes.
    call(sys.executable, "-m", "venv", folder)
    with locked("torch", folder) as constraints:
        call(folder / "bin/python", "-m", "pip", "install", *constraints, *pins)
