"""The curl and grpcurl commands that send a case, quoted for a POSIX shell."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from fixturegen.commands.inspect.documents import proto_json, read_document
from fixturegen.core.case import Exchange
from fixturegen.protocols import protocol_named
from fixturegen.protocols.base import Message
from fixturegen.report.console import printable
from fixturegen.store.fixtures import Fixture
from fixturegen.tensors.messages import DESCRIPTOR_SET

_INLINE_BYTES = 1024
_GRPC_REPLY_BYTES = 2**21  # half of what grpcurl takes unasked, as a reply may be less compact


@dataclass(frozen=True)
class Addresses:
    """Each is a port of this machine, HOST:PORT or a URL."""

    http: str
    grpc: str


def commands(fixture: Fixture, addresses: Addresses) -> Iterator[str]:
    sound = [exchange for exchange in fixture.exchanges if exchange.response]
    for name in dict.fromkeys(exchange.format for exchange in sound):
        sent = {exchange.encoding: exchange for exchange in sound if exchange.format == name}
        if over_http := next(
            (sent[e] for e in ("json", "bin", "pb") if e in sent and sent[e].http_path), None
        ):
            yield f"# {name} over HTTP"
            yield _curl(fixture, over_http, addresses.http)
        if "pb" in sent and sent["pb"].grpc_method:
            yield f"# {name} over gRPC"
            mapped = sent.get(protocol_named(name).mapped_encoding)
            yield _grpcurl(fixture, sent["pb"], mapped, addresses.grpc)


def _curl(fixture: Fixture, exchange: Exchange, address: str) -> str:
    scheme, host = _split(address)
    words = ["curl", "-sS"]
    for header, value in exchange.headers.items():
        words += ["-H", f"{header}: {value}"]
    words += ["--data-binary", f"@{_path(fixture, exchange)}"]
    command = _join(*words, f"{scheme or 'http'}://{host}{exchange.http_path}")
    # A binary reply would garble the terminal.
    return command if exchange.encoding == "json" else f"{command} | {_inspect('-')}"


def _grpcurl(fixture: Fixture, exchange: Exchange, mapped: Exchange | None, address: str) -> str:
    scheme, host = _split(address)
    words = ["grpcurl", *([] if scheme in ("https", "grpcs") else ["-plaintext"])]
    words += ["-protoset", str(DESCRIPTOR_SET)]
    if len(fixture.read(exchange.response or "")) > _GRPC_REPLY_BYTES:
        words += ["-max-msg-sz", str(2**31 - 1)]

    def sending(body: str) -> str:
        return _join(*words, "-d", body, host, (exchange.grpc_method or "").lstrip("/"))

    if mapped:
        return f"{sending('@')} < {_join(_path(fixture, mapped))}"
    path, data = _path(fixture, exchange), fixture.read(exchange.request)
    if len(data) <= _INLINE_BYTES and isinstance(message := read_document(path, data), Message):
        return sending(proto_json(data, message))
    return f"{_inspect('--proto-json', path)} | {sending('@')}"


def _split(address: str) -> tuple[str, str]:
    scheme, _, host = address.rpartition("://")
    return scheme, f"127.0.0.1:{host}" if host.isdigit() else host.rstrip("/")


def _path(fixture: Fixture, exchange: Exchange) -> str:
    fixture.read(exchange.request)  # so that no command sends an altered file
    path = str(fixture.path / exchange.request)
    return f"./{path}" if path.startswith("-") else path


def _inspect(*arguments: str) -> str:
    program = ["fixturegen"] if shutil.which("fixturegen") else [sys.executable, "-m", "fixturegen"]
    return _join(*program, "inspect", *arguments)


def _join(*words: str) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    if printable(word) == word:
        return shlex.quote(word)
    # Printed as it is, the word would be altered; bash and zsh read these escapes.
    plain = (chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in os.fsencode(word))
    return f"$'{''.join(plain)}'"
