"""Tells the fields that describe one call, such as ids, clocks and latencies, from answers.

A name is never enough: the values must also behave like what it names.
"""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from fixturegen.commands.record.client import Timed
from fixturegen.core.errors import Fault
from fixturegen.core.secrets import words_of
from fixturegen.protocols.json.documents import pointer_to
from fixturegen.protocols.json.fields import Column, Keys, Table, as_float, pattern_of
from fixturegen.protocols.json.layout import Mark

SAMPLED = 32
"""So many values of a field tell what it is."""
Marks = dict[str, Mark]

_TIME = r"(run|wall|up|cpu)?tim(es?|ings?|estamp)|durations?|(milli|micro|nano)?sec(ond)?s?|millis"
_LATENCY = r"latenc(y|ies)|elapsed|took"
_WORK = (
    r"api|backend|completion|compute|cpu|decode|eval|exec|execution|generation|gpu|in|infer"
    r"|inference|load|model|per|(post|pre)?process(ing)?|predict|prediction|prompt|queue|request"
    r"|response|run|server|taken|tokens?|tokeni[sz]ation|total|wall"
)
_TIME_NAME = re.compile(rf"\b({_TIME}|{_LATENCY})\b(?! series| steps?\b)|(^| )[mun]s$| s$")
_SERVER_TIME = re.compile(rf"(({_TIME}|{_LATENCY}|{_WORK}|[mun]?s)( |$))+|.*\b(timings?) .*")
_AMBIGUOUS_TIME = re.compile(r"times?|durations?|seconds|secs?|timestamp")
_ID_NAME = re.compile(
    r"id|(.* )?((call|correlation|event|inference|job|prediction|req|request|response|run|span|task"
    r"|trace|transaction)( ?id)?|uu?id|guid|nonce|seed|etag)"
)
_REPLICA_NAME = re.compile(
    r"\b(cached?|debug|host|hostname|pid|pod|replica|served by|worker|(instance|node|server) (id"
    r"|name))\b|^(instance|server)$"
)
_ID_SHAPE = re.compile(r"(?!-?\d*\.\d+(e-?\d+)?$)(?=.*\d)[\w:+/=.?&%@-]{12,128}", re.A)
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?) ?(?:[mnuµ]?s)?")
_UNITS = {"s": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_DATE_FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y")
_STAMP_CHARACTERS = 64
_NEAR_SECONDS = 300
_ROUNDING = 0.01


class Difference(NamedTuple):
    """One field of one case."""

    request: object
    """Equal for equal requests."""
    runs: Sequence[Sequence[Any]]
    """Its first values in each reply."""
    times: Sequence[Timed[Any]]


class _Series(NamedTuple):
    """One value, from reply to reply."""

    place: int
    values: Sequence[Any]
    times: Sequence[Timed[Any]]


def unsteady(difference: str, rule: str) -> Fault:
    return Fault(
        "unsteady-answer",
        f"the server gave different answers to the same request: {difference}",
        "Record once a rollout is over, and switch sampling off. "
        f"If the field is no part of the answer, add {rule}",
    )


def is_incidental(name: str, samples: Sequence[Difference]) -> bool:
    """Whether a field describes the call and not the answer, so that only its type counts."""
    series = [
        _Series(place, values, sample.times)
        for sample in samples
        for place, values in enumerate(zip(*sample.runs, strict=False))
    ]
    types = {type(value) for each in series for value in each.values}
    if not types or not types <= {str, int, float, bool}:
        return False
    words, key = words_of(name), words_of(name.rstrip("/*").rpartition("/")[2])
    moves = any(len(set(each.values)) > 1 for each in series)
    fresh = all(len(set(each.values)) == len(each.values) for each in series)
    # In a list, "id" may well be that of a recommended item.
    named_id = _ID_NAME.fullmatch(key) and (key != "id" or "*" not in name)
    if (moves and _REPLICA_NAME.search(words)) or (fresh and named_id and float not in types):
        return True
    if types == {str}:
        texts = [value for each in series for value in each.values]
        if (fresh and all(map(_ID_SHAPE.fullmatch, texts))) or _are_stamps(texts, moves):
            return True
        if not all(map(_NUMBER.fullmatch, texts)):
            return False
        series = [
            s._replace(values=[float(_NUMBER.sub(r"\1", v)) for v in s.values]) for s in series
        ]
    elif not types <= {int, float}:
        return False
    if types == {int} and _counts(series):
        return True
    series = [each._replace(values=list(map(as_float, each.values))) for each in series]
    timelike = bool(_TIME_NAME.search(words))
    if all(_is_clock(each, timelike) for each in series):
        return True
    several = len({sample.request for sample in samples}) > 1
    return timelike and _is_duration(words, key, series, several)


def _are_stamps(texts: Sequence[str], moves: bool) -> bool:
    """A date changes too slowly to be seen changing, but every reply has today's in one form."""
    if any(len(text) > _STAMP_CHARACTERS for text in texts):
        return False
    if moves and all(re.search(r"\d\d:\d\d:\d\d", text) for text in texts):
        return len({re.sub(r"[\d.]+", "", text) for text in texts}) == 1
    days = [time.gmtime(time.time() + hours * 3600) for hours in (-12, 0, 14)]  # in any time zone
    dates = [time.strftime(form, day) for day in days for form in _DATE_FORMS]
    dated = all(any(date in text for date in dates) for text in texts)
    return dated and len({re.sub(r"\d\d:\d\d\S*", "", text) for text in texts}) == 1


def _counts(series: Sequence[_Series]) -> bool:
    """Whether it grew with each request, whichever that was."""
    calls = sorted(
        (each.place, timed.sent, value)
        for each in series
        for timed, value in zip(each.times, each.values, strict=True)
    )
    return all(one[2] < later[2] for one, later in pairwise(calls) if one[0] == later[0])


def _is_clock(series: _Series, timelike: bool) -> bool:
    values, first, last = series.values, series.times[0], series.times[-1]
    if list(values) != sorted(values) or values[0] == values[-1]:
        return False
    least, most = last.sent - first.sent - first.seconds, last.sent + last.seconds - first.sent
    # A step from 3 to 4 is as likely a new model as an uptime.
    ticks = timelike or len(set(values)) == len(values)
    return any(
        abs(values[0] * unit - first.sent) < _NEAR_SECONDS
        or (ticks and least / 2 <= (values[-1] - values[0]) * unit <= most + 1)
        for unit in _UNITS.values()
    )


def _is_duration(words: str, key: str, series: Sequence[_Series], several: bool) -> bool:
    """A predicted time follows the request. A measured one that does so must fit our own clock."""
    middles = [median(each.values) for each in series]
    size = max(map(abs, middles))
    named = _UNITS.get(key.rpartition(" ")[2])
    # Any prediction would fit the clock as nanoseconds, which come as large integers.
    counted = size > 1e5 and all(value.is_integer() for each in series for value in each.values)
    units = [named] if named else [1, 1e-3, *[1e-9] * counted]

    def fits_clock(least: float) -> bool:
        pairs = [pair for each in series for pair in zip(each.values, each.times, strict=True)]
        return any(
            all(least * t.seconds <= value * unit <= t.seconds + 1e-3 for value, t in pairs)
            for unit in units
        )

    steady = all(max(s.values) - min(s.values) <= _ROUNDING * abs(s.values[0]) for s in series)
    jitter = median(max(s.values[1:]) - min(s.values[1:]) for s in series)  # the first may be cold
    follows = max(middles) - min(middles) > max(3 * jitter, _ROUNDING * size)
    of_server = bool(
        _SERVER_TIME.fullmatch(key)
        or _SERVER_TIME.fullmatch(words)
        or (several and re.search(rf"\b({_LATENCY})\b", words))
    )
    if follows:
        return (of_server or not steady) and fits_clock(0 if of_server and not steady else 0.5)
    if steady:
        return of_server and not _AMBIGUOUS_TIME.fullmatch(words)
    return of_server or (several and any(len(set(each.values)) > 2 for each in series))


def learn_marks(
    answers: Mapping[str, Sequence[Timed[Table]]], requests: Mapping[str, object]
) -> Marks:
    """The incidental fields of a JSON recording. A mark holds for all its cases."""
    having: dict[Keys, dict[str, None]] = {}
    for case, asked in answers.items():
        for keys in (keys for answer in asked for keys in answer.content):
            having.setdefault(keys, {})[case] = None
    marks: Marks = {}
    for keys, cases in having.items():
        runs = {case: [answer.content.get(keys) for answer in answers[case]] for case in cases}
        if not all(first and all(map(first.lines_up, rest)) for first, *rest in runs.values()):
            marks |= _of_structure(keys)
            continue
        columns = {case: list(filter(None, runs[case])) for case in cases}
        for pointer, rows in _candidates(keys, columns):
            samples = [
                Difference(
                    requests[case], [c.values[at].tolist() for c in columns[case]], answers[case]
                )
                for case, at in rows.items()
            ]
            if is_incidental(pattern_of(keys), samples):
                marks[pointer] = "changing"
                if pointer == pattern_of(keys):
                    break
    return marks


def _candidates(
    keys: Keys, columns: Mapping[str, Sequence[Column]]
) -> Iterator[tuple[str, dict[str, slice]]]:
    """The whole column, and then each place of a short one, as a pair may be a time and a score."""
    yield pattern_of(keys), dict.fromkeys(columns, slice(SAMPLED))
    moves = any(column is not runs[0] for runs in columns.values() for column in runs)
    if moves and None in keys and all(len(runs[0].values) <= SAMPLED for runs in columns.values()):
        places: dict[str, dict[str, slice]] = {}
        for case, (first, *_) in columns.items():
            for row in range(len(first.values)):
                places.setdefault(pointer_to(first.path(row)), {})[case] = slice(row, row + 1)
        yield from ((at, rows) for at, rows in places.items() if len(rows) == len(columns))


def _of_structure(keys: Keys) -> Marks:
    """For a field that comes and goes, or changes its type or its length."""
    for depth, key in enumerate(keys):
        if key and depth and _ID_SHAPE.fullmatch(key):
            return {pattern_of(keys[:depth]): "changing"}
        words = words_of(key or "")
        if _REPLICA_NAME.search(words) or re.fullmatch(rf"timings?|({_LATENCY})( \w?s)?", words):
            return {pattern_of(keys[: depth + 1]): "ignored"}
    return {}
