"""What every protocol offers."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from fixturegen.core.case import Case, Exchange, ServedName
from fixturegen.core.errors import Fault
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.tensor import Buffer, FileSpan, Tensors

Piece = Buffer | FileSpan
"""A run of a file's bytes. A FileSpan is read only as it is written."""


class Target(Struct, frozen=True):
    """The server that a case is encoded for."""

    served_as: ServedName
    scalars_as_1d: bool = False


class Encoded(Struct, frozen=True):
    files: Mapping[str, Iterable[Piece]]
    """By path inside the case's folder."""
    exchanges: Sequence[Exchange]
    warnings: Sequence[str] = ()


class Request(Struct, frozen=True):
    inputs: Tensors
    outputs: tuple[str, ...]
    """Empty asks for all."""


class Format(Protocol):
    """A module of this package.

    `encoding` is pb, json or bin. The decoders take any legal message, not only ours, look up HTTP
    `headers` in any letter case, and raise ValueError for a message that is unsound.
    """

    def encode(self, case: Case, target: Target) -> Encoded:
        """Raise Unsupported if no encoding can carry the case."""

    def decode_request(self, data: bytes, encoding: str, headers: Mapping[str, str]) -> Request: ...

    def decode_response(
        self, data: bytes, encoding: str, headers: Mapping[str, str]
    ) -> Tensors: ...


def require_sendable(what: str, pieces: Sequence[Piece]) -> Sequence[Piece]:
    """The pieces of a protobuf message, if it is small enough to be parsed."""
    if (size := sum(map(len, pieces))) > MESSAGE_BYTES:
        raise Fault(
            "too-large",
            f"the {what} would have {size:,} bytes, and a protobuf message must stay under 2 GiB",
            "Record smaller tensors, or add a [[skip]] rule",
        )
    return pieces
