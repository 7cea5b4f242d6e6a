"""`fixturegen inspect`."""

import click

from fixturegen.cli import options
from fixturegen.report.console import printable

_ADDRESS = "Where a case's {} commands go: a local port, HOST:PORT or a URL."


@click.command(
    "inspect",
    epilog=options.examples(
        "fixturegen inspect sample_zoo/opset17/digits_cnn/model.onnx",
        "fixturegen inspect build/fixtures/opset17/digits_cnn/test_data_set_0",
    ),
)
@click.argument("path", type=click.Path(exists=True, allow_dash=True))
@click.option(
    "--http", metavar="ADDRESS", default="8000", show_default=True, help=_ADDRESS.format("curl")
)
@click.option(
    "--grpc", metavar="ADDRESS", default="8001", show_default=True, help=_ADDRESS.format("grpcurl")
)
@click.option("--textconv", is_flag=True, help="List a file's values, one a line, for git diff.")
@click.option(
    "--proto-json", is_flag=True, help="Print a .pb message as the JSON that grpcurl takes."
)
@options.verbose
def command(
    path: str, http: str, grpc: str, textconv: bool, proto_json: bool, verbose: bool
) -> None:
    """Show what a model, tensor, request, response, case or tree holds.

    A PATH of - reads standard input.
    """
    from fixturegen.commands.inspect import run as inspection
    from fixturegen.commands.inspect.curl import Addresses

    if textconv and proto_json:
        raise click.UsageError("--textconv and --proto-json exclude each other")
    if proto_json:
        click.echo(inspection.as_proto_json(path))
    elif textconv:
        click.echo("\n".join(map(printable, inspection.textconv(path))))
    else:
        for line in inspection.inspect(path, Addresses(http, grpc)):
            click.echo(printable(line))
