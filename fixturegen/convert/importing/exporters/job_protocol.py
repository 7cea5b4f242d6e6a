"""An exporter's side of its exchange with fixturegen.

Exporters run in the framework's interpreter, which may be Python 3.8 and lacks fixturegen. Their
one argument is a scratch folder.

1. The exporter reads job.json and loads the source.
2. `Task.ask` writes what the source knows of its inputs to ports.json, says so on stdout, and waits
   for a line on stdin. By then fixturegen has written each case and probe to inputs_N.npz.
3. `Task.record` runs the framework on each case, and writes outputs_N.npz.
4. The exporter writes model.onnx, and `main` writes result.json and runs the probes.
"""

from __future__ import annotations

import faulthandler
import json
import math
import os
import re
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

READY = b"\nfixturegen: inputs described\n"
_PROBE_SECONDS = 10


class Declined(Exception):
    """Its arguments are a code, a problem and a remedy."""


class Task:
    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        self.model_file = str(self.folder / "model.onnx")
        self.settings = json.loads((self.folder / "job.json").read_text("utf-8"))
        self.result: dict[str, Any] = {}
        self.floor = -math.inf
        """A probe's values from here down are the framework's stand-ins for minus infinity."""
        # Frameworks print as they please, so their output joins the log on stderr.
        self._channel = os.dup(1)
        os.dup2(2, 1)

    @property
    def _numpy(self) -> Any:
        import numpy  # late, as an interpreter that lacks it must get to say so

        return numpy

    def write_result(self, result: dict[str, Any]) -> None:
        (self.folder / "result.json").write_text(json.dumps(result), "utf-8")

    def ask(self, ports: list[dict[str, Any]], example: list[Any] | None = None) -> list[Any]:
        """Say what the source knows of its inputs, and get a list of arrays for each case."""
        if example is not None:
            self._numpy.savez(self.folder / "example.npz", *example)
        (self.folder / "ports.json").write_text(json.dumps(ports), "utf-8")
        os.write(self._channel, READY)
        line = sys.stdin.readline()
        if not line:
            sys.exit(1)
        self.settings.update(json.loads(line))
        return [self._inputs(number) for number in range(self.settings["cases"])]

    def record(self, cases: list[Any], run: Callable[[Any], list[Any]]) -> list[Any]:
        """Save the framework's outputs, and return the cases that it could run."""
        self.result["rejected"] = rejected = {}
        self._run, start = run, time.monotonic()
        for number, arrays in enumerate(cases):
            try:
                outputs = run([array.copy() for array in arrays])
            except Exception as error:
                if not number:
                    remedy = "Check --shape, --type and --input against what the model takes"
                    problem = f"its own framework cannot run these inputs: {_brief(error)}"
                    raise Declined("source-failed", problem, remedy) from error
                rejected[number] = _brief(error)
            else:
                self._save(number, outputs)
        self._patience = _PROBE_SECONDS + 10 * (time.monotonic() - start)
        return [arrays for number, arrays in enumerate(cases) if number not in rejected]

    def probe(self) -> None:
        """This comes last, so that a model which crashes or loops on odd values loses no more."""
        first = self.settings["cases"]
        for number in range(first, first + self.settings["probes"]):
            faulthandler.dump_traceback_later(self._patience, exit=True)
            try:
                outputs = [self._numpy.array(output) for output in self._run(self._inputs(number))]
                for output in (output for output in outputs if output.dtype.kind == "f"):
                    output[output <= self.floor] = -math.inf
                self._save(number, outputs)
            except Exception:
                traceback.print_exc()
        faulthandler.cancel_dump_traceback_later()

    def _inputs(self, number: int) -> list[Any]:
        with self._numpy.load(self.folder / f"inputs_{number}.npz") as file:
            return [file[f"arr_{n}"] for n in range(len(file))]

    def _save(self, number: int, outputs: list[Any]) -> None:
        self._numpy.savez(self.folder / "partial.npz", *outputs)
        os.replace(self.folder / "partial.npz", self.folder / f"outputs_{number}.npz")


def colourless(text: str) -> str:
    """PyTorch colours its errors, even where NO_COLOR is set."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)


def _brief(error: BaseException) -> str:
    text = " ".join(colourless(f"{type(error).__name__}: {error}").split())
    return text if len(text) <= 900 else f"{text[:400]} ... {text[-500:]}"


@lru_cache
def _task() -> Task:
    return Task(sys.argv[1])


def _give_up(error: Exception, refusal: Sequence[str]) -> NoReturn:
    traceback.print_exception(type(error), error, error.__traceback__)
    _task().write_result({"error": refusal})
    sys.exit()


@contextmanager
def needing(*modules: str) -> Iterator[None]:
    """Around an exporter's imports. It loads these first, in this order."""
    _task()  # from here on, what they print goes to the log
    try:
        for module in modules:
            __import__(module)
        yield
    except Exception as error:  # clashing versions raise more than ImportError
        _give_up(error, ("missing-framework", _brief(error), ""))


def main(export: Callable[[Task], None]) -> None:
    job = _task()
    try:
        export(job)
    except Declined as error:
        _give_up(error, error.args)
    except Exception as error:
        _give_up(error, ("export-failed", _brief(error), ""))
    job.write_result(job.result)
    job.probe()
