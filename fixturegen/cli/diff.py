"""`fixturegen diff`."""

import math

import click

from fixturegen.cli import options
from fixturegen.core.outcome import Report
from fixturegen.report.console import Console

_PLACE = click.Path(exists=True, allow_dash=True)


def _bound(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    # click.FloatRange lets NaN through, under which everything would pass.
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter("it must be a finite number, 0 or more")
    return value


@click.command(
    "diff", epilog=options.examples("fixturegen diff old/fixtures build/fixtures --html diff.html")
)
@click.argument("a", type=_PLACE)
@click.argument("b", type=_PLACE)
@click.option("--rtol", type=float, callback=_bound, help="Relative tolerance for all floats.")
@click.option("--atol", type=float, callback=_bound, help="Absolute tolerance for all floats.")
@options.only
@options.reporting
def command(
    console: Console, a: str, b: str, rtol: float | None, atol: float | None, only: tuple[str, ...]
) -> Report:
    """Show how two trees, cases or files differ.

    Exits with 1 if they do. A holds the expected values and, in a tree, the tolerances.
    """
    from fixturegen.explain.difference import diff

    return diff(a, b, only=only, rtol=rtol, atol=atol)
