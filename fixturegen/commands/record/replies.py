"""What must not be stored as an answer: an error with the status 200, and a credential."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from fixturegen.core.errors import Fault
from fixturegen.core.secrets import SHORTEST_SECRET, TELLING, is_secret, secrets_in_text, spelled
from fixturegen.protocols.json.documents import ANY, Path, pointer_to
from fixturegen.protocols.json.fields import HIDDEN

_ERROR_KEYS = ("error", "err", "errormessage", "errormsg", "errorcode", "exception", "traceback")
_ALONE_KEYS = ("errors", "detail")  # beside an answer, these may well be a model's findings
_STATUS_KEYS, _CODE_KEYS = ("status", "state"), ("status", "statuscode", "code")
_FAILED = ("error", "fail", "failed", "failure")


def error_pointer(document: Any, ignored: Collection[str]) -> str | None:
    """Where the reply, or a part of it, says that it is an error."""
    return next(_errors(document, (), ignored), None)


def _errors(node: Any, path: Path, ignored: Collection[str]) -> Iterator[str]:
    if ignored and pointer_to(path) in ignored:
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


class Credentials:
    """Finds those that the user gave, and those that a name or a shape gives away."""

    def __init__(self, given: Iterable[str]) -> None:
        self.given = {secret for secret in given if len(secret) >= TELLING}
        self._pattern = _any_of(self.given)

    def within(self, text: str) -> bool:
        return bool(self._pattern.search(text) or secrets_in_text(text))

    def hidden(self, text: str, name: str) -> str:
        if is_secret(text, name, data=True):
            return HIDDEN
        return _any_of(secrets_in_text(text)).sub(HIDDEN, self._pattern.sub(HIDDEN, text))

    def require_no_lookalike(self, values: Iterable[object], place: str) -> None:
        """A password such as "fraud" or 1234 may be an echo, and as well a prediction."""
        plain = {s for s in self.given if s.isalpha() or (s.isdigit() and len(s) < SHORTEST_SECRET)}
        if plain and not plain.isdisjoint(map(str, values)):
            problem = f"{place} equals a credential of the request, and may also be an answer"
            remedy = "Use a credential that is no plain word, or exempt the field by a rule"
            raise Fault("holds-credential", problem, remedy)


def _any_of(secrets: Iterable[str]) -> re.Pattern[str]:
    patterns = (spelled(s, SHORTEST_SECRET) for s in sorted(secrets, key=len, reverse=True))
    return re.compile("|".join(patterns) or r"\A(?!)")
