"""A request's JSON with placeholders: filled in for a client, and read back for a server.

A list of one element that holds an item's placeholder is repeated for each item.
"""

from collections.abc import Iterator
from typing import Any

import pybase64

from fixturegen.core.sample import Item, Items, Pair, Picture, Row

CELL = "$row."
_PLURALS = {"$texts": "$text", "$documents": "$document", "$rows": "$row"}
_OF_ITEM = ("$text", "$document", "$row", "$base64", "$data_url", "$file")


def _is_of_item(value: Any) -> bool:
    return isinstance(value, str) and (value in _OF_ITEM or value.startswith(CELL))


def _leaves(template: Any) -> Iterator[Any]:
    if isinstance(template, list | dict):
        for part in template.values() if isinstance(template, dict) else template:
            yield from _leaves(part)
    else:
        yield template


def _expanded(template: Any) -> Any:
    return [_PLURALS[template]] if isinstance(template, str) and template in _PLURALS else template


def _repeats(template: Any) -> bool:
    return (
        isinstance(template, list)
        and len(template) == 1
        and any(map(_is_of_item, _leaves(template)))
    )


def takes_batches(template: Any) -> bool:
    if _repeats(template := _expanded(template)):
        return True
    parts = template.values() if isinstance(template, dict) else template
    return isinstance(template, list | dict) and any(map(takes_batches, parts))


def filled(template: Any, items: Items, model: str, inside: bool = False) -> Any:
    """Raise ValueError for a placeholder that these items have nothing for."""
    if _repeats(template := _expanded(template)) and not inside:
        return [filled(template[0], (item,), model, True) for item in items]
    if isinstance(template, dict):
        return {key: filled(part, items, model, inside) for key, part in template.items()}
    if isinstance(template, list):
        return [filled(part, items, model, inside) for part in template]
    if template == "$model":
        return model
    if template == "$query" or _is_of_item(template):
        if template not in (values := _values(items[0])):
            raise ValueError(f'"{template}" is none of {", ".join(values)}')
        return values[template]
    return template


def _values(item: Item) -> dict[str, Any]:
    if isinstance(item, Pair):
        return {"$query": item.query, "$document": item.document}
    if isinstance(item, Picture):
        text = pybase64.b64encode_as_string(item.data)
        return {"$base64": text, "$data_url": f"data:{item.media_type};base64,{text}"}
    if isinstance(item, Row):
        return {"$row": item.cells} | {CELL + name: cell for name, cell in item.cells.items()}
    return {"$text": item}


def items_in(template: Any, document: Any) -> Items:
    """Raise ValueError if the document has another form."""
    shared: dict[str, Any] = {}
    rows: dict[int, dict[str, Any]] = {}

    def read(template: Any, value: Any, into: dict[str, Any]) -> None:
        if isinstance(template := _expanded(template), list):
            # Most APIs take one item in place of a list of one.
            values = value if isinstance(value, list) else [value]
            for at, each in enumerate(values if into is shared else values[:1]):
                read(template[0], each, rows.setdefault(at, {}) if into is shared else into)
        elif isinstance(template, dict):
            for key, part in template.items():
                if any(
                    leaf in _PLURALS or leaf == "$query" or _is_of_item(leaf)
                    for leaf in _leaves(part)
                ):
                    if not isinstance(value, dict) or key not in value:
                        raise ValueError(f'it lacks "{key}"')
                    read(part, value[key], into)
        elif isinstance(template, str):
            into[template] = value

    read(template, document, shared)
    return tuple(
        _item(shared | own) for own in (rows.values() if takes_batches(template) else [{}])
    )


def _item(values: dict[str, Any]) -> Item:
    if isinstance(values.get("$row"), dict):
        return Row(values["$row"])
    if not all(isinstance(value, str) for value in values.values()):
        raise ValueError("it has something other than texts")
    if "$document" in values:
        return Pair(values["$query"], values["$document"])
    if "$base64" in values:
        return Picture("", "", pybase64.b64decode(values["$base64"], validate=True))
    return str(values["$text"])
