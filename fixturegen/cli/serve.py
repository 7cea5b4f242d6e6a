"""fixturegen serve"""

import time
from typing import Any

import click

from fixturegen.cli import options
from fixturegen.report.console import printable

_PORT = click.IntRange(0, 65535)


@click.command(
    "serve",
    short_help="Answer requests from the fixtures, or by running the models.",
    epilog=options.examples(
        "fixturegen serve build/fixtures",
        "fixturegen serve build/fixtures --zoo sample_zoo --http 0 --grpc 0",
    ),
)
@click.argument("out", type=click.Path())
@click.option("--zoo", type=click.Path(exists=True), help="Run this zoo's models in ONNX Runtime.")
@click.option("--http", type=_PORT, metavar="PORT", help="Port for HTTP; 0 picks a free one.")
@click.option("--grpc", type=_PORT, metavar="PORT", help="Port for gRPC; 0 picks a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option(
    "--max-request-mib",
    type=click.IntRange(1, 2048),
    metavar="N",
    default=64,
    show_default=True,
    help="Refuse larger requests.",
)
@options.only
@options.config
@options.allow_library
@options.verbose
def command(out: str, http: int | None, grpc: int | None, **settings: Any) -> None:
    """Serve the fixtures in OUT in every protocol, until interrupted.

    Without --http and --grpc, it serves HTTP on port 8000 and gRPC on 8001. It prints each URL on a
    line of its own once it is ready.
    """
    from fixturegen.commands.serve.run import serving

    def warn(text: str) -> None:
        click.echo(printable(f"warning: {text}"), err=True)

    with serving(out, ports={"http": http, "grpc": grpc}, warn=warn, **settings) as urls:
        click.echo("\n".join(urls))
        click.echo("Serving. Press Ctrl-C to stop", err=True)
        while True:
            time.sleep(1)  # a signal that reaches another thread is handled only on waking
