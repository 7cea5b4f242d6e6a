"""Finds the answers in a JSON reply by names, types and lengths, and never by their values' merit.

Each function raises ValueError where that leaves doubt.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pybase64
from jsonpointer import JsonPointer

from fixturegen.core.sample import Answer, Items, Pair, Service
from fixturegen.core.structs import replace
from fixturegen.core.wording import first_few

_VECTOR = re.compile("embed|vector|dense|feature", re.I)
_SCORE = re.compile("score|relevan|similar|prob|conf|logit", re.I)
_WRITTEN = re.compile(r"-?[0-9]+(\.[0-9]+(e-?[0-9]+)?|(\.[0-9]+)? ?%)")
_LABEL = re.compile("label|class|predict|categor", re.I)
_PLACE = re.compile("label|class|categor|^(index|idx|indices|id)$", re.I)
_INDEX = re.compile("(corpus_|document_|doc_)?(index|idx)|corpus_id", re.I)
_ECHO = re.compile("texts?|inputs?|file_?name|model(_?name)?", re.I)
_PREDICTION = re.compile(
    r"(\w+_|predicted)?((label|class)(es|s|_?(id|index|name))?|prediction|pred|category)s?"
    r"|(result|output|target|outcome|decision)s?|y|",
    re.I,
)
_ESTIMATE = re.compile("predict|estimat|forecast|^(result|output|value|variable|score|y)", re.I)
_ASIDE = re.compile(
    r"(\w+_)?(ids?|index|version|status|count|timestamp|threshold|success|ok|valid|cached?)"
    r"|\w*(latency|elapsed|took|(inference|processing|prediction|response)_?time)\w*|n_\w+",
    re.I,
)


class _Node(NamedTuple):
    place: str
    """A pointer, with * for each index."""
    value: Any
    holder: Any
    """The object around it, if it is a field."""

    @property
    def name(self) -> str:
        return self.place.rstrip("/*").rpartition("/")[2]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and (_is_number(value[0]) or value[0] is None)


def _nodes(value: Any, place: str = "", holder: Any = None) -> Iterator[_Node]:
    """A list of numbers is one node."""
    yield _Node(place, value, holder)
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _nodes(part, f"{place}/{key}", value)
    elif isinstance(value, list) and not _is_numbers(value):
        for part in value:
            yield from _nodes(part, f"{place}/*")


def _packed(values: Any) -> bytes:
    try:
        with np.errstate(over="ignore"):
            return np.array(values, "<f4").tobytes()  # null is NaN
    except (TypeError, OverflowError) as error:
        raise ValueError("a list of numbers holds something else") from error


def _chosen(nodes: Sequence[_Node], what: str, *names: re.Pattern[str]) -> list[_Node]:
    """Those at one place: the only one, or else the only one with a fitting name."""
    places = {node.place: node.name for node in nodes}
    for name in (re.compile(""), *names):
        if len(fitting := [place for place, own in places.items() if name.search(own)]) == 1:
            return [node for node in nodes if node.place == fitting[0]]
    raise ValueError(
        f"{what} may be at {first_few(list(places), 4)}" if places else f"it has no {what}"
    )


def _index_of(node: _Node) -> int | None:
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
    nodes = list(_nodes(document))
    found = [
        node
        for node in nodes
        if (
            _is_numbers(node.value)
            and len(node.value) > 1
            and any(type(x) is not int for x in node.value)
        )
        or (isinstance(node.value, str) and _VECTOR.search(node.name) and _is_base64(node.value))
    ]
    if not found and any(node.value == [] for node in nodes):
        return []
    found = _chosen(found, "vectors", _VECTOR)
    data = (
        pybase64.b64decode(n.value) if isinstance(n.value, str) else _packed(n.value) for n in found
    )
    answers = [Answer(each[: len(each) // 4 * 4]) for each in data]
    return _by_index(answers, list(map(_index_of, found)))


def _is_base64(text: str) -> bool:
    return len(text) % 4 == 0 and bool(re.fullmatch("[A-Za-z0-9+/]{42,}=*", text))


def scores(document: Any, items: Items, best_first: bool) -> list[Answer]:
    """One for each document, in the order in which those were sent."""
    nodes = [node for node in _nodes(document) if _is_number(node.value) or _is_numbers(node.value)]
    named = [node for node in nodes if _SCORE.search(node.name) or not node.name]
    lists = [node for node in nodes if _is_numbers(node.value) and float in map(type, node.value)]
    found = _chosen(named or lists, "scores", re.compile("score", re.I))
    if _is_numbers(found[0].value):
        answers = [Answer(_packed([score])) for node in found for score in node.value]
        order = (
            value
            for key, value in (found[0].holder or {}).items()
            if re.search("ind(ex|ices)", key, re.I) and isinstance(value, list)
        )
        return _by_index(answers, next(order, [None] * len(answers)))
    answers = [
        Answer(_packed([n.value]), rank=at if best_first else None) for at, n in enumerate(found)
    ]
    unused = {at: item.document for at, item in enumerate(items) if isinstance(item, Pair)}

    def place_of(node: _Node) -> int | None:
        if (index := _index_of(node)) is not None:
            return index
        texts = [each.value for each in _nodes(node.holder) if isinstance(each.value, str)]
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
    lists = [n for n in _nodes(document) if isinstance(n.value, list) and "*" not in n.place]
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


def _folded(name: object) -> str:
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()


@cache
def _spellings(labels: tuple[str, ...]) -> dict[str, str]:
    """Servers change case and spaces, give the first of several synonyms, or have no names."""
    short = {_folded(label.partition(",")[0]): label for label in labels}
    numbered = {f"label {at}": label for at, label in enumerate(labels)}
    numbered |= {f"class {_folded(label)}": label for label in labels}
    return numbered | short | {_folded(label): label for label in labels} | {n: n for n in labels}


def _label_of(known: Mapping[str, str], value: Any) -> str | None:
    return known.get(value) or known.get(_folded(value)) if isinstance(value, str) else None


def _with_scores(value: Any, label_of: Any, is_score: bool = False) -> Any:
    """With a number for each score that is written as text, such as "0.973" or "97.3%"."""
    if isinstance(value, dict):
        return {
            key: _with_scores(part, label_of, bool(_SCORE.search(key) or label_of(key)))
            for key, part in value.items()
        }
    if isinstance(value, list):
        return [_with_scores(part, label_of, is_score) for part in value]
    if is_score and isinstance(value, str) and _WRITTEN.fullmatch(value) and not label_of(value):
        return float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    return value


def labelled(document: Any, service: Service) -> Answer:
    """For one item."""
    label_of = partial(_label_of, _spellings(service.labels))
    document = _with_scores(document, label_of)
    nodes = [node for node in _nodes(document) if not _ECHO.fullmatch(node.name)]
    pairs, best_few = _label_scores(nodes, service, label_of)
    single = [node for node in nodes if "*" not in node.place.strip("/*") or not pairs]
    tops = [
        label for node in single if (label := label_of(node.value) or _by_number(node, service))
    ]
    if not pairs and not tops:
        raise ValueError(
            f"it has none of the model's labels, which are {first_few(service.labels, 4)}"
        )
    top = tops[0] if tops and not best_few else None
    answer = Answer(_packed([score for _, score in pairs]), tuple(label for label, _ in pairs), top)
    return replace(answer, best_few=best_few)


def _by_number(node: _Node, service: Service) -> str | None:
    """A label that is a number, or the place of one."""
    values = node.value if _is_numbers(node.value) else [node.value]
    if (
        len(values) != 1
        or type(values[0]) not in (int, bool)
        or not (_LABEL.search(node.name) or not node.name)
    ):
        return None
    if (number := str(int(values[0]))) in service.labels:
        return number
    return service.labels[values[0]] if values[0] in range(len(service.labels)) else None


def _label_scores(
    nodes: Sequence[_Node], service: Service, label_of: Any
) -> tuple[list[tuple[str, float]], bool]:
    """Labels with scores, and whether they are given as the best few."""
    # A field that is named after a label, such as "churn" or "churn_probability".
    stems = (
        (re.sub(r"(?i)[\s_-]*(score|prob[a-z]*|conf[a-z]*)[\s_-]*", "", n.name), n) for n in nodes
    )
    fields = [(label_of(stem), n) for stem, n in stems if _is_number(n.value)]
    if pairs := [(label, node.value) for label, node in fields if label]:
        is_table = all(label_of(node.name) for label, node in fields if label)
        return pairs, is_table and 1 < len(pairs) < len(set(service.labels))
    # A label beside its score, in an object or a list of two.
    found: dict[str, list[tuple[str, float]]] = {}
    for node in nodes:
        parts = node.value if isinstance(node.value, dict) else {}
        if isinstance(node.value, list) and len(node.value) == 2:
            parts = dict(zip(("label", "score"), node.value, strict=True))
        if pair := _pair(parts, service, label_of):
            found.setdefault(node.place, []).extend(pair)
    if found:
        return max(found.values(), key=len), True
    # A score for every label, in the model's order.
    lists = [n for n in nodes if _is_numbers(n.value) and len(n.value) == len(service.labels)]
    if lists := [node for node in lists if any(type(x) is float for x in node.value)]:
        return list(
            zip(
                service.labels,
                _chosen(lists, "scores", re.compile("prob"), _SCORE)[0].value,
                strict=True,
            )
        ), False
    return [], False


def _pair(parts: Mapping[str, Any], service: Service, label_of: Any) -> list[tuple[str, float]]:
    """The label or labels of one object, with the score or scores beside them."""
    columns = {
        key: part if isinstance(part, list) else [part]
        for key, part in parts.items()
        if not _ECHO.fullmatch(key)
    }
    names = next((own for own in columns.values() if own and any(map(label_of, own))), None)
    if not names and len(service.labels) > 2:  # of two, a lone score may be either's
        places = range(len(service.labels))
        numbered = (
            [service.labels[at] for at in own]
            for key, own in columns.items()
            if _PLACE.search(key) and own and all(type(at) is int and at in places for at in own)
        )
        names = next(numbered, None) if not set(map(str, places)) & set(service.labels) else None
    if not names:
        return []
    numbers = [
        _Node(f"/{key}", own, None)
        for key, own in columns.items()
        if _is_numbers(own) and len(own) == len(names)
    ]
    named = [node for node in numbers if _SCORE.search(node.name)]
    if not named:
        return []
    values = _chosen(named, "the score", re.compile("prob|conf|score", re.I))[0].value
    return [(label_of(name) or str(name), score) for name, score in zip(names, values, strict=True)]


def _unwrapped(value: Any) -> Any:
    """Without the lists of one that are left of a batch of one."""
    if isinstance(value, list):
        return _unwrapped(value[0]) if len(value) == 1 else value
    return {k: _unwrapped(v) for k, v in value.items()} if isinstance(value, dict) else value


def predicted(document: Any, service: Service) -> Answer:
    """For one row. A score that no label goes with has the label ""."""
    echoed = {*map(_folded, service.columns)}
    label_of = partial(_label_of, _spellings(service.labels))

    def is_meant(node: _Node) -> bool:
        is_aside = _ASIDE.fullmatch(node.name) and not _PREDICTION.fullmatch(node.name)
        is_other = is_aside or _ECHO.fullmatch(node.name) or _folded(node.name) in echoed
        return bool(label_of(node.name)) or not is_other

    nodes = list(filter(is_meant, _nodes(_with_scores(_unwrapped(document), label_of))))
    if not service.labels:
        numbers = [node for node in nodes if _is_number(node.value) or _is_numbers(node.value)]
        found = _chosen(numbers, "prediction", re.compile("predict", re.I), _ESTIMATE)
        return Answer(_packed([node.value for node in found]))
    top, teller = _top(nodes, service, label_of)
    nodes = [node for node in nodes if node is not teller]
    pairs, best_few = _label_scores(nodes, service, label_of)
    if len(pairs) < 2:  # a whole list says more than one score
        whole = _label_scores([n for n in nodes if _is_numbers(n.value)], service, label_of)[0]
        pairs = whole or ([] if best_few else pairs)
    if best_few and len(pairs) > 1 and not top:
        top = max(pairs, key=lambda pair: pair[1])[0]
    named = [n for n in nodes if isinstance(n.value, str) and _PREDICTION.fullmatch(n.name)]
    detail = {"renamed": True} if named and not top else {}
    floats = [node for node in nodes if type(node.value) is float]
    lone = [n for n in nodes if _is_number(n.value) and _SCORE.search(n.name)] or [
        n for n in floats if _PREDICTION.fullmatch(n.name) or (len(floats) == 1 and not top)
    ]
    if lone and not pairs:
        score = _chosen(lone, "the score", re.compile("prob", re.I))[0]
        pairs = [("", score.value)]
        detail |= {"beside_label": True} if top or named or "conf" in score.name.lower() else {}
        if len(service.labels) == 2 and service.positive is None and not (top or named):
            rule = f'answer = {{ "{service.labels[1]}" = "{score.place}" }}'
            raise ValueError(f"its score may be of either class (a rule can say {rule})")
    if not pairs and not top:
        labels = first_few(service.labels, 4)
        raise ValueError(f"it has no score, and none of the model's labels, which are {labels}")
    names = tuple(label for label, _ in pairs)
    return Answer(_packed([score for _, score in pairs]), names, top, detail=detail)


def _top(nodes: Sequence[_Node], service: Service, label_of: Any) -> tuple[str | None, Any]:
    """The predicted label, and where it stands: as a text, a number, or a yes or no."""
    labels, single = service.labels, [node for node in nodes if "*" not in node.place]
    named = [node for node in single if _PREDICTION.fullmatch(node.name)]
    others = [node for node in single if not re.search("positive|negative", node.name, re.I)]
    for node in (*named, *others):
        if label := label_of(node.value):
            return label, node
    for node in named:
        if type(node.value) in (int, float, bool) and node.value % 1 == 0:
            if label := label_of(str(number := int(node.value))):
                return label, node
            if type(node.value) is int and number in range(len(labels)):
                return labels[number], node
    flags = [n for n in single if type(n.value) is bool or (type(n.value) is int and n.value < 2)]
    for node in flags if len(labels) == 2 else ():
        stem = re.sub(r"(?i)^(is|will|has)_", "", node.name)
        if (label := label_of(stem)) and not any(label_of(n.name) for n in single if n is not node):
            return label if node.value else labels[1 - labels.index(label)], node
        is_verdict = stem != node.name or (len(flags) == 1 and type(node.value) is bool)
        if is_verdict and service.positive is not None:
            return labels[service.positive if node.value else 1 - service.positive], node
    return None, None
