"""A server's own JSON: built from an [[endpoint]] rule, or recorded from the server.

Such a message has no types and no names, so its fixture's layout says where each tensor is. Without
a fixture, its tensors are its fields, named by JSON pointer.
"""

from typing import TYPE_CHECKING, Any

from fixturegen.config.lookup import Config
from fixturegen.core.case import Case, Exchange, ServedName
from fixturegen.core.signature import Signature
from fixturegen.core.tensor import Tensors
from fixturegen.formats.base import Encoded, Format, Headers, Query, Request, Target
from fixturegen.formats.json.layout import NAME, layout_of
from fixturegen.store.fixtures import Fixture

if TYPE_CHECKING:
    from fixturegen.formats.expectation import Expectation


class JsonFormat(Format):
    name = folder = NAME
    untyped = uses_endpoints = True

    def encode(self, case: Case, target: Target) -> Encoded:
        from fixturegen.formats.json.encoding import encode

        return encode(case, target)

    def encode_negative(self, case: Case, signature: Signature, target: Target) -> Encoded:
        """None: no spec says what a server with its own JSON must refuse."""
        return Encoded({}, ())

    def decode_request(self, data: bytes, encoding: str, headers: Headers) -> Request:
        return Request(self.decode_response(data, encoding, headers), ())

    def decode_response(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        from fixturegen.formats.json.documents import parse
        from fixturegen.formats.json.fields import fields_of, outline_of

        document = parse(data)
        return {**fields_of(document, {}), **outline_of(document)}

    def covers(self, output: str, name: str) -> bool:
        from fixturegen.formats.json.fields import covers

        return covers(output, name)

    def renamed(self, data: bytes, sent: Exchange, model: ServedName) -> tuple[bytes, Exchange]:
        return data, sent

    def stored_case(self, fixture: Fixture) -> Case:
        from fixturegen.formats.json.reading import stored_case

        return stored_case(fixture)

    def expectation(self, fixture: Fixture, exchange: Exchange, config: Config) -> "Expectation":
        from fixturegen.formats.json.expectations import RecordedReply, TensorsInJson

        kind = TensorsInJson if layout_of(fixture).outputs else RecordedReply
        return kind(self, fixture, exchange, config)

    def server_ready(self, grpc: bool, layout: Any = None) -> Query[bool | None] | None:
        path = (layout or {}).get("ready")
        # The user has named this path, so nothing but success on it means ready.
        return Query(path, lambda status, _: status in range(200, 300)) if path else None


FORMAT = JsonFormat()
