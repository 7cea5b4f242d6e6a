"""How two documents differ, in one line for each tensor or fact."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.core.tensor import Tensor
from fixturegen.core.tolerance import EXACT, Tolerance, default_tolerance
from fixturegen.engines.graph import Graph
from fixturegen.explain import models
from fixturegen.explain.documents import Document, Message
from fixturegen.explain.inspection import ROLES, describe_tolerance
from fixturegen.explain.values import quoted
from fixturegen.tensors.compare import compare


@dataclass(frozen=True)
class Change:
    line: str
    tolerated: bool = False
    mismatch: Mismatch | None = None


@dataclass(frozen=True)
class Limits:
    """Chooses each tensor's tolerance."""

    given: Mapping[str, float]
    """`rtol` and `atol` from the command line."""
    stored: Mapping[str, Tolerance] = field(default_factory=dict)

    def of(self, role: str, name: str, tensor: Tensor) -> Tolerance:
        # Inputs are not computed, so no rounding excuses a change in them.
        limit = EXACT if role == "input" else self.stored.get(name, default_tolerance(tensor.type))
        if not tensor.type.inexact:
            return limit
        rtol, atol = self.given.get("rtol", limit.rtol), self.given.get("atol", limit.atol)
        return replace(limit, rtol=rtol, atol=atol)


def fact_changes(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for key in {**old, **new}:
        if key not in new:
            yield Change(f"{key} removed: {old[key]}")
        elif key not in old:
            yield Change(f"{key} added: {new[key]}")
        elif old[key] != new[key]:
            yield Change(f"{key}: {old[key]} -> {new[key]}")


def document_changes(old: Document, new: Document, limits: Limits) -> list[Change]:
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


def _messages(old: Message, new: Message, limits: Limits) -> Iterator[Change]:
    role = ROLES[old.role or new.role]
    shared = old.tensors.keys() & new.tensors.keys()

    def facts(message: Message) -> dict[str, str]:
        wanted = ", ".join(map(quoted, sorted(message.wanted))) or "all"
        alone = {name: tensor for name, tensor in message.tensors.items() if name not in shared}
        held = {f"{role} {quoted(name)}": str(tensor) for name, tensor in alone.items()}
        return held | {"outputs asked for": wanted}

    yield from fact_changes(facts(old), facts(new))
    for name, tensor in old.tensors.items():
        if name in shared:
            yield from _tensor(role, name, tensor, new.tensors[name], limits)


def _tensor(role: str, name: str, old: Tensor, new: Tensor, limits: Limits) -> Iterator[Change]:
    label, limit = f"{role} {quoted(name)}" if name else role, limits.of(role, name, old)
    if str(old) != str(new):
        tolerated = limit.compare == "rank" and not compare(name, old, new, limit)
        note = f" (within {describe_tolerance(limit)})" if tolerated else ""
        yield Change(f"{label}: {old} -> {new}{note}", tolerated)
    elif found := compare(name or role, old, new, limit):
        yield Change(_line(label, found, "beyond", limit), mismatch=found)
    elif limit != EXACT and (found := compare(name, old, new, EXACT)):
        yield Change(_line(label, found, "within", limit), tolerated=True)


def _line(label: str, found: Mismatch, relation: str, limit: Tolerance) -> str:
    worst = found.samples[0]
    parts = [f"{found.count:,} of {found.size:,} values"]
    if math.isfinite(found.largest):
        parts.append(f"by {'up to ' if found.count > 1 else ''}{found.largest:.3g}")
    if limit != EXACT:
        parts.append(f"{relation} {describe_tolerance(limit)}")
    index = ",".join(map(str, worst.index))
    return f"{label}[{index}]: {worst.expected} -> {worst.actual} ({', '.join(parts)})"
