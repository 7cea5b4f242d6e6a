"""Inputs that describe the others, such as masks and lengths, and must agree with them."""

import math
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from msgspec import Struct

from fixturegen.core.port_names import LENGTHS, POSITIONS, is_mask, marks_padding
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import BY_CODE, Tensors
from fixturegen.core.wording import all_quoted
from fixturegen.generate.suite.axes import Axes
from fixturegen.generate.synthesis.api import ports_to_feed
from fixturegen.generate.synthesis.fills import converted
from fixturegen.generate.synthesis.sizes import Sizes, is_cache
from fixturegen.model.flow import Flow
from fixturegen.model.uses import Use, comes_from, trace
from fixturegen.tensors.arrays import Array, from_array, to_array

_OPERANDS = {
    ("GroupQueryAttention", 5): "last_index",
    ("GroupQueryAttention", 6): "total",
    ("GroupQueryAttention", 9): "positions",
    ("SparseAttention", 7): "total",
    ("EmbedLayerNormalization", 7): "mask",
    ("EmbedLayerNormalization", 8): "positions",
    ("RotaryEmbedding", 1): "positions",
    ("RotaryEmbedding", 3): "positions",
    **dict.fromkeys([(op, 4) for op in ("LSTM", "GRU", "RNN")], "lengths"),
    ("ReverseSequence", 1): "lengths",
}
_MASK_OPERANDS = {("Attention", 3), ("MultiHeadAttention", 4), ("Where", 0), ("Not", 0)}
_MASK_OPERANDS |= {("And", 0), ("And", 1), ("Mul", 0), ("Mul", 1)}
ORDERINGS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_PICTURE_SIZE = re.compile(r"(im|img|image|orig|target)\w*(shape|sizes?|hw)$")
MASKS = ("mask", "gaps", "bias")
_SHUT_OUT = -10_000
_LIVE_SHARES = (0.6, 1, 0.3, 0.8, 0.45)  # the longest is not the first, as after sorting


class Role(Struct, frozen=True):
    kind: str
    """mask, gaps (a mask of the padding), bias (one that is added), lengths, positions, past,
    total, last_index, use_cache or picture_size."""
    of: str = ""
    """The input that it describes."""
    place: int = -1


def find_roles(
    ports: Sequence[Port], uses: Mapping[str, list[Use]], flow: Flow, start: Tensors
) -> dict[str, Role]:
    """By what the graph does with each input, and else by its name."""
    roles = {}
    for port in ports:
        others = [p for p in ports if p is not port and len(start[p.name].shape) > 1]
        kind = _kind(port, uses[port.name], flow, start, others)
        if kind and (role := _placed(kind, port, start, others)):
            roles[port.name] = role
    return roles


def oriented(roles: Mapping[str, Role], axes: Axes) -> dict[str, Role]:
    """Where time comes before the batch, a role is about the first axis."""
    return {
        name: replace(role, place=0)
        if role.kind != "picture_size" and axes.batch_place(role.of) == 1
        else role
        for name, role in roles.items()
    }


def _kind(
    port: Port, uses: list[Use], flow: Flow, start: Tensors, others: list[Port]
) -> str | None:
    name, element, tensor = port.name.lower(), port.element, start[port.name]
    rank, whole = len(tensor.shape), element.kind in ("int", "uint")
    plain = [use for use in uses if use.offset == 0]
    if element.kind in ("string", "complex") or not tensor.size:
        return None
    if re.search("use_?(cache|past)", name) and tensor.size == 1:
        return "use_cache"
    along_one_axis = rank and set(tensor.shape[1:-1]) <= {1}
    if (is_mask(name) and along_one_axis) or (
        rank == 2 and _masks(port, uses, flow, start, others)
    ):
        if element.inexact and plain and {use.step.op for use in plain if use.direct} == {"Add"}:
            return "bias"
        return "gaps" if marks_padding(name) else "mask"
    if tensor.shape[-1:] == (2,) and rank <= 2 and any(_is_picture(start, p) for p in others):
        cast = any(u.step.op == "Cast" and not _casts_to_float(u) for u in plain)
        if _PICTURE_SIZE.search(name) or (cast and element.inexact):
            return "picture_size"
    fixed = all(isinstance(dim, int) for other in others for dim in (other.shape or ())[1:])
    return _counting_kind(name, fixed, rank, plain, flow) if whole else None


