"""Reads a fixture's tensors back."""

from fixturegen.core.case import Case
from fixturegen.formats import format_named
from fixturegen.store.fixtures import Fixture


def stored_case(fixture: Fixture, preferred: str | None = None) -> Case:
    """As the files of this format hold it, if they were built, and else those of its first."""
    built = [exchange.format for exchange in fixture.exchanges if exchange.response]
    name = preferred if preferred and preferred in built else next(iter(built))
    return format_named(name).stored_case(fixture)
