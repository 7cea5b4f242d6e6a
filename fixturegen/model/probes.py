"""Tries guesses on a model in a child process, where one that crashes or hangs is lost alone."""

import math
import os
import time
from collections.abc import Callable
from functools import cache, cached_property
from typing import Literal

from fixturegen.core.tensor import Tensors
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.onnx_model import Model
from fixturegen.model.rounding import Rounding
from fixturegen.processes.child import Child, Died
from fixturegen.processes.launch import Launcher
from fixturegen.tensors.spans import detached

Mode = Literal["plain", "tuned", "rounded"]
"""As a build runs a model, as a server does, or in float16."""
# Shares of a model's time limit.
_ONE_RUN, _LOADING, _ALL_RUNS = 1 / 20, 1 / 5, 1 / 2
_THREADS = 2  # on any machine, so that all measure the same noise


class Probes:
    """Without a time limit, the model runs in this process."""

    def __init__(self, model: Model, seconds: float) -> None:
        self._model, self._seconds = model, seconds
        self._end = time.monotonic() + seconds * _ALL_RUNS
        self._key = os.urandom(8)
        self._loaded: dict[Mode, EngineError | None] = {}
        self._here = _Engines(model) if seconds == math.inf else None

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._end

    def run(self, inputs: Tensors, mode: Mode = "plain", gain: float = 1) -> Tensors:
        """`gain` multiplies the errors of a rounded run. Raises EngineError or Died."""
        if error := self.load_error(mode):
            raise error
        if self._here:
            return self._here.run(inputs, mode, gain)
        try:
            return self._call(_run, detached(inputs), mode, gain, share=_ONE_RUN)
        except MemoryError as error:  # the child's, so this process can go on
            raise EngineError("it asks for too much memory") from error

    def load_error(self, mode: Mode) -> EngineError | None:
        if mode not in self._loaded:
            try:
                if self._here:
                    self._here.get(mode)
                else:
                    self._call(_load, self._key, self._model.reloader(), mode, share=_LOADING)
                self._loaded[mode] = None
            except (EngineError, Died, MemoryError) as error:
                cause = f"it {error.problem}" if isinstance(error, Died) else "it ran out of memory"
                self._loaded[mode] = error if isinstance(error, EngineError) else EngineError(cause)
        return self._loaded[mode]

    def _call(self, function: Callable[..., Tensors], *arguments: object, share: float) -> Tensors:
        try:
            return _child().call(function, *arguments, seconds=self._seconds * share)
        except Died:
            self._loaded = {mode: error for mode, error in self._loaded.items() if error}
            raise


class _Engines:
    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def _tuned(self) -> Engine:
        return self._model.tuned(_THREADS)

    @cached_property
    def _rounded(self) -> tuple[Engine, Rounding]:
        return self._model.rounded()

    def get(self, mode: Mode) -> Engine:
        if mode != "plain":
            return self._tuned if mode == "tuned" else self._rounded[0]
        if isinstance(engine := self._model.engine, EngineError):
            raise engine
        return engine

    def run(self, inputs: Tensors, mode: Mode, gain: float) -> Tensors:
        if mode == "rounded":
            self._rounded[1].gain = gain
        return self._model.run(inputs, self.get(mode))


@cache
def _child() -> Child:
    """One serves all the models of a worker, and ends with it."""
    return Child(Launcher(__name__, quiet=True))


_open: dict[bytes, _Engines] = {}
"""In the child, the one model that it holds."""


def _load(key: bytes, load: Callable[[], Model], mode: Mode) -> Tensors:
    if key not in _open:
        _open.clear()
        _open[key] = _Engines(load())
    _open[key].get(mode)
    return {}


def _run(inputs: Tensors, mode: Mode, gain: float) -> Tensors:
    (engines,) = _open.values()
    return detached(engines.run(inputs, mode, gain))
