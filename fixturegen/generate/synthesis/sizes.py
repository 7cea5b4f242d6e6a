"""Chooses one size for each dimension that the graph leaves open."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fixturegen.core.errors import Fault
from fixturegen.core.port_names import is_mask
from fixturegen.core.signature import Dim, Port
from fixturegen.generate.synthesis.fills import Shape
from fixturegen.model.flow import Flow
from fixturegen.model.uses import Use

_KINDS = ("batch", "sequence", "past", "side", "channels", "samples", "rank")
PROFILES = [
    dict(zip(_KINDS, sizes, strict=True))
    for sizes in (
        (2, 8, 3, 224, 3, 8, 2),
        (1, 8, 3, 224, 3, 8, 1),
        (1, 8, 0, 256, 3, 16000, 4),
        (1, 16, 3, 32, 1, 512, 3),
        (1, 128, 3, 640, 3, 128, 2),
        (3, 3, 3, 3, 3, 3, 2),
        (2, 2, 2, 2, 2, 2, 2),
        (4, 4, 4, 4, 4, 4, 2),
        (1, 1, 3, 64, 1, 1, 0),
    )
]
# For a model that declares a free length, but runs on few. A state's unnamed axis is the batch.
WINDOWS = [
    dict(zip(_KINDS, (batch, sequence or size, 3, 224, 3, size, 2), strict=True))
    for batch, sequence in ((2, 2), (1, 1), (1, 0))
    for size in (512, 256, 1024, 160, 320, 400, 480, 1536, 4096, 64, 32, 8)
]
_CACHE = re.compile("past|cache(?!_pos)|key_values", re.I)
_VOLUME_SIDE = 32
# Some exporters write a name that does not mean "the same size".
PLACEHOLDERS = ("?", "None", "-1")


@dataclass(frozen=True)
class Sizes:
    shapes: Mapping[str, Shape]
    symbols: Mapping[str, int]
    past: int
    """How many tokens the KV cache holds."""


def bound_symbols(
    ports: Sequence[Port], fixed: Mapping[str, Shape], dims: Mapping[str, int]
) -> dict[str, int]:
    """The sizes that the user has set, through `dims` or through an input's own shape."""
    bound = dict(dims)
    for port in ports:
        for dim, size in zip(port.shape or (), fixed.get(port.name, ()), strict=False):
            if not isinstance(dim, str) or (dim in PLACEHOLDERS and dim not in dims):
                continue
            if bound.setdefault(dim, size) != size and dim in dims:
                raise Fault(
                    "invalid-input-rule",
                    f'`dims` sets "{dim}" to {dims[dim]}, but the rule for input "{port.name}", '
                    f"which is {port}, gives it the shape {list(fixed[port.name])}",
                    f'Make the two agree, or take "{dim}" out of `dims`',
                )
    return bound


def candidates(
    ports: Sequence[Port],
    fixed: Mapping[str, Shape],
    bound: Mapping[str, int],
    flow: Flow,
    uses: Mapping[str, list[Use]],
    profiles: Sequence[Mapping[str, int]],
) -> Iterator[Sizes]:
    """Sizes for all inputs, the most useful first."""
    cached = any(is_cache(port) for port in ports)
    # A mask comes last, as it spans the cache only if no other input shares its dimension.
    ordered = sorted(ports, key=lambda port: (port.name not in fixed, is_mask(port.name)))
    required = {
        _key(port, axis): size
        for port in ports
        for axis, size in _required(port, flow, uses[port.name])
    }
    for profile in profiles:
        symbols: dict[str | tuple[str, int], int] = {**required, **dict(bound.items())}
        shapes = {}
        taken: dict[str, int] = {}  # so that axes of one kind agree, named or not
        for port in ordered:
            dims = (None,) * profile["rank"] if port.shape is None else port.shape
            dims = fixed.get(port.name, dims)
            shape = []
            for axis, dim in enumerate(dims):
                kind, key = kind_of(port, axis, len(dims), cached), _key(port, axis)
                if isinstance(dim, str) and dim in bound:
                    dim = bound[dim]
                elif not isinstance(dim, int):
                    sizes = {**profile, **taken}
                    sizes["total"] = sizes["past"] + sizes["sequence"]
                    sizes["depth"] = min(sizes["side"], _VOLUME_SIDE)
                    computed = None if kind == "total" else _computed(dim, symbols, sizes)
                    dim = symbols.setdefault(key, sizes[kind] if computed is None else computed)
                if _declared(port, axis) != dim and kind in ("batch", "sequence", "past"):
                    taken.setdefault(kind, dim)
                shape.append(dim)
            shapes[port.name] = tuple(shape)
        named = {key: size for key, size in symbols.items() if isinstance(key, str)}
        yield Sizes(shapes, named, taken.get("past", 0))