def _counting_kind(name: str, fixed: bool, rank: int, uses: list[Use], flow: Flow) -> str | None:
    for use in uses:
        if kind := _OPERANDS.get((use.step.op, use.position)):
            return kind
    if POSITIONS.search(name) and rank:
        return "positions"
    counted = any(
        use.step.op in ORDERINGS and comes_from(flow, use.step.operand(1 - use.position), "Range")
        for use in uses
    )
    named = LENGTHS.search(name) and not re.match("(max|min|num)_", name)
    # Such as a petal's length: a number that only goes into arithmetic beside fixed columns.
    feature = fixed and any(use.step.op == "Cast" and _casts_to_float(use) for use in uses)
    if not counted and (not named or rank > 1 or feature):
        return None
    return next((kind for kind in ("past", "total") if kind in name), "lengths")


def _casts_to_float(use: Use) -> bool:
    return (element := BY_CODE.get(use.step.integer("to", 1))) is None or element.inexact


def _is_picture(start: Tensors, port: Port) -> bool:
    return len(start[port.name].shape) == 4 and not is_cache(port)


def _masks(port: Port, uses: list[Use], flow: Flow, start: Tensors, others: list[Port]) -> bool:
    """Whether it lies over another input, and the graph takes it for zeros and ones."""
    shape, element = start[port.name].shape, port.element
    if not any(start[other.name].shape[:2] == shape or is_cache(other) for other in others):
        return False
    if any(use.step.op.startswith("Gather") and use.position == 1 for use in uses):
        return False
    over_tokens = any(start[o.name].shape == shape and not o.element.inexact for o in others)
    for use in uses:
        step, other = use.step, flow.scalar(use.step.operand(1 - use.position), {})
        if use.offset != 0:
            continue
        if (step.op, use.position, other) == ("Sub", 1, 1):
            return True
        # A product of two inputs of one rank is mere arithmetic.
        spread = step.op != "Mul" or (not use.direct and other is None)
        tested = step.op in ("Equal", "Greater") and other == 0
        applied = tested or ((step.op, use.position) in _MASK_OPERANDS and spread)
        if applied and (not element.inexact or over_tokens):
            return not use.direct or step.op.endswith("Attention") or tested
    return False


def _placed(kind: str, port: Port, start: Tensors, others: list[Port]) -> Role | None:
    """The role, with the axis that it is about."""
    if kind in (*MASKS, "positions"):
        return Role(kind, port.name)
    if kind == "picture_size":
        picture = next(other.name for other in others if _is_picture(start, other))
        return Role(kind, picture, 1 if start[picture].shape[-1] in (1, 3, 4) else 2)
    if kind in ("use_cache", "past"):
        return Role(kind) if any(map(is_cache, others)) else None
    stem = LENGTHS.sub("", port.name.lower())
    described = sorted(others, key=lambda p: (is_cache(p), not p.name.lower().startswith(stem)))
    longest = int(to_array(start[port.name]).max())
    for other in described[:1]:
        shape, dims = start[other.name].shape, other.shape or ()
        rows = start[port.name].shape[:1]
        batch = 1 if shape[:1] != rows and shape[1:2] == rows else 0

        def fitness(place: int) -> tuple[bool, bool, bool]:
            fixed = place < len(dims) and isinstance(dims[place], int)  # noqa: B023
            return shape[place] < longest and fixed, fixed, shape[place] != longest  # noqa: B023

        return Role(kind, other.name, min(set(range(len(shape))) - {batch}, key=fitness))
    return None


