"""`fixturegen variant`."""

import re
from typing import Any

import click

from fixturegen.cli import options
from fixturegen.convert.variants.changes import CastBefore, Changes
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.outcome import Report
from fixturegen.core.tensor import BY_NAME
from fixturegen.report.console import Console


def _cast(text: str) -> CastBefore:
    if not (parts := re.fullmatch(r"(.+):([0-9]{1,9}):(\w+)", text, re.DOTALL)):
        raise ValueError(f"{text!r} is not NODE:INPUT:TYPE, such as embed:1:int32")
    if parts[3] not in BY_NAME:
        raise ValueError(f"{parts[3]!r} is no element type. {suggestion(parts[3], BY_NAME)}")
    return CastBefore(parts[1], int(parts[2]), parts[3])


def _dim(text: str) -> tuple[str, int]:
    if not (parts := re.fullmatch(r"(.+)=([0-9]{1,18})", text, re.DOTALL)):
        raise ValueError(f"{text!r} is not NAME=SIZE, such as batch=4")
    return parts[1], int(parts[2])


def _bound(text: str) -> float:
    if not (bound := float(text)) >= 0:
        raise ValueError(f"{text!r} is not a number of 0 or more")
    return bound


@click.command(
    epilog=options.examples(
        "fixturegen variant zoo/bert zoo/bert_fp16 --fp16",
        "fixturegen variant zoo/bert zoo/bert_edge --int32 --dim batch=1 --dim sequence=128",
    )
)
@click.argument("model", type=click.Path(exists=True))
@click.argument("dest", type=click.Path())
@click.option("--fp16", is_flag=True, help="Turn float32 into float16.")
@click.option("--int32", is_flag=True, help="Turn int64 into int32 wherever operators allow it.")
@click.option("--keep-io", is_flag=True, help="With those two, keep input and output types.")
@click.option("--int8", is_flag=True, help="Quantise weights, and activations at run time.")
@click.option(
    "--cast",
    "casts",
    metavar="NODE:INPUT:TYPE",
    type=_cast,
    multiple=True,
    help="Put a Cast before that input, counted from 0, of that node. Repeatable.",
)
@click.option("--clip-bounds", is_flag=True, help="Give every Clip both of its bounds.")
@click.option("--no-zipmap", is_flag=True, help="Give a classifier's scores as a tensor.")
@click.option("--static", is_flag=True, help="Fix all shapes to those of the first case.")
@click.option(
    "--dim",
    "dims",
    metavar="NAME=SIZE",
    type=_dim,
    multiple=True,
    help="Fix a symbolic dimension to this size. Implies --static. Repeatable.",
)
@click.option("--opset", metavar="N", type=click.IntRange(7, 999), help="Convert to this opset.")
@click.option(
    "--max-drift",
    metavar="X",
    type=_bound,
    help="Allowed difference from the source, as a share of an output's largest magnitude;"
    " inf waives the check.  [default: 0.25 for int8, 0.02 for float16, else 1e-05]",
)
@options.timeout("Seconds for the whole conversion.")
@options.config
@options.allow_library
@options.reporting
def command(
    model: str,
    dest: str,
    static: bool,
    dims: tuple[tuple[str, int], ...],
    max_drift: float | None,
    timeout: float,
    config: str | None,
    allow_library: bool,
    console: Console,
    **flags: Any,
) -> Report:
    """Write a changed copy of MODEL, a model's folder or file, with test data, to DEST."""
    sizes = dict(dims)
    for name, size in dims:
        if size != sizes[name]:
            problem = f'--dim gives "{name}" the sizes {size} and {sizes[name]}'
            raise UsageError("invalid-variant", problem, "Make one variant for each size")
    changes = Changes(static=static or bool(dims), dims=sizes, **flags)
    from fixturegen.convert.variants.run import make_variant

    return make_variant(
        model,
        dest,
        changes,
        max_drift=max_drift,
        config=config,
        allow_library=allow_library,
        timeout=timeout,
    )
