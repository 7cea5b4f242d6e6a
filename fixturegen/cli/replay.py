"""`fixturegen replay`."""

from typing import Any

import click

from fixturegen.cli import options
from fixturegen.cli.options import connecting
from fixturegen.commands.replay.settings import LAUNCH_WAIT, Settings
from fixturegen.core.outcome import Report
from fixturegen.core.structs import replace
from fixturegen.protocols import KNOWN
from fixturegen.report.console import Console

replaying = options.stacked(
    click.option(
        "--format",
        "formats",
        type=click.Choice(KNOWN),
        multiple=True,
        help="Only this protocol. Repeatable.  [default: what the server speaks]",
    ),
    options.config,
    options.only,
    click.option(
        "--wait",
        type=float,
        metavar="S",
        help=f"Wait for readiness.  [default: 0; {LAUNCH_WAIT:g} with --launch]",
    ),
    click.option(
        "--launch",
        metavar="CMD",
        help="Start each model's server. Fills in {model}, {name}, {http_port} and {grpc_port}.",
    ),
    click.option("--repeat", type=int, metavar="N", help="Send N times, and report latencies."),
    click.option(
        "--concurrency",
        type=int,
        metavar="N",
        help="Requests in flight. 1 skips the round under load.  [default: 4]",
    ),
)


@click.command(
    "replay",
    epilog=options.examples(
        "fixturegen replay build/fixtures http://127.0.0.1:8000 --wait 30",
        "fixturegen replay build/fixtures grpc://127.0.0.1:8001 --repeat 100",
        "fixturegen replay build/fixtures http://127.0.0.1 --launch 'server {model} {http_port}'",
    ),
)
@click.argument("out", type=click.Path())
@click.argument("url")
@replaying
@click.option("--strict", is_flag=True, hidden=True, expose_value=False)  # it always is
@options.reporting
@connecting
def command(console: Console, **arguments: Any) -> Report:
    """Send the fixtures in OUT to a server, and check its replies.

    URL starts with http://, https://, grpc:// or grpcs://.
    """
    from fixturegen.commands.replay.run import run
    from fixturegen.store.fixtures import outdated

    report = run(settings := Settings(**arguments), console)
    return replace(report, warnings=(*report.warnings, *outdated(settings.out, settings.only)))
