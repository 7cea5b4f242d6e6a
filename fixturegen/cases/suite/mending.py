"""Holds a request that no scene describes against the roles of its inputs."""

from collections.abc import Collection

from fixturegen.cases.suite.axes import Axes
from fixturegen.cases.suite.roles import (
    MASKS,
    Padding,
    Role,
    agreeing,
    find_roles,
    is_valid,
    oriented,
)
from fixturegen.cases.synthesis.api import ports_to_feed
from fixturegen.cases.synthesis.fills import converted
from fixturegen.cases.synthesis.sizes import Sizes
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.core.wording import all_quoted
from fixturegen.engines.flow import Flow
from fixturegen.engines.uses import trace
from fixturegen.tensors.arrays import from_array, to_array


def _read(signature: Signature, flow: Flow, inputs: Tensors) -> tuple[dict[str, Role], Sizes]:
    ports = ports_to_feed(signature, flow, set(inputs))
    uses = {name: trace(flow, name) for name in inputs}
    axes = Axes(ports, {name: tensor.shape for name, tensor in inputs.items()}, uses, (), (), ())
    return oriented(find_roles(ports, uses, flow, inputs), axes), axes.resolve({})


def mended(signature: Signature, flow: Flow, kept: Collection[str], inputs: Tensors) -> Tensors:
    """The request with masks, lengths and the like that agree with its other inputs."""
    roles, sizes = _read(signature, flow, inputs)
    return dict(inputs) | {
        name: from_array(converted(agreeing(name, roles, sizes, Padding()), inputs[name].type))
        for name in roles
        if name not in kept and not is_valid(name, to_array(inputs[name]), roles, sizes)
    }


def padded_inputs(signature: Signature, flow: Flow, inputs: Tensors) -> list[str]:
    """The masks and lengths by which some row of the request is padded."""
    roles, sizes = _read(signature, flow, inputs)
    return [
        name
        for name, role in roles.items()
        if role.kind in (*MASKS, "lengths")
        and (to_array(inputs[name]) != agreeing(name, roles, sizes, Padding())).any()
    ]


def padding_trait(telling: list[str]) -> dict[str, str]:
    advice = f"Check that the server hands {all_quoted(telling)} to the model as it is"
    return {"padding": advice} if telling else {}
