"""Runs jobs in worker processes, so that a model that crashes or hangs fails alone.

multiprocessing would import the caller's script again, and cannot start from a Dask worker.
Each job is answered by itself, so the culprit in a batch is known.
"""

import os
import pickle
import queue
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from fixturegen.building.job import Job, Result
from fixturegen.building.launch import Launcher, Worker
from fixturegen.core.errors import EnvironmentFault, Fault

_BATCH = 32
_GONE = (OSError, EOFError, pickle.UnpicklingError)


def usable_cpus() -> int:
    """The CPUs that affinity and a container's quota leave to this process."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max", "rb") as file:
        quota, period = map(int, file.read().split())
        count = min(count, -(-quota // period))
    return count


def run_locally(
    jobs: Sequence[Job], workers: int, launcher: Launcher
) -> Iterator[tuple[int, Result]]:
    """Each job's index and result, as they finish. Closing the iterator kills the workers."""
    waiting = deque(enumerate(jobs))
    if 1 < workers < len(jobs) < 16 * workers:  # a large model that came last would run alone
        waiting = deque(sorted(waiting, key=lambda entry: -_size(entry[1])))
    done: queue.SimpleQueue[tuple[int, Result] | Exception] = queue.SimpleQueue()
    lanes = [_Lane(waiting, done, workers, launcher) for _ in range(min(workers, len(jobs)))]
    launcher.is_loading(wait=True)
    try:
        for lane in lanes:
            lane.start()
        left = len(jobs)
        while left:
            for lane in lanes:
                lane.enforce_deadline()
            try:
                answer = done.get(timeout=0.1)
            except queue.Empty:
                continue
            if isinstance(answer, Exception):
                raise answer
            left -= 1
            yield answer
    finally:
        for lane in lanes:
            lane.stop()
        for lane in lanes:
            if lane.ident:
                lane.join()


def _size(job: Job) -> int:
    with suppress(OSError):
        return os.path.getsize(job.model.archive or job.model.path)
    return 0


class _Lane(threading.Thread):
    """Keeps one worker process fed, and replaces it when it dies."""

    def __init__(
        self,
        waiting: deque[tuple[int, Job]],
        done: queue.SimpleQueue[tuple[int, Result] | Exception],
        workers: int,
        launcher: Launcher,
    ) -> None:
        super().__init__(daemon=True)
        self._waiting, self._done, self._workers = waiting, done, workers
        self._launcher = launcher
        self._worker: Worker | None = None
        self._deadline = float("inf")
        self._timed_out = self._stopping = False

    def enforce_deadline(self) -> None:
        if time.monotonic() > self._deadline:
            self._timed_out = True
            self._kill()

    def stop(self) -> None:
        self._stopping = True
        self._kill()

    def _kill(self) -> None:
        if worker := self._worker:
            worker.kill()

    def run(self) -> None:
        try:
            self._use_one_worker()
            while self._waiting and not self._stopping:
                self._use_one_worker()
        except Exception as error:
            self._done.put(error)

    def _use_one_worker(self) -> None:
        batch: deque[tuple[int, Job]] = deque()
        self._timed_out = ready = False
        try:
            self._worker = worker = self._launcher.worker()
        except OSError as error:
            raise _no_worker(str(error)) from error
        try:
            ready = not self._stopping and pickle.load(worker.answers) == "ready"
            while ready and self._fill(batch):
                pickle.dump([job for _, job in batch], worker.jobs)
                worker.jobs.flush()
                while batch:
                    self._deadline = time.monotonic() + batch[0][1].options.timeout
                    result = pickle.load(worker.answers)
                    self._deadline = float("inf")
                    self._done.put((batch.popleft()[0], result))
        except _GONE:
            pass
        finally:
            self._deadline = float("inf")
            code = worker.end()
        if code is None and not self._timed_out:  # no fault of a model's
            self._waiting.extendleft(batch)
        elif not ready and not self._stopping:
            raise _no_worker(_ending(code or 0))
        elif batch:
            index, job = batch.popleft()
            self._waiting.extendleft(batch)
            self._done.put((index, Result(error=self._blame(job, code or 0))))

    def _fill(self, batch: deque[tuple[int, Job]]) -> bool:
        # Batches shrink towards the end, so that no worker is left with a long tail.
        size = max(1, min(_BATCH, len(self._waiting) // (8 * self._workers)))
        with suppress(IndexError):
            while len(batch) < size:
                batch.append(self._waiting.popleft())
        return bool(batch)

    def _blame(self, job: Job, code: int) -> Fault:
        if self._timed_out:
            problem = f"{job.model.path} was not done after {job.options.timeout:g} s"
            return Fault("timeout", problem, "Raise --timeout, or add a [[skip]] rule")
        hint = ", as when memory runs out" if _ending(code) in ("SIGKILL", "SIGABRT") else ""
        problem = f"{job.model.path} crashed its worker with {_ending(code)}{hint}"
        return Fault("crash", problem, "Mend the model or its inputs, or add a [[skip]] rule")


def _ending(code: int) -> str:
    try:
        return signal.Signals(-code).name
    except ValueError:
        return f"exit code {code}"


def _no_worker(cause: str) -> EnvironmentFault:
    remedy = "Check that `import onnxruntime` works here, within this process's limits"
    return EnvironmentFault("no-worker", f"a worker process did not start: {cause}", remedy)
