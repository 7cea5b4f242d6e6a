"""The flags of the verbs that talk to a server."""

import functools
from collections.abc import Callable
from typing import Any

import click

from fixturegen.cli.options import FILE
from fixturegen.clients.connection import TIMEOUT, Connection
from fixturegen.core.outcome import Report


def connecting(verb: Callable[..., Report]) -> Callable[..., Report]:
    """Turn `url` and these flags into the verb's `connection`. It goes below `reporting`."""

    @click.option("--header", multiple=True, metavar="K:V", help="Send this too. Repeatable.")
    @click.option("--ca-file", type=FILE, help="Trust these PEM certificates for TLS.")
    @click.option(
        "--timeout", default=TIMEOUT, metavar="S", show_default=True, help="Limit for each reply."
    )
    @functools.wraps(verb)
    def run(url: str, header: tuple[str, ...], **arguments: Any) -> Report:
        from fixturegen.clients.address import parse_headers

        given = {name: arguments.pop(name) for name in ("ca_file", "timeout")}
        return verb(connection=Connection(url, parse_headers(header), **given), **arguments)

    return run
