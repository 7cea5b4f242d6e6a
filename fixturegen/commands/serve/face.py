"""What the server shows of one format, whichever transport asks."""

import json
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from fixturegen.commands.serve.catalog import Catalog
from fixturegen.commands.serve.refusal import Refusal
from fixturegen.core.case import ServedName
from fixturegen.protocols.base import Body, Headers
from fixturegen.protocols.stored import StoredModel
from fixturegen.tensors.spans import whole

FACES = (
    "ort",
    "v2",
    "json",
)
"""Each is the `FACE` of NAME_face.py. Where two have one route, the later has it."""


class Call(NamedTuple):
    body: bytes
    headers: Headers
    model: ServedName | None = None
    """From the `{name}` and `{version}` of an HTTP route."""
    path: str = ""
    """As it was sent, with its query."""


Handler = Callable[[Call], Body]


class Face:
    prefix = "/"
    """A path that no route has is refused by the first face with the longest such prefix."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @staticmethod
    def serves(model: StoredModel) -> bool:
        return bool(model.manifest.signature.outputs)

    def routes(self) -> Mapping[tuple[str, str], Handler]:
        """By HTTP method and path."""
        return {}

    def methods(self) -> Mapping[str, Handler]:
        """By gRPC method."""
        return {}

    def reply_headers(self, headers: Headers) -> dict[str, str]:
        """For every reply to a request with these, even a refusal."""
        return {}

    def error(self, refusal: Refusal) -> dict[str, Any]:
        return {"error": str(refusal)}


def face_named(name: str) -> type[Face]:
    face: type[Face] = import_module(f"{__package__}.{name}_face").FACE
    return face


def as_json(document: object) -> Body:
    return [json.dumps(document).encode()], {"Content-Type": "application/json; charset=utf-8"}


def joined(body: Body) -> bytes:
    return b"".join(map(whole, body[0]))
