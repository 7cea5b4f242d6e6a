"""Runs an engine in a child process, where a crash or its chatter harms nothing else.

A process keeps one child for each engine, as importing an engine can take seconds.
"""

import atexit
import math
import os
import time
import uuid
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from fixturegen.children.child import Child, Died
from fixturegen.children.launch import Launcher
from fixturegen.core.tensor import Tensors
from fixturegen.engines.base import Engine, EngineError
from fixturegen.engines.graph import load_graph
from fixturegen.engines.registry import load_engine
from fixturegen.tensors.spans import detached

_children: dict[str, Child] = {}


class Isolated:
    """An engine whose every failure, a crash included, is an EngineError from `run` or `time`."""

    def __init__(self, engine: str, path: str, seconds: float = math.inf) -> None:
        self._engine, self._seconds = engine, seconds
        self._model = (engine, os.path.abspath(path), uuid.uuid4())

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        return dict(self._call(_run, detached(inputs), list(outputs)))

    def time(self, inputs: Tensors, outputs: Sequence[str], runs: int) -> list[float]:
        """The seconds that each run took, measured inside the child."""
        return list(self._call(_time, detached(inputs), list(outputs), runs))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        child = _children.setdefault(self._engine, Child(Launcher(quiet=True)))
        try:
            return child.call(function, self._model, *arguments, seconds=self._seconds)
        except Died as death:
            raise EngineError(f"it {death.problem}") from death
        except MemoryError:  # the child's, so this process can go on
            raise EngineError("it ran out of memory") from None
        except EngineError:
            raise
        except Exception as error:  # each engine has exceptions of its own
            raise EngineError(error) from error


@atexit.register
def stop_all() -> None:
    """End the children, to free their memory and threads."""
    while _children:
        _children.popitem()[1].close()


@lru_cache(1)
def _loaded(model: tuple[str, str, object]) -> Engine:
    return load_engine(model[0], load_graph(model[1]))


def _run(model: tuple[str, str, object], inputs: Tensors, outputs: Sequence[str]) -> Tensors:
    return detached(_loaded(model).run(inputs, outputs))


def _time(
    model: tuple[str, str, object], inputs: Tensors, outputs: Sequence[str], runs: int
) -> list[float]:
    engine, seconds = _loaded(model), []
    for _ in range(runs):
        start = time.perf_counter()
        engine.run(inputs, outputs)
        seconds.append(time.perf_counter() - start)
    return seconds
