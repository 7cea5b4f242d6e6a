"""Tries guesses on a model in a child process, where one that crashes or hangs is lost alone."""

import math
import os
import time
from collections.abc import Callable
from functools import cache

from fixturegen.children.child import Child, Died
from fixturegen.children.launch import Launcher
from fixturegen.config.lookup import Config
from fixturegen.core.tensor import Tensors
from fixturegen.engines.base import Engine, EngineError
from fixturegen.engines.model import Model, open_model
from fixturegen.tensors.spans import detached
from fixturegen.zoo.found import ZooModel

# Shares of a model's time limit.
_ONE_RUN, _LOADING, _ALL_RUNS = 1 / 20, 1 / 5, 1 / 2
_THREADS = 2  # on any machine, so that all measure the same noise


class Probes:
    """Without a time limit, the model runs in this process, and as it is."""

    def __init__(self, model: Model, seconds: float) -> None:
        self._model, self._seconds = model, seconds
        self._end = time.monotonic() + seconds * _ALL_RUNS
        self._key = os.urandom(8)
        self._loaded: dict[bool, EngineError | None] = {}

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self._end

    def run(self, inputs: Tensors, *, tuned: bool = False) -> Tensors:
        """As a build runs it or, if `tuned`, as a server would. Raises EngineError or Died."""
        if self._seconds == math.inf:
            return self._model.run(inputs)
        if error := self.load_error(tuned=tuned):
            raise error
        try:
            return self._call(_run, detached(inputs), tuned, share=_ONE_RUN)
        except MemoryError as error:  # the child's, so this process can go on
            raise EngineError("it asks for too much memory") from error

    def load_error(self, *, tuned: bool) -> EngineError | None:
        if self._seconds != math.inf and tuned not in self._loaded:
            model = self._model
            try:
                wanted = self._key, model.found, model.config, model.case
                self._call(_load, *wanted, tuned, share=_LOADING)
                self._loaded[tuned] = None
            except (EngineError, Died, MemoryError) as error:
                cause = f"it {error.problem}" if isinstance(error, Died) else "it ran out of memory"
                self._loaded[tuned] = (
                    error if isinstance(error, EngineError) else EngineError(cause)
                )
        return self._loaded.get(tuned)

    def _call(self, function: Callable[..., Tensors], *arguments: object, share: float) -> Tensors:
        try:
            return _child().call(function, *arguments, seconds=self._seconds * share)
        except Died:
            self._loaded = {tuned: error for tuned, error in self._loaded.items() if error}
            raise


class _Engines:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._tuned: Engine | None = None

    def get(self, tuned: bool) -> Engine:
        if tuned:
            self._tuned = self._tuned or self._model.tuned(_THREADS)
            return self._tuned
        if isinstance(engine := self._model.engine, EngineError):
            raise engine
        return engine

    def run(self, inputs: Tensors, tuned: bool) -> Tensors:
        return self._model.run(inputs, self.get(tuned))


@cache
def _child() -> Child:
    """One serves all the models of a worker, and ends with it."""
    return Child(Launcher(__name__, quiet=True))


_open: dict[bytes, _Engines] = {}
"""In the child, the one model that it holds."""


def _load(key: bytes, found: ZooModel, config: Config, case: str | None, tuned: bool) -> Tensors:
    if key not in _open:
        _open.clear()
        with open_model(found, config) as model:
            _open[key] = _Engines(model.for_case(case))
    _open[key].get(tuned)
    return {}


def _run(inputs: Tensors, tuned: bool) -> Tensors:
    (engines,) = _open.values()
    return detached(engines.run(inputs, tuned))
