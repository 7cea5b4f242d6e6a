"""Answers from the fixtures."""

import math
from collections.abc import Sequence

from fixturegen.commands.serve.refusal import Refusal
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import EXACT
from fixturegen.protocols.base import Request
from fixturegen.protocols.stored import StoredModel, digest
from fixturegen.tensors.compare import compare


def answer(
    model: StoredModel, request: Request, earlier: bytes | None = None
) -> tuple[Tensors, bytes]:
    """What it keeps of a sequence is one digest."""
    key = digest(request.inputs, earlier or b"", bool(request.sequence and request.sequence.end))
    fixture = model.by_inputs.get(key)
    if fixture is None and request.sequence:
        problem = (
            f"no sequence of {model.id} has these inputs, and this sequence_end, at this place"
        )
        raise Refusal(400, "no-fixture", problem, "Send a stored one in order, or serve with --zoo")
    if fixture is None:
        raise unknown([model], request)
    outputs = model.case(fixture).answer
    if absent := [name for name in request.outputs if name not in outputs]:
        problem = f'{fixture.id} holds no output "{absent[0]}"'
        raise Refusal(400, "no-fixture", problem, "Serve with --zoo to compute it")
    return {name: outputs[name] for name in model.wanted(request.outputs) if name in outputs}, key


def unknown(models: Sequence[StoredModel], request: Request) -> Refusal:
    """Names the fixture in which the fewest tensors, and then the fewest values, differ."""
    (_, _, difference), nearest = min(
        (_distance(model.case(fixture).sample, request.inputs), fixture.id)
        for model in models
        for fixture in model.fixtures
    )
    problem = f"no fixture has these inputs. The nearest is {nearest}: {difference}"
    return Refusal(400, "no-fixture", problem, "Send its inputs, or serve with --zoo")


def _distance(stored: Tensors, sent: Tensors) -> tuple[int, float, str]:
    """How many tensors differ in more than values, the share of values that do, and in words."""
    unlike = [f'only one of them has "{name}"' for name in sorted(stored.keys() ^ sent.keys())]
    values, shares = [], []
    for name in sorted(stored.keys() & sent.keys()):
        found = compare(name, stored[name], sent[name], EXACT)
        if found and found.samples:
            worst = found.samples[0]
            # Where as many values differ, as with noise on all of them, the smaller error decides.
            shares.append((found.count + math.atan(found.largest) / 2) / found.size)
            values.append(
                f'{found.count:,} of {found.size:,} values of "{name}" differ, most at '
                f"{list(worst.index)}, where it has {worst.expected} and the request {worst.actual}"
            )
        elif found:
            unlike.append(f'it has "{name}" as {stored[name]}, and the request as {sent[name]}')
    words = [*unlike, *values, "they differ only in the bits of a NaN or the sign of a zero"]
    return len(unlike), sum(shares), words[0]
