"""A process that loads what children need, once, and forks them on request. For Linux.

Its stdin is a socket to launch.py. If it ends, for whatever reason, they are started without it,
and those report what is wrong.
"""

import os
import signal
import socket
from contextlib import suppress

from fixturegen.processes import loop


def main(preload: str) -> None:
    pipes = None
    with suppress(BaseException), socket.socket(fileno=os.dup(0)) as parent:
        loop.load(preload)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, exit codes are lost
        # A fork is not safe beside a thread, and some library may have started one.
        if len(os.listdir("/proc/self/task")) == 1:
            pipes = _serve(parent)
    if not pipes:
        os._exit(0)
    for standard, pipe in enumerate(pipes):
        os.dup2(pipe, standard)
        os.close(pipe)
    loop.main(preload)


def _serve(parent: socket.socket) -> list[int] | None:
    """Returns in each fork, with the pipes for its calls and its answers."""
    parent.send(b"!")
    while True:
        request, pipes, _, _ = socket.recv_fds(parent, 32, 2)
        match request.split(), len(pipes):
            case [b"fork"], 2:
                if not (answer := os.fork()):
                    return pipes
                os.setpgid(answer, answer)
                for pipe in pipes:
                    os.close(pipe)
            case [b"wait", pid], 0:  # only on request, so that the id stays taken while it is used
                answer = os.waitstatus_to_exitcode(os.waitpid(int(pid), 0)[1])
            case _:
                return None
        parent.send(b"%d" % answer)
