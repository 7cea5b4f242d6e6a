"""A worker process: takes pickled batches of jobs on stdin, and answers each job on stdout."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

_PR_SET_PDEATHSIG = 1


def main() -> None:
    # Whatever a library prints must not end up among the answers. Only the process's end closes
    # them, so its exit code is settled when the parent notices.
    answers = os.fdopen(os.dup(1), "wb", closefd=False)
    os.dup2(2, 1)
    do = load()
    batches: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(batches,), daemon=True).start()

    def answer(value: object) -> None:
        pickle.dump(value, answers)
        answers.flush()

    try:
        answer("ready")
        while True:
            for job in batches.get():
                _cap_memory(job.options.max_memory)
                answer(do(job))
    except BrokenPipeError:
        os._exit(1)


def load() -> Callable[[Any], Any]:
    """Import the function that does a job."""
    _die_with_parent()
    gc.disable()  # collecting during imports costs a tenth of the start-up
    from fixturegen.building.work import do

    gc.freeze()
    gc.enable()
    return do


def _listen(batches: queue.SimpleQueue[Any]) -> None:
    try:
        jobs = os.fdopen(0, "rb")  # a fork's sys.stdin was made for another file
        while True:
            batches.put(pickle.load(jobs))
    finally:
        os._exit(0)  # the parent is gone, and the main thread may be deep in a model


def _die_with_parent() -> None:
    """Works even while native code holds the interpreter's lock, unlike watching stdin."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _cap_memory(mebibytes: int | None) -> None:
    if mebibytes and sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = mebibytes * 2**20
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
