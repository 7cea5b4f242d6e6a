"""`fixturegen build`."""

import re
from collections.abc import Callable
from typing import Any

import click

from fixturegen.cli import options
from fixturegen.commands.build.options import DEFAULT_TIMEOUT, Options
from fixturegen.config.rules import BuildTable
from fixturegen.core.outcome import Report
from fixturegen.core.structs import replace
from fixturegen.model.engine import SECOND_ENGINES
from fixturegen.protocols import DEFAULT, NAMES
from fixturegen.report.console import Console


def _shard(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if found := re.fullmatch("([0-9]{1,9})/([0-9]{1,9})", text):
        return int(found[1]), int(found[2])
    raise click.BadParameter("write it as I/N, such as 1/3")


def _switch(name: str, text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A flag that overrides its key in [build], either way."""
    return click.option(f"--{name}/--no-{name}", default=None, help=text)


building = options.stacked(
    click.option("--no-verify", is_flag=True, help="Do not run models to check recorded outputs."),
    click.option("--force", is_flag=True, help="Rebuild what is up to date too."),
    _switch("thorough", "A suite for each model: batches, lengths, padding, values. Default: on."),
    _switch("copy-model", "Copy each model, its weights and side files."),
    _switch("negative", "Add requests that a server must refuse."),
    _switch("scalars-as-1d", "In v2, send scalars as [1], as Triton needs."),
    options.allow_library,
    click.option("-j", "--jobs", type=int, metavar="N", help="Workers. Default: the usable CPUs."),
    click.option("--max-memory", type=int, metavar="MIB", help="Memory per worker (Linux)."),
)


def build_settings(arguments: dict[str, Any], console: Console) -> tuple[Options, BuildTable]:
    """Takes the flags of `building` out of a verb's arguments."""
    keys = {key: arguments.pop(key) for key in BuildTable.__struct_fields__ if key != "formats"}
    own = {key: arguments.pop(key) for key in ("force", "allow_library", "jobs", "max_memory")}
    own |= {"verbose": console.verbosity > 0, "progress": console.verbosity >= 0}
    return Options(verify=not arguments.pop("no_verify"), **own), BuildTable(**keys)


@click.command(
    epilog=options.examples(
        "fixturegen build sample_zoo build/fixtures",
        "fixturegen build sample_zoo build/fixtures --format v2 --only 'opset17/**'",
    )
)
@click.argument("zoo", type=click.Path())
@click.argument("out", type=click.Path())
@click.option(
    "--format",
    "formats",
    type=click.Choice(NAMES),
    multiple=True,
    help=f"Protocol to store. Repeatable. Default: {DEFAULT}, which tests v2 servers too.",
)
@options.config
@options.only
@building
@click.option("--strict", is_flag=True, help="Fail on warnings and unsupported models.")
@click.option("--check", is_flag=True, help="Write nothing; fail if OUT is not up to date.")
@click.option(
    "--cross-check",
    type=click.Choice(SECOND_ENGINES),
    multiple=True,
    help="Run each case on this engine too. Repeatable.",
)
@click.option(
    "--timeout", default=DEFAULT_TIMEOUT, metavar="S", help="Seconds per model. Default: 600."
)
@click.option("--shard", metavar="I/N", callback=_shard, help="Build part I of N, from 1.")
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
@options.reporting
def command(zoo: str, out: str, config: str | None, console: Console, **flags: Any) -> Report:
    """Write a verified request and response for each model and data set in ZOO.

    OUT remembers --format, --config and the switches, for a later build or --check.
    """
    from fixturegen.commands.build.api import run_build

    chosen, table = build_settings(flags, console)
    table = replace(table, formats=list(flags.pop("formats")) or None)
    return run_build(zoo, out, config, replace(chosen, **flags), table, console)
