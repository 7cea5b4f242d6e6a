"""The one runner of child processes, with a time limit and crash handling.

multiprocessing would import the caller's script again, and cannot start from a Dask worker.
"""

import math
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.processes.launch import Launcher, Process

Answer = TypeVar("Answer")
_GONE = (OSError, EOFError, pickle.UnpicklingError)


class Died(Fault):
    """A call crashed its process, or ran out of time. Its `problem` lacks a subject."""

    def about(self, subject: str) -> Fault:
        return Fault(self.code, f"{subject} {self.problem}", self.remedy)


class Child:
    """A process that starts with the first call, and again after each death.

    Functions, arguments, results and exceptions are pickled. One thread may call at a time.
    """

    def __init__(self, launcher: Launcher | None = None) -> None:
        self._launcher = launcher or Launcher()
        self._process: Process | None = None
        self._deadline, self._late, self.closed = math.inf, False, False

    def call(
        self, function: Callable[..., Answer], *arguments: Any, seconds: float = math.inf
    ) -> Answer:
        (answer,) = self.each(function, [arguments], seconds)
        return answer

    def each(
        self, function: Callable[..., Answer], calls: Iterable[tuple[Any, ...]], seconds: float
    ) -> Iterator[Answer]:
        """Send several calls at once. Each is answered by itself, so a culprit is known."""
        left = deque(calls)
        while left:
            idled, sent = self._process is not None, False
            process = self._process or self._start()
            try:
                pickle.dump((function, list(left)), process.calls)
                process.calls.flush()
                sent = True
                while left:
                    self._deadline = time.monotonic() + seconds
                    error, answer = pickle.load(process.answers)
                    self._deadline = math.inf
                    left.popleft()
                    if error:
                        break
                    yield answer
            except _GONE:
                code = self._end()
                # It is no fault of this call's if the process, or its template, went before it.
                if self._late or self.closed or (code is not None and (sent or not idled)):
                    raise _died(code or 0, seconds if self._late else None) from None
                continue
            finally:
                if left:  # or a late answer would be taken for the next one
                    self._end()
            if error:
                raise error

    def close(self) -> None:
        """End it for good. Any thread may call this, and a call under way raises Died."""
        self.closed = True
        if (process := self._process) and self._deadline == math.inf:
            self._end()
        elif process:
            process.kill()

    def _start(self) -> Process:
        code: int | None = None
        while code is None and not self.closed:
            try:
                self._process = process = self._launcher.process()
            except OSError as error:
                raise _not_started(str(error)) from error
            try:
                pickle.load(process.answers)
            except _GONE:
                code = self._end()
                continue
            self._late = False
            threading.Thread(target=self._watch, args=(process,), daemon=True).start()
            return process
        raise _died(0, None) if self.closed else _not_started(ending(code or 0))

    def _watch(self, process: Process) -> None:
        while not process.ended.wait(0.1):
            if self.closed or time.monotonic() > self._deadline:
                self._late = not self.closed
                process.kill()

    def _end(self) -> int | None:
        process, self._process, self._deadline = self._process, None, math.inf
        return process.end() if process else 0


def ending(code: int) -> str:
    """An exit code in words."""
    try:
        return signal.Signals(-code).name
    except ValueError:
        return f"exit code {code}"


def _died(code: int, seconds: float | None) -> Died:
    if seconds:
        remedy = "Raise --timeout, or add a [[skip]] rule"
        return Died("timeout", f"was not done after {seconds:g} s", remedy)
    hint = ", as when memory runs out" if ending(code) in ("SIGKILL", "SIGABRT") else ""
    remedy = "Mend the model or its inputs, or add a [[skip]] rule"
    return Died("crash", f"crashed its worker with {ending(code)}{hint}", remedy)


def _not_started(cause: str) -> EnvironmentFault:
    remedy = "Check that `import onnxruntime` works here, within this process's limits"
    return EnvironmentFault("no-worker", f"a worker process did not start: {cause}", remedy)
