"""`fixturegen init`."""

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
    from fixturegen.commands.init.run import out_for, write_starter

    path, found = write_starter(zoo)
    click.echo(printable(f"Wrote {path} for {counted(len(found.models), 'model')}."))
    for name, fault in found.faults:
        click.echo(printable(f"warning: {name}: {fault.problem}"), err=True)
    source, out = (shlex.quote(f"./{p}" if p[:1] == "-" else p) for p in (zoo, out_for(zoo)))
    click.echo("Next, build the fixtures, and replay them against your server:")
    click.echo(printable(f"  fixturegen build {source} {out}"))
    click.echo(printable(f"  fixturegen replay {out} http://127.0.0.1:8000"))
