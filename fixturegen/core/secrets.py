"""Tells credentials from ordinary values, so that no report, message or tree holds one.

`is_secret` decides. The rest find the values in a URL, a header, a command, a text or a file.
"""

import base64
import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import unquote, unquote_plus

from fixturegen.core.errors import UsageError
from fixturegen.core.tolerance import SHOWN_CHARACTERS

MASK = "***"
SHORTEST_SECRET = 8  # to hide "1" in our own words would garble them
TELLING = 4
VARIABLE = "FIXTUREGEN_SECRET"
"""How the names start that a body may use. So a stored tree can send no other variable."""
_VARIABLE = rf"\$\{{({VARIABLE}\w*)\}}"
_VARIABLE_IN_JSON = re.compile(rf'(?<!\\)"{_VARIABLE}"(?!\s*:)'.encode())

# A name is judged by its last words: `access_token` is one, and `token_ids` is not.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SURE_NAME = re.compile(
    r"\b(pass(word|wd|phrase)|pgpassword|(amz|goog) signature|(api|app|client|webhook) ?secret"
    r"|(api|access|account|app|auth|functions|licen[cs]e|master|private|secret|subscription) ?key"
    r"|(access|api|auth|bearer|hf|hub|id|private|refresh|security|session) ?token)$"
)
# In data these may also name an answer, such as "authorization": "approved".
_LIKELY_NAME = re.compile(
    r"\b(auth|authorization|bearer|cookie|credentials?|jwt|pwd|secret|sig|token)$"
)
_SETTING_NAME = re.compile(r"\b(key|pass|pat|pin|signature|session( ?id)?)$")
_PLAIN_NAME = re.compile(
    r"\b((bos|cls|eos|mask|max|pad|page|per|sep|start|stop|unk) token"
    r"|(cache|idempotency|public) key"
    r"|commit|digest|hash|id|models?|name|revision|sha( \d+)?|versions?)$"
)
_PLACEHOLDER = re.compile(r"(\w+ )?(\**|\$\w+|\$?[{<(].*[})>]|(?i:true|false|none|null|empty))")
_ISSUED = (
    r"(?:(?:[sr]k|hf|gh[oprsu]|github_pat|glpat|xox[a-z]|nvapi|gsk|r8|pplx|xai|jina|npm|pypi|whsec)"
    r"[_-][\w-]{0,80}?[A-Za-z0-9]{16}[\w-]*"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|dapi[0-9a-f]{32}|ya29\.[\w.-]{20,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)(?![\w-])"
)
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\w+/=\s\\]*-----END [A-Z ]*-----|[\w+/=\s\\]*)"
)
_KNOWN_SHAPE = re.compile(rf"(?<![\w-])(?:{_ISSUED})|{_PRIVATE_KEY}", re.A)
_OPAQUE = re.compile(r"(\w+ )?(?=\S*\d)(?=\S*[A-Za-z])[\w.~+/=%-]{12,}", re.A)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_LOGIN = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
_ASSIGNED = re.compile(
    r"""(?<![\w-])(?=([\w-]{2,64})\\?["']?(?: ?[:=] ?|(?<=earer) )\\?["']?"""
    r"""(?:(?:Bearer|Basic|Token) )?((?=[^\s"',;&\\]{0,40}\d)[^\s"',;&\\<>()\[\]{}]{8,512}))""",
    re.A,
)
# A file of settings shows where a value ends, so there a password needs no digit.
_QUOTED_SETTING = re.compile(r"""(?<![\w-])([\w-]{2,64})["']?[ \t]*[:=]\s*(["'])(.{0,512}?)\2""")
_BARE_SETTING = re.compile(
    r"""^[ \t]*(?:export |- )?([\w.-]{2,64})[ \t]*[:=][ \t]*([^\s"'#{\[|>].{0,511})""", re.M
)
_SECRET_FILE = re.compile(
    r"\.env(\..*)?|.*\.(env|jks|key|keystore|p12|pfx)|[._](netrc|npmrc|pypirc|pgpass|htpasswd)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|kubeconfig|(.*[._-])?(credentials?|secrets?)(\.\w+)?|\.?token(\.txt)?"
)


