"""The error for a model that no guess suits, with a rule to start from."""

import re
from collections.abc import Sequence

from fixturegen.cases.synthesis.fills import Cycle, Fill, Pick, Uniform
from fixturegen.cases.synthesis.search import Layout, Search
from fixturegen.config.spelling import toml_key, toml_value
from fixturegen.core.errors import Fault
from fixturegen.core.signature import Port
from fixturegen.core.wording import first_few
from fixturegen.engines.flow import Flow
from fixturegen.engines.uses import upstream

_SHOWN = 8


def gave_up(
    model_id: str, ports: Sequence[Port], flow: Flow, layout: Layout, search: Search
) -> Fault:
    cause = "every output is NaN" if search.best else str(search.error) or "out of memory"
    if not ports or (not search.best and getattr(search.error, "unimplemented", False)):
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
