"""`fixturegen export`."""

from typing import Any

import click

from fixturegen.cli import options
from fixturegen.core.outcome import Report
from fixturegen.report.console import Console

_TRITON = "fixturegen export triton build/fixtures build/triton"
_PERF_ANALYZER = "fixturegen export perf-analyzer build/fixtures build/perf"
_PROTOS = "fixturegen export protos build/protos"

_out = click.argument("out", type=click.Path())
_dest = click.argument("dest", type=click.Path(file_okay=False))


@click.group("export", epilog=options.examples(_TRITON, _PERF_ANALYZER, _PROTOS))
def command() -> None:
    """Write files for Triton, perf_analyzer and gRPC tools."""


@command.command("triton", epilog=options.examples(_TRITON))
@_out
@_dest
@click.option(
    "--zoo", type=click.Path(), help="The models.  [default: OUT's copies, or else its zoo]"
)
@options.timeout("Seconds to load each model.")
@options.config
@options.only
@options.reporting
def _triton(console: Console, **arguments: Any) -> Report:
    """Write a Triton model repository, with the fixtures in OUT as warm-up."""
    from fixturegen.commands.export.triton import export_triton

    return export_triton(**arguments)


@command.command("perf-analyzer", epilog=options.examples(_PERF_ANALYZER))
@_out
@_dest
@click.option("--zoo", type=click.Path(), help="Fail where the fixtures are not of these models.")
@click.option("--validation-data", is_flag=True, help="Add outputs, to be compared bit for bit.")
@options.config
@options.only
@options.reporting
def _perf_analyzer(console: Console, **arguments: Any) -> Report:
    """Write the fixtures in OUT as --input-data files, one for each model."""
    from fixturegen.commands.export.perf_analyzer import export_perf_analyzer

    return export_perf_analyzer(**arguments)


@command.command("protos", epilog=options.examples(_PROTOS))
@_dest
@options.reporting
def _protos(console: Console, dest: str) -> Report:
    """Write both protocols' .proto sources and their descriptor set."""
    from fixturegen.commands.export.run import export_protos

    return export_protos(dest)
