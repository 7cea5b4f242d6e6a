"""Starts a server for one model, without a shell, and stops it and its children."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO

from fixturegen.checks.client import Client, served_as
from fixturegen.checks.readiness import wait_until_ready
from fixturegen.checks.server import Server
from fixturegen.commands.originals import copied_model
from fixturegen.commands.replay.selection import Selection
from fixturegen.commands.replay.settings import LAUNCH_WAIT
from fixturegen.core.errors import EnvironmentFault, UsageError, suggestion
from fixturegen.core.structs import replace
from fixturegen.store.fixtures import Fixture, Unit, manifest_of, require_hash
from fixturegen.transport.address import Address
from fixturegen.transport.base import invalid

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_KNOWN = ("model", "name", "http_port", "grpc_port")
_GRACE_SECONDS = 5
_LOG_BYTES, _LOG_LINES = 2**16, 10


def launch_words(selection: Selection) -> list[str]:
    words = selection.settings.launch_words
    used = _PLACEHOLDER.findall(" ".join(words))
    for name in used:
        if name not in _KNOWN:
            raise invalid(f"--launch has the unknown {{{name}}}", suggestion(name, _KNOWN))
    port = _port_name(selection.address)
    if not words or not (selection.address.given_port or port in used):
        problem = "--launch does not tell a server where to listen"
        raise invalid(problem, f"Put {{{port}}} in the command, or the server's port in the URL")
    return words


@contextmanager
def launched(selection: Selection, words: Sequence[str], units: Sequence[Unit]) -> Iterator[Server]:
    """A ready server for these units of one model."""
    ports = dict(zip(("http_port", "grpc_port"), _free_ports(), strict=True))
    port = ports[_port_name(selection.address)] = (
        selection.address.given_port or ports[_port_name(selection.address)]
    )
    address = replace(selection.address, given_port=port)
    values = {name: str(number) for name, number in ports.items()}
    values["name"] = served_as(selection.config, units[0].fixtures[0]).name
    if any("{model}" in word for word in words):
        values["model"] = _model_file(units[0].fixtures[0])
    if selection.address.given_port:
        _require_vacant(address)
    arguments = [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in words]
    with ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("a+b"))
        try:
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        except OSError as error:
            problem = f"--launch cannot run {arguments[0]}: {error.strerror}"
            remedy = "Check the program's path. No shell is used"
            raise EnvironmentFault("launch-failed", problem, remedy) from error
        stack.enter_context(_ending_with_us(process))
        server = Server(Client(address, selection.config), selection.traffic, units)
        stack.enter_context(closing(server.client.transport))

        def watch() -> None:
            if process.poll() is not None:
                problem = f"the server ended with status {process.returncode} before it was ready"
                raise EnvironmentFault("launch-failed", problem, "Run the command by hand")

        try:
            seconds = selection.settings.wait
            wait_until_ready(server, LAUNCH_WAIT if seconds is None else seconds, watch)
            yield server
        except EnvironmentFault as fault:
            problem = fault.problem + _last_words(log, address)
            raise EnvironmentFault(fault.code, problem, fault.remedy) from fault


def _port_name(address: Address) -> str:
    return "grpc_port" if address.is_grpc else "http_port"


def _free_ports() -> tuple[int, int]:
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        return first.getsockname()[1], second.getsockname()[1]


def _require_vacant(address: Address) -> None:
    try:
        socket.create_connection((address.host, address.port), 1).close()
    except OSError:
        return
    problem = f"{address} is in use, so the replies would not be the launched server's"
    raise EnvironmentFault("port-in-use", problem, "Stop that server, or leave the port out")


def _model_file(fixture: Fixture) -> str:
    folder, manifest = fixture.path.parent, manifest_of(fixture)
    if not (model := copied_model(manifest)):
        problem = f"--launch uses {{model}}, but {folder} holds no model"
        raise UsageError("no-model-copy", problem, "Build again with --copy-model")
    for name, digest in manifest.copies.items():
        require_hash(folder / name, digest)
    return os.path.abspath(folder / model)


def _last_words(log: IO[bytes], address: Address) -> str:
    log.seek(max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
    lines = log.read(_LOG_BYTES).decode(errors="replace").splitlines()[-_LOG_LINES:]
    return "".join(f"\n| {address.quoted(line)}" for line in lines)


@contextmanager
def _ending_with_us(process: subprocess.Popen[bytes]) -> Iterator[None]:
    def tell(forcibly: bool) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                process.kill()
            else:  # the group that it leads, so that a wrapper script's children go too
                os.killpg(process.pid, signal.SIGKILL if forcibly else signal.SIGTERM)

    with ExitStack() as stack:
        stack.callback(process.wait)
        stack.callback(tell, forcibly=True)
        if sys.platform != "win32":
            # However this process ends, even by SIGKILL, that closes the guard's stdin.
            command = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{process.pid}"]
            guard = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(guard)
        try:
            yield
        finally:
            tell(forcibly=False)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
