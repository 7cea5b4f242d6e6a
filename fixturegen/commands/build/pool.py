"""Runs jobs in worker processes, so that a model that crashes or hangs fails alone."""

import os
import queue
import sys
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress

from fixturegen.commands.build.job import Job, Result, do
from fixturegen.processes.child import Child, Died
from fixturegen.processes.launch import Launcher

_BATCH = 32
_Done = queue.SimpleQueue[tuple[int, Result] | Exception]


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
    done: _Done = queue.SimpleQueue()
    children = [Child(launcher) for _ in range(min(workers, len(jobs)))]
    lanes = [
        threading.Thread(target=_feed, args=(child, waiting, done, workers), daemon=True)
        for child in children
    ]
    launcher.is_loading(wait=True)
    try:
        for lane in lanes:
            lane.start()
        for _ in jobs:
            answer = None
            while answer is None:
                with suppress(queue.Empty):
                    answer = done.get(timeout=0.1)  # a signal is handled only on waking
            if isinstance(answer, Exception):
                raise answer
            yield answer
    finally:
        for child in children:
            child.close()
        for lane in lanes:
            if lane.ident:
                lane.join()


def _size(job: Job) -> int:
    with suppress(OSError):
        return os.path.getsize(job.model.archive or job.model.path)
    return 0


def _feed(child: Child, waiting: deque[tuple[int, Job]], done: _Done, workers: int) -> None:
    batch: deque[tuple[int, Job]] = deque()
    try:
        while not child.closed and _fill(batch, waiting, workers):
            try:
                calls = [(job,) for _, job in batch]
                for result in child.each(do, calls, batch[0][1].options.timeout):
                    done.put((batch.popleft()[0], result))
            except Died as death:
                index, job = batch.popleft()
                done.put((index, Result(error=death.about(job.model.path))))
    except Exception as error:
        done.put(error)
    finally:
        child.close()


def _fill(batch: deque[tuple[int, Job]], waiting: deque[tuple[int, Job]], workers: int) -> bool:
    # Batches shrink towards the end, so that no worker is left with a long tail.
    size = max(1, min(_BATCH, len(waiting) // (8 * workers)))
    with suppress(IndexError):
        while len(batch) < size:
            batch.append(waiting.popleft())
    return bool(batch)
