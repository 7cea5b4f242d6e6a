"""Where a server is, and the headers and trust that it takes to talk to it."""

import html
import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from fixturegen.clients.connection import Connection, invalid
from fixturegen.core.errors import EnvironmentFault, UsageError

_PORTS = {"http": 80, "https": 443, "grpc": 80, "grpcs": 443}
# These describe the stored bytes, so another value would change what is tested.
_RESERVED = "content-length content-type inference-header-content-length transfer-encoding"
_QUOTED_CHARACTERS = 400


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    given_port: int | None
    prefix: str
    connection: Connection

    @property
    def is_grpc(self) -> bool:
        return self.scheme.startswith("grpc")

    @property
    def is_secure(self) -> bool:
        return self.scheme.endswith("s")

    @property
    def port(self) -> int:
        return self.given_port or _PORTS[self.scheme]

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host_and_port}{self.prefix}"

    def redacted(self, text: str, shortest: int = 1) -> str:
        """The text without the headers' values, or the token of a `Bearer TOKEN`."""
        values = self.connection.headers.values()
        secrets = {part for value in values for part in (value, *value.split()[-1:])}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= shortest:
                text = re.sub("".join(map(_spellings, secret)), "***", text)
        return text

    def quoted(self, said: object) -> str:
        """A server's words as one short line. Servers echo credentials in their errors."""
        line = " ".join(self.redacted(str(said)).split())
        return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}..."

    def unreachable(self, cause: object) -> EnvironmentFault:
        problem = f"cannot reach {self}: {self.quoted(cause)}"
        if self.is_secure and re.search("ssl|tls|certificate|verif|peer name", str(cause), re.I):
            remedy = "Check the scheme and the host name, and give a private CA with --ca-file"
            return EnvironmentFault("tls-failed", problem, remedy)
        remedy = "Check the scheme, host and port. Start the server, or give it time with --wait"
        return EnvironmentFault("unreachable", problem, remedy)


def _spellings(character: str) -> str:
    """A pattern for it in plain text, JSON, a URL or HTML. Encoders differ in what they escape."""
    if character.isalnum():
        return character
    code, plain = ord(character), re.escape(character)
    numbered = rf"\\u{code:04x}|%{code:02x}|&#x0*{code:x};|&#0*{code};"
    return rf"(?i:{numbered}|{re.escape(html.escape(character))}|\\?{plain})"


def address_of(connection: Connection) -> Address:
    url = connection.url
    remedy = "Write it like http://HOST:8000 or grpc://HOST:8001, or with https or grpcs"
    # No message quotes the URL, as it may hold a password.
    if "@" in url or "?" in url or "#" in url:
        problem = "the URL may not hold credentials, a query or a fragment"
        raise UsageError("invalid-url", problem, "Send credentials with --header")
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        prefix = quote(parts.path.rstrip("/"), safe="/%:")
    except ValueError as error:
        raise UsageError("invalid-url", "the URL's host or port is not valid", remedy) from error
    if parts.scheme not in _PORTS or not re.fullmatch(r"[\w.:%-]+", host) or port == 0:
        raise UsageError("invalid-url", "the URL lacks a known scheme, a host or a port", remedy)
    address = Address(parts.scheme, host, port, prefix, connection)
    if address.is_grpc and prefix:
        raise UsageError("invalid-url", "a gRPC URL has no path", remedy)
    _check_headers(address)
    _check_ca_file(address)
    return address


def parse_headers(lines: Iterable[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        name, colon, value = line.partition(":")
        if not colon or name.lower() in map(str.lower, headers):
            raise _invalid_header(number, "is given twice" if colon else "has no colon")
        headers[name] = value.strip()
    return headers


def _invalid_header(number: int, problem: str) -> UsageError:
    remedy = "Give each header once, as 'Name: value' in printable ASCII"
    return UsageError("invalid-header", f"header {number} {problem}", remedy)


def _check_headers(address: Address) -> None:
    legal = r"[\w.-]+" if address.is_grpc else r"[\w!#$%&'*+.^`|~-]+"
    for number, (name, value) in enumerate(address.connection.headers.items(), 1):
        if not re.fullmatch(legal, name, re.A) or not re.fullmatch(r"[ -~]*", value):
            raise _invalid_header(number, "has a character that a header cannot hold")
        if name.lower() in _RESERVED.split():
            raise _invalid_header(number, f"is {name}, which the fixture sets")


def _check_ca_file(address: Address) -> None:
    if (ca_file := address.connection.ca_file) is None:
        return
    if not address.is_secure:
        raise invalid(f"--ca-file is for TLS, but {address} is plain", "Use https:// or grpcs://")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(ca_file)
    except OSError as error:
        problem = f"cannot load the CA file {ca_file}: {error.strerror}"
        raise invalid(problem, "Give a file of certificates in PEM form") from error
