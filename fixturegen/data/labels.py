"""Reads class names, and finds the classes that a model scored highest."""

import ast
import csv
import json
import re
import unicodedata
import warnings
from collections.abc import Iterable
from itertools import dropwhile
from typing import Any

import numpy as np

from fixturegen.config.rules import ModelRule
from fixturegen.core import limits
from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.tensor import Tensor, Tensors
from fixturegen.core.text import decode_text, unfenced
from fixturegen.data.files import read_bytes
from fixturegen.store.manifest import TopClass
from fixturegen.tensors.arrays import to_array

_BEST = 5
_LITERAL_CHARACTERS = 2**20  # Python's parser needs hundreds of bytes for each
_NUMBERED = re.compile(r"([0-9]{1,9})(\s*:\s+|\t+|\s*[:,;]\s*| +)(\S.*)")
_INDEX = re.compile(r"([0-9]{1,9})(?:[.,]0{1,2})?")
_FORMS = 'Use one label per line, a JSON list, or a JSON map such as {"0": "cat", "1": "dog"}'


class _Pairs(list[tuple[Any, Any]]):
    """A map's entries as written, as a dict would hide a repeated key."""


def read_labels(path: str) -> dict[int, str]:
    """Class names by index."""
    try:
        text = unfenced(decode_text(read_bytes(path, limits.LABELS_BYTES)), "")
        # "[PAD]" and "[0] cat" start a file of lines, not a list.
        structured = re.match(r"""\s*(\{|\[\s*["'\[{]|\[[^\]]*,)""", text)
        if structured or path.lower().endswith(".json"):
            return _indexed(_entries(_parsed(text.strip())))
        # Not splitlines(), which also breaks at characters that a label may hold.
        lines = [line.strip() for line in re.split(r"\r*\n|\r", text.rstrip())]
        return _indexed(_rows(lines) if path.lower().endswith((".csv", ".tsv")) else _lines(lines))
    except (ValueError, csv.Error) as error:
        raise Fault("invalid-labels", f"{path} is no list of labels: {error}", _FORMS) from error


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_Pairs)
    except (ValueError, RecursionError) as error:
        invalid = ValueError(f"it is not valid JSON: {error}")
    if len(text) > _LITERAL_CHARACTERS:
        raise invalid
    try:  # ImageNet's names often come as a printed Python dict
        with warnings.catch_warnings(action="ignore"):
            node = ast.parse(text, mode="eval").body
        if not isinstance(node, ast.Dict):
            return ast.literal_eval(node)
        entries = zip(node.keys, node.values, strict=True)
        return _Pairs((key and ast.literal_eval(key), ast.literal_eval(v)) for key, v in entries)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise invalid from None


def _entries(document: Any) -> Iterable[tuple[Any, Any]]:
    if not isinstance(document, list):
        raise ValueError("it is neither a list nor a map")
    if not isinstance(document, _Pairs):
        return enumerate(document)
    if nested := [value for key, value in document if key == "id2label"]:
        return _entries(nested[-1])
    if all(type(value) is int for _, value in document):  # such as torchvision's class_to_idx
        if all(str(key).isdecimal() for key, _ in document):
            raise ValueError("it maps numbers to numbers, so either side could be the index")
        return [(index, label) for label, index in document]
    # Keras gives each class as [WordNet id, name].
    return [(k, v[1] if type(v) is list and len(v) == 2 else v) for k, v in document]


def _rows(lines: list[str]) -> Iterable[tuple[Any, Any]]:
    """A column of labels, with or without one of indices. What stands above those is a heading."""
    for mark in ",;\t":
        cells = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        rows = [kept for row in cells if (kept := [cell.strip() for cell in row if cell.strip()])]
        for at in (0, 1):
            body = list(dropwhile(lambda row: not _INDEX.fullmatch("".join(row[at:][:1])), rows))  # noqa: B023
            if len({*map(len, body)}) == 1:
                indices = (columns := [*zip(*body, strict=True)]).pop(at)
                # Of several, a column that repeats the indices or never changes names nothing.
                names = [c for c in columns if not columns[1:] or (c != indices and len({*c}) > 1)]
                if len(names) == 1:
                    return zip(indices, names[0], strict=True)
    rows = list(csv.reader(line.rstrip(",;") for line in lines))
    if any(len(row) > 1 for row in rows):
        raise ValueError("a table needs a label, or an index and a label, in every row")
    return _lines(["".join(row) for row in rows])


def _lines(lines: list[str]) -> Iterable[tuple[Any, Any]]:
    found = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbers, every = [int(match[1]) for match in found], list(range(len(found)))
    marked = all(re.search(r":\s|\t", match[2]) for match in found)
    # Without their numbers, "0 mg" and "1 mg" would be no names.
    counted = sorted(numbers) == every and 2 * len({match[3] for match in found}) > len(found) + 1
    whole = len(found) == sum(map(bool, lines))
    # Ratings are listed from the best down, and indices seldom are.
    if whole and (marked or (counted and (numbers != every[::-1] or not found[0][2].isspace()))):
        return [(match[1], match[3]) for match in found]
    if counted and 2 * len(found) > len(lines):
        raise ValueError(
            f'it can be read in two ways: "{found[0][0][:60]}" may be a name, or the index and the '
            "name of a class. Write a JSON list, or start every line with its index and a colon"
        )
    if "" in lines:
        raise ValueError(f"line {lines.index('') + 1} is blank, and may or may not be a class")
    return enumerate(lines)


