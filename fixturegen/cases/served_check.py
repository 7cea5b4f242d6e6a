"""Holds a stored fixture against a model's Triton config, so that it can be run again."""

from fixturegen.cases.reproduce import unlifted
from fixturegen.core.case import Case
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.engines.served import Served, refusal
from fixturegen.engines.served_engine import history
from fixturegen.formats import v2
from fixturegen.formats.stored import stored_case
from fixturegen.store.fixtures import Fixture, record_of, siblings


def as_asked(served: Served, stored: Fixture) -> Case | None:
    """A stored case with its sequence's history, or None if a turn before it has no fixture.

    It may have been built without a look at the config, and is stale if Triton would refuse it.
    """
    signature, case = served.graph.signature, stored_case(stored, v2.FORMAT.name)
    lowered = unlifted(case, signature)
    reason = refusal(served, lowered.inputs, lowered.outputs)
    takes = {port.name for port in signature.inputs + signature.overridable}
    in_v2 = any(sent.format == v2.FORMAT.name for sent in stored.exchanges)
    if not {port.name for port in signature.inputs} <= case.inputs.keys() <= takes:
        reason = "its config lists other inputs"
    elif case.outputs.keys() != {port.name for port in signature.tensor_outputs}:
        reason = "its config lists other outputs"
    elif in_v2 and not all(t.shape for t in (*case.inputs.values(), *case.outputs.values())):
        reason = "it holds a scalar"
    elif served.config.takes_sequences and not case.turn:
        reason = "it is no part of a sequence"
    if reason:
        problem = f"Triton would refuse this fixture: {reason}"
        raise Fault("stale", problem, "Run `fixturegen build` without --check")
    if not (turn := case.turn):
        return case
    turns = ((record_of(other).turn, other) for other in siblings(stored))
    before = {
        at.index: other
        for at, other in turns
        if at and at.sequence == turn.sequence and at.index < turn.index
    }
    if len(before) < turn.index:
        return None
    earlier = [
        unlifted(stored_case(before[index], v2.FORMAT.name), signature).inputs
        for index in sorted(before)
    ]
    return replace(case, inputs={**case.inputs, **history(earlier, turn.last)})
