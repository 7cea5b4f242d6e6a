"""Decides whether a service's reply holds the stored answers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from fixturegen.config.lookup import Config
from fixturegen.core.case import Exchange
from fixturegen.core.sample import Answer, Expected, Item, Service
from fixturegen.core.tolerance import DEFAULT_PRECISION, PRECISIONS, Mismatch, Precision
from fixturegen.core.wording import counted
from fixturegen.protocols.base import Headers
from fixturegen.protocols.expectation import BaseExpectation
from fixturegen.protocols.services.base import ServiceProtocol, service_case, service_of
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.tasks import task_of
from fixturegen.tasks.base import numbers_of
from fixturegen.transport.base import Reply
from fixturegen.transport.refusals import is_about_size, is_stated_limit

_SMALL_BATCH, _LARGE_BATCH = 4, 16
"""The smaller a batch that a server declines, the more plainly it must say that it has a limit."""
_OF_LIMIT = re.compile("too (large|long|many)|exceed|maximum|at most|limit", re.I)
_OF_SIZE = re.compile(
    rf"{_OF_LIMIT.pattern}|\b(batch|context|tokens|length|longer|max|up to|more|only|per\b)", re.I
)
_OF_RANGE = re.compile("(greater|less)[ _]than|must be (between|positive)|out of range", re.I)


@dataclass(frozen=True)
class Observation:
    """One item of a request, with what the server made of it."""

    item: Item
    expected: Expected
    got: Answer
    is_right: bool


def bound_of(fixture: Fixture, config: Config, precision: Precision) -> float:
    """At this precision, unless a [[tolerance]] rule says otherwise."""
    service = service_of(fixture)
    bound = service.bounds[precision]
    for rule in config.tolerance_rules(fixture.model, fixture.case):
        by_cosine = rule.min_cosine and math.sqrt(2 * (1 - rule.min_cosine))
        own = by_cosine if service.task == "embed" else None
        named = service.bounds[rule.precision] if rule.precision else bound
        bound = own or rule.rtol or rule.atol or named
    return bound


class ServiceExpectation(BaseExpectation):
    remedy = "Compare the server's steps with those in the model's folder"

    def __init__(
        self, protocol: ServiceProtocol, fixture: Fixture, exchange: Exchange, config: Config
    ) -> None:
        self.protocol, self.fixture, self.exchange = protocol, fixture, exchange
        self.service: Service = service_of(fixture)
        self.task, self.case = task_of(self.service), service_case(fixture)
        self.bound = bound_of(fixture, config, DEFAULT_PRECISION)
        self.seen: Sequence[Observation] | None = None
        """Of the first wrong reply, or else of the first."""
        self._notes: dict[str, None] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._notes)

    def excuse(self, reply: Reply) -> str | None:
        said, is_clear = reply.refusal or "", is_stated_limit(reply)
        count, noun = len(self.case.sample), self.task.noun
        # Many a handler turns every exception into a 400, so what the model takes needs a reason.
        is_reasoned = is_about_size(reply) or (is_clear and _OF_SIZE.search(said))
        # llama.cpp states its limit on a text with the status 500.
        worded = noun not in ("row", "picture") and reply.status == 500 and _OF_LIMIT.search(said)
        is_fair = worded or (is_reasoned if self.service.task == "generate" else is_clear)
        if is_fair and any(each.may_refuse for each in self.case.answer):
            return f"the server declines such a {noun}: {said}"
        is_made_up = noun == "row" and not record_of(self.fixture).provenance
        if is_made_up and is_clear and _OF_RANGE.search(said):
            return f"the server limits a column's range: {said}"
        is_stated = is_reasoned if count > _SMALL_BATCH else count > 1 and _OF_LIMIT.search(said)
        if is_clear and (is_stated or count > _LARGE_BATCH):
            return f"the server declines {counted(count, noun)} at once: {said}"
        return None

    def mismatches(self, data: bytes, encoding: str, headers: Headers) -> tuple[Mismatch, ...]:
        answers, noun = self._answers(data, encoding), self.task.noun
        items, expected = self.case.sample, self.case.answer
        if len(answers) != len(items):
            if not answers and all(isinstance(item, str) and not item.strip() for item in items):
                return ()  # which is how Ollama declines an empty text
            problem = f"{counted(len(items), noun)} got {counted(len(answers), 'answer')}"
            return (Mismatch(noun, "shape-mismatch", problem),)
        seen = [
            Observation(item, each, got, self._passes(each, got, self.bound))
            for item, each, got in zip(items, expected, answers, strict=True)
        ]
        wrong = [one for one in seen if not one.is_right]
        if self.seen is None or (wrong and all(one.is_right for one in self.seen)):
            self.seen = seen
        found = tuple(Mismatch(noun, "value-mismatch", self.told(one)) for one in wrong)
        return found or self._missorted(answers)

    def told(self, seen: Observation) -> str:
        evidence = self.task.evidence(self.service, seen.expected.right, seen.got)
        return f"{self.task.shown(seen.item)}: {evidence}"

    def finest_precision(self, data: bytes, encoding: str, headers: Headers) -> Precision | None:
        pairs = list(zip(self.case.answer, self._answers(data, encoding), strict=False))
        bounds = self.service.bounds
        passing = (p for p in PRECISIONS if all(self._passes(*pair, bounds[p]) for pair in pairs))
        return next(passing, None)

    def _answers(self, data: bytes, encoding: str) -> Sequence[Answer]:
        return self.protocol.answers_to(self.fixture, self.case.sample, data, encoding)

    def _passes(self, expected: Expected, got: Answer, bound: float) -> bool:
        service, task = self.service, self.task
        rivals = {name: answer for name in service.rivals if (answer := expected.rivals.get(name))}
        if (gap := task.gap(service, expected.right, got, bound)) <= 1:
            if (
                harmless := task.mistake(service, expected.right, got, bound)
            ) and not harmless.diagnosis:
                self._notes[harmless.sentence] = None
            # However wide a coarse precision makes the bound, it excuses no known mistake.
            fine = service.bounds[DEFAULT_PRECISION]
            return gap * bound <= fine or not any(
                task.gap(service, answer, got, bound) < gap / 2
                for name, answer in rivals.items()
                if service.rivals[name].diagnosis
            )
        for name, answer in rivals.items():
            if not service.rivals[name].diagnosis and task.gap(service, answer, got, bound) <= 1:
                self._notes[service.rivals[name].sentence] = None
                return True
        return False

    def _missorted(self, answers: Sequence[Answer]) -> tuple[Mismatch, ...]:
        """By the reply's own scores, so that a near-tie may come in either order."""
        ranked = sorted((a for a in answers if a.rank is not None), key=lambda a: a.rank or 0)
        scores = [float(f"{numbers_of(answer)[0]:.6g}") for answer in ranked]
        if scores == sorted(scores, reverse=True):
            return ()
        problem = f"the results must come best first, and have the scores {scores[:8]}"
        return (Mismatch(self.task.noun, "wrong-order", problem),)
