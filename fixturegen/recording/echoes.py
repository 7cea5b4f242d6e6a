"""Keeps credentials out of what is stored, even where a server sends them back."""

import re
from typing import Any

from fixturegen.clients.address import Address
from fixturegen.core.errors import Fault
from fixturegen.formats.json.documents import Path, pointer_to

_HIDDEN = "***"
# Hiding "1" or "prod" inside other words would switch off the check of half a reply.
_ANYWHERE, _AS_A_WORD = 8, 4


class Echoes:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._secrets = {secret for secret in address.secrets if len(secret) >= _AS_A_WORD}
        short = sorted(re.escape(secret) for secret in self._secrets if len(secret) < _ANYWHERE)
        self._words = re.compile(rf"(?<![^\W_])(?:{'|'.join(short)})(?![^\W_])") if short else None

    def within(self, text: str) -> bool:
        """Whether it holds a secret that is too long to be there by chance."""
        return bool(self._secrets) and self._address.redacted(text, _ANYWHERE) != text

    def hidden(self, text: str) -> str:
        text = self._address.redacted(text, _ANYWHERE) if self._secrets else text
        return self._words.sub(_HIDDEN, text) if self._words else text

    def scrubbed(self, document: Any) -> tuple[Any, list[str]]:
        """The document without secrets, and the pointers to where they were."""
        places: list[str] = []
        return self._scrub(document, (), places) if self._secrets else document, places

    def _scrub(self, value: Any, path: Path, places: list[str]) -> Any:
        if isinstance(value, list):
            return [self._scrub(item, (*path, index), places) for index, item in enumerate(value)]
        if isinstance(value, dict) and not any(map(self.within, value)):
            return {key: self._scrub(item, (*path, key), places) for key, item in value.items()}
        if isinstance(value, dict) and not path:
            raise holds_secret("a key of the reply")
        if isinstance(value, str) and (hidden := self.hidden(value)) != value:
            clean: Any = hidden
        elif isinstance(value, dict) or (type(value) is int and str(value) in self._secrets):
            clean = type(value)()
        else:
            return value
        places.append(pointer_to(path))
        return clean


def holds_secret(what: str) -> Fault:
    problem = f"{what} holds a value of a --header or of the URL, which is never stored"
    return Fault("holds-credential", problem, "Send a credential in the header or the URL alone")
