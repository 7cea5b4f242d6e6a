"""What a config.pbtxt says about the requests that Triton takes, and the replies that it gives."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from fixturegen.zoo.found import ZooModel

CONFIG_FILE = "config.pbtxt"

Dims = tuple[int, ...]
"""Without the batch axis. -1 is an axis whose size may vary."""


class PortConfig(Struct, frozen=True):
    """An input or an output."""

    name: str
    type: str
    dims: Dims
    reshape: Dims | None = None
    """What the model has in place of `dims`."""
    optional: bool = False


class StateConfig(Struct, frozen=True):
    """An output that the server hands to the sequence's next request, as an input."""

    input: PortConfig
    output: PortConfig
    initial_dims: Dims | None
    """None where the server leaves the first value undefined."""
    initial_file: str = ""
    """Relative to the repository. Without one, the first value is zeros."""


class Control(Struct, frozen=True):
    """An input through which the server tells the model where in a sequence it is."""

    input: PortConfig
    kind: Literal["START", "READY", "END", "CORRID"]
    no_and_yes: tuple[float, ...]


class EnsembleStep(Struct, frozen=True):
    """A step of an ensemble. Each pair is a name in the member, and the ensemble's name for it."""

    model: "TritonModel"
    inputs: tuple[tuple[str, str], ...]
    outputs: tuple[tuple[str, str], ...]


class TritonModel(Struct, frozen=True):
    """One served version. Whatever cannot change a fixture is left out, so it rebuilds none."""

    name: str
    version: int
    config: str
    """Relative to the repository, as `file` is. It need not exist."""
    file: str = ""
    """Empty for an ensemble."""
    max_batch_size: int = 0
    inputs: tuple[PortConfig, ...] = ()
    outputs: tuple[PortConfig, ...] = ()
    """Where either side is empty, Triton fills it in from the model."""
    sequence_batching: bool = False
    states: tuple[StateConfig, ...] = ()
    controls: tuple[Control, ...] = ()
    members: tuple[EnsembleStep, ...] = ()
    """In an order in which they can run."""

    def onnx_models(self) -> Iterator["TritonModel"]:
        """Itself or, for an ensemble, those that it runs in the end."""
        if self.file:
            yield self
        for member in self.members:
            yield from member.model.onnx_models()

    @property
    def takes_sequences(self) -> bool:
        return any(model.sequence_batching for model in self.onnx_models())


def config_of(found: ZooModel) -> TritonModel | None:
    return found.triton if isinstance(found.triton, TritonModel) else None
