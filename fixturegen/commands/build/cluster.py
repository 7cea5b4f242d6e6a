"""Runs jobs on a Dask cluster whose workers see ZOO and OUT under the same paths."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

from fixturegen.commands.build.job import Job, Result
from fixturegen.commands.build.options import PIPELINE
from fixturegen.commands.build.pool import run_locally
from fixturegen.core.errors import EnvironmentFault, missing_extra
from fixturegen.processes.launch import Launcher

_BATCH = 64
_CONNECT_SECONDS = 10
_NO_WORKER_SECONDS = 60


def _run_batch(jobs: list[Job]) -> list[tuple[int, Result]]:
    """In a subprocess of the Dask worker, so that timeouts and crashes work as they do locally."""
    for job in jobs:
        for path in (job.source_folder, *([] if job.options.check else [job.staging])):
            if not os.path.isdir(path):
                remedy = "Put ZOO and OUT on storage that every worker mounts at the same path"
                raise EnvironmentFault("cluster", f"a Dask worker cannot see {path}", remedy)
    with closing(Launcher(PIPELINE)) as launcher:
        return list(run_locally(jobs, 1, launcher))


def run_on_cluster(jobs: Sequence[Job], address: str) -> Iterator[tuple[int, Result]]:
    try:
        import distributed
    except ImportError as error:
        raise missing_extra("dask", "--scheduler") from error
    dask: Any = distributed
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        problem = f"cannot reach the Dask scheduler at {address}: {error}"
        raise EnvironmentFault("unreachable", problem, "Check the address") from error
    try:
        yield from _gather(dask, client, jobs)
    except EnvironmentFault:
        raise
    except Exception as error:
        problem = f"the Dask cluster at {address} failed: {type(error).__name__}: {error}"
        remedy = "Check that it is up, and that its workers have this version of fixturegen"
        raise EnvironmentFault("cluster", problem, remedy) from error
    finally:
        with suppress(Exception):
            client.close(timeout=2)


def _gather(dask: Any, client: Any, jobs: Sequence[Job]) -> Iterator[tuple[int, Result]]:
    size = max(1, min(_BATCH, len(jobs) // (4 * max(1, sum(client.nthreads().values())))))
    pending = {
        client.submit(_run_batch, list(jobs[start : start + size]), pure=False): start
        for start in range(0, len(jobs), size)
    }
    last_worker = time.monotonic()
    while pending:
        with client.as_current(), suppress(TimeoutError):
            dask.wait(list(pending), timeout=1, return_when="FIRST_COMPLETED")
        for future in [future for future in pending if future.done()]:
            start = pending.pop(future)
            yield from ((start + index, result) for index, result in future.result())
        if client.nthreads():
            last_worker = time.monotonic()
        elif time.monotonic() - last_worker > _NO_WORKER_SECONDS:
            problem = f"the Dask cluster has had no worker for {_NO_WORKER_SECONDS} s"
            raise EnvironmentFault("cluster", problem, "Start its workers, and run again")
