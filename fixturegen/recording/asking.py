"""Asks each question several times, so that what changes by itself shows."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from fixturegen.core.errors import Fault

Question = TypeVar("Question")
Content = TypeVar("Content")

ROUNDS = 5
PAUSE_SECONDS = 1.1  # so that a clock in whole seconds moves
_PAUSE_AFTER = 1
_CLOCK_UNITS = (1, 1e3, 1e6, 1e9)
_NEAR_SECONDS = 300


class Timed(Struct, Generic[Content], frozen=True):
    """An answer, and when it was asked for and came."""

    content: Content
    sent: float
    received: float
    """Both in seconds since 1970."""


def ask_repeatedly(
    questions: Mapping[str, Question],
    ask: Callable[[Question], Content],
    done: Callable[[], None] = lambda: None,
) -> tuple[dict[str, list[Timed[Content]]], dict[str, Fault]]:
    """The answers by name, and the fault of each question that failed even once.

    `done` is called after each round.
    """
    answers: dict[str, list[Timed[Content]]] = {name: [] for name in questions}
    faults = {}
    for number in range(ROUNDS):
        for name in list(answers):
            if number == _PAUSE_AFTER:
                time.sleep(max(0, answers[name][-1].received + PAUSE_SECONDS - time.time()))
            sent = time.time()
            try:
                answers[name].append(Timed(ask(questions[name]), sent, time.time()))
            except Fault as fault:
                faults[name] = fault
                del answers[name]
        done()
    return answers, faults


def is_clock(values: Sequence[float], answers: Sequence[Timed[Content]]) -> bool:
    """Whether a number that changed is a time. A second in fifty years would pass for rounding."""
    first, last = answers[0], answers[-1]
    if list(values) != sorted(values) or values[0] == values[-1]:
        return False
    least, most = last.sent - first.received, last.received - first.sent
    return any(
        least / 2 <= (values[-1] - values[0]) / unit <= most + 1
        or abs(values[0] / unit - first.sent) < _NEAR_SECONDS
        for unit in _CLOCK_UNITS
    )
