"""A server's own JSON: built from an [[endpoint]] rule, or recorded from the server.

Such a message has no types and no names, so its fixture's layout says where each tensor is. Without
a fixture, its tensors are its fields, named by JSON pointer.
"""

from typing import TYPE_CHECKING, Any

from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange, ServedName, TensorCase
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.protocols.base import Encoded, Headers, Protocol, Query, Request, Target
from fixturegen.protocols.json.layout import NAME, layout_of
from fixturegen.store.fixtures import Fixture

if TYPE_CHECKING:
    from fixturegen.protocols.expectation import Expectation


class OwnJson(Protocol):
    name = folder = NAME
    untyped = uses_endpoints = True

    def encode(self, case: TensorCase, target: Target) -> Encoded:
        from fixturegen.protocols.json.encoding import encode

        return encode(case, target)

    def encode_negative(self, case: TensorCase, signature: Signature, target: Target) -> Encoded:
        """None: no spec says what a server with its own JSON must refuse."""
        return Encoded({}, ())

    def decode_request(self, data: bytes, encoding: str, headers: Headers) -> Request:
        return Request(self.decode_response(data, encoding, headers), ())

    def decode_response(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        from fixturegen.protocols.json.documents import parse
        from fixturegen.protocols.json.fields import fields_of, outline_of

        document = parse(data)
        return {**fields_of(document, {}), **outline_of(document)}

    def covers(self, output: str, name: str) -> bool:
        from fixturegen.protocols.json.fields import covers

        return covers(output, name)

    def renamed(self, data: bytes, sent: Exchange, model: ServedName) -> tuple[bytes, Exchange]:
        return data, sent

    def stored_case(self, fixture: Fixture) -> TensorCase:
        from fixturegen.protocols.json.encoding import stored_case

        return stored_case(fixture)

    def expectation(self, fixture: Fixture, exchange: Exchange, config: Config) -> "Expectation":
        from fixturegen.protocols.json.expectations import RecordedReply, TensorsInJson

        kind = TensorsInJson if layout_of(fixture).outputs else RecordedReply
        return kind(self, fixture, exchange, config)

    def server_ready(self, grpc: bool, layout: Any = None) -> Query[bool | None] | None:
        path = (layout or {}).get("ready")
        # The user has named this path, so nothing but success on it means ready.
        return Query(path, lambda status, _: status in range(200, 300)) if path else None


PROTOCOL = OwnJson()
