"""Holds a config's inputs and outputs against the graph's, and works out what goes on the wire."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.signature import Dim, Port, Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensor, describe
from fixturegen.triton.config import Dims, PortConfig, TritonModel

_BATCH_AXIS = (
    "Make the two agree. With a max_batch_size above 0, the model's first axis must be free, "
    "and `dims` leave it out"
)
_SIZES = "Triton loads it only with the model's own sizes, though an input may fix a free one"
_OPTIONAL = (
    "Triton loads it only if exactly the listed inputs with an initializer are `optional`, "
    "and only with max_batch_size 0"
)


class WirePort(Struct, frozen=True):
    """A port as a client sees it, and how the server reshapes it for the graph."""

    port: Port
    outer: Dims = ()
    inner: Dims = ()
    """The same elements in the graph's shape. The axes that vary, -1, keep their order."""

    def to_graph(self, tensor: Tensor) -> Tensor:
        return _reshaped(tensor, self.outer, self.inner)

    def to_wire(self, tensor: Tensor) -> Tensor:
        """A tensor that does not have the promised shape stays as it is."""
        return _reshaped(tensor, self.inner, self.outer)


def _reshaped(tensor: Tensor, old: Dims, new: Dims) -> Tensor:
    if old == new or not _agree(old, tensor.shape):
        return tensor
    free = (size for dim, size in zip(old, tensor.shape, strict=True) if dim == -1)
    return replace(tensor, shape=tuple(next(free) if dim == -1 else dim for dim in new))


def is_fixed(dim: Dim) -> bool:
    return isinstance(dim, int) and dim >= 0


def _agree(first: Sequence[Dim], second: Sequence[Dim]) -> bool:
    return len(first) == len(second) and all(
        a == b for a, b in zip(first, second, strict=True) if is_fixed(a) and is_fixed(b)
    )


def compatible(first: Port, second: Port) -> bool:
    """Whether one tensor could fit both."""
    types = {first.type, second.type} - {None}
    unknown = first.shape is None or second.shape is None
    return len(types) < 2 and (unknown or _agree(first.shape or (), second.shape or ()))


def inner_dims(listed: PortConfig, batched: bool) -> Dims:
    """As the config says that the model has them."""
    return (-1,) * batched + (listed.dims if listed.reshape is None else listed.reshape)


def on_the_wire(listed: PortConfig, batched: bool, declared: Sequence[Dim]) -> WirePort:
    """The axes that the config leaves free get their names or sizes from the model's shape."""
    outer, inner = (-1,) * batched + listed.dims, inner_dims(listed, batched)
    free = (dim for size, dim in zip(inner, declared, strict=True) if size == -1)
    shape = [next(free) if size == -1 else size for size in outer]
    if batched and shape[0] is None:
        shape[0] = "batch"
    return WirePort(Port(listed.name, listed.type, tuple(shape)), outer, inner)


