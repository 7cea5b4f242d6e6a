"""Runs `fixturegen serve` for a test."""

import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.cli import COMMAND


@dataclass
class Server:
    http: str
    grpc: str
    process: subprocess.Popen
    stderr: str = ""
    """Filled in once the server has stopped."""


@contextmanager
def serving(out, *flags):
    """Serve on free loopback ports. The server must live to the end, and then stop cleanly."""
    command = [*COMMAND, "serve", *map(str, (out, "--http", 0, "--grpc", 0, *flags))]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            server = Server(*(process.stdout.readline().strip() for _ in range(2)), process)
            if server.grpc:
                yield server
                process.terminate()
            code = process.wait(60)
        finally:
            process.kill()
        log.seek(0)
        server.stderr = log.read()
    assert code == 130 and "Traceback" not in server.stderr, f"exit {code}\n{server.stderr}"