class Padding(Struct, frozen=True):
    side: str = ""
    """left, right, or none."""

    def lengths(self, rows: int, length: int, past: int = 0) -> Array:
        """How much of each row is real. Beside a cache, only the cache is padded."""
        shares = np.resize(_LIVE_SHARES if self.side else (1,), rows)
        gaps = np.rint((1 - shares) * (past or length)).astype(np.int64)
        return np.asarray(np.maximum(length - gaps, min(length, 1)))

    def live(self, shape: tuple[int, ...], past: int, place: int = -1) -> Array:
        """True where a position along that axis is real."""
        length = shape[place]
        lengths = self.lengths(math.prod(shape) // max(length, 1), length, past)
        real = np.arange(length) < lengths[:, None]
        real = real[:, ::-1] if self.side == "left" else real
        return (real if place else real.T).reshape(shape)


def agreeing(
    name: str, roles: Mapping[str, Role], sizes: Sizes, padding: Padding, turn: int = 0
) -> Array:
    """The values that an input with a role must have. `turn` varies those that are free."""
    role, shape, past = roles[name], sizes.shapes[name], sizes.past
    length = sizes.shapes[role.of][role.place] if role.of else 0
    values: object
    if role.kind in MASKS:
        live = padding.live(shape, past, role.place)
        values = {"mask": live, "gaps": ~live, "bias": ~live * _SHUT_OUT}[role.kind]
    elif role.kind == "positions":
        rows = math.prod(shape[-2:]) // max(length, 1)
        masks = [sizes.shapes[n] for n, other in roles.items() if other.kind in MASKS]
        spanned = (rows, past + length)[:: 1 if role.place else -1] in masks
        seen = (padding if spanned else Padding()).live((rows, past + length), past).cumsum(axis=1)
        counts = np.maximum(seen - 1, 0)[:, past:]
        values = (counts if role.place else counts.T).reshape(shape[-2:])
    elif role.kind == "lengths":
        values = padding.lengths(math.prod(shape), length).reshape(shape)
    elif role.kind == "picture_size":
        sides = sizes.shapes[role.of][role.place : role.place + 2]
        photos = (turn + np.arange(math.prod(shape[:-1]))) % 4  # each of a size of its own
        values = (sides + np.outer(photos, (8, 16))).reshape(shape)
    else:
        total = past + length
        counted = {"use_cache": past > 0, "past": past, "total": total, "last_index": total - 1}
        values = counted[role.kind]
    return np.broadcast_to(np.asarray(values), shape)


def is_valid(name: str, values: Array, roles: Mapping[str, Role], sizes: Sizes) -> bool:
    """Whether a client might send these values, which were made up without a look at the role."""
    kind, right = roles[name].kind, agreeing(name, roles, sizes, Padding())
    if kind in MASKS:
        if kind == "bias" or (values.dtype.kind == "f" and not is_mask(name)):
            return True  # it may as well hold weights
        return bool(np.isin(values, (0, 1)).all() and (values == right).any(axis=-1).all())
    if kind in ("lengths", "picture_size"):
        return bool((values >= 1).all() and (kind != "lengths" or (values <= right).all()))
    return kind == "positions" or bool((values == right).all())


def _read(signature: Signature, flow: Flow, inputs: Tensors) -> tuple[dict[str, Role], Sizes]:
    ports = ports_to_feed(signature, flow, set(inputs))
    uses = {name: trace(flow, name) for name in inputs}
    axes = Axes(ports, {name: tensor.shape for name, tensor in inputs.items()}, uses, (), (), ())
    return oriented(find_roles(ports, uses, flow, inputs), axes), axes.resolve({})


def made_consistent(
    signature: Signature, flow: Flow, kept: Collection[str], inputs: Tensors
) -> Tensors:
    """The request with masks, lengths and the like that agree with its other inputs."""
    roles, sizes = _read(signature, flow, inputs)
    return dict(inputs) | {
        name: from_array(converted(agreeing(name, roles, sizes, Padding()), inputs[name].type))
        for name in roles
        if name not in kept and not is_valid(name, to_array(inputs[name]), roles, sizes)
    }


def padded_inputs(signature: Signature, flow: Flow, inputs: Tensors) -> list[str]:
    """The masks and lengths by which some row of the request is padded."""
    roles, sizes = _read(signature, flow, inputs)
    return [
        name
        for name, role in roles.items()
        if role.kind in (*MASKS, "lengths")
        and (to_array(inputs[name]) != agreeing(name, roles, sizes, Padding())).any()
    ]


def padding_trait(markers: list[str]) -> dict[str, str]:
    advice = f"Check that the server hands {all_quoted(markers)} to the model as it is"
    return {"padding": advice} if markers else {}
