"""What every protocol offers. Importing this, or a format, loads neither NumPy nor protobuf."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeVar
from urllib.parse import quote

from msgspec import Struct

from fixturegen.config.endpoint_rule import EndpointRule, SendAs
from fixturegen.config.lookup import Config
from fixturegen.core.case import Case, Exchange, ServedName, TensorCase
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.limits import MESSAGE_BYTES
from fixturegen.core.sample import Answer, Service
from fixturegen.core.secrets import with_variables
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Buffer, FileSpan, Tensors
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.transport.base import GATEWAY_ERRORS

if TYPE_CHECKING:
    from fixturegen.protocols.expectation import Expectation

Piece = Buffer | FileSpan
"""A run of a file's bytes. A FileSpan is read only as it is written."""
Headers = Mapping[str, str]
Body = tuple[Iterable[Piece], dict[str, str]]
"""With the HTTP headers that describe it."""
Direction = Literal["request", "response"]
Said = TypeVar("Said")


class Route(Struct, frozen=True):
    """How one server takes a service's items."""

    path: str
    """After the URL's own."""
    request: Any = None
    """A template, or the other fields of a form."""
    upload: str | list[str] | None = None
    """A form's field for the file. In a list, it takes several."""
    answer: str | dict[str, str] | None = None
    model: str = ""
    send_as: SendAs = "json"


class Target(Struct, frozen=True):
    """The server that a case is encoded for."""

    served_as: ServedName
    scalars_as_1d: bool = False
    endpoints: tuple[EndpointRule, ...] = ()
    """The model's [[endpoint]] rules."""
    signature: Signature | None = None
    """The model's, as it is served."""
    json_only: bool = False
    """Whether JSON is the only way to it, so that float16 goes as numbers. Triton refuses that."""

    service: Service | None = None
    route: Route | None = None
    served: Callable[[Answer], Answer] | None = None
    """Gives a pipeline's answer as a reply holds it."""


class Encoded(Struct, frozen=True):
    files: Mapping[str, Iterable[Piece]]
    """By path inside the case's folder."""
    exchanges: Sequence[Exchange]
    warnings: Sequence[str] = ()
    layout: Any = None
    """Plain data for the manifest: what it takes, besides the exchanges, to read the files."""


class InSequence(Struct, frozen=True):
    """What a request tells a server that keeps the state."""

    id: int | str
    start: bool
    end: bool


class Request(Struct, frozen=True):
    inputs: Tensors
    outputs: tuple[str, ...]
    """Empty asks for all."""
    sequence: InSequence | None = None


class Query(Struct, Generic[Said], frozen=True):
    """A question to a server: a GET of `path`, or a call of that gRPC method with `body`."""

    path: str
    read: Callable[[int | str, bytes], Said]
    """Takes the status (200, HTTP's, or gRPC's name) and the body. May raise ValueError."""
    body: bytes = b""


class Capture(Struct, frozen=True):
    """A file of unknown kind: JSON with anything after it, or else protobuf."""

    data: bytes
    file_name: str
    fields: frozenset[tuple[int, int]] = frozenset()
    """Each protobuf field's number and wire type."""
    document: dict[str, Any] = {}
    document_bytes: int = 0


class Message(Struct, frozen=True):
    format: str
    encoding: str
    role: Direction | None
    """None if its bytes are both a request and a response."""
    tensors: Tensors
    wanted: tuple[str, ...] = ()
    envelope: dict[str, Any] = {}
    """Its other fields, such as the model's name."""

    def __str__(self) -> str:
        return f"{self.format} {self.role or 'request or response'} ({self.encoding})"


