"""Reads a fixture's tensors back."""

from fixturegen.core.case import Case
from fixturegen.formats import format_named
from fixturegen.store.fixtures import Fixture


def stored_case(fixture: Fixture, format_name: str | None = None) -> Case:
    """A fixture's tensors, as the .pb files of this format, or else of its first, hold them."""
    sent = next(
        exchange
        for exchange in fixture.exchanges
        if exchange.response
        and exchange.encoding == "pb"
        and format_name in (None, exchange.format)
    )
    codec = format_named(sent.format)
    request = codec.decode_request(fixture.read(sent.request), "pb", {})
    return Case(request.inputs, codec.decode_response(fixture.read(sent.response or ""), "pb", {}))
