"""Makes one synthetic case."""

import math
from collections.abc import Callable, Mapping, Sequence

from fixturegen.cases.synthesis import sizes
from fixturegen.cases.synthesis.advice import gave_up
from fixturegen.cases.synthesis.configured import read_rule
from fixturegen.cases.synthesis.fills import Cycle, Fill, Shape, make
from fixturegen.cases.synthesis.guesses import Guesses, guess
from fixturegen.cases.synthesis.search import Choice, Found, Layout, Search
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.limits import RANK, SYNTHETIC_BYTES
from fixturegen.core.signature import Port, Signature
from fixturegen.core.tensor import Tensors, describe
from fixturegen.engines.flow import Flow
from fixturegen.engines.uses import trace

_STRING_BITS = 512  # about what one costs in memory


def find_inputs(
    signature: Signature,
    flow: Flow,
    model_id: str,
    index: int,
    rule: ModelRule,
    given: Tensors,
    run: Callable[[Tensors], Tensors],
    mend: Callable[[Tensors], Tensors] = dict,
) -> Found:
    """The inputs of `synthetic_<index>`. `given` holds those from files."""
    ports = ports_to_feed(signature, flow, {*rule.inputs, *given})
    layouts, configured = _layouts(ports, flow, index, rule, given, sizes.PROFILES)

    def inputs(layout: Layout, choice: Choice) -> Tensors:
        fills = layout.fills(choice)
        made = {
            port.name: given.get(port.name)
            or make(
                fills[port.name],
                port.element,
                layout.sizes.shapes[port.name],
                f"{model_id}\0{index}\0{port.name}",
            )
            for port in ports
        }
        return mend(made)

    search = Search(signature, inputs, run)
    search.explore(layouts)
    if not search.best and not getattr(search.error, "unimplemented", False):
        search.try_sizes(_layouts(ports, flow, index, rule, given, sizes.WINDOWS)[0])
    guessed = [port for port in ports if port.name not in configured]
    found = search.best
    # NaN is a fair answer to inputs that are all the user's own.
    if found is None or (found.flaws.only_nan and guessed):
        if isinstance(search.error, MemoryError) and not found:
            raise search.error
        raise gave_up(model_id, ports, flow, layouts[0], search)
    return found


def ports_to_feed(signature: Signature, flow: Flow, named: set[str]) -> list[Port]:
    """In graph order. One with an initializer is fed only if a rule names it."""
    overridden = [port for port in signature.overridable if port.name in named]
    order = {name: place for place, name in enumerate(flow.inputs)}
    return sorted((*signature.inputs, *overridden), key=lambda port: order.get(port.name, 0))


def _layouts(
    ports: Sequence[Port],
    flow: Flow,
    index: int,
    rule: ModelRule,
    given: Tensors,
    profiles: Sequence[Mapping[str, int]],
) -> tuple[list[Layout], set[str]]:
    """The sizes and values to try, and the inputs whose values the user has set."""
    fixed = {name: tensor.shape for name, tensor in given.items()}
    ruled: dict[str, Fill] = {}
    made = [port for port in ports if port.name not in given]
    for port in made:
        if port.name in rule.inputs:
            fill, shape = read_rule(port, rule.inputs[port.name])
            ruled |= {} if fill is None else {port.name: fill}
            fixed |= {} if shape is None else {port.name: shape}
    dims = {
        name: size[index % len(size)] if isinstance(size, list) else size
        for name, size in rule.dims.items()
    }
    uses = {port.name: trace(flow, port.name) for port in ports}
    bound = sizes.bound_symbols(ports, fixed, dims)
    distinct = {
        tuple(option.shapes.values()): option
        for option in sizes.candidates(ports, fixed, bound, flow, uses, profiles)
    }
    options = list(distinct.values())
    layouts = [
        Layout(
            option,
            {
                port.name: Guesses([ruled[port.name]], True)
                if port.name in ruled
                else guess(port, uses[port.name], flow, option)
                for port in made
            },
        )
        for option in options
        if _fits(made, option.shapes)
    ]
    if not layouts and profiles is sizes.PROFILES:
        raise _too_large(made, options[0].shapes)
    return layouts, {*ruled, *given}


def _bytes(port: Port, shape: Shape) -> int:
    # An axis of size 0 must not excuse absurd sizes beside it.
    return math.prod(max(size, 1) for size in shape) * (port.element.bits or _STRING_BITS) // 8


def _fits(ports: Sequence[Port], shapes: Mapping[str, Shape]) -> bool:
    total = sum(_bytes(port, shapes[port.name]) for port in ports)
    return total <= SYNTHETIC_BYTES and all(len(shapes[port.name]) <= RANK for port in ports)


def _too_large(ports: Sequence[Port], shapes: Mapping[str, Shape]) -> Fault:
    port = max(ports, key=lambda p: (len(shapes[p.name]) > RANK, _bytes(p, shapes[p.name])))
    return Fault(
        "synthesis-too-large",
        f'input "{port.name}" would be {describe(port.element.name, shapes[port.name])}, but '
        f"synthetic inputs may have {SYNTHETIC_BYTES >> 20} MiB in all, and {RANK} axes each",
        "Set smaller `dims` in a [[model]] rule, or record a test data set",
    )


def warnings_for(found: Found) -> list[str]:
    """For flawed outputs, and for inputs that had to fall back on one value, which tests little."""
    first = found.layout.fills({})
    return found.flaws.warnings + [
        f'input "{name}" is all {fill.values[0]}, as the model failed on varied values: '
        "a [[model]] rule can set better ones"
        for name, fill in found.layout.fills(found.choice).items()
        if isinstance(fill, Cycle)
        and len(fill.values) == 1 < found.inputs[name].size
        and not isinstance(first[name], Cycle)
    ]
