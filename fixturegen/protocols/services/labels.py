"""Finds labels and their scores in a JSON reply. It raises ValueError where doubt is left."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from fixturegen.core.sample import Answer, Service
from fixturegen.core.wording import first_few
from fixturegen.protocols.services.replies import (
    SCORE,
    Node,
    chosen,
    is_number,
    is_numbers,
    nodes_of,
    packed,
)

CHANCE = re.compile(r"risk$|chance|likelihood|propensity|^p_", re.I)
_SCORE_WORD = re.compile(
    rf"score|prob[a-z]*|conf[a-z]*|{CHANCE.pattern}|predicted|(?<![a-z])of(?![a-z])", re.I
)
_WRITTEN = re.compile(r"-?[0-9]+(\.[0-9]+(e-?[0-9]+)?|(\.[0-9]+)? ?%)")
_LABEL = re.compile("label|class|predict|categor", re.I)
_PLACE = re.compile("label|class|categor|^(index|idx|indices|id)$", re.I)
ECHO = re.compile("texts?|inputs?|file_?name|model(_?name)?", re.I)
LabelOf = Callable[[Any], str | None]
"""Gives the model's label that a value spells."""


def folded(name: object) -> str:
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()


@cache
def _spellings(labels: tuple[str, ...]) -> dict[str, str]:
    """Servers change case and spaces, give the first of several synonyms, or have no names."""
    short = {folded(label.partition(",")[0]): label for label in labels}
    numbered = {f"label {at}": label for at, label in enumerate(labels)}
    numbered |= {f"class {folded(label)}": label for label in labels}
    return numbered | short | {folded(label): label for label in labels} | {n: n for n in labels}


def label_finder(service: Service) -> LabelOf:
    known = _spellings(service.labels)
    return lambda text: (
        known.get(text) or known.get(folded(text)) if isinstance(text, str) else None
    )


def with_scores(value: Any, label_of: LabelOf, is_score: bool = False) -> Any:
    """With a number for each score that is written as text, such as "0.973" or "97.3%"."""
    if isinstance(value, dict):
        return {
            key: with_scores(part, label_of, bool(SCORE.search(key) or label_of(key)))
            for key, part in value.items()
        }
    if isinstance(value, list):
        return [with_scores(part, label_of, is_score) for part in value]
    if is_score and isinstance(value, str) and _WRITTEN.fullmatch(value) and not label_of(value):
        return float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
    return value


def labelled(document: Any, service: Service) -> Answer:
    """For one item."""
    label_of = label_finder(service)
    document = with_scores(document, label_of)
    nodes = [node for node in nodes_of(document) if not ECHO.fullmatch(node.name)]
    pairs, best_few = label_scores(nodes, service, label_of)
    if best_few:  # which may be listed in any order, so only a label beside the list is a pick
        counts = Counter(node.place for node in nodes)
        picks = (node for node in nodes if counts[node.place] == 1 and _LABEL.search(node.name))
        tops = (label_of(node.value) for node in picks)
    else:
        single = (node for node in nodes if "*" not in node.place.strip("/*") or not pairs)
        tops = (label_of(node.value) or _by_number(node, service) for node in single)
    if not (top := next(filter(None, tops), None)) and not pairs:
        raise ValueError(
            f"it has none of the model's labels, which are {first_few(service.labels, 4)}"
        )
    names = tuple(label for label, _ in pairs)
    return Answer(packed([score for _, score in pairs]), names, top, best_few)


def _by_number(node: Node, service: Service) -> str | None:
    """A label that is a number, or the place of one."""
    values = node.value if is_numbers(node.value) else [node.value]
    if (
        len(values) != 1
        or type(values[0]) not in (int, bool)
        or not (_LABEL.search(node.name) or not node.name)
    ):
        return None
    if (number := str(int(values[0]))) in service.labels:
        return number
    return service.labels[values[0]] if values[0] in range(len(service.labels)) else None


def named_scores(nodes: Sequence[Node]) -> list[Node]:
    """A "risk" may be a grade or a sum of money, so it must look like a probability too."""
    return [n for n in nodes if is_number(n.value) and SCORE.search(n.name)] or [
        n for n in nodes if type(n.value) is float and 0 <= n.value <= 1 and CHANCE.search(n.name)
    ]


def stem_of(name: str) -> str:
    """What a field's name says that it is a score of."""
    return folded(_SCORE_WORD.sub(" ", name))


def label_scores(
    nodes: Sequence[Node], service: Service, label_of: LabelOf
) -> tuple[list[tuple[str, float]], bool]:
    """Labels with scores, and whether they are given as the best few."""
    # A field that is named after a label, such as "churn" or "churn_probability".
    stems = {node.place: stem_of(node.name) for node in named_scores(nodes)}
    numbers = (node for node in nodes if is_number(node.value))
    fields = [(label_of(n.name) or label_of(stems.get(n.place)), n) for n in numbers]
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
    lists = [n for n in nodes if is_numbers(n.value) and len(n.value) == len(service.labels)]
    if lists := [node for node in lists if any(type(x) is float for x in node.value)]:
        return list(
            zip(
                service.labels,
                chosen(lists, "scores", re.compile("prob"), SCORE)[0].value,
                strict=True,
            )
        ), False
    return [], False


def _pair(parts: Mapping[str, Any], service: Service, label_of: LabelOf) -> list[tuple[str, float]]:
    """The label or labels of one object, with the score or scores beside them."""
    columns = {
        key: part if isinstance(part, list) else [part]
        for key, part in parts.items()
        if not ECHO.fullmatch(key)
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
        Node(f"/{key}", own, None)
        for key, own in columns.items()
        if is_numbers(own) and len(own) == len(names)
    ]
    named = [node for node in numbers if SCORE.search(node.name)]
    if not named:
        return []
    values = chosen(named, "the score", re.compile("prob|conf|score", re.I))[0].value
    return [(label_of(name) or str(name), score) for name, score in zip(names, values, strict=True)]
