"""Cases to bytes and back. Each protocol is a module that fits `base.Format`."""

from importlib import import_module
from typing import cast

from fixturegen.core.case import Case
from fixturegen.formats.base import Format
from fixturegen.store.fixtures import Fixture

NAMES = ("ort", "v2")


def format_named(name: str) -> Format:
    if name not in NAMES:
        raise ValueError(f'this release knows no format "{name}"')
    return cast(Format, import_module(f"{__name__}.{name}"))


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
