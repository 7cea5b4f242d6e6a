"""Runs the command in a fork of an interpreter that has done the imports already.

Importing is most of what a small build costs. The command gets its own process, arguments, folder,
environment and streams, as from a shell. Tests of start-up, signals and limits use a real one.
"""

import atexit
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path

_LEFT_OUT = ("__main__", "pytest_plugin", ".exporters.", ".tvm", ".serve.", "grpc")
_idle = []


def run(arguments, timeout, cwd=None, input=""):
    try:
        parent = _idle.pop()
    except IndexError:
        parent = _start()
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("in", "out", "err")]
        streams[0].write_text(input, "utf-8")
        call = arguments, timeout, cwd or os.getcwd(), dict(os.environ), streams
        print(json.dumps(call, default=str), file=parent.stdin, flush=True)
        code = int(parent.stdout.readline())
        _idle.append(parent)
        said = [path.read_text("utf-8") for path in streams[1:]]
    return subprocess.CompletedProcess(arguments, code, *said)


def _start():
    parent = subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # a fork is not safe beside a thread
    )
    atexit.register(parent.communicate)
    return parent


class _Template(nullcontext):
    """In place of the interpreter that the build starts for its workers."""

    def __init__(self, preload, socket):
        super().__init__()
        if pid := os.fork():
            self.kill = lambda: (os.kill(pid, signal.SIGKILL), os.waitpid(pid, 0))
            return
        try:
            os.setsid()
            os.dup2(socket.fileno(), 0)
            os.closerange(3, 1024)
            import_module("fixturegen.processes.template").main(preload)
        finally:
            os._exit(1)


def _command(arguments, timeout, cwd, environment, streams):
    from fixturegen.cli.main import main
    from fixturegen.processes import launch

    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    signal.alarm(timeout)
    sys.argv, sys.stdin, python = ["fixturegen", *arguments], os.fdopen(0), launch._python
    launch._python = lambda module, preload, stdin, *rest: (
        _Template(preload, stdin) if module == "template" else python(module, preload, stdin, *rest)
    )
    try:
        main()
    except SystemExit as end:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(end.code or 0)


def _serve():
    import fixturegen

    for module in pkgutil.walk_packages(fixturegen.__path__, "fixturegen."):
        if not any(part in module.name for part in _LEFT_OUT):
            with suppress(ImportError):  # an extra
                import_module(module.name)
    import_module("filelock")
    calls = os.fdopen(os.dup(0))
    while line := calls.readline():
        if not (pid := os.fork()):
            _command(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
