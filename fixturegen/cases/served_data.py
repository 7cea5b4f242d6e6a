"""Brings a data set to the form in which Triton takes and gives its tensors."""

import os

from fixturegen.cases.bind import bind
from fixturegen.cases.sources.base import Draft
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.tolerance import Tolerance
from fixturegen.engines.served import Served, ServedOnnx, refusal
from fixturegen.engines.served_state import Moment
from fixturegen.tensors.compare import compare
from fixturegen.zoo.data_sets import DataSet

_REMEDY = "Record it as the server takes it, or add a [[skip]] rule"


def bind_served(served: Served, folder: str, data_set: DataSet, with_outputs: bool) -> Draft:
    """The data may have been recorded from the graph, or from the server."""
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
    supplied = served.supplied(Moment(True, True, 1, {}))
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
