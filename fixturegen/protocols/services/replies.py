"""Finds the answers in a JSON reply by names, types and lengths, and never by their values' merit.

Each function raises ValueError where that leaves doubt.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pybase64
from jsonpointer import JsonPointer

from fixturegen.core.sample import Answer, Items, Pair
from fixturegen.core.wording import first_few

_VECTOR = re.compile("embed|vector|dense|feature", re.I)
SCORE = re.compile("score|relevan|similar|prob|conf|logit", re.I)
_INDEX = re.compile("(corpus_|document_|doc_)?(index|idx)|corpus_id", re.I)


class Node(NamedTuple):
    place: str
    """A pointer, with * for each index."""
    value: Any
    holder: Any
    """The object around it, if it is a field."""

    @property
    def name(self) -> str:
        return self.place.rstrip("/*").rpartition("/")[2]


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def is_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and (is_number(value[0]) or value[0] is None)


def nodes_of(value: Any, place: str = "", holder: Any = None) -> Iterator[Node]:
    """A list of numbers is one node."""
    yield Node(place, value, holder)
    if isinstance(value, dict):
        for key, part in value.items():
            yield from nodes_of(part, f"{place}/{key}", value)
    elif isinstance(value, list) and not is_numbers(value):
        for part in value:
            yield from nodes_of(part, f"{place}/*")


def packed(values: Any) -> bytes:
    try:
        with np.errstate(over="ignore"):
            return np.array(values, "<f4").tobytes()  # null is NaN
    except (TypeError, OverflowError) as error:
        raise ValueError("a list of numbers holds something else") from error


def chosen(nodes: Sequence[Node], what: str, *names: re.Pattern[str]) -> list[Node]:
    """Those at one place: the only one, or else the only one with a fitting name."""
    places = {node.place: node.name for node in nodes}
    for name in (re.compile(""), *names):
        if len(fitting := [place for place, own in places.items() if name.search(own)]) == 1:
            return [node for node in nodes if node.place == fitting[0]]
    raise ValueError(
        f"{what} may be at {first_few(list(places), 4)}" if places else f"it has no {what}"
    )


def _index_of(node: Node) -> int | None:
    fields = node.holder.items() if isinstance(node.holder, dict) else ()
    return next((at for key, at in fields if _INDEX.fullmatch(key) and type(at) is int), None)


def _by_index(answers: list[Answer], places: Sequence[int | None]) -> list[Answer]:
    if all(place is None for place in places):
        return answers
    if any(type(place) is not int for place in places) or len(set(places)) < len(places):
        raise ValueError("its results repeat or lack an index")
    ordered = sorted(zip(places, answers, strict=True), key=lambda pair: pair[0] or 0)
    if (ordered[0][0] or 0) < 0 or (ordered[0][0] and len(ordered) == 1):
        raise ValueError("its indices do not start at 0")
    return [answer for _, answer in ordered]


def narrowed(document: Any, pointers: str | Mapping[str, str] | None) -> Any:
    """What an [[endpoint]] rule's `answer` points at. A * stands for each element of a list."""

    def at(value: Any, parts: Sequence[str]) -> Any:
        if not parts:
            return value
        if parts[0] == "*" and isinstance(value, list):
            return [at(each, parts[1:]) for each in value]
        with suppress(LookupError, TypeError, ValueError):
            return at(value[int(parts[0]) if isinstance(value, list) else parts[0]], parts[1:])
        raise ValueError(f'it has no "{parts[0]}" where the rule\'s `answer` points')

    if isinstance(pointers, Mapping):
        return {name: at(document, JsonPointer(text).parts) for name, text in pointers.items()}
    return at(document, JsonPointer(pointers or "").parts)


def vectors(document: Any) -> list[Answer]:
    nodes = list(nodes_of(document))
    found = [
        node
        for node in nodes
        if (
            is_numbers(node.value)
            and len(node.value) > 1
            and any(type(x) is not int for x in node.value)
        )
        or (isinstance(node.value, str) and _VECTOR.search(node.name) and _is_base64(node.value))
    ]
    if not found and any(node.value == [] for node in nodes):
        return []
    found = chosen(found, "vectors", _VECTOR)
    data = (
        pybase64.b64decode(n.value) if isinstance(n.value, str) else packed(n.value) for n in found
    )
    answers = [Answer(each[: len(each) // 4 * 4]) for each in data]
    return _by_index(answers, list(map(_index_of, found)))


def _is_base64(text: str) -> bool:
    return len(text) % 4 == 0 and bool(re.fullmatch("[A-Za-z0-9+/]{42,}=*", text))


def scores(document: Any, items: Items, best_first: bool) -> list[Answer]:
    """One for each document, in the order in which those were sent."""
    nodes = [node for node in nodes_of(document) if is_number(node.value) or is_numbers(node.value)]
    named = [node for node in nodes if SCORE.search(node.name) or not node.name]
    lists = [node for node in nodes if is_numbers(node.value) and float in map(type, node.value)]
    found = chosen(named or lists, "scores", re.compile("score", re.I))
    if is_numbers(found[0].value):
        answers = [Answer(packed([score])) for node in found for score in node.value]
        order = (
            value
            for key, value in (found[0].holder or {}).items()
            if re.search("ind(ex|ices)", key, re.I) and isinstance(value, list)
        )
        return _by_index(answers, next(order, [None] * len(answers)))
    answers = [
        Answer(packed([n.value]), rank=at if best_first else None) for at, n in enumerate(found)
    ]
    unused = {at: item.document for at, item in enumerate(items) if isinstance(item, Pair)}

    def place_of(node: Node) -> int | None:
        if (index := _index_of(node)) is not None:
            return index
        texts = [each.value for each in nodes_of(node.holder) if isinstance(each.value, str)]
        echoed = next((at for at, text in unused.items() if text in texts), None)
        unused.pop(-1 if echoed is None else echoed, None)
        return echoed

    return _by_index(answers, list(map(place_of, found)))


def per_item(document: Any, count: int) -> list[Any]:
    """The part of a reply that concerns each item of a batch."""
    if count == 1:
        return [document]
    if isinstance(document, list):
        return document
    lists = [n for n in nodes_of(document) if isinstance(n.value, list) and "*" not in n.place]
    length = (
        count
        if any(len(n.value) == count for n in lists)
        else max((len(n.value) for n in lists), default=0)
    )
    columns = {node.place: node.value for node in lists if len(node.value) == length}
    return [
        {name.rpartition("/")[2]: cells[at] for name, cells in columns.items()}
        for at in range(length)
    ]
