"""A process that loads what workers need, once, and forks them on request. For Linux.

Its stdin is a socket to launch.py. If it ends, for whatever reason, workers are started without it.
"""

import os
import socket
from contextlib import suppress

from fixturegen.building import worker


def main() -> None:
    worker.load()
    # A fork is not safe beside a thread, and some library may have started one.
    with suppress(OSError):
        if len(os.listdir("/proc/self/task")) == 1:
            _answer(socket.socket(fileno=os.dup(0)))
    os._exit(0)


def _answer(parent: socket.socket) -> None:
    while True:
        request, pipes, _, _ = socket.recv_fds(parent, 32, 2)
        match request.split():
            case [b"ready"]:
                answer = 1
            case [b"fork"]:
                answer = _fork(parent, pipes)
            case [b"wait", pid]:  # not earlier, so that the id stays the worker's while it is used
                answer = os.waitstatus_to_exitcode(os.waitpid(int(pid), 0)[1])
            case _:
                return
        parent.send(b"%d" % answer)


def _fork(parent: socket.socket, pipes: list[int]) -> int:
    pid = os.fork()
    for standard, pipe in enumerate(pipes):
        if not pid:
            os.dup2(pipe, standard)
        os.close(pipe)
    if not pid:
        parent.close()
        worker.main()
    os.setpgid(pid, pid)
    return pid
