"""Brings a data set to the form in which Triton takes and gives its tensors."""

import os

from fixturegen.core.case import TensorCase
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.core.tolerance import Tolerance
from fixturegen.generate.bind import bind
from fixturegen.generate.drafts import Draft
from fixturegen.generate.verify import unlifted
from fixturegen.model.onnx_model import Model
from fixturegen.protocols import v2
from fixturegen.protocols.stored import stored_case
from fixturegen.store.fixtures import Fixture, record_of, siblings
from fixturegen.tensors.compare import compare
from fixturegen.triton.engine import ServedModel, history
from fixturegen.triton.served import Served, ServedOnnx, refusal
from fixturegen.triton.state import SequenceState
from fixturegen.zoo.data_sets import DataSet

_REMEDY = "Record it as the server takes it, or add a [[skip]] rule"


def bind_served(model: Model, data_set: DataSet, with_outputs: bool) -> Draft:
    """The data may have been recorded from the graph, or from the server."""
    assert isinstance(model, ServedModel)
    served, folder = model.served, model.found.folder
    place = os.path.join(folder, data_set.name)
    try:
        own = served.own if isinstance(served, ServedOnnx) else served.graph
        draft = bind(folder, data_set, own.signature, with_outputs)
        if draft.doubt:
            raise draft.doubt
    except Fault as fault:
        try:
            draft = bind(folder, data_set, served.graph.signature, with_outputs)
        except Fault:
            raise fault from None
    else:
        draft = _on_the_wire(served, draft, place) if isinstance(served, ServedOnnx) else draft
    if reason := refusal(served, draft.inputs, draft.recorded):
        raise Fault("triton-refuses", f"in {place}, {reason}", _REMEDY)
    return draft


def _on_the_wire(served: ServedOnnx, draft: Draft, place: str) -> Draft:
    supplied = served.supplied(SequenceState(True, True, 1, {}))
    for name, tensor in draft.inputs.items():
        if name in supplied and compare(name, tensor, supplied[name], Tolerance()):
            problem = f'{place} sets "{name}", but the server gives a new sequence another value'
            raise Fault("triton-refuses", problem, _REMEDY)
        if name not in supplied and name not in served.inputs:
            problem = f'{place} sets "{name}", which {served.config.config} does not list'
            raise Fault("triton-refuses", problem, _REMEDY)
    inputs, outputs = (
        {name: wired[name].to_wire(tensor) for name, tensor in tensors.items() if name in wired}
        for tensors, wired in ((draft.inputs, served.inputs), (draft.recorded, served.outputs))
    )
    for port in served.graph.signature.inputs:
        if port.name not in inputs:
            problem = (
                f'{place} lacks "{port.name}", which {served.config.config} does not call optional'
            )
            raise Fault("triton-refuses", problem, _REMEDY)
    origins = {name: draft.origins[name] for name in inputs}
    return replace(draft, inputs=inputs, origins=origins, recorded=outputs)


def as_asked(served: Served, stored: Fixture) -> TensorCase | None:
    """A stored case with its sequence's history, or None if a turn before it has no fixture.

    It may have been built without a look at the config, and is stale if Triton would refuse it.
    """
    signature, case = served.graph.signature, stored_case(stored, v2.PROTOCOL.name)
    lowered = unlifted(case, signature)
    reason = refusal(served, lowered.sample, lowered.answer)
    takes = {port.name for port in signature.inputs + signature.overridable}
    in_v2 = any(sent.format == v2.PROTOCOL.name for sent in stored.exchanges)
    if not {port.name for port in signature.inputs} <= case.sample.keys() <= takes:
        reason = "its config lists other inputs"
    elif case.answer.keys() != {port.name for port in signature.tensor_outputs}:
        reason = "its config lists other outputs"
    elif in_v2 and not all(t.shape for t in (*case.sample.values(), *case.answer.values())):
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
        unlifted(stored_case(before[index], v2.PROTOCOL.name), signature).sample
        for index in sorted(before)
    ]
    return replace(case, sample={**case.sample, **history(earlier, turn.last)})
