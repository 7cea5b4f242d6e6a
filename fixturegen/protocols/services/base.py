"""What the APIs of services share. Each is a few routes: a path, a template and a reply's form."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
import numpy as np
from msgspec import Struct
from urllib3 import encode_multipart_formdata

from fixturegen.core.case import Case, Exchange, ServiceCase, TensorCase
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.sample import (
    Answer,
    Expected,
    Item,
    ItemKind,
    Items,
    Picture,
    Row,
    Service,
    TaskName,
)
from fixturegen.core.secrets import VARIABLE, with_variables
from fixturegen.core.structs import replace
from fixturegen.protocols.base import Encoded, Piece, Query, Route, Target, ready_by_status
from fixturegen.protocols.json import OwnJson
from fixturegen.protocols.json.documents import parse
from fixturegen.protocols.services import replies, templates
from fixturegen.protocols.services.labels import labelled
from fixturegen.protocols.services.predictions import predicted
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.tensors.arrays import from_array

CASE_FILE, RESPONSE = "case.json", "response.json"
RAW = "$file"
FORM = "application/x-www-form-urlencoded"
_JSON = {"Content-Type": "application/json"}
_BOUNDARY = "fixturegen-7d1f3a9c5e2b4860"
_INLINE_BYTES = 4000
_NAMED = b"{" + VARIABLE.encode()
"""After a $, it names a variable. In an item it is text, so there the $ is escaped."""


class Api(Struct, frozen=True):
    """How one protocol carries one task."""

    task: TaskName
    takes: ItemKind
    paths: tuple[str, ...]
    request: Any
    reply: Callable[[Sequence[Answer], Any], Any]
    """From the answers as they are served, and the request's JSON."""
    best_first: bool = False
    variants: Mapping[str, Mapping[str, Any]] = {}
    """Further encodings, with the keys that ask for each."""
    fallback: Callable[[Service], Any] | None = None
    """Makes the request for a server that refuses the usual one."""
    casts: bool = False
    """Whether it drops decimals in a column that it holds to be of integers, and refuses none."""
    batch: Any = None
    """The request that is stored for a batch, where the API takes one item."""


class Post(NamedTuple):
    path: str
    body: bytes
    headers: dict[str, str]


class _CaseFile(Struct):
    items: tuple[Item, ...]
    expected: tuple[Expected, ...]


def service_of(fixture: Fixture) -> Service:
    service = manifest_of(fixture).service
    assert service
    return service


def is_service(fixture: Fixture) -> bool:
    """Whether its sample is items, and not tensors."""
    return CASE_FILE in record_of(fixture).files


def service_case(fixture: Fixture) -> ServiceCase:
    try:
        stored = msgspec.json.decode(fixture.read(CASE_FILE), type=_CaseFile)
    except msgspec.DecodeError as error:
        problem = f"{fixture.path / CASE_FILE} cannot be read: {error}"
        raise Fault("invalid-fixture", problem, "Run `fixturegen build` again") from error
    items = (
        replace(i, data=fixture.read(i.name)) if isinstance(i, Picture) else i for i in stored.items
    )
    return Case(tuple(items), stored.expected, record_of(fixture).purpose)


def as_tensors(case: ServiceCase) -> TensorCase:
    """For all that shows or pairs cases, such as `inspect` and `diff`."""

    def text(item: Item) -> str | bytes:
        if isinstance(item, str | Picture):
            return item if isinstance(item, str) else item.data
        return msgspec.json.encode(item)

    rights = [each.right for each in case.answer]
    texts = [right.text for right in rights if right.text is not None]
    answers = (
        np.array(texts, object)
        if texts
        else np.stack([np.frombuffer(r.numbers, "<f4") for r in rights])
    )
    items = np.array([text(item) for item in case.sample], object)
    return Case({"items": from_array(items)}, {"answers": from_array(answers)}, case.purpose)


