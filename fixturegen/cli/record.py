"""`fixturegen record`."""

from typing import Any

import click

from fixturegen.cli import options
from fixturegen.cli.options import connecting
from fixturegen.core.outcome import Report
from fixturegen.report.console import Console


@click.command(
    "record",
    epilog=options.examples(
        "fixturegen record http://127.0.0.1:8000/predict recorded --requests bodies.jsonl",
        "fixturegen record http://127.0.0.1:8080/v1/chat/completions recorded",
        "fixturegen record grpc://127.0.0.1:8001 recorded --only resnet",
    ),
)
@click.argument("url")
@click.argument("out", type=click.Path())
@click.option("--requests", type=options.FILE, help="POST each line, a JSON body, to URL.")
@click.option("--name", metavar="ID", help="Of that recording.  [default: URL's last segment]")
@click.option("--only", metavar="NAME", multiple=True, help="Only these models. Repeatable.")
@click.option(
    "--thorough/--no-thorough", default=None, help="Ask each model a suite.  [default: on]"
)
@click.option("--force", is_flag=True, help="Replace a recording of another route or reply shape.")
@options.config
@click.option("--wait", default=0.0, metavar="S", help="Wait for readiness.  [default: 0]")
@options.reporting
@connecting
def command(console: Console, **arguments: Any) -> Report:
    """Store what a running server answers, as fixtures in OUT.

    Without --requests, URL is the root of an Open Inference Protocol server, such as Triton, and
    inputs are made from its metadata. Each request is sent five times, to learn what changes.
    At OpenAI's chat or completions route, greedy texts are stored, for --requests or for samples.
    """
    from fixturegen.commands.record.run import Options, run

    return run(Options(**arguments), console)
