"""Starts and ends worker processes. It imports little, so that they can start early.

On Linux one template process loads ONNX Runtime, and forks each worker. Wherever that cannot be
done, each worker is a new interpreter.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

_START = "import sys; sys.path[:] = sys.argv[1:]; from fixturegen.building.{} import main; main()"
# Idle BLAS threads cost start-up time and count against a memory cap.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
# Reusing one model's memory for the next, in huge pages, avoids nine page faults in ten.
_MALLOC = {"trim_threshold": 2**28, "mmap_threshold": 2**25, "hugetlb": 1}


class Worker:
    """A process that reads `jobs` and writes `answers`. `wait` gives its exit code."""

    def __init__(
        self, pid: int, jobs: IO[bytes], answers: IO[bytes], wait: Callable[[], int | None]
    ) -> None:
        self.jobs, self.answers = jobs, answers
        self._pid, self._wait = pid, wait
        self._ending = threading.Lock()
        self._ended = False

    def kill(self) -> None:
        """Any thread may call it at any time."""
        with self._ending, suppress(OSError):
            if self._ended:  # the id may be another process's by now
                return
            if sys.platform == "win32":
                os.kill(self._pid, signal.SIGTERM)
            else:
                os.killpg(self._pid, signal.SIGKILL)  # with any engine that it started

    def end(self) -> int | None:
        """Kill it and give its exit code, which is its own if it had closed `answers`.

        None means that the template died, and took the worker along.
        """
        self.kill()
        with self._ending:
            self._ended = True
        for pipe in (self.jobs, self.answers):
            with suppress(OSError):
                pipe.close()
        return self._wait()


class Launcher:
    def __init__(self) -> None:
        self._template: _Template | None = None
        self._spare: list[Worker] = []
        self._started = False

    def start(self) -> None:
        """Begin to load ONNX Runtime, in another process."""
        if not self._started:
            self._started = True
            with suppress(OSError):  # `worker` tries again, and raises it
                if sys.platform == "linux":
                    self._template = _Template()
                else:
                    self._spare.append(_spawn())

    def is_loading(self, *, wait: bool = False) -> bool:
        """Whether the template is still starting. `wait` is for a thread that Ctrl-C reaches."""
        self.start()
        return self._template is not None and self._template.is_loading(wait)

    def worker(self) -> Worker:
        if self._template:
            with suppress(OSError):
                return self._template.fork()
        with suppress(IndexError):
            return self._spare.pop()
        return _spawn()

    def close(self) -> None:
        if self._template:
            self._template.end()
        for worker in self._spare:
            worker.end()


class _Template:
    """This end of the talk with template.py."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        for end in (self._socket, theirs):
            end.setblocking(True)  # whatever socket.setdefaulttimeout says
        self._asking = threading.Lock()
        self._loading = True
        with theirs:
            self._process = _python("template", theirs, subprocess.DEVNULL)

    def is_loading(self, wait: bool) -> bool:
        try:
            if self._loading:
                self._socket.recv(1, 0 if wait else socket.MSG_DONTWAIT)
        except BlockingIOError:
            return True
        self._loading = False
        return False

    def _ask(self, request: str, *files: int) -> int:
        with self._asking:
            socket.send_fds(self._socket, [request.encode()], files)
            if answer := self._socket.recv(32):
                return int(answer)
        raise ConnectionResetError

    def fork(self) -> Worker:
        (their_jobs, jobs), (answers, their_answers) = _pipe(), _pipe()
        with their_jobs, their_answers:
            try:
                pid = self._ask("fork", their_jobs.fileno(), their_answers.fileno())
            except OSError:
                jobs.close()
                answers.close()
                raise
        return Worker(pid, jobs, answers, lambda: self._wait_for(pid))

    def _wait_for(self, pid: int) -> int | None:
        with suppress(OSError):
            return self._ask(f"wait {pid}")
        return None

    def end(self) -> None:
        with self._socket, self._process:
            self._process.kill()


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb")


def _spawn() -> Worker:
    process = _python("worker", subprocess.PIPE, subprocess.PIPE)
    return Worker(process.pid, process.stdin, process.stdout, process.wait)


def _python(module: str, stdin: Any, stdout: Any) -> Any:
    tunables = [f"glibc.malloc.{key}={value}" for key, value in _MALLOC.items()]
    tunables += filter(None, [os.environ.get("GLIBC_TUNABLES")])  # the user's win, as the last
    return subprocess.Popen(
        [sys.executable, "-c", _START.format(module), *map(str, sys.path)],
        stdin=stdin,
        stdout=stdout,
        env=os.environ | _ENVIRONMENT | {"GLIBC_TUNABLES": ":".join(tunables)},
        # Ctrl-C is for the parent alone, which then kills the workers.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