class ServiceProtocol(OwnJson):
    """A reply is judged against the case's own file, whichever API it came through."""

    folder, uses_endpoints = "", False

    def __init__(self, name: str, *apis: Api) -> None:
        self.name, self.apis = name, apis

    def apis_for(self, service: Service) -> Sequence[Api]:
        """In the order in which they are tried."""
        return [a for a in self.apis if (a.task, a.takes) == (service.task, service.takes)]

    def api_for(self, service: Service) -> Api | None:
        return next(iter(self.apis_for(service)), None)

    def encodings_of(self, service: Service, case: ServiceCase) -> Sequence[str]:
        """Batches show a variant as well as any case does."""
        api = self.api_for(service)
        return ["json", *(api.variants if api and len(case.sample) > 1 else ())]

    def document(self, service: Service, items: Items, route: Route, encoding: str) -> Any:
        api = self.api_for(service)
        document = templates.filled(route.request, items, route.model)
        return document | api.variants[encoding] if api and encoding in api.variants else document

    def request(self, service: Service, items: Items, route: Route, encoding: str = "json") -> Post:
        """Raise Unsupported if the route does not take these items."""
        first, is_file = items[0], route.upload or route.request == RAW
        many = isinstance(route.upload, list) if is_file else templates.takes_batches(route.request)
        if len(items) > 1 and not many:
            raise Unsupported("no-batches", "the route takes one item in each request")
        try:
            if route.send_as != "json":
                return _as_fields(route, self.document(service, items, route, encoding))
            if not is_file:
                body = msgspec.json.encode(self.document(service, items, route, encoding))
                if VARIABLE not in str(route.request):
                    body = body.replace(b'"$' + _NAMED, b'"\\u0024' + _NAMED)
                return Post(route.path, body, _JSON)
            if not isinstance(first, Picture):
                raise ValueError("only a picture is sent as a file")
        except ValueError as error:
            raise Fault(
                "invalid-endpoint", f"the [[endpoint]] rule does not fit: {error}"
            ) from error
        if not route.upload:
            return Post(route.path, first.data, {"Content-Type": first.media_type})
        parts: list[tuple[str, Any]] = [*_form(route).items()]
        parts += [(_field(route), (p.name, p.data, p.media_type)) for p in _pictures(items)]
        body, media_type = encode_multipart_formdata(parts, _BOUNDARY)
        return Post(route.path, body, {"Content-Type": media_type})

    def answers(
        self, service: Service, items: Items, route: Route, data: bytes, encoding: str = "json"
    ) -> Sequence[Answer]:
        """Raise ValueError for a reply in which they cannot be found."""
        if (text := data[:_INLINE_BYTES].decode(errors="replace")) in service.labels:
            data = msgspec.json.encode(text)  # BentoML sends a lone label as plain text
        document, api = replies.narrowed(parse(data), route.answer), self.api_for(service)
        if service.task == "embed":
            return replies.vectors(document)
        if service.task == "rerank":
            return replies.scores(document, items, bool(api and api.best_first))
        read = predicted if service.task == "predict" else labelled
        return [read(part, service) for part in replies.per_item(document, len(items))]

    def items(self, service: Service, data: bytes, path: str) -> Items:
        """Of a request to a server. Raise ValueError if it has another form."""
        api = self.api_for(service)
        assert api
        return templates.items_in(api.request, parse(data))

    def response(
        self, service: Service, answers: Sequence[Answer], request: bytes
    ) -> tuple[bytes, dict[str, str]]:
        api = self.api_for(service)
        assert api
        return msgspec.json.encode(api.reply(answers, parse(request))), _JSON

    def encode(self, case: Case[Any, Any], target: Target) -> Encoded:
        """With `target.served`, which only a build has, the response is written too."""
        service, route = target.service, target.route
        assert service and route
        if not target.served and (api := self.api_for(service)) and api.casts:
            pairs = zip(case.sample, case.answer, strict=True)
            rows = (item.cells for item, own in pairs if own.may_refuse and isinstance(item, Row))
            if any((row[name] or 0) % 1 for row in rows for name in service.maybe_whole):
                raise Unsupported("unsupported-value", "the server may rightly take integers only")
        pictures = _pictures(case.sample)
        files: dict[str, Iterable[Piece]] = {picture.name: [picture.data] for picture in pictures}
        files[CASE_FILE], exchanges = _case_file(case), []
        for encoding in ["json"] if target.served else self.encodings_of(service, case):
            name = "request.json" if encoding == "json" else f"request.{encoding}.json"
            path, body, headers = self.request(service, case.sample, route, encoding)
            files[name], answer = [body], RESPONSE if target.served else CASE_FILE
            exchanges.append(Exchange(self.name, encoding, name, answer, path, None, headers))
            if target.served:
                served = [target.served(each.right) for each in case.answer]
                files[RESPONSE] = [self.response(service, served, body)[0]]
        return Encoded(files, exchanges, layout=None if target.served else route)

    def outgoing(self, data: bytes, sent: Exchange) -> bytes:
        return with_variables(data) if sent.headers == _JSON else data

    def server_ready(self, grpc: bool, layout: Any = None) -> Query[bool | None] | None:
        return super().server_ready(grpc, layout) or Query("/health", ready_by_status)

    def stored_case(self, fixture: Fixture) -> TensorCase:
        return as_tensors(service_case(fixture))

    def answers_to(
        self, fixture: Fixture, items: Items, data: bytes, encoding: str
    ) -> Sequence[Answer]:
        return self.answers(service_of(fixture), items, self.route_of(fixture), data, encoding)

    def route_of(self, fixture: Fixture) -> Route:
        route: Route = record_of(fixture).layout.get(self.name) or Route("")
        return route

    def curl(
        self, fixture: Fixture, sent: Exchange, url: str, headers: Iterable[str]
    ) -> str | None:
        """A command for a POSIX shell. None if the body is too long to show."""
        words = ["curl", "-s", url, *(word for name in headers for word in ("-H", f"{name}: ***"))]
        route, first = self.route_of(fixture), service_case(fixture).sample[0]
        body, stored = fixture.read(sent.request), fixture.path / "request.json"
        if route.send_as != "json":
            return shlex.join([*words, "-d", body.decode()]) if len(body) < _INLINE_BYTES else None
        if not isinstance(first, Picture):
            if stored.is_file() and stored.read_bytes() == body:
                return shlex.join([*words, "--json", f"@{stored}"])
            return (
                shlex.join([*words, "--json", body.decode()]) if len(body) < _INLINE_BYTES else None
            )
        pictures = _pictures(service_case(fixture).sample)
        files = [str(fixture.path / picture.name) for picture in pictures]
        if route.upload:
            for name, value in _form(route).items():
                words += ["--form-string", f"{name}={value}"]
            for file, picture in zip(files, pictures, strict=True):
                quoted = file.replace("\\", "\\\\").replace('"', '\\"')
                words += ["-F", f'{_field(route)}=@"{quoted}";type={picture.media_type}']
            return shlex.join(words)
        if route.request == RAW:
            media_type = f"Content-Type: {first.media_type}"
            return shlex.join([*words, "-H", media_type, "--data-binary", f"@{files[0]}"])
        marks = tuple(replace(picture, data=bytes(12)) for picture in pictures)
        texts = self.request(service_of(fixture), marks, route).body.decode().split("A" * 16)
        steps = [f"printf %s {shlex.quote(texts[0])}"]
        for file, text in zip(cycle(files), texts[1:]):
            steps += [
                f"base64 < {shlex.quote(file)} | tr -d '\\n'",
                f"printf %s {shlex.quote(text)}",
            ]
        return f"({'; '.join(steps)}) | {shlex.join([*words, '--json', '@-'])}"


def _as_fields(route: Route, document: Mapping[str, Any]) -> Post:
    """A gap is a field that is left out."""
    text = urlencode({name: v for name, v in document.items() if v is not None}, doseq=True)
    if route.send_as == "query":
        return Post(f"{route.path}{'&' if '?' in route.path else '?'}{text}", b"", {})
    return Post(route.path, text.encode(), {"Content-Type": FORM})


def _pictures(items: Items) -> list[Picture]:
    return [item for item in items if isinstance(item, Picture)]


def _field(route: Route) -> str:
    return route.upload[0] if isinstance(route.upload, list) else route.upload or ""


def _form(route: Route) -> dict[str, str]:
    """The fields beside the file."""
    fields = route.request if isinstance(route.request, dict) else {}
    return {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name, value in templates.filled(fields, (), route.model).items()
    }


def _case_file(case: ServiceCase) -> Iterator[bytes]:
    items = (replace(item, data=b"") if isinstance(item, Picture) else item for item in case.sample)
    yield msgspec.json.encode(_CaseFile(tuple(items), case.answer))
