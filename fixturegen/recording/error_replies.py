"""Recognises an error that a server sends with the status 200."""

from collections.abc import Collection, Iterator
from typing import Any

from fixturegen.formats.json.documents import ANY, Path, pointer_to

_ERROR_KEYS = ("error", "err", "errormessage", "errormsg", "errorcode", "exception", "traceback")
_ALONE_KEYS = ("errors", "detail")  # beside an answer, these may well be a model's findings
_STATUS_KEYS, _CODE_KEYS = ("status", "state"), ("status", "statuscode", "code")
_FAILED = ("error", "fail", "failed", "failure")


def error_pointer(document: Any, ignored: Collection[str]) -> str | None:
    """Where the reply, or a part of it, says that it is an error."""
    return next(_errors(document, (), ignored), None)


def _errors(node: Any, path: Path, ignored: Collection[str]) -> Iterator[str]:
    if pointer_to(path) in ignored:
        return
    if isinstance(node, list):
        for item in (item for item in node if isinstance(item, list | dict)):
            yield from _errors(item, (*path, ANY), ignored)
    elif isinstance(node, dict):
        held = {key: value for key, value in node.items() if value is not None}
        unanswered = len(held) == 1 or node.get("data", True) is None  # the latter is GraphQL's
        for key, value in held.items():
            folded, own = key.lower().replace("_", ""), (*path, key)
            says = _says_error(folded, value)
            says = says or (path in ((), (ANY,)) and _hints_at_error(folded, value, unanswered))
            if says and pointer_to(own) not in ignored:
                yield pointer_to(own)
            elif isinstance(value, list | dict):
                yield from _errors(value, own, ignored)


def _says_error(key: str, value: Any) -> bool:
    """At any depth. A number there may be a score, or the count of a class named "error"."""
    if key in _ERROR_KEYS:
        parts = value.values() if isinstance(value, dict) else [value]
        return any(part is True or (part and isinstance(part, str)) for part in parts)
    return key == "status" and isinstance(value, str) and value.lower() == "error"


def _hints_at_error(key: str, value: Any, unanswered: bool) -> bool:
    """For the reply itself, or its rows. Further in, a model may well predict "failed"."""
    if key in _ERROR_KEYS or (unanswered and key in _ALONE_KEYS):
        return bool(value) and not isinstance(value, float)  # a float is a measured error
    if key in _STATUS_KEYS and isinstance(value, str):
        return value.lower() in _FAILED
    if key in _CODE_KEYS and type(value) is int:
        return 400 <= value < 600
    return key in ("success", "ok") and value is False
