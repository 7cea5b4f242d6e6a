"""One request and the response that it must get, and the ways to send them."""

from dataclasses import dataclass, field

from msgspec import Struct

from fixturegen.core.tensor import Tensors


class Turn(Struct, frozen=True):
    """A request's place in a sequence whose state the server keeps."""

    sequence: str
    """Its name, which no other sequence of the model has."""
    index: int
    last: bool


class BatchAxes(Struct, frozen=True):
    """Any choice of a case's rows along these axes gives the same choice of its outputs' rows."""

    inputs: dict[str, int]
    """An input that is not named goes with every batch as it is."""
    outputs: dict[str, int]
    """An output that is not named stays as it is."""


class Case(Struct, frozen=True):
    """Tensors by name, in graph order."""

    inputs: Tensors
    outputs: Tensors
    texts: tuple[str, ...] = ()
    """The lines of a text file that the inputs were made from."""
    turn: Turn | None = None


class ServedName(Struct, frozen=True):
    """What a server calls a model."""

    name: str
    version: str = ""
    """Set only where a zoo holds several versions of the model."""


@dataclass(frozen=True)
class Exchange:
    """A stored request, where to send it and what must come back. Paths start at the case."""

    format: str
    encoding: str
    request: str
    response: str | None
    """None for a request that the server must refuse."""
    http_path: str | None = None
    grpc_method: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    """To send over HTTP."""
    response_headers: dict[str, str] = field(default_factory=dict)
    """What it takes to decode the stored response."""
    negative: str | None = None
    """What is wrong with the request, such as `missing-input`."""
