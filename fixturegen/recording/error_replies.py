"""Recognises an error that a server sends with the status 200."""

from collections.abc import Collection
from typing import Any

from fixturegen.formats.json.documents import ANY, Path, pointer_to

_ERROR_KEYS = ("error", "err", "errormessage", "errormsg", "errorcode", "exception", "traceback")
_ALONE_KEYS = ("errors", "detail")  # beside other keys, these may well be a model's findings
_STATUS_KEYS, _CODE_KEYS = ("status", "state"), ("status", "statuscode", "code")
_FAILED = ("error", "fail", "failed", "failure")


def error_pointer(document: Any, ignored: Collection[str]) -> str | None:
    """Where the reply, or one of its rows, says that it is an error."""
    rows: list[tuple[Path, Any]] = [((), document)]
    if isinstance(document, list):
        rows = [((ANY,), row) for row in document]
    for path, row in rows:
        held = {k: v for k, v in row.items() if v is not None} if isinstance(row, dict) else {}
        for key, value in held.items():
            folded, pointer = key.lower().replace("_", ""), pointer_to((*path, key))
            if pointer not in ignored and _says_error(folded, value, len(held) == 1):
                return pointer
    return None


def _says_error(key: str, value: Any, alone: bool) -> bool:
    if key in _ERROR_KEYS or (alone and key in _ALONE_KEYS):
        return bool(value) and not isinstance(value, float)  # a float is a measured error
    if key in _STATUS_KEYS and isinstance(value, str):
        return value.lower() in _FAILED
    if key in _CODE_KEYS and type(value) is int:
        return 400 <= value < 600
    return key in ("success", "ok") and value is False
