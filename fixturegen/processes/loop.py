"""A child's own side: takes pickled calls on stdin, and answers each on stdout."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
from importlib import import_module
from typing import Any

_PR_SET_PDEATHSIG = 1


def main(preload: str) -> None:
    # Whatever a library prints must not end up among the answers. Only the process's end closes
    # them, so its exit code is settled when the parent notices.
    answers = os.fdopen(os.dup(1), "wb", closefd=False)
    os.dup2(2, 1)
    load(preload)
    batches: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(batches,), daemon=True).start()

    def answer(error: Exception | None, value: object) -> None:
        try:
            pickle.dump((error, value), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
        except BrokenPipeError:
            os._exit(1)

    answer(None, "ready")
    while True:
        function, calls = batches.get()
        for arguments in calls:
            try:
                value = function(*arguments)
            except Exception as error:
                answer(_portable(error), None)
            else:
                answer(None, value)


def load(module: str) -> None:
    _die_with_parent()
    gc.disable()  # collecting during imports costs a tenth of the start-up
    import_module(module)
    gc.freeze()
    gc.enable()


def _portable(error: Exception) -> Exception:
    """A library's own exception may not pickle, or would make the parent import that library."""
    if type(error).__module__.partition(".")[0] in ("fixturegen", "builtins"):
        return error
    return RuntimeError(str(error).strip() or type(error).__name__)


def _listen(batches: queue.SimpleQueue[Any]) -> None:
    try:
        calls = os.fdopen(0, "rb")  # a fork's sys.stdin was made for another file
        while True:
            batches.put(pickle.load(calls))
    finally:
        os._exit(0)  # the parent is gone, and the main thread may be deep in a model


def _die_with_parent() -> None:
    """Works even while native code holds the interpreter's lock, unlike watching stdin."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
