"""The inputs that Triton itself hands to a model that takes sequences."""

import math
import os

import numpy as np
from msgspec import Struct

from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.limits import SYNTHETIC_BYTES
from fixturegen.core.tensor import BY_NAME, STRING, Tensor, blank, describe
from fixturegen.tensors.arrays import dtype_of, from_array
from fixturegen.triton.config import Control, StateConfig


class SequenceState(Struct):
    """Where a request stands in its sequence."""

    first: bool
    last: bool
    sequence_id: int
    kept: dict[tuple[str, str], Tensor]
    """The state so far, by model and input. A turn replaces it."""


def control_value(control: Control, moment: SequenceState, batched: bool) -> Tensor:
    if control.kind == "CORRID":
        value: float = moment.sequence_id
    else:
        flags = {"START": moment.first, "END": moment.last, "READY": True}
        value = control.no_and_yes[flags[control.kind]]
    return from_array(np.full((1,) * (1 + batched), value, dtype_of(BY_NAME[control.input.type])))


def initial_value(state: StateConfig, repository: str, batched: bool) -> Tensor:
    element, dims = BY_NAME[state.input.type], state.initial_dims
    # Without an initial state, Triton makes each axis that varies 1 long.
    shape = (1,) * batched + (tuple(map(abs, state.input.dims)) if dims is None else dims)
    count = math.prod(shape)
    wanted = f'the state "{state.input.name}" starts as {describe(element.name, shape)}'
    if count * (element.bits or 32) // 8 > SYNTHETIC_BYTES:
        raise Fault("too-large", f"{wanted}, over 256 MiB", "Use `fixturegen record`, or skip it")
    if not state.initial_file:
        return blank(element, shape)
    path = os.path.join(repository, state.initial_file)
    try:
        with open(path, "rb") as file:
            data = file.read(SYNTHETIC_BYTES + 1)
    except OSError as error:
        raise unreadable(path, error) from error
    if element is STRING:
        if len(texts := _strings(data)) >= count:
            return Tensor(element, shape, strings=tuple(texts[:count]))
    elif len(data) >= element.byte_size(count):  # Triton, too, ignores the rest
        return Tensor(element, shape, data[: element.byte_size(count)])
    problem = f"{wanted}, but {path} has only {len(data):,} bytes"
    raise Fault("triton-config-mismatch", problem, "Save the values raw, as array.tofile does")


def _strings(data: bytes) -> list[bytes]:
    """Each follows its length, of four bytes."""
    texts, start = [], 4
    while (end := start + int.from_bytes(data[start - 4 : start], "little")) <= len(data):
        texts.append(data[start:end])
        start = end + 4
    return texts
