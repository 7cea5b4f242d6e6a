"""Finds a row's prediction in a JSON reply. It raises ValueError where doubt is left."""

import re
from collections.abc import Sequence
from typing import Any

from fixturegen.core.sample import Answer, Service
from fixturegen.core.wording import first_few
from fixturegen.protocols.services.labels import (
    CHANCE,
    ECHO,
    LabelOf,
    folded,
    label_finder,
    label_scores,
    named_scores,
    stem_of,
    with_scores,
)
from fixturegen.protocols.services.replies import (
    SCORE,
    Node,
    chosen,
    is_number,
    is_numbers,
    nodes_of,
    packed,
)

_PREDICTION = re.compile(
    r"(\w+_|predicted)?((label|class)(es|s|_?(id|index|name))?|prediction|pred|category)s?"
    r"|(result|output|target|outcome|decision)s?|y|",
    re.I,
)
_ESTIMATE = re.compile("predict|estimat|forecast|^(result|output|value|variable|score|y)", re.I)
_ASIDE = re.compile(
    r"(\w+_)?(ids?|index|version|status|count|timestamp|threshold|success|ok|valid|cached?)"
    r"|\w*(latency|elapsed|took|(inference|processing|prediction|response)_?time)\w*|n_\w+"
    r"|(\w+_)?(interval|lower|upper|bounds?|std)",
    re.I,
)
_OF_TOP = re.compile("conf|max|top", re.I)
_OF_NO_CLASS = ("", "class", "label", "prediction", "model", "pct", "percent")
_YES_NO = {"yes": True, "no": False, "true": True, "false": False}


def _unwrapped(value: Any) -> Any:
    """Without the lists of one that are left of a batch of one."""
    if isinstance(value, list):
        return _unwrapped(value[0]) if len(value) == 1 else value
    return {k: _unwrapped(v) for k, v in value.items()} if isinstance(value, dict) else value


def predicted(document: Any, service: Service) -> Answer:
    """For one row. A score that no label goes with has the label "", and a detail `of`."""
    echoed = {*map(folded, service.columns)}
    label_of = label_finder(service)

    def is_meant(node: Node) -> bool:
        is_aside = _ASIDE.fullmatch(node.name) and not _PREDICTION.fullmatch(node.name)
        is_other = is_aside or ECHO.fullmatch(node.name) or folded(node.name) in echoed
        return bool(label_of(node.name)) or not is_other

    nodes = list(filter(is_meant, nodes_of(with_scores(_unwrapped(document), label_of))))
    if not service.labels:
        numbers = [node for node in nodes if is_number(node.value) or is_numbers(node.value)]
        found = chosen(numbers, "prediction", re.compile("predict", re.I), _ESTIMATE)
        return Answer(packed([node.value for node in found]))
    top, teller = _top(nodes, service, label_of)
    nodes = [node for node in nodes if node is not teller]
    pairs, best_few = label_scores(nodes, service, label_of)
    if len(pairs) < 2:  # a whole list says more than one score
        whole = label_scores([n for n in nodes if is_numbers(n.value)], service, label_of)[0]
        pairs = whole or ([] if best_few else pairs)
    if best_few and len(pairs) > 1 and not top:
        top = max(pairs, key=lambda pair: pair[1])[0]
    named = [n for n in nodes if type(n.value) in (str, int) and _PREDICTION.fullmatch(n.name)]
    detail: dict[str, Any] = {"renamed": True} if named and not top else {}
    if not pairs and (score := _lone_score(nodes, service, bool(top))):
        flagged = label_of(_flag_stem(teller.name)) if teller else None
        pairs = [("", score.value)]
        detail["of"] = _classes_of(score, service, bool(top or named), flagged)
    if not pairs and not top:
        labels = first_few(service.labels, 4)
        raise ValueError(f"it has no score, and none of the model's labels, which are {labels}")
    names = tuple(label for label, _ in pairs)
    return Answer(packed([score for _, score in pairs]), names, top, detail=detail)


def _lone_score(nodes: Sequence[Node], service: Service, has_top: bool) -> Node | None:
    floats = [node for node in nodes if type(node.value) is float]
    of_scores = [node for node in nodes if SCORE.search(node.name)]
    # Under a server's own names for the classes, only the best score can be placed.
    best = [
        Node(f"{node.place}/max", max(node.value.values()), None)
        for node in of_scores
        if isinstance(node.value, dict) and len(node.value) == len(service.labels)
        if all(map(is_number, node.value.values()))
    ]
    lone = (
        named_scores(nodes)
        or best
        or [n for n in floats if _PREDICTION.fullmatch(n.name) or not (has_top or floats[1:])]
        or [node for node in of_scores if node.value is None]  # which is how JSON has NaN
    )
    return chosen(lone, "the score", re.compile("prob", re.I))[0] if lone else None


def _classes_of(score: Node, service: Service, has_label: bool, flagged: str | None) -> list[str]:
    """Those of which a lone score may be, by its name. "" stands for the predicted one."""
    labels, positive = service.labels, service.positive
    if len(labels) != 2:
        return [""]
    known = [flagged] if flagged else [] if positive is None else [labels[positive]]
    if _OF_TOP.search(score.name):
        return ["", *known]
    if not (known or has_label):
        rule = f'answer = {{ CLASS = "{score.place}" }}, with {labels[0]} or {labels[1]}'
        raise ValueError(f"its score may be of either class (a rule can say {rule})")
    is_neutral = stem_of(score.name) in _OF_NO_CLASS and not CHANCE.search(score.name)
    return [*(known or labels), *[""] * (has_label and is_neutral)]


def _flag_stem(name: str) -> str:
    return re.sub(r"(?i)^(is|will|has)_", "", name)


def _top(nodes: Sequence[Node], service: Service, label_of: LabelOf) -> tuple[str | None, Any]:
    """The predicted label, and where it stands: as a text, a number, or a yes or no."""
    labels, single = service.labels, [node for node in nodes if "*" not in node.place]
    named = [node for node in single if _PREDICTION.fullmatch(node.name)]
    others = [node for node in single if not re.search("positive|negative", node.name, re.I)]
    for node in (*named, *others):
        if label := label_of(node.value):
            return label, node
    # Of two named classes, 1 may be the second or the positive one. Then scores must do.
    is_doubtful = len(labels) == 2 and service.positive != 1 and named_scores(nodes)
    for node in named:
        if type(node.value) in (int, float, bool) and node.value % 1 == 0:
            if label := label_of(str(number := int(node.value))):
                return label, node
            if type(node.value) is int and number in range(len(labels)) and not is_doubtful:
                return labels[number], node
    return _flagged(single, service, label_of) if len(labels) == 2 else (None, None)


def _flagged(nodes: Sequence[Node], service: Service, label_of: LabelOf) -> tuple[str | None, Any]:
    """The same for a field such as "churn": true or "is_fraud": 0."""
    labels = service.labels
    values = ((n, _YES_NO.get(n.value.lower()) if type(n.value) is str else n.value) for n in nodes)
    flags = [(node, is_so) for node, is_so in values if isinstance(is_so, int) and is_so < 2]
    for node, is_so in flags:
        stem = _flag_stem(node.name)
        beside = (n for n in nodes if n.holder is node.holder and n is not node)
        if (label := label_of(stem)) and not any(label_of(n.name) for n in beside):
            return label if is_so else labels[1 - labels.index(label)], node
        is_verdict = stem != node.name or (len(flags) == 1 and type(node.value) is bool)
        if is_verdict and service.positive is not None:
            return labels[service.positive if is_so else 1 - service.positive], node
    return None, None
