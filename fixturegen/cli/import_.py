"""`fixturegen import`"""

import click

from fixturegen.cli import options
from fixturegen.convert.importing import request
from fixturegen.core.outcome import Report
from fixturegen.report.console import Console


@click.command(
    "import",
    epilog=options.examples(
        "fixturegen import resnet.pt2 zoo/resnet --python torch-env/bin/python",
        "fixturegen import net-symbol.json zoo/net --uv --shape 1,3,224,224 --dynamic 0",
    ),
)
@click.argument("source")
@click.argument("dest")
@click.option("--python", metavar="EXE", help="The interpreter that has the framework.")
@click.option("--uv", is_flag=True, help="Let uv install the framework, at the tested version.")
@click.option(
    "--shape", "shapes", metavar="[NAME=]1,3,8,8", multiple=True, help="An input's shape."
)
@click.option(
    "--type", "types", metavar="[NAME=]TYPE", multiple=True, help="An input's type, if not float32."
)
@click.option(
    "--dynamic",
    metavar="[NAME=]AXIS[:LABEL]",
    multiple=True,
    help="An axis of free size; without NAME, in every input.",
)
@click.option(
    "--input", "files", metavar="[NAME=]FILE", multiple=True, help="A photo, .npy or .pb to run."
)
@click.option("--preset", type=click.Choice(["imagenet", "caffe"]), help="How to prepare photos.")
@click.option("--opset", metavar="N", type=click.IntRange(7, 999), help="The opset to write.")
@click.option("--config", type=options.FILE, help="A rules file, for its [[tolerance]] rules.")
@options.reporting
def command(
    source: str,
    dest: str,
    python: str | None,
    uv: bool,
    shapes: tuple[str, ...],
    types: tuple[str, ...],
    dynamic: tuple[str, ...],
    files: tuple[str, ...],
    preset: request.Preset | None,
    opset: int | None,
    config: str | None,
    console: Console,
) -> Report:
    """Turn a PyTorch, MXNet, Paddle or Caffe2 model into a zoo folder.

    SOURCE is a .pt2 or TorchScript file, module:callable, an MXNet -symbol.json, a Paddle .json
    or .pdmodel, a Caffe2 predict_net.pb, or a folder with one of them. DEST is written only if
    ONNX Runtime reproduces the framework's own outputs. Flags that take a NAME repeat.
    """
    wanted = request.ImportOptions(
        shapes=tuple(map(request.parse_shape, shapes)),
        types=tuple(map(request.parse_type, types)),
        files=tuple(map(request.parse_file, files)),
        dynamic=tuple(map(request.parse_dynamic, dynamic)),
        preset=preset,
        opset=opset,
    )
    from fixturegen.convert.importing.run import import_model

    return import_model(source, dest, wanted, python=python, uv=uv, config=config, console=console)
