"""Follows an input through the graph, to the operands that its values end up in."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from fixturegen.model.flow import LINK, Flow, Step

_UNCHANGED = frozenset({LINK, "Identity", "Cast", "CastLike"})
_MOVE_FIRST = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Slice", "Pad"),
    *("Split", "Gather", "GatherElements", "GatherND", "Compress", "ArrayFeatureExtractor"),
    *("StringNormalizer", "StringSplit", "Tokenizer"),  # a known word passes through whole
}
_ARITHMETIC = {
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Clip", "Floor", "Ceil", "Round"),
    *("ReduceSum", "ReduceMax", "ReduceMin"),
}


@dataclass(frozen=True)
class Use:
    step: Step
    position: int
    direct: bool
    """The operand is the input itself, with its shape and order."""
    offset: float | None
    """What was added to each value on the way; None after any other arithmetic."""


def trace(flow: Flow, name: str) -> list[Use]:
    """Nearest first."""
    uses, seen = [], {name}
    pending: deque[tuple[str, bool, float | None]] = deque([(name, True, 0)])
    while pending:
        value, direct, offset = pending.popleft()
        for step, position in flow.consumers.get(value, ()):
            uses.append(Use(step, position, direct, offset))
            if _moves(step.op, position):
                onward = (direct and step.op in _UNCHANGED, offset)
            elif step.op in _ARITHMETIC:
                onward = (False, _shifted(flow, step, position, offset))
            else:
                continue
            pending += [(output, *onward) for output in step.outputs if output not in seen]
            seen.update(step.outputs)
    return uses


def _moves(op: str, position: int) -> bool:
    if op in (LINK, "Concat") or (op == "Where" and position > 0):
        return True
    return position == 0 and (op in _UNCHANGED or op in _MOVE_FIRST)


def _shifted(flow: Flow, step: Step, position: int, offset: float | None) -> float | None:
    if offset is None or (step.op, position) not in (("Add", 0), ("Add", 1), ("Sub", 0)):
        return None
    amount = flow.scalar(step.operand(1 - position), {})
    if amount is None or not abs(amount) < 2**62:
        return None
    return offset + amount if step.op == "Add" else offset - amount


def comes_from(flow: Flow, name: str, op: str) -> bool:
    """Whether the value is that operator's result, at most rearranged."""
    *_, first = flow.sources(name, _UNCHANGED | _MOVE_FIRST)
    return first in flow.producers and flow.producers[first].op == op


def upstream(flow: Flow, steps: list[Step], blind: Collection[str] = ()) -> set[str]:
    """Every value that these steps depend on, other than through `blind` operators."""
    found: set[str] = set()
    pending = [name for step in steps for name in step.inputs]
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            step = flow.producers.get(name)
            pending += step.inputs if step and step.op not in blind else ()
    return found
