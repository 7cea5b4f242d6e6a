"""Starts worker processes. It imports little, so that the first one can start at once."""

import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

from fixturegen.building.options import Options

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from fixturegen.building.worker import main; main()"
)
# Idle BLAS threads cost start-up time and count against a memory cap.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}


def spawn() -> Any:
    return subprocess.Popen(
        [sys.executable, "-c", _START, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | _ENVIRONMENT,
        # Ctrl-C is for the parent alone, which then kills the workers.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def usable_cpus() -> int:
    """The CPUs that affinity and a container's quota leave to this process."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max", "rb") as file:
        quota, period = map(int, file.read().split())
        count = min(count, -(-quota // period))
    return count


class HeadStart:
    """Workers that load ONNX Runtime while the parent still plans.

    There are none unless work is certain, as an up-to-date build must load no engine.
    """

    def __init__(self, out: str, options: Options) -> None:
        self.workers = options.jobs or usable_cpus()
        self.started: list[Any] = []
        self._wanted = not options.scheduler and (options.force or _is_empty(out))

    def __enter__(self) -> "HeadStart":
        self.prepare_for(1)
        return self

    def prepare_for(self, models: int) -> None:
        with suppress(OSError):  # the pool tries again, and reports it
            while self._wanted and len(self.started) < min(models, self.workers):
                self.started.append(spawn())

    def __exit__(self, *error: object) -> None:
        for unused in self.started:
            with unused:
                unused.kill()


def _is_empty(folder: str) -> bool:
    try:
        return not os.listdir(folder)
    except OSError:
        return True
