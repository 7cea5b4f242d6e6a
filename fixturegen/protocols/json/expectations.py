"""Judges a reply in a server's own JSON."""

from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.errors import Fault
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.tolerance import EXACT, Mismatch, Tolerance
from fixturegen.protocols.base import Headers, Protocol
from fixturegen.protocols.expectation import Expectation
from fixturegen.protocols.json import fields, slots
from fixturegen.protocols.json.documents import (
    ABSENT,
    KINDS,
    Leaf,
    parse,
    place_name,
    pointer_to,
    side_by_side,
)
from fixturegen.protocols.json.layout import RESPONSE, layout_of
from fixturegen.store.fixtures import Fixture, record_of


class TensorsInJson(Expectation):
    """The outputs that an [[endpoint]] rule points at. The rest of a reply does not count."""

    def __init__(self, format: Protocol, fixture: Fixture, exchange: Exchange, config: Config):
        self._slots = layout_of(fixture).outputs
        super().__init__(format, fixture, exchange, config)

    def decode(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        return slots.read_all(parse(data), self._slots)

    def mismatches(self, data: bytes, encoding: str, headers: Headers) -> tuple[Mismatch, ...]:
        document, found, unfit = parse(data), {}, {}
        for slot in self._slots:
            try:
                found[slot.name] = slots.read(document, slot)
            except slots.Unfit as error:
                unfit[slot.name] = error.mismatch
        return tuple(unfit.get(mismatch.tensor, mismatch) for mismatch in self.compare(found))


class RecordedReply(Expectation):
    """A whole reply, apart from the fields that change or that a rule ignores."""

    remedy = (
        "Check which model the server runs. If the difference is harmless, list the field in "
        "[[endpoint]] ignore, or add a [[tolerance]] rule"
    )

    def __init__(self, format: Protocol, fixture: Fixture, exchange: Exchange, config: Config):
        rules = config.endpoint_rules(fixture.model)
        self._marks = dict(layout_of(fixture).marks)
        self._marks.update({pointer: "ignored" for rule in rules for pointer in rule.ignore})
        super().__init__(format, fixture, exchange, config)
        self._document = parse(fixture.read(RESPONSE))
        self._table = fields.without(fields.table_of(self._document), self._marks)
        if not self._table:
            raise nothing_to_check()

    def decode(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        stored = record_of(self.fixture).tolerance
        found = fields.fields_of(parse(data), self._marks)
        return {name: tensor for name, tensor in found.items() if name in stored}

    def ruled(self, name: str, tolerance: Tolerance, expected: Tensor) -> Tolerance:
        if tolerance.measured and not expected.type.inexact:  # its floats are ignored by now
            tolerance = EXACT
        return fields.under_rules(tolerance, self._rules, name, expected.type)

    def tolerance_of(self, name: str, expected: Tensor) -> Tolerance:
        if name not in self._stored:  # a rule has taken some of a field's values away
            return self.ruled(name, EXACT, expected)
        return super().tolerance_of(name, expected)

    def mismatches(self, data: bytes, encoding: str, headers: Headers) -> tuple[Mismatch, ...]:
        document = parse(data)
        table = fields.without(fields.table_of(document), self._marks)
        unlike = bool(fields.out_of_line(self._table, table))
        structure: dict[str, Mismatch] = {}
        for leaf in side_by_side([self._document, document], self._marks, everywhere=unlike):
            if mismatch := _of_structure(leaf):
                structure.setdefault(leaf.pattern, mismatch)  # once, not for each row
        values = fields.value_mismatches(self._table, table, self.tolerance_of)
        return (*structure.values(), *values)


def _of_structure(leaf: Leaf) -> Mismatch | None:
    expected, actual = leaf.values
    if leaf.mark == "ignored" or (type(expected) is type(actual) is not list):
        return None
    pointer = pointer_to(leaf.path)
    place = place_name(pointer)
    if actual is ABSENT:
        return Mismatch(pointer, "missing-output", f"{place} is missing")
    if expected is ABSENT:
        return Mismatch(pointer, "surplus-output", f"{place} was not expected")
    if len(leaf.kinds) > 1:
        problem = f"{place} is {KINDS[type(actual)]}, but {KINDS[type(expected)]} was expected"
        return Mismatch(pointer, "type-mismatch", problem)
    if isinstance(expected, list) and not leaf.mark and len(actual) != len(expected):
        problem = f"{place} is a list of {len(actual):,}, but one of {len(expected):,} was expected"
        return Mismatch(pointer, "shape-mismatch", problem)
    return None


def nothing_to_check() -> Fault:
    return Fault(
        "nothing-to-check",
        "every field of the reply changes between requests, or is ignored",
        "Make the server's answer repeatable, such as with a seed, or ignore less",
    )
