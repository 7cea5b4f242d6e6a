"""Runs a model step by step from one draft, and makes a draft of each step."""

from collections.abc import Iterator, Sequence

import numpy as np

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.data.batches import Batch
from fixturegen.generate import stepping
from fixturegen.generate.carry import Carry, find_carry, left_behind
from fixturegen.generate.sources.base import Draft
from fixturegen.generate.sources.sequences import as_sequence
from fixturegen.model.engine import EngineError
from fixturegen.model.onnx_model import Model
from fixturegen.store.manifest import InputOrigin
from fixturegen.tensors.arrays import from_array, to_array


def unrolled(
    model: Model, start: Draft, rule: ModelRule, windows: Sequence[Batch] | None
) -> Iterator[Draft]:
    """`windows` are the later parts of a recording, if `start` holds the first."""
    made_up = {
        name
        for name, origin in start.origins.items()
        if origin not in ("data", "recorded") and not rule.gives_values(name)
    }
    later = (rule.steps or 1) - 1 if windows is None else len(windows)
    if not model.takes_sequences:
        return _carrying(model, start, rule, later, made_up, windows)
    drafts = [replace(start, name=f"{start.name}_step_0")]
    for step in range(later):
        inputs = _moved_on(drafts[-1].inputs, made_up, windows[step] if windows else None)
        provenance = list(windows[step].provenance) if windows else start.provenance
        name = f"{start.name}_step_{step + 1}"
        drafts.append(Draft(name, inputs, start.origins, provenance=provenance))
    return iter(as_sequence(start.name, drafts))


def _carrying(
    model: Model,
    start: Draft,
    rule: ModelRule,
    last: int,
    made_up: set[str],
    windows: Sequence[Batch] | None,
) -> Iterator[Draft]:
    signature = model.graph.signature
    carry = find_carry(signature, rule.carry)
    decodes = stepping.token_input(signature, carry) is not None
    if not (carry or decodes or (windows is not None and not made_up)):
        outputs = ", ".join(f'"{port.name}"' for port in signature.tensor_outputs[:10])
        problem = f"`steps` is set, but it is not plain which of {outputs} feeds which input"
        raise Fault("cannot-step", problem, 'Set `carry` in the rule: carry = { output = "input" }')
    draft = _first(signature, carry, start, made_up)
    for step in range(last + 1):
        name = f"{start.name}_step_{step}"
        try:
            computed = model.for_case(name).run(draft.inputs)
        except EngineError as error:
            origin = f", from {draft.provenance[0]}" if len(draft.provenance) == 1 else ""
            problem = f"ONNX Runtime fails on {name}{origin}: {error}"
            raise Fault("run-failed", problem, "Check `carry`, or set fewer `steps`") from error
        # Recorded outputs are still to be verified, and they are the ones that are stored.
        yield replace(draft, name=name, computed={} if draft.recorded else computed)
        if step == last:
            return
        inputs = stepping.next_inputs(
            signature, carry, draft.inputs, {**computed, **draft.recorded}
        )
        changed = [n for n in inputs if inputs[n] is not draft.inputs.get(n)]
        carried: dict[str, InputOrigin] = dict.fromkeys([*changed, *carry.values()], "carried")
        if windows or not decodes:
            inputs = _moved_on(inputs, made_up - carried.keys(), windows[step] if windows else None)
        draft = Draft(
            name,
            inputs,
            draft.origins | carried,
            purpose=f"This case goes on from the outputs of {name}.",
            provenance=list(windows[step].provenance) if windows else start.provenance,
        )


def _first(signature: Signature, carry: Carry, start: Draft, made_up: set[str]) -> Draft:
    """What the user gave stays. With a state of theirs, a decoder's mask and flag must too."""
    if made_up.issuperset(name for name in carry.values() if name in start.inputs):
        reset = stepping.first_inputs(signature, carry, start.inputs)
    else:
        state = stepping.first_state(signature, carry, start.inputs)
        reset = {name: tensor for name, tensor in state.items() if name in carry.values()}
    inputs = {n: reset.get(n, old) if n in made_up else old for n, old in start.inputs.items()}
    warnings = [
        f'input "{name}" is named like state, but no output feeds it: set `carry`'
        for name in left_behind(signature, carry)
        if name in made_up
    ]
    return replace(start, inputs=inputs, warnings=[*start.warnings, *warnings])


def _moved_on(inputs: Tensors, made_up: set[str], window: Batch | None) -> dict[str, Tensor]:
    """With a recording's next window, or else with other made-up floats that are as valid."""
    if window:
        return {**inputs, **window.tensors}
    floats = (name for name in made_up if inputs[name].type.inexact)
    return {**inputs, **{name: from_array(np.roll(to_array(inputs[name]), 1)) for name in floats}}
