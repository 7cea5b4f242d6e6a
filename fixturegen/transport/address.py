"""Where a server is, and the headers and trust that it takes to talk to it."""

import base64
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

from fixturegen.core.errors import EnvironmentFault, UsageError
from fixturegen.core.secrets import (
    MASK,
    masked,
    masked_url,
    secrets_in_environment,
    secrets_in_headers,
    secrets_in_url,
)
from fixturegen.transport.base import Connection, invalid


def tls_context(connection: Connection) -> ssl.SSLContext:
    """Raise a UsageError for files that cannot be loaded."""
    ca_file, cert_file, key_file = connection.ca_file, connection.cert_file, connection.key_file
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        problem = f"cannot load the CA file {ca_file}: {error.strerror}"
        raise invalid(problem, "Give a file of certificates in PEM form") from error
    if cert_file is None and key_file is not None:
        raise invalid("--key-file needs --cert-file", "Give the certificate of this key too")

    def no_password() -> str:  # OpenSSL would ask on the terminal, and gRPC cannot take one
        remedy = "Give a copy without one, which `openssl pkey` writes"
        raise invalid(f"the key in {key_file or cert_file} has a password", remedy)

    try:
        if cert_file is not None:
            context.load_cert_chain(cert_file, key_file, no_password)
    except OSError as error:
        files = f"{cert_file} with the key in {key_file or 'the same file'}"
        problem = f"cannot load the client certificate {files}: {error.strerror}"
        remedy = "Give --cert-file a certificate and --key-file its own key, both in PEM form"
        raise invalid(problem, remedy) from error
    return context


_PORTS = {"http": 80, "https": 443, "grpc": 80, "grpcs": 443}
# These describe the stored bytes, so another value would change what is tested.
_RESERVED = "content-length content-type inference-header-content-length transfer-encoding"
# A Python server's cause comes after its frames, which would fill the line.
_FRAMES = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)+")
_QUOTED_CHARACTERS = 400
CLIENT_CERTIFICATE = "If the server wants a client certificate, give --cert-file and --key-file"


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    given_port: int | None
    prefix: str = field(repr=False)
    connection: Connection
    headers: Mapping[str, str] = field(repr=False)
    """The given ones, and the URL's login."""
    query: str = field(repr=False)
    secrets: frozenset[str] = field(repr=False)
    """The credentials in the headers, the URL, a launch command and the variables for bodies."""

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

    @property
    def server_name(self) -> str:
        """What the server's certificate must be for."""
        return urlsplit(f"//{self.connection.authority or ''}").hostname or self.host

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host_and_port}{masked_url(self.prefix)}"

    def target(self, route: str) -> str:
        """The path and query to ask for. Where a stored route has ***, the URL gives the value."""
        path, _, query = route.partition("?")
        stored, given = query.split("&"), self.query.split("&")
        wanted = {pair.partition("=")[0] for pair in stored if pair.endswith(f"={MASK}")}
        whole = self._unmasked(path) if MASK in path.split("/") else self.prefix + path
        if whole is None or wanted - {pair.partition("=")[0] for pair in given}:
            problem = f"the route {route} is stored without its credential"
            remedy = "Give the URL with that whole route, and the credential in place of ***"
            raise UsageError("invalid-url", problem, remedy)
        query = "&".join(filter(None, [p for p in stored if not p.endswith(MASK)] + given))
        return f"{whole}?{query}" if query else whole

    def _unmasked(self, path: str) -> str | None:
        head, _, rest = path.rpartition(f"/{MASK}")
        pattern = re.escape(head).replace(re.escape(MASK), "[^/]+")
        found = re.search(f"{pattern}/[^/]+(?={re.escape(rest.rstrip('/'))}$|$)", self.prefix)
        found = found or re.match(f"{pattern}/[^/]+", self.prefix)  # another route behind it
        return found and self.prefix[: found.end()] + rest

    def redacted(self, text: str, shortest: int = 1) -> str:
        return masked(text, self.secrets, shortest)

    def excerpt(self, body: bytes) -> str:
        return self.quoted(body[:200].decode(errors="replace"))

    def quoted(self, said: object) -> str:
        """A server's words as one short line."""
        line = " ".join(_FRAMES.sub("", self.redacted(str(said))).split())
        return line if len(line) <= _QUOTED_CHARACTERS else f"{line[:_QUOTED_CHARACTERS]}..."

    def unreachable(self, cause: object) -> EnvironmentFault:
        problem = f"cannot reach {self}: {self.quoted(cause)}"
        if self.is_secure and re.search("ssl|tls|certificate|verif|peer name", str(cause), re.I):
            remedy = "Check the scheme and the host name (--authority sets another), and give a "
            remedy += f"private CA with --ca-file. {CLIENT_CERTIFICATE}"
            return EnvironmentFault("tls-failed", problem, remedy)
        remedy = "Check the scheme, host and port. Start the server, or give it time with --wait"
        # Under TLS 1.3, a server that wants a certificate may just hang up after the handshake.
        if self.is_secure and "refused" not in str(cause):
            remedy += f". {CLIENT_CERTIFICATE}"
        return EnvironmentFault("unreachable", problem, remedy)


