"""What a model takes and gives."""

from msgspec import Struct

from fixturegen.core.structs import always
from fixturegen.core.tensor import BY_NAME, ElementType, Tensor, describe

Dim = int | str | None
"""A fixed size, a symbolic name, or unknown."""


class Port(Struct, frozen=True):
    """A graph input or output, as declared."""

    name: str
    type: str | None
    """An element type's name; None if it is undeclared, or if this is no tensor."""
    shape: tuple[Dim, ...] | None
    """None if even the rank is undeclared."""
    kind: str = "tensor"
    """Or sequence, map, optional, sparse_tensor, opaque."""

    @property
    def is_tensor(self) -> bool:
        return self.kind == "tensor"

    @property
    def element(self) -> ElementType:
        """What it is fed with: its type, or float32 if it declares none."""
        return BY_NAME[self.type or "float32"]

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    def takes_type(self, tensor: Tensor) -> bool:
        return self.type in (None, tensor.type.name)

    def takes_shape(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            size == dim for size, dim in zip(shape, self.shape, strict=True) if isinstance(dim, int)
        )

    def takes(self, tensor: Tensor) -> bool:
        return self.takes_type(tensor) and self.takes_shape(tensor.shape)

    def __str__(self) -> str:
        if not self.is_tensor:
            return self.kind
        return describe(self.type or "any", ("...",) if self.shape is None else self.shape)


class Signature(Struct, frozen=True, omit_defaults=True):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    overridable: tuple[Port, ...] = always(())
    """Inputs that have an initializer, which a request may leave out."""
    max_batch_size: int | None = None
    """What its config.pbtxt says; None without one."""

    @property
    def has_named_columns(self) -> bool:
        """Whether each input is one column of a table, as exporters of data frames make them."""
        shapes = [port.shape or (0,) for port in self.inputs]
        are_columns = all(s[1:] in ((), (1,)) and not isinstance(s[0], int) for s in shapes)
        is_telling = any(len(p.shape or ()) == 2 or p.type == "string" for p in self.inputs)
        return len(shapes) > 1 and are_columns and is_telling and len(self.outputs) <= 2

    @property
    def tensor_outputs(self) -> tuple[Port, ...]:
        return tuple(port for port in self.outputs if port.is_tensor)
