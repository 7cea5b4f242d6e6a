"""A build on a Dask cluster gives the bytes of a local one."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import psutil

from tests.build import test_determinism
from tests.build.test_determinism import FLAGS
from tests.build.test_robustness import wait_for
from tests.support.cli import COMMAND, tree

built = test_determinism.built


def test_a_dask_cluster_that_loses_a_worker(built, tmp_path):
    zoo, expected = built
    with ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, **options))
            stack.callback(process.kill)
            return process

        def dask(role, *flags):
            local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            module = [sys.executable, "-m", f"distributed.cli.dask_{role}"]
            return start(*module, *local, "--scheduler-file=address.json", *flags)

        dask("scheduler", "--port=0")
        workers = [dask("worker", "--no-nanny", "--nthreads=1") for _ in range(2)]
        file = tmp_path / "address.json"
        address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]
        command = [
            *COMMAND,
            "build",
            os.path.relpath(zoo, tmp_path),
            "out",
            "--no-thorough",
            *FLAGS,
        ]
        run = start(*command, "--scheduler", address, stderr=subprocess.PIPE, text=True)
        assert run.stderr.readline().startswith("[1/"), run.stderr.read()
        wait_for(lambda: psutil.Process(workers[0].pid).children())  # it is in the middle of a job
        workers[0].kill()
        assert run.wait(300) == 0, run.stderr.read()
    assert tree(tmp_path / "out") == expected
