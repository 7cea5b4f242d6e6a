"""Finds the fields of JSON replies that change by themselves: ids, times and the like."""

import math
import re
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fixturegen.formats.json.documents import ABSENT, ANY, Spot, pointer_to, side_by_side
from fixturegen.formats.json.fields import as_float
from fixturegen.formats.json.layout import Mark
from fixturegen.recording.asking import Timed, is_clock
from fixturegen.recording.noise import UNSTEADY

Marks = dict[str, Mark]
Answers = Sequence[Timed[Any]]

# A duration can be as steady as a score while it is recorded. Its name counts only if it moves.
_TIMING = re.compile(
    r"\b((run|wall|up|cpu)?tim(e(?! series| steps?\b)|es|ings?|estamp)|latenc(y|ies)|elapsed"
    r"|durations?|took|(milli|micro|nano)?seconds|millis)\b| [mun]?s$"
)
_ROUNDING = 1e-4
_NEARLY_ALL = 0.9
_DAY_SECONDS = 86_400
_DATE_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y")


def learn_marks(
    answers: Mapping[str, Answers], given: Mapping[str, Marks], requests: Mapping[str, bytes]
) -> dict[str, Marks]:
    """For each case, the given marks and those of the fields that changed."""
    spots = {
        case: list(side_by_side([answer.content for answer in asked], given[case]))
        for case, asked in answers.items()
    }
    scales = _scales(spots, answers)
    changed: dict[str, list[tuple[Spot, Mark]]] = {case: [] for case in spots}
    for case, found in spots.items():
        dates = _dates(answers[case][0].sent, requests[case])
        for spot in found:
            if not spot.mark and (mark := _mark(spot, answers[case], scales[spot.pattern], dates)):
                changed[case].append((spot, mark))
    whole = _whole_fields(spots, changed)
    marks = {}
    for case, pairs in changed.items():
        own = {pointer_to(spot.path): mark for spot, mark in pairs if spot.pattern not in whole}
        marks[case] = _with_changing_keys(own | whole, pairs) | given[case]
    return marks


def _is_float(spot: Spot) -> bool:
    return set(map(type, spot.values)) in ({float}, {int, float})


def _is_timing(spot: Spot) -> bool:
    """By whole words, as "sentiment" holds "time"."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", spot.pattern)
    return bool(_TIMING.search(" ".join(["", *words]).lower()))


def _scales(spots: Mapping[str, list[Spot]], answers: Mapping[str, Answers]) -> dict[str, float]:
    scales: dict[str, float] = defaultdict(float)
    for case, found in spots.items():
        for spot in filter(_is_float, found):
            if abs(spot.values[0]) <= scales[spot.pattern]:
                continue
            values = list(map(as_float, spot.values))
            # The median, as a cold server's first latency would dwarf the changes in the others.
            size = abs(statistics.median(values))
            if scales[spot.pattern] < size < math.inf and not is_clock(values, answers[case]):
                scales[spot.pattern] = size
    return scales


def _dates(now: float, request: bytes) -> tuple[str, ...]:
    """Today, in any time zone. A date changes too slowly to be seen changing."""
    days = (time.gmtime(now + half * _DAY_SECONDS / 2) for half in (-1, 0, 1))
    spelt = ([time.strftime(form, day) for form in _DATE_FORMS] for day in days)
    return tuple(
        date for forms in spelt if not any(f.encode() in request for f in forms) for date in forms
    )


def _mark(spot: Spot, answers: Answers, scale: float, dates: tuple[str, ...]) -> Mark | None:
    first = spot.values[0]
    if len(set(map(type, spot.values))) > 1 and len(spot.kinds) > 1:
        return "ignored"
    if isinstance(first, str) and any(date in first for date in dates):
        return "changing"
    if spot.values.count(first) == len(spot.values):
        return None
    if not _is_float(spot):
        return "changing"
    values = list(map(as_float, spot.values))
    if not all(map(math.isfinite, values)):
        return None if all(map(math.isnan, values)) else "changing"
    allowed = _ROUNDING if _is_timing(spot) else UNSTEADY
    moved = max(values) - min(values) > allowed * scale
    return "changing" if moved or is_clock(values, answers) else None


def _whole_fields(
    spots: Mapping[str, list[Spot]], changed: Mapping[str, list[tuple[Spot, Mark]]]
) -> Marks:
    """The patterns that change as a rule, and so count as changing in every row and case.

    One label that flips on a tie must not switch off the check of all the others.
    """
    seen = Counter(spot.pattern for found in spots.values() for spot in found)
    moved: dict[str, list[Mark]] = defaultdict(list)
    timings = set()
    for pairs in changed.values():
        for spot, mark in pairs:
            moved[spot.pattern].append(mark)
            if spot.kinds == {"a number"} and _is_timing(spot):
                timings.add(spot.pattern)
    return {
        pattern: "ignored" if "ignored" in marks else "changing"
        for pattern, marks in moved.items()
        if pattern in timings
        or len(marks) > seen[pattern] * (_NEARLY_ALL if ANY in pattern.split("/") else 0.5)
    }


def _with_changing_keys(marks: Marks, changed: Sequence[tuple[Spot, Mark]]) -> Marks:
    """An object that has new keys in each reply, such as ids, changes as a whole."""
    replies: dict[str, set[int]] = defaultdict(set)
    for spot, _ in changed:
        having = [index for index, value in enumerate(spot.values) if value is not ABSENT]
        if len(having) == 1:
            replies[pointer_to(spot.path[:-1])].update(having)
    keyed: Marks = {parent: "changing" for parent, indices in replies.items() if len(indices) > 2}
    return {at: mark for at, mark in marks.items() if at.rpartition("/")[0] not in keyed} | keyed
