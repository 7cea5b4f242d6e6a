"""ONNX's backend test corpus, from the wheel that the quoted figures were measured on."""

import sys
import tempfile
from pathlib import Path
from shutil import copytree

from tests.slow.environments import cached, uv

WHEEL = "onnx==1.22.0"
SUITES = ("node", "simple", "pytorch-converted", "pytorch-operator")


def corpus():
    """A zoo with one folder for each suite. It is shared, so copy what you mean to change."""

    def make(folder):
        with tempfile.TemporaryDirectory() as scratch:
            flags = ["--no-deps", "--only-binary", ":all:", "--python", sys.executable]
            uv("pip", "install", *flags, "--target", scratch, WHEEL)
            for suite in SUITES:
                copytree(Path(scratch, "onnx/backend/test/data", suite), folder / suite)

    return cached("corpus", (WHEEL, SUITES), make)
