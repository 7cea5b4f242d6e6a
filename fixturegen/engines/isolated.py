"""Runs an engine in a child process, where a crash or its chatter harms nothing else.

A process keeps one child for each engine, as importing an engine can take seconds.
"""

import atexit
import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Sequence
from typing import IO, Any, cast

from fixturegen.core.tensor import Tensors
from fixturegen.engines.base import EngineError
from fixturegen.engines.graph import load_graph
from fixturegen.engines.registry import load_engine
from fixturegen.tensors.spans import detached

_children: dict[str, subprocess.Popen[bytes]] = {}
_one_at_a_time = threading.Lock()


class Isolated:
    """An engine whose every failure, a crash included, is an EngineError from `run` or `time`."""

    def __init__(self, engine: str, path: str) -> None:
        self._engine = engine
        self._model = (engine, os.path.abspath(path), uuid.uuid4())

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        return dict(self._ask(inputs, outputs, None))

    def time(self, inputs: Tensors, outputs: Sequence[str], runs: int) -> list[float]:
        """The seconds that each run took, measured inside the child."""
        return list(self._ask(inputs, outputs, runs))

    def _ask(self, inputs: Tensors, outputs: Sequence[str], runs: int | None) -> Any:
        request = (self._model, detached(inputs), list(outputs), runs)
        with _one_at_a_time:
            child = _child(self._engine)
            try:
                _send(cast(IO[bytes], child.stdin), request)
                problem, answer = pickle.load(cast(IO[bytes], child.stdout))
            except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
                code = _stop(self._engine)
                cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
                raise EngineError(f"it crashed ({cause})") from error
            except BaseException:
                _stop(self._engine)  # or its late answer would be taken for the next one
                raise
        if problem:
            try:
                raise EngineError(problem)
            except MemoryError:  # the child's, so this process can go on
                raise EngineError("it ran out of memory") from None
        return answer


def _child(engine: str) -> subprocess.Popen[bytes]:
    if engine not in _children:
        _children[engine] = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # It must find this copy of fixturegen, wherever that came from.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
    return _children[engine]


def _stop(engine: str) -> int:
    child = _children.pop(engine)
    child.kill()
    with contextlib.suppress(BrokenPipeError), child:  # closes its pipes
        pass
    return child.wait()


@atexit.register
def stop_all() -> None:
    """End the children, to free their memory and threads."""
    for engine in list(_children):
        _stop(engine)


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _listen(requests: "queue.SimpleQueue[Any]") -> None:
    """The pipe closes when the parent dies, and that must end even an endless run."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # engines print
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    loaded = None
    while True:
        model, inputs, outputs, runs = requests.get()
        try:
            if model != loaded:
                engine, loaded = load_engine(model[0], load_graph(model[1])), model
            if runs is None:
                _send(answers, (None, detached(engine.run(inputs, outputs))))
                continue
            seconds = []
            for _ in range(runs):
                start = time.perf_counter()
                engine.run(inputs, outputs)
                seconds.append(time.perf_counter() - start)
            _send(answers, (None, seconds))
        except Exception as error:  # each engine has exceptions of its own
            _send(answers, (str(error).strip() or type(error).__name__, None))
