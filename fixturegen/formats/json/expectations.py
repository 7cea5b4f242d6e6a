"""Judges a reply in a server's own JSON."""

from collections.abc import Iterator, Sequence

from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.copying import replace
from fixturegen.core.elements import ElementType
from fixturegen.core.errors import Fault
from fixturegen.core.mismatch import Mismatch
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import EXACT, Tolerance
from fixturegen.formats.base import Format, Headers
from fixturegen.formats.expectation import Expectation
from fixturegen.formats.json import fields, slots
from fixturegen.formats.json.documents import (
    ABSENT,
    KINDS,
    Spot,
    parse,
    place_name,
    pointer_to,
    side_by_side,
)
from fixturegen.formats.json.layout import RESPONSE, layout_of
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.tensors.compare import compare


class TensorsInJson(Expectation):
    """The outputs that an [[endpoint]] rule points at. The rest of a reply does not count."""

    def __init__(self, format: Format, fixture: Fixture, exchange: Exchange, config: Config):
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

    def __init__(self, format: Format, fixture: Fixture, exchange: Exchange, config: Config):
        rules = config.endpoint_rules(fixture.model)
        self._marks = dict(layout_of(fixture).marks)
        self._marks.update({pointer: "ignored" for rule in rules for pointer in rule.ignore})
        self._rules = config.tolerance_rules(fixture.model, fixture.case)
        super().__init__(format, fixture, exchange, config)
        self.tolerances = {name: self._limit(name, t.type) for name, t in self.outputs.items()}
        self._document = parse(fixture.read(RESPONSE))
        if all(spot.mark for spot in side_by_side([self._document], self._marks)):
            raise nothing_to_check()

    def decode(self, data: bytes, encoding: str, headers: Headers) -> Tensors:
        stored = record_of(self.fixture).tolerance
        found = fields.fields_of(parse(data), self._marks)
        return {name: tensor for name, tensor in found.items() if name in stored}

    def mismatches(self, data: bytes, encoding: str, headers: Headers) -> tuple[Mismatch, ...]:
        structure: dict[str, Mismatch] = {}
        alike = []
        for spot in side_by_side([self._document, parse(data)], self._marks):
            if mismatch := _of_structure(spot):
                structure.setdefault(spot.pattern, mismatch)  # once, not for each row
            else:
                alike.append(spot)
        return (*structure.values(), *self._of_values(alike))

    def _of_values(self, spots: Sequence[Spot]) -> Iterator[Mismatch]:
        for name, members in fields.grouped(spots).items():
            expected, actual = fields.tensors_of(members)
            if mismatch := compare(name, expected, actual, self._limit(name, expected.type)):
                yield _located(mismatch, members, expected.shape)

    def _limit(self, name: str, element: ElementType) -> Tolerance:
        limit = record_of(self.fixture).tolerance.get(name, EXACT)
        if limit.measured and not element.inexact:  # the field's floats are ignored by now
            limit = EXACT
        return fields.under_rules(limit, self._rules, name, element)


def _of_structure(spot: Spot) -> Mismatch | None:
    expected, actual = spot.values
    if spot.mark == "ignored" or (type(expected) is type(actual) is not list):
        return None
    pointer = pointer_to(spot.path)
    place = place_name(pointer)
    if actual is ABSENT:
        return Mismatch(pointer, "missing-output", f"{place} is missing")
    if expected is ABSENT:
        return Mismatch(pointer, "surplus-output", f"{place} was not expected")
    if len(spot.kinds) > 1:
        problem = f"{place} is {KINDS[type(actual)]}, but {KINDS[type(expected)]} was expected"
        return Mismatch(pointer, "type-mismatch", problem)
    if isinstance(expected, list) and not spot.mark and len(actual) != len(expected):
        problem = f"{place} is a list of {len(actual):,}, but one of {len(expected):,} was expected"
        return Mismatch(pointer, "shape-mismatch", problem)
    return None


def _located(mismatch: Mismatch, spots: Sequence[Spot], shape: tuple[int, ...]) -> Mismatch:
    """An index into a flattened field would not lead to the value."""
    if not mismatch.samples or len(shape) != 1 or len(mismatch.samples[0].index) != 1:
        return mismatch
    [index] = mismatch.samples[0].index
    place = place_name(pointer_to(spots[index].path))
    return replace(mismatch, message=mismatch.message.replace(f"at [{index}]", f"at {place}", 1))


def nothing_to_check() -> Fault:
    return Fault(
        "nothing-to-check",
        "every field of the reply changes between requests, or is ignored",
        "Make the server's answer repeatable, such as with a seed, or ignore less",
    )