class PortCheck:
    """One config beside one graph."""

    def __init__(self, config: str, model: str, max_batch_size: int) -> None:
        self._config, self._model, self._max_batch_size = config, model, max_batch_size
        self._sizes: dict[str, set[int]] = defaultdict(set)

    def contradiction(self, said: str, found: str, remedy: str = "") -> Fault:
        problem = f"{self._config} {said}, but {self._model} {found}"
        return Fault("triton-config-mismatch", problem, remedy or "Make the two agree")

    def wired(self, role: str, listed: PortConfig, ports: Iterable[Port]) -> WirePort:
        by_name = {port.name: port for port in ports}
        if (port := by_name.get(listed.name)) is None:
            said = f'lists the {role} "{listed.name}"'
            raise self.contradiction(said, "has none so named", suggestion(listed.name, by_name))
        batched = self._max_batch_size > 0
        inner = inner_dims(listed, batched)
        if port.shape == () and set(inner) <= {1} and not batched:
            # Triton has no scalars. It is the format that writes one as [1].
            dims = () if listed.dims == (1,) else listed.dims
            listed, inner = replace(listed, dims=dims, reshape=()), ()
        declared = (None,) * len(inner) if port.shape is None else port.shape
        rigid = batched and role == "input" and declared and is_fixed(declared[0])
        if rigid or not port.is_tensor or not compatible(Port("", listed.type, inner), port):
            raise self._differs(role, listed, inner, port)
        if role == "input":
            self._note_sizes(list(zip(inner, declared, strict=True))[batched:])
        return on_the_wire(listed, batched, declared)

    def completed(self, port: Port) -> WirePort:
        """What Triton makes of a port that the config leaves to it."""
        if not (self._max_batch_size and port.shape):
            return WirePort(port)
        if len(port.shape) > 1:
            return WirePort(port)
        return WirePort(replace(port, shape=(*port.shape, 1)), (-1, 1), (-1,))  # a row has a rank

    def refusals(self, config: TritonModel, session: Signature) -> Iterator[Fault]:
        """Why the ONNX Runtime backend would not load it, given a session's own shapes."""
        size, weights = self._max_batch_size, {port.name for port in session.overridable}
        for port in session.outputs:
            if not port.is_tensor:
                found = f'gives "{port.name}" as {port}, and Triton loads only tensors'
                remedy = "For a classifier, run `fixturegen variant --no-zipmap`"
                yield self.contradiction("names the ONNX Runtime backend", found, remedy)
        for listed in config.inputs:
            said = f'makes input "{listed.name}" {"optional" if listed.optional else "required"}'
            if listed.optional != (listed.name in weights):
                found = f"has {'no' if listed.optional else 'an'} initializer for it"
                yield self.contradiction(said, found, _OPTIONAL)
            elif listed.optional and size:
                yield self.contradiction(said, f"is to take batches of {size}", _OPTIONAL)
        if size and not (config.inputs and config.outputs):
            for port in session.inputs + session.outputs:
                if not port.shape or is_fixed(port.shape[0]):
                    found = f'has "{port.name}" as {port}'
                    yield self.contradiction(f"has max_batch_size {size}", found, _BATCH_AXIS)
        for role, side, ports in (
            ("input", config.inputs, session.inputs + session.overridable),
            ("output", config.outputs, session.outputs),
        ):
            by_name = {port.name: port for port in ports}
            for listed in side:
                yield from self._shape_refusals(role, listed, by_name[listed.name])

    def _shape_refusals(self, role: str, listed: PortConfig, port: Port) -> Iterator[Fault]:
        batched = self._max_batch_size > 0
        inner = inner_dims(listed, batched)
        own = tuple(dim if is_fixed(dim) else -1 for dim in port.shape or ())
        if not own:  # the backend takes an unknown rank for a scalar
            if set(inner[batched:]) - {1}:
                yield self._differs(role, listed, inner, port, "Declare its rank in the model")
        elif len(own) != len(inner) or (batched and own[0] != -1):
            yield self._differs(role, listed, inner, port)
        elif any(a != b and (role == "output" or a != -1) for a, b in zip(own, inner, strict=True)):
            remedy = f"Write dims: {list(own[batched:])}. {_SIZES}"
            yield self._differs(role, listed, inner, port, _SIZES if listed.reshape else remedy)

    def _differs(
        self, role: str, listed: PortConfig, inner: Dims, port: Port, remedy: str = ""
    ) -> Fault:
        said = f'makes {role} "{listed.name}" {describe(listed.type, inner)}'
        if not self._max_batch_size:
            return self.contradiction(said, f"has {port}", remedy)
        said += f", with max_batch_size {self._max_batch_size}"
        return self.contradiction(said, f"has {port}", remedy or _BATCH_AXIS)

    def _note_sizes(self, pairs: Sequence[tuple[int, Dim]]) -> None:
        for size, dim in pairs:
            if size != -1 and isinstance(dim, str) and dim.isidentifier() and dim != "None":
                self._sizes[dim].add(size)

    @property
    def fixed_dims(self) -> dict[str, int]:
        """The graph's named dimensions to which the config gives one size."""
        return {name: min(sizes) for name, sizes in self._sizes.items() if len(sizes) == 1}


def with_sizes(port: Port, sizes: dict[str, int], one_row: bool) -> Port:
    if not port.shape:
        return port
    shape = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in port.shape]
    return replace(port, shape=(1, *shape[1:]) if one_row else tuple(shape))
