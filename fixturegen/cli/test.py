"""`fixturegen test`."""

from typing import Any

import click

from fixturegen.cli import options
from fixturegen.cli.build import build_settings, building
from fixturegen.cli.replay import replaying
from fixturegen.commands.replay.settings import Settings
from fixturegen.core.outcome import Report
from fixturegen.report.console import Console


@click.command(
    "test",
    epilog=options.examples(
        "fixturegen test ./all-MiniLM-L6-v2 http://127.0.0.1:8080",
        "fixturegen test hf://microsoft/resnet-50 http://127.0.0.1:8000/predict --html report.html",
        "fixturegen test model.onnx grpc://127.0.0.1:8001 --out fixtures",
    ),
)
@click.argument("model")
@click.argument("url")
@click.option("--out", type=click.Path(), help="Keep the fixtures here.  [default: your cache]")
@replaying
@building
@options.reporting
@options.connecting
def command(model: str, out: str | None, console: Console, **arguments: Any) -> Report:
    """Build MODEL's fixtures, and replay them against the server at URL.

    MODEL is an ONNX file, a zoo, a Hugging Face folder, or hf://ORG/NAME[@REV], which alone
    downloads. URL is the server's root or, for an API of your own, its route.
    """
    from fixturegen.commands.test.run import run

    chosen, table = build_settings(arguments, console)
    return run(model, Settings(out or "", **arguments), chosen, table, console)