def is_secret(value: str, name: str = "", *, data: bool = False) -> bool:
    """Whether a value is a credential, by its name and its shape.

    `data` is for a body, a reply or a file. There a random look proves nothing, as hashes, ids and
    base64 have it too. In a URL, a header or a command it is enough.
    """
    if _PLACEHOLDER.fullmatch(value):
        return False
    if _KNOWN_SHAPE.fullmatch(value) and len(set(value)) > 10:  # not hf_xxxxxxxxxxxxxxxx
        return True
    words = words_of(name)
    if _SURE_NAME.search(words):
        return True
    if data:
        likely = _LIKELY_NAME.search(words) and not _PLAIN_NAME.search(words)
        return bool(likely and _OPAQUE.fullmatch(value))
    if _PLAIN_NAME.search(words) and "session" not in words:
        return False
    return bool(_LIKELY_NAME.search(words) or _SETTING_NAME.search(words)) or _is_random(value)


@lru_cache(4096)
def words_of(name: str) -> str:
    """Both apiKey and API_KEY are "api key"."""
    return " ".join(_WORD.findall(name)).lower()


def _is_random(value: str) -> bool:
    """Names, even such as MobileNetV3Small224, are mostly words or have short parts."""
    if _UUID.fullmatch(value):
        return True
    if not re.fullmatch(r"[\w.~+=:-]{16,}", value, re.A):
        return False
    longest = max(re.split(r"[\W_]", value), key=len)
    if len(longest) < 16 or longest.isdigit():
        return False
    words = re.findall(r"[A-Z]?[a-z]{2,}|[A-Z]{4,}(?![a-z])", longest)
    spoken = sum(
        len(word) for word in words if not re.search(r"(?i)[^aeiouy]{5}|^[^aeiouy]+$", word)
    )
    return spoken < 0.55 * len(longest) or bool(re.fullmatch("(?i)[0-9a-f]+", longest))


def secrets_in_text(text: str) -> set[str]:
    """Those that a reply, a log or a file shows by their shape, or as `name=value`."""
    if len(text) < SHORTEST_SECRET:
        return set()
    found = [("", value) for value in _KNOWN_SHAPE.findall(text)]
    found += [("password", value) for value in _LOGIN.findall(text)]
    found += [pair for pair in _ASSIGNED.findall(text) if re.search("[A-Za-z]", pair[1])]
    return {value for name, value in found if is_secret(value, name, data=True)}


def secrets_in_document(value: Any, name: str = "") -> set[str]:
    """In parsed JSON, where a key names its value."""
    if isinstance(value, str):
        return {value} if is_secret(value, name, data=True) else secrets_in_text(value)
    found: set[str] = set()
    if isinstance(value, dict):
        for key, item in value.items():
            found |= secrets_in_text(key) | secrets_in_document(item, key)
    elif isinstance(value, list):
        for item in (item for item in value if not isinstance(item, int | float)):
            found |= secrets_in_document(item, name)
    return found


def secrets_in_environment() -> set[str]:
    return {value for name, value in os.environ.items() if name.startswith(VARIABLE) and value}


def is_variable(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_VARIABLE, value, re.A))


def with_variables(body: bytes) -> bytes:
    """A JSON body as it is sent: each string "${FIXTUREGEN_SECRET...}" is that variable's value."""

    def value(found: re.Match[bytes]) -> bytes:
        if not os.environ.get(name := found[1].decode()):
            problem = f"a request names the variable {name}, which is not set"
            raise UsageError("unset-variable", problem, "Export it, with the credential to send")
        return json.dumps(os.environ[name]).encode()

    return _VARIABLE_IN_JSON.sub(value, body) if VARIABLE.encode() in body else body


def secrets_in_headers(headers: Mapping[str, str]) -> set[str]:
    """With the parts of a value that a server may repeat alone."""
    found: set[str] = set()
    for name, value in headers.items():
        scheme, _, token = value.rpartition(" ")
        found |= secrets_in_text(value)
        if not is_secret(token, name):
            continue
        pairs = (pair.partition("=")[2].strip('" ') for pair in re.split("[;,]", value))
        found |= {value, token, *(part for part in pairs if len(part) >= SHORTEST_SECRET)}
        if scheme.lower() == "basic":
            with suppress(ValueError):
                user, _, password = base64.b64decode(token, validate=True).decode().partition(":")
                found.add(password or user)
    return found - {""}


def _url_parts(url: str) -> Iterator[tuple[str, bool]]:
    """All of it, piece by piece, and whether each is a credential. It may be a path alone."""
    rest, mark, query = url.partition("?")
    if origin := re.match(r"(\w+://)(?:([^/]*)(@))?([^/]*)", rest):
        yield from zip(origin.groups(""), (False, bool(origin[2]), False, False), strict=True)
        rest = rest[origin.end() :]
    segments = rest.split("/")
    yield segments[0], False
    for before, segment in pairwise(segments):
        # /models/NAME says what follows, but /auth/predict does not.
        named = before if _OPAQUE.fullmatch(segment) or _PLAIN_NAME.search(before) else ""
        text = unquote(segment)
        yield "/", False
        yield segment, is_secret(text, named) or bool(secrets_in_text(text))
    yield mark, False
    for pair in re.split("(&)", query):
        name, equals, value = pair.partition("=") if "=" in pair else ("", "", pair)
        yield name + equals, False
        text = unquote(value)
        yield value, is_secret(text, name) or bool(secrets_in_text(text))


