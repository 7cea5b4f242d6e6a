"""How two documents differ, in one line for each tensor or fact."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fixturegen.commands.inspect import models
from fixturegen.commands.inspect.documents import Document
from fixturegen.commands.inspect.values import ROLES, describe_tolerance, quoted
from fixturegen.config.lookup import adjusted
from fixturegen.config.rules import ToleranceRule
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.core.tensor import STRING, Tensor, Tensors
from fixturegen.core.tolerance import EXACT, Mismatch, Tolerance, default_tolerance
from fixturegen.model.graph import Graph
from fixturegen.protocols.base import Message
from fixturegen.tensors.arrays import flat_pieces, widened
from fixturegen.tensors.compare import aligned, compare


@dataclass(frozen=True)
class Movement:
    """How far an output's values moved, whether or not its tolerance allows that."""

    name: str
    differing: int
    size: int
    largest: float | None
    """None where no number says it: for NaN, infinities and strings."""
    scale: float | None
    """The largest magnitude in A."""
    tolerated: bool


@dataclass(frozen=True)
class Change:
    line: str
    tolerated: bool = False
    mismatch: Mismatch | None = None
    movement: Movement | None = None


@dataclass(frozen=True)
class Tolerances:
    """Chooses each tensor's tolerance."""

    given: Mapping[str, float]
    """`rtol` and `atol` from the command line."""
    stored: Mapping[str, Tolerance] = field(default_factory=dict)
    rules: Sequence[ToleranceRule] = ()
    inputs: Tensors = field(default_factory=dict)
    """Of the request that the outputs answer, for a mask."""
    values_count: bool = True
    """Not so for the answers to different requests."""

    def of(self, role: str, name: str, tensor: Tensor) -> Tolerance:
        # Inputs are not computed, so no rounding excuses a change in them.
        limit = EXACT
        if role != "input":
            limit = self.stored.get(name, default_tolerance(tensor.type))
            limit = adjusted(limit, self.rules, name, tensor.type)
        if not (tensor.type.inexact and self.given):
            return limit
        return replace(limit, **self.given, min_cosine=None, max_differing=0.0, measured=False)


SAME_VALUES = Change("the bytes differ, but the tensors are equal", tolerated=True)


def fact_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for key in {**old, **new}:
        if key not in new:
            yield Change(f"{key} removed: {old[key]}")
        elif key not in old:
            yield Change(f"{key} added: {new[key]}")
        elif old[key] != new[key]:
            yield Change(f"{key}: {old[key]} -> {new[key]}")


def document_changes(old: Document, new: Document, limits: Tolerances) -> list[Change]:
    if isinstance(old, Graph) and isinstance(new, Graph):
        return list(fact_changes(models.facts(old), models.facts(new)))
    if isinstance(old, Tensor) and isinstance(new, Tensor):
        names = ({"name": quoted(tensor.name or "")} for tensor in (old, new))
        return [*fact_changes(*names), *_tensor("tensor", old.name or "", old, new, limits)]
    if (
        isinstance(old, Message)
        and isinstance(new, Message)
        and {old.role, new.role} != {"request", "response"}
    ):
        return list(_messages(old, new, limits))
    problem = f"A is {_kind(old)}, but B is {_kind(new)}"
    raise Fault("incomparable", problem, "Give two models, tensors, requests or responses")


def _kind(document: Document) -> str:
    if isinstance(document, Message):
        return f"a {document.role or 'message'}"
    return "a model" if isinstance(document, Graph) else "a tensor"


def _messages(old: Message, new: Message, limits: Tolerances) -> Iterator[Change]:
    yield from wanted_changes(old.wanted, new.wanted)
    yield from tensor_changes(ROLES[old.role or new.role], old.tensors, new.tensors, limits)


def wanted_changes(old: Sequence[str], new: Sequence[str]) -> Iterator[Change]:
    sides = (", ".join(map(quoted, sorted(names))) or "all" for names in (old, new))
    return fact_changes(*({"outputs asked for": side} for side in sides))


def tensor_changes(role: str, old: Tensors, new: Tensors, limits: Tolerances) -> Iterator[Change]:
    def alone(side: Tensors, other: Tensors) -> dict[str, str]:
        return {f"{role} {quoted(name)}": str(side[name]) for name in side if name not in other}

    yield from fact_changes(alone(old, new), alone(new, old))
    for name in old:
        if name in new:
            yield from _tensor(role, name, old[name], new[name], limits)


def _tensor(role: str, name: str, old: Tensor, new: Tensor, limits: Tolerances) -> Iterator[Change]:
    label, limit = f"{role} {quoted(name)}" if name else role, limits.of(role, name, old)
    if str(old) != str(new):
        tolerated = limit.compare == "rank" and not compare(name, old, new, limit)
        note = f" (within {describe_tolerance(limit)})" if tolerated else ""
        yield Change(f"{label}: {old} -> {new}{note}", tolerated)
    elif limits.values_count:
        yield from _values(label, name or role, old, new, limit, limits.inputs, role != "input")


def _values(
    label: str,
    name: str,
    old: Tensor,
    new: Tensor,
    limit: Tolerance,
    inputs: Tensors,
    is_answer: bool,
) -> Iterator[Change]:
    beyond = compare(name, old, new, limit, inputs)
    if beyond and not beyond.count:
        raise Fault(beyond.code, beyond.message)
    if not (moved := beyond if limit == EXACT else compare(name, old, new, EXACT)):
        return
    if limit.compare == "values" and (limit.mask or limit.any_row_order):
        old, new = aligned(old, new, limit, inputs)
        if not (moved := compare(name, old, new, EXACT)):
            yield Change(f"{label} is the same under {describe_tolerance(limit)}", tolerated=True)
            return
    largest = moved.largest if math.isfinite(moved.largest) else None
    movement = Movement(name, moved.count, moved.size, largest, _scale(old), not beyond)
    unit = "rows" if beyond and limit.min_cosine is not None else "values"
    line = _line(label, beyond or moved, unit, "beyond" if beyond else "within", limit)
    yield Change(line, not beyond, beyond, movement if is_answer else None)


def _scale(tensor: Tensor) -> float | None:
    if tensor.type is STRING:
        return None
    sizes = (np.abs(widened(piece, tensor.type) * 1.0) for piece in flat_pieces(tensor))
    with np.errstate(invalid="ignore"):
        return max(float(size.max(initial=0, where=np.isfinite(size))) for size in sizes)


def _line(label: str, found: Mismatch, unit: str, relation: str, limit: Tolerance) -> str:
    worst = found.samples[0]
    parts = [f"{found.count:,} of {found.size:,} {unit}"]
    if math.isfinite(found.largest):
        parts.append(f"by {'up to ' if found.count > 1 else ''}{found.largest:.3g}")
    if limit != EXACT:
        parts.append(f"{relation} {describe_tolerance(limit)}")
    index = ",".join(map(str, worst.index))
    return f"{label}[{index}]: {worst.expected} -> {worst.actual} ({', '.join(parts)})"
