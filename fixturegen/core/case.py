"""One request and the response that it must get, and the ways to send them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from msgspec import Struct

from fixturegen.core.errors import Fault
from fixturegen.core.sample import Expected, Items, Sample
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Tolerance

SampleT = TypeVar("SampleT", bound=Sample)
AnswerT = TypeVar("AnswerT")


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


class Case(Struct, Generic[SampleT, AnswerT], frozen=True):
    """A sample, its answer, its purpose and how to compare. It knows nothing of the wire."""

    sample: SampleT
    answer: AnswerT
    purpose: str = ""
    tolerance: Mapping[str, Tolerance] = {}
    """By output. An item's answer has its bound in the model's `Service`."""
    texts: tuple[str, ...] = ()
    """The lines of a text file that the tensors were made from."""
    turn: Turn | None = None


TensorCase = Case[Tensors, Tensors]
"""By name, in graph order."""
ServiceCase = Case[Items, tuple[Expected, ...]]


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


def collisions(names: dict[str, ServedName]) -> dict[str, Fault]:
    """The models that one server could not tell apart."""
    groups = defaultdict(list)
    for model_id, served in names.items():
        groups[served.name].append(model_id)
    faults = {}
    for name, ids in groups.items():
        versions = {names[model_id].version for model_id in ids} - {""}
        if len(ids) > max(len(versions), 1):
            problem = f'{" and ".join(ids[:5])} would be served under one name, "{name}"'
            fault = Fault("name-clash", problem, "Set `served_as` in a [[model]] rule")
            faults.update(dict.fromkeys(ids, fault))
    return faults
