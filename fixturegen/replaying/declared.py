"""Sets what a server declares of a model beside the request that it refused."""

from collections.abc import Iterator, Sequence

from fixturegen.core.case import Exchange
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Port
from fixturegen.core.tensor import Tensors
from fixturegen.formats import format_named
from fixturegen.replaying.server import Server
from fixturegen.store.fixtures import Fixture

_SHOWN = 12


def beside_ours(server: Server, fixture: Fixture, sent: Exchange) -> str:
    """Lines to follow the refusal, each after a line break. None if the server tells nothing."""
    declared = server.metadata(fixture, sent)
    if not declared or not declared.inputs:
        return ""
    try:
        ours = format_named(sent.format).stored_case(fixture)
    except (Fault, ValueError):
        return ""
    rows = [
        *_rows("input", ours.inputs, declared.inputs),
        *_rows("output", ours.outputs, [p for p in declared.outputs if p.name in ours.outputs]),
    ]
    rows.sort(key=lambda row: row[0])
    lines = [f"{' ' if fits else '!'} {server.address.quoted(text)}" for fits, text in rows]
    more = [f"  ... and {len(rows) - _SHOWN:,} more"] if len(rows) > _SHOWN else []
    title = "Its metadata fits the request:" if rows[0][0] else "Its metadata differs at each `!`:"
    return "\n".join(["", title, *lines[:_SHOWN], *more])


def _rows(role: str, ours: Tensors, declared: Sequence[Port]) -> Iterator[tuple[bool, str]]:
    theirs = {port.name: port for port in declared}
    for name in {**ours, **theirs}:
        tensor, port = ours.get(name), theirs.get(name)
        text = f'{role} "{name}": the server has {port or "none"}, we have {tensor or "none"}'
        if tensor and port and (tensor.shape, port.shape) == ((), (1,)):
            text += " (build with --scalars-as-1d)"
        yield bool(tensor and port and port.takes(tensor)), text
