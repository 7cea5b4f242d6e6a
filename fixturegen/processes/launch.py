"""Starts and ends child processes. It imports little, so that they can start early.

On Linux one template process can load ONNX Runtime, and fork each child. Wherever that cannot be
done, each child is a new interpreter.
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

_START = "import sys; sys.path[:] = sys.argv[2:]; import {0}; {0}.main(sys.argv[1])"
# Idle BLAS threads cost start-up time and count against a memory cap.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
# Reusing one model's memory for the next, in huge pages, avoids nine page faults in ten.
_MALLOC = {"trim_threshold": 2**28, "mmap_threshold": 2**25, "hugetlb": 1}


class Process:
    """A process that reads `calls` and writes `answers`. `wait` gives its exit code."""

    def __init__(
        self, pid: int, calls: IO[bytes], answers: IO[bytes], wait: Callable[[], int | None]
    ) -> None:
        self.calls, self.answers = calls, answers
        self._pid, self._wait = pid, wait
        self._ending = threading.Lock()
        self.ended = threading.Event()

    def kill(self) -> None:
        """Any thread may call it at any time."""
        with self._ending, suppress(OSError):
            if self.ended.is_set():  # the id may be another process's by now
                return
            if sys.platform == "win32":
                os.kill(self._pid, signal.SIGTERM)
            else:
                os.killpg(self._pid, signal.SIGKILL)  # with any engine that it started

    def end(self) -> int | None:
        """Kill it and give its exit code, which is its own if it had closed `answers`.

        None means that the template died, and took the process along.
        """
        self.kill()
        with self._ending:
            self.ended.set()
        for pipe in (self.calls, self.answers):
            with suppress(OSError):
                pipe.close()
        return self._wait()


class Launcher:
    """Its processes have imported `preload`. What a `quiet` one prints is dropped."""

    def __init__(self, preload: str = __name__, *, quiet: bool = False) -> None:
        self._preload, self._stderr = preload, subprocess.DEVNULL if quiet else None
        self._template: _Template | None = None
        self._spare: list[Process] = []
        self._started = False

    def start(self) -> None:
        """Begin to import, in another process. Only this makes a template."""
        if not self._started:
            self._started = True
            with suppress(OSError):  # `process` tries again, and raises it
                if sys.platform == "linux":
                    self._template = _Template(self._preload)
                else:
                    self._spare.append(self._spawn())

    def is_loading(self, *, wait: bool = False) -> bool:
        """Whether the template is still starting. `wait` is for a thread that Ctrl-C reaches."""
        self.start()
        return self._template is not None and self._template.is_loading(wait)

    def process(self) -> Process:
        if self._template:
            with suppress(OSError):
                return self._template.fork()
        with suppress(IndexError):
            return self._spare.pop()
        return self._spawn()

    def _spawn(self) -> Process:
        process = _python("loop", self._preload, subprocess.PIPE, subprocess.PIPE, self._stderr)
        return Process(process.pid, process.stdin, process.stdout, process.wait)

    def close(self) -> None:
        if self._template:
            self._template.end()
        for process in self._spare:
            process.end()


class _Template:
    """This end of the talk with template.py."""

    def __init__(self, preload: str) -> None:
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        for end in (self._socket, theirs):
            end.setblocking(True)  # whatever socket.setdefaulttimeout says
        self._asking = threading.Lock()
        self._loading = True
        with theirs:
            self._process = _python("template", preload, theirs, subprocess.DEVNULL, None)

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

    def fork(self) -> Process:
        (their_calls, calls), (answers, their_answers) = _pipe(), _pipe()
        with their_calls, their_answers:
            try:
                pid = self._ask("fork", their_calls.fileno(), their_answers.fileno())
            except OSError:
                calls.close()
                answers.close()
                raise
        return Process(pid, calls, answers, lambda: self._wait_for(pid))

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


def _python(module: str, preload: str, stdin: Any, stdout: Any, stderr: Any) -> Any:
    tunables = [f"glibc.malloc.{key}={value}" for key, value in _MALLOC.items()]
    tunables += filter(None, [os.environ.get("GLIBC_TUNABLES")])  # the user's win, as the last
    return subprocess.Popen(
        [
            sys.executable,
            "-c",
            _START.format(f"{__package__}.{module}"),
            preload,
            *map(str, sys.path),
        ],
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=os.environ | _ENVIRONMENT | {"GLIBC_TUNABLES": ":".join(tunables)},
        # Ctrl-C is for the parent alone, which then kills its children.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )
