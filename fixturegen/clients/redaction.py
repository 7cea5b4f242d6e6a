"""Keeps credentials out of what is printed or stored. Servers echo them in their errors."""

import base64
import html
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import unquote, unquote_plus

from fixturegen.core.mismatch import SHOWN_CHARACTERS

_TELLING = 4
SHORTEST_SECRET = 8  # to hide "1" in our own words would garble them


def secrets_in(headers: Mapping[str, str], query: str) -> frozenset[str]:
    """Each value, and the parts of it that a server may repeat alone."""
    found: set[str] = set()
    for value in headers.values():
        scheme, _, token = value.rpartition(" ")
        pairs = (pair.partition("=")[2].strip('" ') for pair in re.split("[;,]", value))
        found |= {value, token, *(part for part in pairs if len(part) >= SHORTEST_SECRET)}
        if scheme.lower() == "basic":
            with suppress(ValueError):
                user, _, password = base64.b64decode(token, validate=True).decode().partition(":")
                found.add(password or user)
    for pair in query.split("&"):
        value = pair.split("=", 1)[-1]
        found |= {value, unquote(value), unquote_plus(value)}
    return frozenset(found - {""})


def redacted(text: str, secrets: Iterable[str], shortest: int = 1) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= shortest:
            pattern = "".join(map(_spellings, secret))
            if len(secret) < _TELLING:  # "1" is a part of too many other words
                pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
            text = re.sub(pattern, "***", text)
    return text


def without_cut_secrets(text: str, secrets: Iterable[str]) -> str:
    """A long string is shown cut short, which may leave only the start of a secret."""
    for secret in secrets if '..."' in text else ():
        for length in reversed(range(_TELLING, min(len(secret), SHOWN_CHARACTERS + 1))):
            text = re.sub("".join(map(_spellings, secret[:length])) + r'(?=\.\.\.")', "***", text)
    return text


def _spellings(character: str) -> str:
    """A pattern for it in plain text, JSON, a URL or HTML. Encoders differ in what they escape."""
    if character.isascii() and character.isalnum():
        return character
    code, plain = ord(character), re.escape(character)
    in_url = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    numbered = rf"\\u{code:04x}|{in_url}|&#x0*{code:x};|&#0*{code};"
    return rf"(?i:{numbered}|{re.escape(html.escape(character))}|\\?{plain})"
