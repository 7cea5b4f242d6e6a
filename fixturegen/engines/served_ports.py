"""Holds a config's inputs and outputs against the graph's, and works out what goes on the wire."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.signature import Dim, Port
from fixturegen.core.tensor import Tensor, describe
from fixturegen.zoo.triton_model import Dims, Listed

_BATCH_AXIS = (
    "Make the two agree. With a max_batch_size above 0, the model's first axis must be free, "
    "and `dims` leave it out"
)


class Wired(Struct, frozen=True):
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


def inner_dims(listed: Listed, batched: bool) -> Dims:
    """As the config says that the model has them."""
    return (-1,) * batched + (listed.dims if listed.reshape is None else listed.reshape)


def on_the_wire(listed: Listed, batched: bool, declared: Sequence[Dim]) -> Wired:
    """The axes that the config leaves free get their names or sizes from the model's shape."""
    outer, inner = (-1,) * batched + listed.dims, inner_dims(listed, batched)
    free = (dim for size, dim in zip(inner, declared, strict=True) if size == -1)
    shape = [next(free) if size == -1 else size for size in outer]
    if batched and shape[0] is None:
        shape[0] = "batch"
    return Wired(Port(listed.name, listed.type, tuple(shape)), outer, inner)


class PortCheck:
    """One config beside one graph."""

    def __init__(self, config: str, model: str, max_batch_size: int) -> None:
        self._config, self._model, self._max_batch_size = config, model, max_batch_size
        self._sizes: dict[str, set[int]] = defaultdict(set)
        self.warnings: list[str] = []

    def contradiction(self, said: str, found: str, remedy: str = "") -> Fault:
        problem = f"{self._config} {said}, but {self._model} {found}"
        return Fault("triton-config-mismatch", problem, remedy or "Make the two agree")

    def wired(self, role: str, listed: Listed, ports: Iterable[Port]) -> Wired:
        by_name = {port.name: port for port in ports}
        if (port := by_name.get(listed.name)) is None:
            said = f'lists the {role} "{listed.name}"'
            raise self.contradiction(said, "has none so named", suggestion(listed.name, by_name))
        batched = self._max_batch_size > 0
        inner = inner_dims(listed, batched)
        if port.shape == () and listed.dims == (1,) and inner in ((), (1,)) and not batched:
            # Triton has no scalars. It is the format that writes this one as [1].
            listed, inner = replace(listed, dims=(), reshape=None), ()
        declared = (None,) * len(inner) if port.shape is None else port.shape
        rigid = batched and role == "input" and declared and is_fixed(declared[0])
        if rigid or not port.is_tensor or not compatible(Port("", listed.type, inner), port):
            raise self._differs(role, listed, inner, port)
        if role == "input":
            self._note_sizes(listed.name, list(zip(inner, declared, strict=True))[batched:])
        else:  # exporters often declare one row for an output that has as many as the inputs
            declared = tuple(None if is_fixed(dim) else dim for dim in declared)
        return on_the_wire(listed, batched, declared)

    def completed(self, role: str, port: Port) -> Wired:
        """What Triton makes of a port that the config leaves to it."""
        if not self._max_batch_size or port.shape is None:
            return Wired(port)
        if not port.shape or (role == "input" and is_fixed(port.shape[0])):
            said = f"has max_batch_size {self._max_batch_size}"
            raise self.contradiction(said, f'has "{port.name}" as {port}', _BATCH_AXIS)
        if len(port.shape) > 1:
            return Wired(port)
        return Wired(replace(port, shape=(*port.shape, 1)), (-1, 1), (-1,))  # a row has a rank

    def _differs(self, role: str, listed: Listed, inner: Dims, port: Port) -> Fault:
        said = f'makes {role} "{listed.name}" {describe(listed.type, inner)}'
        if not self._max_batch_size:
            return self.contradiction(said, f"has {port}")
        said += f", with max_batch_size {self._max_batch_size}"
        return self.contradiction(said, f"has {port}", _BATCH_AXIS)

    def _note_sizes(self, name: str, pairs: Sequence[tuple[int, Dim]]) -> None:
        for size, dim in pairs:
            if size != -1 and isinstance(dim, str) and dim.isidentifier() and dim != "None":
                self._sizes[dim].add(size)
        if loose := [dim for size, dim in pairs if size == -1 and is_fixed(dim)]:
            self.warnings.append(
                f'its config gives input "{name}" a size of -1 where the model has {loose[0]}, '
                "which Triton's ONNX Runtime backend refuses to load"
            )

    @property
    def fixed_dims(self) -> dict[str, int]:
        """The graph's named dimensions to which the config gives one size."""
        return {name: min(sizes) for name, sizes in self._sizes.items() if len(sizes) == 1}


def with_sizes(port: Port, sizes: dict[str, int], one_row: bool) -> Port:
    if not port.shape:
        return port
    shape = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in port.shape]
    return replace(port, shape=(1, *shape[1:]) if one_row else tuple(shape))
