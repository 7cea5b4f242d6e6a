"""The versions that each exporter is tested with, and how to start it."""

import importlib.util
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from fixturegen.core.errors import UsageError

_PYTHON = "3.11"


@dataclass(frozen=True)
class Framework:
    name: str
    title: str
    pins: tuple[str, ...]
    conda: tuple[str, ...] = ()
    """What has to come from conda-forge first."""

    @property
    def how_to_install(self) -> str:
        # A new environment, as these pins clash with fixturegen's own.
        folder = f"{self.name}-env"
        create = f"python{_PYTHON} -m venv {folder}"
        if self.conda:
            create = f"micromamba create -y -p ./{folder} -c conda-forge {shlex.join(self.conda)}"
        install = f"{folder}/bin/python -m pip install {shlex.join(self.pins)}"
        shortcut = "" if self.conda else "\nOr add --uv, which does both"
        return f"Run: {create} && {install}\nThen add: --python {folder}/bin/python{shortcut}"

    def command(self, python: str | None, uv: bool) -> list[str]:
        script = str(Path(__file__).with_name("exporters") / f"from_{self.name}.py")
        if not uv:
            return [python or sys.executable, script]
        if self.conda:
            problem = f"--uv cannot install {self.title}, which comes from conda-forge"
            raise UsageError("missing-framework", problem, self.how_to_install)
        flags = ["--isolated", "--no-project", "--no-python-downloads"]
        pins = [f"--with={pin}" for pin in self.pins]
        return [*_uv(), "run", *flags, f"--python={python or _PYTHON}", *pins, "python", script]


def _uv() -> list[str]:
    if found := shutil.which("uv"):
        return [found]
    if importlib.util.find_spec("uv"):
        return [sys.executable, "-m", "uv"]
    raise UsageError("missing-uv", "--uv needs uv, which is not installed", "Run: pip install uv")


_ALL = (
    Framework("torch", "PyTorch", ("torch==2.13.0", "onnx", "onnxscript")),
    Framework("mxnet", "MXNet", ("mxnet==1.9.1", "numpy==1.23.5", "onnx==1.17.0")),
    Framework(
        "paddle", "Paddle", ("paddlepaddle==3.3.1", "paddle2onnx==2.1.0", "setuptools", "packaging")
    ),
    Framework(
        "caffe2",
        "Caffe2",
        ("onnx==1.12.0", "protobuf==3.20.1", "numpy==1.23.5", "six"),
        conda=("python=3.8", "pytorch=1.10.2=cpu*"),
    ),
)
FRAMEWORKS = {framework.name: framework for framework in _ALL}
