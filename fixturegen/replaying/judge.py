"""Decides whether a reply is the stored response."""

from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.formats import NAMES, format_named
from fixturegen.formats.base import Format
from fixturegen.formats.expectation import Expectation
from fixturegen.store.fixtures import Fixture


def format_of(fixture: Fixture, exchange: Exchange) -> Format:
    if exchange.format not in NAMES:
        problem = f'{fixture.id} is in the format "{exchange.format}", which is unknown'
        raise Fault("newer-format", problem, "Upgrade fixturegen, or choose with --format")
    return format_named(exchange.format)


def expectation_of(fixture: Fixture, exchange: Exchange, config: Config) -> Expectation:
    return format_of(fixture, exchange).expectation(fixture, exchange, config)


def mismatch_fault(expected: Expectation, mismatches: tuple[Mismatch, ...]) -> Fault:
    # A rule that cannot apply comes first, so that no [[xfail]] rule hides it.
    mismatches = tuple(sorted(mismatches, key=lambda m: m.code != "invalid-tolerance"))
    remedy = "Check which model the server runs, and how it maps the outputs"
    if all(mismatch.code == "value-mismatch" for mismatch in mismatches):
        remedy += ". If the difference is harmless, add a [[tolerance]] rule"
    if mismatches[0].code == "invalid-tolerance":
        remedy = ""  # its message has one
    problem = "\n".join(mismatch.message for mismatch in mismatches[:20])
    if len(mismatches) > 20:
        problem += f"\n... and {len(mismatches) - 20:,} more outputs"
    return Fault(mismatches[0].code, problem, expected.remedy or remedy, mismatches)