def _declared(port: Port, axis: int) -> Dim:
    return port.shape[axis] if port.shape and axis < len(port.shape) else None


def _key(port: Port, axis: int) -> str | tuple[str, int]:
    dim = _declared(port, axis)
    return dim if isinstance(dim, str) and dim not in PLACEHOLDERS else (port.name, axis)


def is_cache(port: Port) -> bool:
    return bool(_CACHE.search(port.name)) and len(port.shape or ()) > 2


def kind_of(port: Port, axis: int, rank: int, cached: bool) -> str:
    symbol = str(_declared(port, axis) or "").lower()
    decoding = cached and "encoder" not in port.name.lower() + symbol
    if "batch" in symbol:
        return "batch"
    if decoding and is_mask(port.name) and axis == rank - 1:
        return "total"
    if decoding and is_cache(port) and axis > 1:
        return "past"
    floats = port.element.inexact
    for pattern, kind in (("chan|^c$", "channels"), ("seq|tok|text|word|phon", "sequence")):
        if re.search(pattern, symbol) and (kind == "channels" or rank != 2 or not floats):
            return kind
    if axis == 0 and not re.search("len|time|sample|frame|seq", symbol):
        return "batch"
    if rank >= 4 and not is_cache(port) and not is_mask(port.name):
        if (
            axis == 1
            and _declared(port, rank - 1) not in (1, 3, 4)
            and symbol[:1] not in ("h", "w")
        ):
            return "channels"
        return "side" if rank == 4 else "depth"
    waveform = floats and axis == rank - 1 and (rank <= 2 or _declared(port, 1) == 1)
    return "samples" if waveform else "sequence"


def _computed(
    dim: Dim, symbols: dict[str | tuple[str, int], int], sizes: Mapping[str, int]
) -> int | None:
    """The value of a name such as `2*frames + 1`. This fixes the size of `frames` too."""
    for factor in (f for term in _terms(dim) for f in term if not f.isdigit()):
        symbols.setdefault(factor, sizes["sequence"])
    return evaluated(dim, symbols)


def _terms(dim: Dim) -> list[list[str]]:
    if not isinstance(dim, str) or not re.fullmatch(r"\w{1,99}( ?[+*] ?\w{1,99})+", dim, re.A):
        return []
    return [[factor.strip() for factor in term.split("*")] for term in dim.split("+")]


def evaluated(dim: Dim, symbols: Mapping[Any, int]) -> int | None:
    """The value of a sum or product, if all its names have sizes."""
    terms = [[int(f) if f.isdigit() else symbols.get(f, -1) for f in term] for term in _terms(dim)]
    return sum(map(math.prod, terms)) if terms and min(map(min, terms)) >= 0 else None


def _required(port: Port, flow: Flow, uses: list[Use]) -> Iterator[tuple[int, int]]:
    """Axes whose size a weight dictates."""
    rank = len(port.shape or ())
    for use in uses:
        step = use.step
        weight = flow.shape(step.operand(1)) or ()
        if not use.direct or use.position or rank < 2 or len(weight) < 2:
            continue
        found = {
            "Conv": (1, weight[1], step.integer("group", 1)),
            "ConvTranspose": (1, weight[0], 1),
            "MatMul": (rank - 1, weight[-2], 1),
            "Gemm": (1 - step.integer("transA", 0), weight[bool(step.integer("transB", 0))], 1),
        } | dict.fromkeys(("LSTM", "GRU", "RNN"), (rank - 1, weight[-1], 1))
        axis, size, times = found.get(step.op, (0, None, 0))
        if isinstance(size, int) and times > 0:
            yield axis, size * times
