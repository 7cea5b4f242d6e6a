"""fixturegen's side of the exchange with an exporter script. job_protocol.py describes it."""

import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fixturegen.convert.importing.examples import DynamicAxes, Feed
from fixturegen.convert.importing.exporters.job_protocol import READY, colourless
from fixturegen.convert.importing.frameworks import Framework
from fixturegen.core.errors import Fault, FixturegenError, UsageError
from fixturegen.core.signature import Port
from fixturegen.processes.child import ending
from fixturegen.tensors.arrays import Array

_LOG_LINES = 8
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class FrameworkRun:
    """What the framework made of one feed."""

    feed: Feed
    file: Path
    """It is missing if the framework failed, crashed or hung."""

    def outputs(self) -> list[Array]:
        return _load(self.file)


@dataclass(frozen=True)
class Exported:
    framework: Framework
    model_file: str
    renamed: Mapping[str, str]
    """The source's name for each input that the exporter has named anew."""
    opset: int | None
    axes: DynamicAxes
    cases: Mapping[str, FrameworkRun]
    probes: Mapping[str, FrameworkRun]


def _load(path: Path) -> list[Array]:
    with np.load(path) as file:
        return [file[f"arr_{n}"] for n in range(len(file))]


class Exporter:
    """A running script. Call `describe`, then `finish`, then `answer`."""

    def __init__(self, framework: Framework, source: str, folder: Path) -> None:
        self._framework, self._source, self._folder = framework, source, folder
        self.model_file = str(folder / "model.onnx")

    @contextmanager
    def running(self, command: Sequence[str], settings: Mapping[str, Any]) -> Iterator[None]:
        (self._folder / "job.json").write_text(json.dumps(settings), "utf-8")
        self._program = command[0]
        with open(self._folder / "log", "wb") as log:
            try:
                self._process = subprocess.Popen(
                    [*command, str(self._folder)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=os.environ | {"NO_COLOR": "1", "PYTHONSAFEPATH": ""},
                )
            except OSError as error:
                problem = f"cannot run {command[0]}: {error.strerror}"
                remedy = "Give --python the path of an interpreter, such as env/bin/python"
                raise UsageError("no-interpreter", problem, remedy) from error
        with self._process:
            try:
                yield
            finally:
                self._process.terminate()  # which uv passes on
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_GRACE_SECONDS)
                self._process.kill()

    def describe(self) -> tuple[list[Port], list[Array]]:
        """What the source knows of its inputs, and its own example if it has one."""
        assert self._process.stdout
        if READY.lstrip() not in self._process.stdout:
            self._process.wait()
            raise self._failure()
        ports = [
            Port(port["name"], port.get("type"), tuple(port["shape"]) if "shape" in port else None)
            for port in json.loads((self._folder / "ports.json").read_text("utf-8"))
        ]
        example = self._folder / "example.npz"
        return ports, _load(example) if example.exists() else []

    def finish(self, cases: list[Feed], probes: list[Feed], **settings: Any) -> dict[str, Any]:
        for number, feed in enumerate(cases + probes):
            np.savez(self._folder / f"inputs_{number}.npz", *feed.inputs.values())
        settings |= {"cases": len(cases), "probes": len(probes), "names": list(cases[0].inputs)}
        self._process.communicate(f"{json.dumps(settings)}\n".encode())
        result = self._result()
        if not result or "error" in result or not os.path.exists(self.model_file):
            raise self._failure()
        return result

    def answer(self, number: int, feed: Feed) -> FrameworkRun:
        return FrameworkRun(feed, self._folder / f"outputs_{number}.npz")

    def log(self) -> list[str]:
        text = colourless((self._folder / "log").read_text("utf-8", "replace"))
        return [line for line in text.splitlines() if line.strip()]

    def _result(self) -> dict[str, Any]:
        path = self._folder / "result.json"
        return dict(json.loads(path.read_text("utf-8"))) if path.exists() else {}

    def _failure(self) -> FixturegenError:
        title, more = self._framework.title, "Add -v to see all that the exporter printed"
        if "error" not in (result := self._result()):
            ended = f"the {title} exporter ended with {ending(self._process.returncode)}"
            last = [line[:300] for line in self.log()[-_LOG_LINES:]]
            return Fault("export-failed", "\n".join([f"{self._source}: {ended}", *last]), more)
        code, problem, remedy = result["error"]
        if code == "missing-framework":
            problem = f"{self._source} needs {title}, which {self._program} cannot load: {problem}"
            return UsageError(code, problem, self._framework.how_to_install)
        return Fault(code, f"{self._source}: {problem}", remedy or more)
