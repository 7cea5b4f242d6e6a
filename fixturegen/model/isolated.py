"""Runs an engine in a child process, where a crash or its chatter harms nothing else.

A process keeps one child for each engine, as importing an engine can take seconds.
"""

import atexit
import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fixturegen.core.errors import FixturegenError
from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.onnx_model import Model
from fixturegen.processes.child import Child, Died
from fixturegen.processes.launch import Launcher
from fixturegen.tensors.spans import detached

_STINT_SECONDS = 10
_children: dict[str, Child] = {}


class _Wanted(NamedTuple):
    key: bytes
    engine: str
    load: Callable[[], Model]


class Isolated:
    """An engine whose every failure, a crash included, is an EngineError from `run` or `time`."""

    def __init__(self, engine: str, model: Model, seconds: float = math.inf) -> None:
        self._engine, self._seconds = engine, seconds
        self._model = _Wanted(os.urandom(8), engine, model.reloader())

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        return dict(self._call(_run, detached(inputs), list(outputs)))

    def time(self, inputs: Tensors, outputs: Sequence[str], runs: int) -> list[float]:
        """The seconds that each run took, measured inside the child. The limit is for one run."""
        seconds: list[float] = []
        request, stint = (detached(inputs), list(outputs)), min(_STINT_SECONDS, self._seconds / 10)
        while len(seconds) < runs:
            seconds += self._call(_time, *request, runs - len(seconds), stint)
        return seconds

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        child = _children.setdefault(self._engine, Child(Launcher(quiet=True)))
        try:
            return child.call(function, self._model, *arguments, seconds=self._seconds)
        except Died as death:
            raise EngineError(f"it {death.problem}") from death
        except MemoryError:  # the child's, so this process can go on
            raise EngineError("it ran out of memory") from None
        except (EngineError, FixturegenError):
            raise
        except Exception as error:  # each engine has exceptions of its own
            raise EngineError(error) from error


@atexit.register
def stop_all() -> None:
    """End the children, to free their memory and threads."""
    while _children:
        _children.popitem()[1].close()


_loaded: dict[bytes, Engine] = {}


def _engine_of(wanted: _Wanted) -> Engine:
    if wanted.key not in _loaded:
        _loaded.clear()
        _loaded[wanted.key] = wanted.load().on(wanted.engine)
    return _loaded[wanted.key]


def _run(model: _Wanted, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
    return detached(_engine_of(model).run(inputs, outputs))


def _time(
    model: _Wanted, inputs: Tensors, outputs: Sequence[str], runs: int, stint: float
) -> list[float]:
    engine, seconds = _engine_of(model), list[float]()
    end = time.perf_counter() + stint
    while len(seconds) < runs and time.perf_counter() < end:
        start = time.perf_counter()
        engine.run(inputs, outputs)
        seconds.append(time.perf_counter() - start)
    return seconds
