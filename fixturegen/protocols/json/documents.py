"""JSON documents: their text, their pointers, and a walk through several at once."""

import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jsonpointer import JsonPointer, escape

from fixturegen.protocols.json.layout import Mark

ANY = "*"
ABSENT = object()
"""What a document has at a key that only others have."""
_DEPTH = 100
_NESTING = frozenset({list, dict})
KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
    object: "absent",
}
Path = tuple[str | int, ...]
_Marks = dict[str | None, Any]
"""A tree of pointers' parts. None holds the mark of the pointer that ends there."""


def parse(data: bytes | str) -> Any:
    """Python's own reader keeps integers of any size, and takes the NaN that its writer sends."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON: {str(error)[:200]}") from error
    level: list[Any] = [[document]]
    for _ in range(_DEPTH + 1):
        held = (each.values() if type(each) is dict else each for each in level)
        if not (level := [value for each in held for value in each if type(value) in _NESTING]):
            return document
    raise ValueError(f"it is nested more than {_DEPTH} deep")


def text_of(document: Any, indent: int | None = None) -> bytes:
    # Half of a surrogate pair has no UTF-8 form, and Python's escape for it is JSON's too.
    text = io.TextIOWrapper(data := io.BytesIO(), "utf-8", "backslashreplace", newline="")
    json.dump(document, text, ensure_ascii=False, indent=indent)  # dumps() holds every piece
    text.flush()
    return data.getvalue()


def parts_of(pointer: str) -> list[str]:
    parts: list[str] = JsonPointer(pointer).parts
    return parts


def pointer_to(path: Sequence[str | int]) -> str:
    pointer: str = JsonPointer.from_parts(path).path
    return pointer


def place_name(pointer: str) -> str:
    return f'"{pointer}"' if pointer else "the reply"


def field_name(pattern: str) -> str:
    """A list of numbers is one field, with the list's pointer as its name."""
    return re.sub(r"(/\*)+$", "", pattern) or pattern


class Leaf(NamedTuple):
    """Where a walk ends: at plain values, at a mark, or where the documents' structures part."""

    path: Path
    pattern: str
    """Its pointer, with `*` for each index."""
    values: Sequence[Any]
    """One for each document."""
    mark: Mark | None

    @property
    def kinds(self) -> set[str]:
        return {KINDS[type(value)] for value in self.values}


def side_by_side(
    documents: Sequence[Any], marks: Mapping[str, Mark], *, everywhere: bool = True
) -> Iterator[Leaf]:
    """Without `everywhere`, it goes only where a mark's pointer leads."""
    tree: _Marks = {}
    for pointer, mark in marks.items():
        node = tree
        for part in parts_of(pointer):
            node = node.setdefault(part, {})
        node[None] = mark
    return _walk(documents, (), "", [tree] if tree else [], everywhere)


def _walk(
    values: Sequence[Any], path: Path, pattern: str, trees: list[_Marks], everywhere: bool
) -> Iterator[Leaf]:
    first = values[0]
    if not (trees or everywhere):
        return
    if marks := [tree[None] for tree in trees if None in tree]:
        yield Leaf(path, pattern, values, "ignored" if "ignored" in marks else "changing")
    elif type(first) not in _NESTING or not any(values) or len(set(map(type, values))) > 1:
        yield Leaf(path, pattern, values, None)
    elif isinstance(first, dict):
        for key in {key: None for value in values for key in value}:
            held = [value.get(key, ABSENT) for value in values]
            yield from _walk(
                held, (*path, key), f"{pattern}/{escape(key)}", _below(trees, key), everywhere
            )
    elif len(set(map(len, values))) > 1:
        yield Leaf(path, pattern, values, None)
    else:
        pattern += f"/{ANY}"
        for index, items in enumerate(zip(*values, strict=True)):
            if trees or type(items[0]) in _NESTING:
                yield from _walk(
                    items, (*path, index), pattern, _below(trees, str(index)), everywhere
                )
            else:  # most values of a large reply, so they are spared a call
                yield Leaf((*path, index), pattern, items, None)


def _below(trees: list[_Marks], part: str) -> list[_Marks]:
    return [tree[key] for tree in trees for key in {part, ANY} if key in tree]
