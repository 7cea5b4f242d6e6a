"""Starts and stops the server."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module, util

from fixturegen.commands.serve.api import Api, log
from fixturegen.commands.serve.live import Live
from fixturegen.commands.serve.models import ModelApi, ServedModels
from fixturegen.commands.serve.ort import OrtApi
from fixturegen.commands.serve.own_json import JsonApi
from fixturegen.commands.serve.services import ServiceApi
from fixturegen.commands.serve.v2 import V2Api
from fixturegen.core.errors import EnvironmentFault, Fault, UsageError, missing_extra
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.protocols import DEFAULT
from fixturegen.protocols.services.base import is_service
from fixturegen.protocols.stored import opened, stored_models

APIS: dict[str, type[ModelApi]] = {"ort": OrtApi, "v2": V2Api, "json": JsonApi}
"""Those of tensors, by protocol. Where two have one route, the later has it."""
_DEFAULT_PORTS = {"http": 8000, "grpc": 8001}
_THREADS = 4
_LIVE_THREADS = 256  # a request holds one while it waits for its model


@contextmanager
def serving(
    out: str,
    *,
    ports: Mapping[str, int | None],
    host: str,
    zoo: str | None,
    config: str | None,
    only: Iterable[str],
    max_request_mib: int,
    allow_library: bool,
    verbose: bool,
    warn: Callable[[str], None],
) -> Iterator[list[str]]:
    """Serve in the background, and give the URLs. `ports` is by transport."""
    chosen = {name: port for name, port in ports.items() if port is not None} or _DEFAULT_PORTS
    if "http" in chosen and not util.find_spec("aiohttp"):
        raise missing_extra("serve", "Serving HTTP")
    if config and not zoo:
        raise UsageError("needs-zoo", "--config only says how to run models", "Add --zoo ZOO")
    _set_up_logging(verbose)
    fixtures, warnings = opened(out, only)
    if not fixtures:
        problem = f"{out} holds no fixture" + (" that --only selects" if only else "")
        raise Fault("no-fixtures", problem, "Give the OUT of `fixturegen build`")
    limit = min(max_request_mib * 2**20, MESSAGE_BYTES)
    with ExitStack() as stack:
        graphs = [fixture for fixture in fixtures if not is_service(fixture)]
        models = stored_models(graphs, DEFAULT)
        for warning in warnings:
            warn(warning)
        live = Live(zoo, config, models, allow_library, warn) if zoo else None
        if live:
            stack.callback(live.close)
        backend = live.answer if live else None
        # Without a graph, it must not pass for a server of tensors.
        apis: list[Api] = [
            api(ServedModels(filter(api.serves, stored_models(graphs, name)), backend))
            for name, api in APIS.items()
            if graphs
        ]
        if services := stored_models(filter(is_service, fixtures), DEFAULT):
            apis.insert(0, ServiceApi(services))
        urls, threads = [], _LIVE_THREADS if live else _THREADS
        for transport, port in chosen.items():
            listening = import_module(f"fixturegen.commands.serve.over_{transport}").listening
            try:
                address = _address(host)
                bound = stack.enter_context(listening(apis, address, port, limit, threads))
            except (OSError, UnicodeError) as error:
                raise EnvironmentFault(
                    "cannot-listen",
                    f"cannot listen on {host}, port {port}: {error}",
                    f"Check --host, or choose another port; --{transport} 0 picks a free one",
                ) from error
            urls.append(f"{transport}://{address}:{bound}")
        yield urls


def _address(host: str) -> str:
    """One address, so that both transports listen on the same, and the printed URLs are exact."""
    found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return f"[{address[0]}]" if family == socket.AF_INET6 else str(address[0])


def _set_up_logging(verbose: bool) -> None:
    log.propagate = False
    log.setLevel(logging.INFO)
    log.handlers = [logging.StreamHandler() if verbose else logging.NullHandler()]
    if not verbose:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
