"""What a manifest says of a case's JSON files."""

from typing import Literal

import msgspec
from msgspec import Struct

from fixturegen.core.case import Exchange
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import BY_NAME
from fixturegen.store.fixtures import Fixture, record_of

NAME = "json"
REQUEST, RESPONSE = "json/request.json", "json/response.json"
UNSENT = "json/unsent_inputs.pb"
"""The inputs that the server is to make itself, such as the tokens of `$texts`."""

Mark = Literal["changing", "ignored"]
"""A field is checked for its type alone, or not at all."""


class Slot(Struct, frozen=True, omit_defaults=True):
    """A tensor's place in a document."""

    name: str
    pointer: str
    type: str
    shape: tuple[int, ...]
    column: bool = False
    """It has one value for each row, which may stand without a list around it."""
    nullable: bool = False
    """A null stands for NaN."""
    or_at: str | None = None
    """Where it is if a list stands there, in place of the object that `pointer` leads into."""

    def __post_init__(self) -> None:
        if self.type not in BY_NAME:
            raise ValueError(f'"{self.type}" is no element type')


class JsonLayout(Struct, frozen=True, omit_defaults=True):
    ready: str | None = None
    inputs: tuple[Slot, ...] = ()
    outputs: tuple[Slot, ...] = ()
    """A recording has none: its whole reply counts."""
    marks: dict[str, Mark] = {}
    """By JSON pointer, in which `*` stands for any index or key."""


def layout_of(fixture: Fixture) -> JsonLayout:
    try:
        return msgspec.convert(record_of(fixture).layout.get(NAME), JsonLayout)
    except msgspec.ValidationError as error:
        problem = f"the manifest's layout of {fixture.id} is damaged: {error}"
        raise Fault("invalid-manifest", problem, "Build or record it again") from error


def exchange_at(path: str) -> Exchange:
    headers = {"Content-Type": "application/json"}
    return Exchange(NAME, "json", REQUEST, RESPONSE, http_path=path, headers=headers)
