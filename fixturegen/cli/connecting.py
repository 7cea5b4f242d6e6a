"""The flags of the verbs that talk to a server."""

import functools
from collections.abc import Callable
from typing import Any

import click

from fixturegen.cli.options import FILE
from fixturegen.clients.connection import FLAGS, TIMEOUT, Connection
from fixturegen.core.outcome import Report


def connecting(verb: Callable[..., Report]) -> Callable[..., Report]:
    """Turn `url` and these flags into the verb's `connection`. It goes below `reporting`."""

    @click.option("--header", multiple=True, metavar="K:V", help="Send this too. Repeatable.")
    @click.option("--ca-file", type=FILE, help="Trust these PEM certificates for TLS.")
    @click.option("--cert-file", type=FILE, help="Show this PEM client certificate for TLS.")
    @click.option("--key-file", type=FILE, help="Its key, unless --cert-file holds that too.")
    @click.option(
        "--authority", metavar="HOST", help="Ask for this host name, but connect to the URL's."
    )
    @click.option(
        "--timeout", default=TIMEOUT, metavar="S", show_default=True, help="Limit for each reply."
    )
    @functools.wraps(verb)
    def run(url: str, header: tuple[str, ...], **arguments: Any) -> Report:
        from fixturegen.clients.address import parse_headers

        given = {name: arguments.pop(name) for name in FLAGS}
        return verb(connection=Connection(url, parse_headers(header), **given), **arguments)

    return run
