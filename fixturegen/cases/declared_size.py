"""Refuses a response that could not be written, before the model spends time and memory on it."""

import math

from fixturegen.core.elements import BY_NAME
from fixturegen.core.errors import Fault
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors, describe


def require_small_outputs(signature: Signature, inputs: Tensors) -> None:
    """An axis whose size neither the graph nor the inputs give may be empty, and counts as that."""
    sizes: dict[str, int] = {}
    for port in signature.inputs:
        if port.shape and port.name in inputs:
            for dim, size in zip(port.shape, inputs[port.name].shape, strict=False):
                if isinstance(dim, str):
                    sizes[dim] = min(size, sizes.get(dim, size))
    outputs = []
    for port in signature.outputs:
        if port.shape and port.type in BY_NAME:
            shape = [dim if isinstance(dim, int) else sizes.get(dim or "", 0) for dim in port.shape]
            outputs.append((BY_NAME[port.type].byte_size(math.prod(shape)), port.name, shape, port))
    if (total := sum(output[0] for output in outputs)) > MESSAGE_BYTES:
        _, name, shape, port = max(outputs, key=lambda output: output[0])
        raise Fault(
            "too-large",
            f'the response would have {total:,} bytes, as "{name}" is declared to be '
            f"{describe(port.type or '', shape)}, and a protobuf message must stay under 2 GiB",
            "Use smaller inputs or `dims`, mend a wrong declaration, or add a [[skip]] rule",
        )