def address_of(connection: Connection, secrets: Iterable[str] = ()) -> Address:
    """`secrets` are further ones that the server may repeat, such as its launch command's."""
    remedy = "Write it like http://HOST:8000 or grpc://HOST:8001, or with https or grpcs"
    # No message quotes the URL, as it may hold a password.
    try:
        parts = urlsplit(connection.url)
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        prefix = quote(parts.path.rstrip("/"), safe="/%!$&'()*+,;=:")
        query = quote(parts.query, safe="%!$&'()*+,;=:@/?")
    except ValueError:
        raise UsageError("invalid-url", "the URL's host or port is not valid", remedy) from None
    if parts.scheme not in _PORTS or not re.fullmatch(r"[\w.:%-]+", host) or port == 0:
        raise UsageError("invalid-url", "the URL lacks a known scheme, a host or a port", remedy)
    # A password with one of these would be taken for a part of the address, and printed.
    if "#" in connection.url or "@" in parts.path + parts.query:
        problem = "the URL has a fragment, or an @ after its host"
        raise UsageError("invalid-url", problem, "Write #, @, / and ? as %23, %40, %2F and %3F")
    headers = {**connection.headers, **_login(parts, connection)}
    known = frozenset({*secrets, *secrets_in_headers(headers), *secrets_in_url(connection.url)})
    known |= secrets_in_environment()
    address = Address(parts.scheme, host, port, prefix, connection, headers, query, known)
    if address.is_grpc and (prefix or query):
        raise UsageError("invalid-url", "a gRPC URL has no path or query", remedy)
    _check_headers(address)
    _check_authority(connection)
    _check_tls(address)
    return address


def _login(parts: SplitResult, connection: Connection) -> dict[str, str]:
    if "@" not in parts.netloc:
        return {}
    if "authorization" in map(str.lower, connection.headers):
        problem = "the URL holds a login, and --header gives Authorization too"
        raise UsageError("invalid-url", problem, "Give only one of them")
    pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}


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
    for number, (name, value) in enumerate(address.headers.items(), 1):
        if not re.fullmatch(legal, name, re.A) or not re.fullmatch(r"[ -~]*", value):
            raise _invalid_header(number, "has a character that a header cannot hold")
        if name.lower() in _RESERVED.split():
            raise _invalid_header(number, f"is {name}, which the fixture sets")


def _check_authority(connection: Connection) -> None:
    if connection.authority is None:
        return
    if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?", connection.authority, re.A):
        raise invalid("--authority is not a host name", "Write it as HOST or HOST:PORT, in ASCII")
    if "host" in map(str.lower, connection.headers):
        raise invalid("--authority and --header both give the Host", "Give only one of them")


def _check_tls(address: Address) -> None:
    for name in ("ca_file", "cert_file", "key_file"):
        if getattr(address.connection, name) is None:
            continue
        if not address.is_secure:
            problem = f"--{name.replace('_', '-')} is for TLS, but {address} is plain"
            raise invalid(problem, "Use https:// or grpcs://")
        tls_context(address.connection)
        return
