"""`fixturegen init`."""

import os
import shlex

import click

from fixturegen.cli import options
from fixturegen.core.wording import counted
from fixturegen.report.console import printable


@click.command("init", epilog=options.examples("fixturegen init models"))
@click.argument("zoo", type=click.Path())
@options.verbose
def command(zoo: str, verbose: bool) -> None:
    """Write a fixturegen.toml that fits the models in ZOO.

    It goes into ZOO, where `build` finds it. Nothing is overwritten.
    """
    from fixturegen.commands.init.run import write_starter

    path, found = write_starter(zoo)
    click.echo(printable(f"Wrote {path} for {counted(len(found.models), 'model')}."))
    for name, fault in found.faults:
        click.echo(printable(f"warning: {name}: {fault.problem}"), err=True)
    source, out = (shlex.quote(f"./{p}" if p[:1] == "-" else p) for p in (zoo, _out_for(zoo)))
    click.echo("Next, build the fixtures, and replay them against your server:")
    click.echo(printable(f"  fixturegen build {source} {out}"))
    click.echo(printable(f"  fixturegen replay {out} http://127.0.0.1:8000"))


def _out_for(zoo: str) -> str:
    """A new folder, outside the zoo."""
    from fixturegen.config.load import lies_inside

    out = "fixtures"
    if lies_inside(".", zoo):
        out = os.path.relpath(os.path.realpath(zoo) + "-fixtures")
    while os.path.lexists(out):
        out += "-onnx"
    return out
