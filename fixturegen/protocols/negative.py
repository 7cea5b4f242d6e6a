"""Requests that a server must refuse. Each is a case's own request with one thing wrong."""

from collections.abc import Callable, Iterator

from fixturegen.core import limits
from fixturegen.core.signature import Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import BY_NAME, STRING, FileSpan, Tensor, Tensors


def faulty(
    inputs: Tensors, outputs: tuple[str, ...], signature: Signature
) -> Iterator[tuple[str, Tensors, tuple[str, ...]]]:
    """Each fault that the signature rules out, with the inputs and outputs of its request."""
    ports = [port for port in signature.inputs if port.name in inputs]
    if ports:
        rest = {name: tensor for name, tensor in inputs.items() if name != ports[0].name}
        yield "missing-input", rest, outputs
    for fault, spoil in _SPOILERS.items():
        for port in ports:
            if spoilt := spoil(port, inputs[port.name]):
                yield fault, {**inputs, port.name: spoilt}, outputs
                break
    unknown = "no_such_output"
    while any(port.name == unknown for port in signature.outputs):
        unknown += "_"
    yield "unknown-output", inputs, (unknown,)


def _wrong_type(port: Port, tensor: Tensor) -> Tensor | None:
    if port.type is None:
        return None
    # The same bytes as integers: the size still fits, and every encoding can carry them.
    name = f"{'u' if tensor.type.kind == 'int' else ''}int{tensor.type.bits}"
    if tensor.type.bits in (8, 16, 32, 64):
        return replace(tensor, type=BY_NAME[name])
    return Tensor(BY_NAME["uint8"], tensor.shape, bytes(tensor.size))


def _wrong_shape(port: Port, tensor: Tensor) -> Tensor | None:
    # ONNX Runtime takes any shape for an input that is declared as a scalar.
    if not port.shape or len(tensor.shape) == limits.RANK:
        return None
    return replace(tensor, shape=(1, *tensor.shape))


def _short_data(port: Port, tensor: Tensor) -> Tensor | None:
    if not tensor.size:
        return None
    if tensor.type is STRING:
        return replace(tensor, strings=tensor.strings[:-1])
    kept = len(tensor.data) - tensor.type.byte_size(1)
    if isinstance(tensor.data, FileSpan):
        return replace(tensor, data=replace(tensor.data, length=kept))
    return replace(tensor, data=memoryview(tensor.data)[:kept])


_SPOILERS: dict[str, Callable[[Port, Tensor], Tensor | None]] = {
    "wrong-type": _wrong_type,
    "wrong-shape": _wrong_shape,
    "short-data": _short_data,
}