class Protocol(ABC):
    """The decoders take any legal message, not only ours, look up HTTP `headers` in any letter
    case, and raise ValueError for a message that is unsound."""

    name: str
    folder: str
    """Of its files, inside a case's folder."""
    encodings: tuple[str, ...] = ("json",)
    """Each is a file extension. The first is the one that holds tensors most exactly."""
    names_model = False
    """Whether a server tells models apart by their served names, which then must differ."""
    lifts_scalars = False
    """Whether --scalars-as-1d applies."""
    uses_endpoints = False
    """Whether [[endpoint]] rules shape its files."""
    untyped = False
    """Whether it reads any JSON, so that only a file's folder shows that it is of this format."""
    optional_encodings: ClassVar[Mapping[str, tuple[str, str]]] = {}
    """Those that a sound server may lack, with the code and the reason of the skip."""
    decoding_headers: tuple[str, ...] = ()
    """Those, in lower case, that change how a reply's bytes are read."""
    messages: ClassVar[Mapping[str, str]] = {}
    """The full names of the protobuf classes of its "request" and its "response"."""
    mapped_encoding = ""
    """The encoding, if any, that is protobuf's own JSON mapping of those."""

    @property
    def carries_tensors(self) -> bool:
        """Whether any case's tensors can be encoded in it, with no rule of the user's."""
        return not self.untyped

    # The next three serve `encode`, `encode_negative` and `renamed`.
    def routes(self, encoding: str, target: Target) -> tuple[str | None, str | None]:
        """The HTTP path and the gRPC method that take this encoding."""
        raise NotImplementedError

    def encode_request(self, request: Request, encoding: str, target: Target) -> Body:
        raise NotImplementedError

    def encode_response(self, outputs: Tensors, encoding: str, target: Target) -> Body:
        raise NotImplementedError

    @abstractmethod
    def decode_request(self, data: bytes, encoding: str, headers: Headers) -> Request: ...

    @abstractmethod
    def decode_response(self, data: bytes, encoding: str, headers: Headers) -> Tensors: ...

    def carried(
        self, case: TensorCase, target: Target
    ) -> tuple[TensorCase, Sequence[str], Sequence[str]]:
        """The case as it travels, its encodings and any warnings. May raise Unsupported."""
        if case.turn:
            problem = f"the server keeps this model's state, and {self.name} has no sequences"
            raise Unsupported("no-sequences", problem, "Build it with --format v2")
        return case, self.encodings, ()

    def encode(self, case: TensorCase, target: Target) -> Encoded:
        case, encodings, warnings = self.carried(case, target)
        turn = case.turn
        place = InSequence(_id_of(turn.sequence), not turn.index, turn.last) if turn else None
        request = Request(case.sample, tuple(case.answer), place)
        files: dict[str, Iterable[Piece]] = {}
        exchanges = []
        for encoding in encodings:
            asked, answer = self._path("request", encoding), self._path("response", encoding)
            files[asked], sent = self.encode_request(request, encoding, target)
            files[answer], got = self.encode_response(case.answer, encoding, target)
            routes = self.routes(encoding, target)
            exchanges.append(Exchange(self.name, encoding, asked, answer, *routes, sent, got))
        return Encoded(files, exchanges, warnings)

    def encode_negative(self, case: TensorCase, signature: Signature, target: Target) -> Encoded:
        """In the encodings that carry the case itself, so that no refusal has another cause."""
        from fixturegen.protocols.negative import faulty

        if case.turn and case.turn.index:
            return Encoded({}, ())
        # A sequence of its own, which ends at once, so that it disturbs no state.
        place = InSequence(_id_of(f"{case.turn.sequence}/"), True, True) if case.turn else None
        case, encodings, _ = self.carried(case, target)
        files: dict[str, Iterable[Piece]] = {}
        exchanges = []
        for fault, inputs, outputs in faulty(case.sample, tuple(case.answer), signature):
            bad = Request(inputs, outputs, place)
            for encoding in encodings:
                path = self._path(f"negative/{fault}", encoding)
                files[path], sent = self.encode_request(bad, encoding, target)
                routes = self.routes(encoding, target)
                exchanges.append(
                    Exchange(self.name, encoding, path, None, *routes, sent, {}, fault)
                )
        return Encoded(files, exchanges)

    def encode_all(self, case: TensorCase, negative: Signature | None, target: Target) -> Encoded:
        """With the bad requests that a signature rules out, if one is given."""
        good = self.encode(case, target)
        if negative is None:
            return good
        bad = self.encode_negative(case, negative, target)
        files, exchanges = {**good.files, **bad.files}, [*good.exchanges, *bad.exchanges]
        return replace(good, files=files, exchanges=exchanges)

    def _path(self, stem: str, encoding: str) -> str:
        return f"{self.folder}/{stem}.{encoding}".lstrip("/")

    def outgoing(self, data: bytes, sent: Exchange) -> bytes:
        """A stored request with the credentials that it names."""
        return data if self.carries_tensors else with_variables(data)

    def in_sequence(self, data: bytes, sent: Exchange, number: int) -> tuple[bytes, Exchange]:
        """A stored request under another sequence id, from 1 to 2**31 - 1, with its headers."""
        return data, sent

    def renamed(self, data: bytes, sent: Exchange, model: ServedName) -> tuple[bytes, Exchange]:
        """A stored request for a server that has the model under another name."""
        http_path, _ = self.routes(sent.encoding, Target(model))
        return data, replace(sent, http_path=http_path)

    def stored_case(self, fixture: Fixture) -> TensorCase:
        sent = next(e for e in fixture.exchanges if e.response and e.format == self.name)
        request = self.decode_request(fixture.read(sent.request), sent.encoding, sent.headers)
        data = fixture.read(sent.response or "")
        outputs = self.decode_response(data, sent.encoding, sent.response_headers)
        return Case(request.inputs, outputs, turn=record_of(fixture).turn)

    def recognise(self, capture: Capture) -> Message | None:
        """None if it is not of this format."""
        return None

    def message(
        self, role: Direction | None, data: bytes, encoding: str, headers: Headers
    ) -> Message:
        if role == "response":
            return Message(self.name, encoding, role, self.decode_response(data, encoding, headers))
        request = self.decode_request(data, encoding, headers)
        return Message(self.name, encoding, role, request.inputs, request.outputs)

    def expectation(self, fixture: Fixture, exchange: Exchange, config: Config) -> "Expectation":
        from fixturegen.protocols.expectation import Expectation

        return Expectation(self, fixture, exchange, config)

    def covers(self, output: str, name: str) -> bool:
        """Whether a [[tolerance]] rule with this `output` applies to the output `name`."""
        return output == name

    def reply_encoding(self, headers: Headers, default: str) -> str:
        """What a reply's headers, in lower case, say that it is. It need not be the request's."""
        return default

    def grpc_metadata(self, exchange: Exchange) -> list[tuple[str, str]]:
        return []

    def recognition(self, grpc: bool) -> Query[bool] | None:
        """Whether a server says that it speaks this protocol."""
        return None

    def caches_replies(self, model: ServedName, grpc: bool) -> Query[bool] | None:
        return None

    def server_ready(self, grpc: bool, layout: Any = None) -> Query[bool | None] | None:
        """Its answer is None if the server has no such call. `layout` is that of any fixture."""
        return None

    def model_ready(self, model: ServedName, grpc: bool) -> Query[bool | None] | None:
        return None

    def declared_encodings(self, grpc: bool) -> Query[Sequence[str]] | None:
        """Which of the optional ones the server says that it takes."""
        return None

    def metadata(self, model: ServedName, grpc: bool) -> Query[Signature] | None:
        """What the server says that the model takes and gives."""
        return None


def _id_of(sequence: str) -> int:
    """Not zero, and small enough for a model that takes its id as an int32."""
    return zlib.crc32(sequence.encode()) % (2**31 - 1) + 1


def path_segment(name: str) -> str:
    """Triton does not decode `%2B`, so only what cannot stand in a path is escaped."""
    return quote(name, safe="!$&'()*+,;=:@")


def ready_by_status(status: int | str, body: bytes) -> bool | None:
    return False if status in GATEWAY_ERRORS else status == 200 or None


def require_sendable(what: str, pieces: Sequence[Piece]) -> Sequence[Piece]:
    """The pieces of a protobuf message, if it is small enough to be parsed."""
    if (size := sum(map(len, pieces))) > MESSAGE_BYTES:
        raise Fault(
            "too-large",
            f"the {what} would have {size:,} bytes, and a protobuf message must stay under 2 GiB",
            "Record smaller tensors, or add a [[skip]] rule",
        )
    return pieces
