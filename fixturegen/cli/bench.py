"""`fixturegen bench`."""

from typing import Any

import click

from fixturegen.cli import options
from fixturegen.core.outcome import Report
from fixturegen.model.engine import ENGINES
from fixturegen.report.console import Console

_RUNS = click.IntRange(1, 1_000_000)


@click.command(epilog=options.examples("fixturegen bench zoo/resnet --batch 1 --batch 8"))
@click.argument("model", type=click.Path(exists=True))
@click.option(
    "--engine",
    "engines",
    type=click.Choice(ENGINES),
    multiple=True,
    default=ENGINES[:1],
    show_default=True,
    help="Repeatable.",
)
@click.option(
    "--batch",
    "batches",
    metavar="N",
    type=click.IntRange(1),
    multiple=True,
    help="Batch size, instead of that of the model's first case. Repeatable.",
)
@click.option(
    "--warmup", metavar="N", type=_RUNS, default=5, show_default=True, help="Untimed runs."
)
@click.option("--runs", metavar="N", type=_RUNS, default=100, show_default=True, help="Timed runs.")
@options.timeout("Seconds for loading the model, and for each run.")
@options.config
@options.allow_library
@options.reporting
def command(model: str, console: Console, **settings: Any) -> Report:
    """Time MODEL, a model's folder or file, on its own inputs."""
    from fixturegen.convert.bench import bench, table

    report = bench(model, console=console, **settings)
    console.close()
    for line in table(report) if console.verbosity >= 0 else ():
        click.echo(line)
    return report
