"""`fixturegen diff`."""

import math
from typing import Any

import click

from fixturegen.cli import options
from fixturegen.core.outcome import Report
from fixturegen.report.console import Console


def _place(context: click.Context, argument: click.Parameter, value: str) -> str:
    if not value.startswith("git:"):
        click.Path(exists=True, allow_dash=True).convert(value, argument, context)
    return value


def _bound(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    # click.FloatRange lets NaN through, under which everything would pass.
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter("it must be a finite number, 0 or more")
    return value


@click.command(
    "diff",
    epilog=options.examples(
        "fixturegen diff git:HEAD fixtures --markdown diff.md",
        "fixturegen diff old/fixtures build/fixtures --html diff.html",
    ),
)
@click.argument("a", callback=_place)
@click.argument("b", callback=_place)
@click.option("--rtol", type=float, callback=_bound, help="Relative tolerance for all floats.")
@click.option("--atol", type=float, callback=_bound, help="Absolute tolerance for all floats.")
@click.option("--config", type=options.FILE, help="Apply this file's rules to A's tolerances.")
@options.only
@options.reporting
def command(console: Console, a: str, b: str, **terms: Any) -> Report:
    """Show how two trees, cases or files differ.

    Exits with 1 if they do. A holds the expected values and, in a tree, the tolerances.
    git:REF:PATH reads a side from Git, and git:REF alone has the other side's path.
    """
    from fixturegen.commands.diff.run import diff

    return diff(a, b, **terms)
