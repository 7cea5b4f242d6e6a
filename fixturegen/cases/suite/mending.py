"""Makes a made-up request valid for its model."""

from collections.abc import Collection

from fixturegen.cases.suite.axes import Axes
from fixturegen.cases.suite.roles import Padding, agreeing, find_roles, is_valid
from fixturegen.cases.synthesis.api import ports_to_feed
from fixturegen.cases.synthesis.fills import converted
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.engines.flow import Flow
from fixturegen.engines.uses import trace
from fixturegen.tensors.arrays import from_array, to_array


def mended(signature: Signature, flow: Flow, kept: Collection[str], inputs: Tensors) -> Tensors:
    """The request with masks, lengths and the like that agree with its other inputs."""
    ports = ports_to_feed(signature, flow, set(inputs))
    roles = find_roles(ports, {name: trace(flow, name) for name in inputs}, flow, inputs)
    if not roles:
        return inputs
    shapes = {name: tensor.shape for name, tensor in inputs.items()}
    sizes = Axes(ports, shapes, (), (), ()).resolve({})
    return dict(inputs) | {
        name: from_array(converted(agreeing(name, roles, sizes, Padding()), inputs[name].type))
        for name in roles
        if name not in kept and not is_valid(name, to_array(inputs[name]), roles, sizes)
    }