def masked_url(url: str) -> str:
    """A URL or a path as it was typed, with *** for each credential."""
    return "".join(MASK if secret else part for part, secret in _url_parts(url))


def secrets_in_url(url: str) -> set[str]:
    found = {part for part, secret in _url_parts(url) if secret}
    found |= set(_LOGIN.findall(url))
    return {read(part) for part in found for read in (str, unquote, unquote_plus)}


def secrets_in_command(words: Sequence[str]) -> set[str]:
    """As in `env HF_TOKEN=X`, `--api-key X`, `-H 'Authorization: X'` or `sh -c '...'`."""
    found: set[str] = set()
    for before, word in pairwise(["", *words]):
        name = before if before.startswith("-") and "=" not in before else ""
        if assigned := re.fullmatch(r"(?:--[\w-]+=)?([\w.-]+)=(\S*)", word):
            name, word = assigned.groups()
        if "://" in word and " " not in word:
            found |= secrets_in_url(word)
        elif not word.startswith(("-", "/", "./", "~/")) and is_secret(word, name):
            found.add(word)
        elif header := re.fullmatch(r"([\w-]+): (.+)", word):
            found |= secrets_in_headers({header[1]: header[2]})
        elif len(inner := re.sub("""["';]""", "", word).split()) > 1:
            found |= secrets_in_command(inner)
        found |= secrets_in_text(f"{name}={word}")
    return found


def is_secret_file(name: str, content: bytes) -> bool:
    """By its name without folders, and by its content, of which the first MB is enough."""
    stem, _, ending = name.lower().rpartition(".")
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        content = content.decode("utf-16", "replace").encode()
    text = "" if b"\0" in content else content.decode(errors="replace")
    if _SECRET_FILE.fullmatch(name.lower()) and ending not in ("py", "onnx"):
        return True
    lone = text.strip() if len(text.split(maxsplit=1)) == 1 else ""
    pairs = [(stem or ending, lone), *_settings(text, bare=ending != "py")]
    return bool(secrets_in_text(text)) or any(is_secret(v, key, data=True) for key, v in pairs)


def _settings(text: str, bare: bool) -> Iterator[tuple[str, str]]:
    """Names and values, as JSON, YAML, TOML and shells write them. In code, a bare one is none."""
    pairs = [(name, value) for name, _, value in _QUOTED_SETTING.findall(text)]
    for name, value in pairs + (_BARE_SETTING.findall(text) if bare else []):
        value = value.partition(" #")[0].strip()
        # A vocabulary gives the word "password" a number, and a manual says "YOUR_API_KEY".
        if len(value) >= TELLING and not re.fullmatch(r"\d{,7},?|(?i:your).*", value):
            yield name, value


def masked(text: str, secrets: Iterable[str] = (), shortest: int = 1) -> str:
    """With *** for the given secrets, however they are escaped, and for those that it shows."""
    known = {secret for secret in secrets if len(secret) >= shortest}
    for secret in sorted(known | secrets_in_text(text), key=len, reverse=True):
        text = re.sub(spelled(secret, TELLING), MASK, text)
    return text


def spelled(secret: str, word_below: int = 0) -> str:
    """A pattern for it in plain text, JSON, a URL or HTML. Encoders differ in what they escape.

    One that is shorter than `word_below` counts only as a whole word, as it is a part of too many.
    """
    pattern = "".join(map(_spellings, secret))
    return rf"(?<![^\W_]){pattern}(?![^\W_])" if len(secret) < word_below else pattern


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    code, plain = ord(character), re.escape(character)
    in_url = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    numbered = rf"\\u{code:04x}|{in_url}|&#x0*{code:x};|&#0*{code};"
    return rf"(?i:{numbered}|{re.escape(html.escape(character))}|\\?{plain})"


def without_cut_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets if '..."' in text else ():
        for length in reversed(range(TELLING, min(len(secret), SHOWN_CHARACTERS + 1))):
            text = re.sub(spelled(secret[:length]) + r'(?=\.\.\.")', MASK, text)
    return text
