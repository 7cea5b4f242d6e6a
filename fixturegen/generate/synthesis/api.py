"""Makes one synthetic case."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

from fixturegen.config.rules import ModelRule, toml_key, toml_value
from fixturegen.core.errors import Fault
from fixturegen.core.limits import RANK, SYNTHETIC_BYTES
from fixturegen.core.signature import Port, Signature
from fixturegen.core.tensor import Tensors, describe
from fixturegen.core.wording import first_few
from fixturegen.generate.synthesis import sizes
from fixturegen.generate.synthesis.configured import read_rule
from fixturegen.generate.synthesis.fills import Cycle, Fill, Pick, Shape, Uniform, make
from fixturegen.generate.synthesis.guesses import Guesses, guess
from fixturegen.generate.synthesis.search import Choice, Found, Layout, Search, TensorOracle
from fixturegen.model.flow import Flow
from fixturegen.model.uses import trace, upstream

_SHOWN = 8
_STRING_BITS = 512  # about what one costs in memory


def _gave_up(
    model_id: str, ports: Sequence[Port], flow: Flow, layout: Layout, search: Search
) -> Fault:
    cause = "every output is NaN" if search.best else str(search.error) or "out of memory"
    if not ports or search.is_hopeless:
        remedy = "Record a test data set beside the model, or add a [[skip]] rule"
        return Fault("synthesis-failed", f"the model cannot be run: {cause}", remedy)
    suspects = _suspects(ports, flow, cause)
    named = first_few(suspects, _SHOWN, lambda port: f'"{port.name}" ({port})')
    fills = layout.fills({})
    lines = ["[[model]]", f"match = {toml_value(model_id)}"]
    for port in suspects[:_SHOWN]:
        shape = layout.sizes.shapes[port.name]
        keys = _source(fills[port.name], shape) if port.name in fills else 'file = "input.npy"'
        if not port.is_static and port.name in fills and "shape =" not in keys:
            keys += f", shape = {list(shape)}"
        lines.append(f"inputs.{toml_key(port.name)} = {{ {keys} }}")
    tries = "1 try" if search.tries == 1 else f"{search.tries} tries"
    return Fault(
        "synthesis-failed",
        f"found no values for input {named} that the model accepts, in {tries}: {cause}",
        "Record a test data set, or put this rule in fixturegen.toml and correct its values:\n"
        + "\n".join(lines),
    )


def _suspects(ports: Sequence[Port], flow: Flow, cause: str) -> list[Port]:
    """The inputs that feed the innermost node which the error names; failing that, all."""
    named = re.findall(r"running (\w+) node\. Name:'(.*?)' Status", cause)
    steps = [step for step in flow.steps if [(step.op, step.name)] == named[-1:]]
    feeding = upstream(flow, steps)
    return [port for port in ports if port.name in feeding] or list(ports)


def _source(fill: Fill, shape: tuple[int, ...]) -> str:
    if isinstance(fill, Uniform):
        return f"range = [{fill.low}, {fill.high}]"
    if isinstance(fill, Cycle) and shape == (len(fill.values),) and shape[0] <= 16:
        return f"values = [{', '.join(map(toml_value, fill.values))}]"
    first = fill.values[:1] if isinstance(fill, Cycle | Pick) else ()
    return f"fill = {toml_value(first[0] if first else 0)}"


def find_inputs(
    signature: Signature,
    flow: Flow,
    model_id: str,
    index: int,
    rule: ModelRule,
    given: Tensors,
    oracle: TensorOracle,
    adjust: Callable[[Tensors], Tensors] = dict,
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
        return adjust(made)

    search = Search(signature, inputs, oracle)
    search.explore(layouts)
    if not search.best and not search.is_hopeless:
        search.try_sizes(_layouts(ports, flow, index, rule, given, sizes.WINDOWS)[0])
    guessed = [port for port in ports if port.name not in configured]
    found = search.best
    # NaN is a fair answer to inputs that are all the user's own.
    if found is None or (found.flaws.only_nan and guessed):
        if isinstance(search.error, MemoryError) and not found:
            raise search.error
        raise _gave_up(model_id, ports, flow, layouts[0], search)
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
