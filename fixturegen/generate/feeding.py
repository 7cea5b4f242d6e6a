"""Makes whole requests of the batches that a reader finds in a user's file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.patterns import is_literal
from fixturegen.core.port_names import RATE
from fixturegen.core.signature import Port
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.data.batches import Batch, Intake
from fixturegen.generate import stepping
from fixturegen.generate.carry import find_carry
from fixturegen.generate.context import BuildContext
from fixturegen.generate.drafts import Draft, SourceSpec
from fixturegen.model.engine import EngineError
from fixturegen.model.uses import trace


def drafts_from(
    context: BuildContext,
    source: SourceSpec,
    companions: Mapping[str, str],
    read: Callable[[Intake], Iterator[Batch]],
    own_keys: Mapping[str, Any],
    neighbours: Sequence[str],
) -> Iterator[tuple[Draft, Batch]]:
    rules, signature = context.rules_for(source), context.model.graph.signature
    rule = replace(rules.rule, **own_keys)
    ports = {port.name: _sized(port, rule) for port in signature.inputs + signature.overridable}
    every = context.model.config.model_rules(context.model.found.id)
    meant = frozenset(name for rule in every if is_literal(rule.match) for name in rule.columns)
    context.warnings += replace(rules, meant=meant).unknown("input", rule.columns, list(ports))
    carry = find_carry(signature, rule.carry)
    # Tokens and their mask would be at odds with a cache that is made up.
    has_cache = any(stepping.cache_axis(ports[name]) is not None for name in carry.values())

    def whole(name: str, number: int, given: Tensors) -> Draft:
        state = {}
        if (rule.steps or has_cache) and given.keys().isdisjoint(carry.values()):
            state = stepping.first_state(signature, carry, given)
        state = {
            n: tensor for n, tensor in state.items() if n not in given and n not in rule.inputs
        }
        draft = context.make_up(source, name, number, {**given, **state})
        origins = {
            n: "synthetic" if n in state else draft.origins[n] for n in ports if n in draft.inputs
        }
        return replace(draft, inputs={n: draft.inputs[n] for n in origins}, origins=origins)

    def runs(given: Tensors) -> bool:
        try:
            context.model.run(whole(source.name, 0, given).inputs)
        except (EngineError, Fault):
            return False
        return True

    needed = (ports[port.name] for port in signature.inputs if port.name not in carry.values())
    open_ports = tuple(port for port in needed if not rule.gives_values(port.name))
    batches = read(
        Intake(
            ports,
            open_ports,
            rule,
            companions,
            context.model.max_batch,
            lambda: _sample_rates(context),
            runs,
            neighbours,
        )
    )
    first = list(islice(batches, 2))
    for number, batch in enumerate(chain(first, batches)):
        name = f"{source.name}_{number}" if len(first) > 1 else source.name
        draft = whole(name, number, batch.tensors)
        warnings = [*batch.warnings, *draft.warnings]
        provenance = list(batch.provenance)
        yield replace(draft, warnings=warnings, provenance=provenance, texts=batch.texts), batch


def _sized(port: Port, rule: ModelRule) -> Port:
    """With the sizes that rules give it. The data decides the batch, unless `shape` does."""
    spec = rule.inputs.get(port.name)
    if spec and spec.shape is not None and port.takes_shape(tuple(spec.shape)):
        return replace(port, shape=tuple(spec.shape))
    if not port.shape or len(port.shape) < 2:
        return port
    sizes = {dim: size for dim, size in rule.dims.items() if isinstance(size, int)}
    later = (sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in port.shape[1:])
    return replace(port, shape=(port.shape[0], *later))


def _sample_rates(context: BuildContext) -> list[int]:
    """From the model's metadata, or else those that its graph tests its rate input for."""
    graph = context.model.graph
    noted = [entry.value for entry in graph.model.metadata_props if RATE.search(entry.key)]
    if stated := [int(value) for value in noted if value.isdecimal()]:
        return stated
    compared = {
        context.model.flow.scalar(use.step.operand(1 - use.position), {})
        for port in graph.signature.inputs
        if RATE.search(port.name)
        for use in trace(context.model.flow, port.name)
        if use.step.op == "Equal" and use.offset == 0
    }
    return sorted(int(rate) for rate in compared if rate)
