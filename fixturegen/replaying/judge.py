"""Decides whether a reply is the stored response."""

from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.formats import NAMES, format_named
from fixturegen.formats.expectation import Expectation
from fixturegen.store.fixtures import Fixture


def expectation_of(fixture: Fixture, exchange: Exchange, config: Config) -> Expectation:
    if exchange.format not in NAMES:
        problem = f'{fixture.id} is in the format "{exchange.format}", which is unknown'
        raise Fault("newer-format", problem, "Upgrade fixturegen, or choose with --format")
    return format_named(exchange.format).expectation(fixture, exchange, config)


def mismatch_fault(mismatches: tuple[Mismatch, ...]) -> Fault:
    remedy = "Check which model the server runs, and how it maps the outputs"
    if all(mismatch.code == "value-mismatch" for mismatch in mismatches):
        remedy += ". If the difference is harmless, add a [[tolerance]] rule"
    problem = "\n".join(mismatch.message for mismatch in mismatches[:20])
    if len(mismatches) > 20:
        problem += f"\n... and {len(mismatches) - 20:,} more outputs"
    return Fault(mismatches[0].code, problem, remedy, mismatches)