def _indexed(entries: Iterable[tuple[Any, Any]]) -> dict[int, str]:
    labels: dict[int, str] = {}
    for key, label in entries:
        if not (index := _INDEX.fullmatch(str(key).strip())):
            raise ValueError(f'the key "{str(key)[:60]}" is not a class index')
        if type(label) not in (str, int):
            raise ValueError(f"the label of class {key} is not text")
        if int(index[1]) in labels:
            raise ValueError(f"class {key} is named twice")
        labels[int(index[1])] = _tidy(str(label))
    if not labels:
        raise ValueError("it holds none")
    return labels


def _tidy(label: str) -> str:
    """One spelling for text that looks alike. A lone surrogate cannot be stored in a manifest."""
    composed = unicodedata.normalize("NFC", label.replace("\xa0", " "))
    return composed.encode(errors="replace").decode()


def top_classes(outputs: Tensors, rule: ModelRule, path: str) -> tuple[str, list[TopClass]]:
    """The output that the labels at `path` name, and the best classes of its first batch item."""
    labels = read_labels(path)
    name = _scored_output(outputs, rule.labels_output, labels, path)
    scores = to_array(outputs[name]).reshape(-1)[: len(labels)].astype(np.float64)
    if not np.isfinite(scores.max()):
        problem = f'output "{name}" holds NaN or infinity, so it has no top class'
        raise Fault("no-top-class", problem, "Check the inputs, and an image's `mean` and `std`")
    best = [
        TopClass(index, labels[index], float(f"{scores[index]:.6g}"))
        for index in np.argsort(-scores, kind="stable")[:_BEST].tolist()
        if np.isfinite(scores[index])  # a class that is masked out with -inf
    ]
    if rule.top_class is not None:
        _require_first(rule.top_class, best, labels, path)
    return name, best


def _class_count(tensor: Tensor) -> int | None:
    """How many scores each item of the batch has, if they lie along one axis."""
    axes = [size for size in tensor.shape[1:] or tensor.shape if size != 1] or [1]
    numeric = tensor.type.kind in ("float", "int", "uint")
    return axes[0] if numeric and tensor.size and len(axes) == 1 else None


def _scored_output(outputs: Tensors, chosen: str | None, labels: dict[int, str], path: str) -> str:
    if chosen is not None and chosen not in outputs:
        problem = f'`labels_output` is "{chosen}", which is no output of this case'
        raise Fault("labels-mismatch", problem, suggestion(chosen, outputs))
    if max(labels) >= len(labels):
        gap = next(index for index in range(len(labels)) if index not in labels)
        problem = f"{path} has no label for class {gap}"
        raise Fault("labels-mismatch", problem, "Name every class, counting from 0")
    names = list(outputs) if chosen is None else [chosen]
    fitting = [name for name in names if _class_count(outputs[name]) == len(labels)]
    if len(fitting) == 1:
        return fitting[0]
    listed = ", ".join(f'"{name}" is {outputs[name]}' for name in fitting or names)
    problem = f"{path} has {len(labels):,} labels, which fit"
    if fitting:
        remedy = "Choose one with `labels_output`"
        raise Fault("labels-mismatch", f"{problem} several outputs: {listed}", remedy)
    remedy = "Give one label for each score. Look for a heading, or a background class"
    raise Fault("labels-mismatch", f"{problem} no output: {listed}", remedy)


def _names(label: str) -> list[str]:
    """A label, and the synonyms in one like "n02123045 tabby, tabby cat"."""
    return [label, *(part.strip() for part in re.sub(r"^n\d{8} ", "", label).split(","))]


def _require_first(
    wanted: str | int, best: list[TopClass], labels: dict[int, str], path: str
) -> None:
    wanted = _tidy(wanted) if isinstance(wanted, str) else wanted
    if wanted in (best[0].index, *_names(best[0].label)):
        return
    known = [name for label in labels.values() for name in _names(label)]
    if wanted not in labels and wanted not in known:
        problem = f"`top_class` is {json.dumps(wanted, ensure_ascii=False)}, which {path} lacks"
        raise Fault("labels-mismatch", problem, suggestion(str(wanted), known))
    ranking = ", ".join(f'"{top.label}" (class {top.index}, {top.score:.3g})' for top in best)
    name = labels[wanted] if isinstance(wanted, int) else wanted
    raise Fault(
        "wrong-top-class",
        f'the top class must be "{name}", but the best are {ranking}',
        "Check the image's preset and channel order, and the order of the labels",
    )
