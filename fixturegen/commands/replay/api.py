"""The public `replay`."""

import os
from collections.abc import Iterable, Mapping

from fixturegen.commands.replay.run import run
from fixturegen.commands.replay.settings import Settings
from fixturegen.core.outcome import Report
from fixturegen.report.console import Console
from fixturegen.transport.base import TIMEOUT, Connection


def replay(
    out: str | os.PathLike[str],
    url: str,
    *,
    formats: Iterable[str] = (),
    only: Iterable[str] = (),
    config: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    cert_file: str | os.PathLike[str] | None = None,
    key_file: str | os.PathLike[str] | None = None,
    authority: str | None = None,
    wait: float | None = None,
    timeout: float = TIMEOUT,
    launch: str | None = None,
    repeat: int | None = None,
    concurrency: int | None = None,
    strict: bool = True,
) -> Report:
    """Send the fixtures in `out` to a server, as `fixturegen replay` does, but print nothing.

    Wrong arguments, or a tree that cannot be opened, raise FixturegenError. Whatever the server
    does, being unreachable too, is in the report: check its `ok`. A replay is always `strict`.
    """
    settings = Settings(
        os.fspath(out),
        Connection(
            url,
            dict(headers or {}),
            _path(ca_file),
            timeout,
            authority,
            _path(cert_file),
            _path(key_file),
        ),
        formats=(formats,) if isinstance(formats, str) else tuple(formats),
        only=(only,) if isinstance(only, str) else tuple(only),
        config=_path(config),
        wait=wait,
        launch=launch,
        repeat=repeat,
        concurrency=concurrency,
    )
    return run(settings, Console(verbosity=-1))


def _path(file: str | os.PathLike[str] | None) -> str | None:
    return None if file is None else os.fspath(file)
