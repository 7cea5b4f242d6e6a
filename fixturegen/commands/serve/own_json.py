"""The routes of [[endpoint]] rules and recordings. A request's body says which fixture it is."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import xxhash

from fixturegen.commands.serve.api import Call, Handler, Refusal, as_json, invalid
from fixturegen.commands.serve.models import ModelApi, ServedModels
from fixturegen.core.secrets import MASK, VARIABLE, is_variable
from fixturegen.protocols.base import Body, Request
from fixturegen.protocols.json import layout, slots
from fixturegen.protocols.json.documents import ANY, parse, place_name, pointer_to, side_by_side
from fixturegen.protocols.stored import StoredModel
from fixturegen.store.fixtures import Fixture, record_of


class _Stored(NamedTuple):
    model: StoredModel
    fixture: Fixture
    layout: layout.JsonLayout
    query: set[str]
    digest: bytes
    has_variables: bool

    @property
    def takes_tensors(self) -> bool:
        """Whether other requests like it give the model all its inputs."""
        return bool(self.layout.outputs) and layout.UNSENT not in record_of(self.fixture).files

    def differences(self, document: Any) -> list[str]:
        """The pointers at which a request is not this one, its tensors aside."""
        tensors = self.layout.inputs if self.takes_tensors else ()
        places = (slot.pointer.partition(f"/{ANY}/")[0] for slot in tensors)
        marks: dict[str, layout.Mark] = dict.fromkeys(places, "ignored")
        own = parse(self.fixture.read(layout.REQUEST))
        return [
            pointer_to(leaf.path)
            for leaf in side_by_side([own, document], marks)
            if not (leaf.mark or is_variable(leaf.values[0]))
            and (len(leaf.kinds) > 1 or leaf.values[0] != leaf.values[1])
        ]


class JsonApi(ModelApi):
    def __init__(self, served: ServedModels) -> None:
        super().__init__(served)
        self._by_path: dict[str, list[_Stored]] = defaultdict(list)
        for model in served.models:
            for fixture in model.fixtures:
                for sent in (sent for sent in fixture.exchanges if sent.format == layout.NAME):
                    path, _, query = (sent.http_path or "").partition("?")
                    pairs = {pair for pair in query.split("&") if not pair.endswith(MASK)}
                    body, places = fixture.read(sent.request), layout.layout_of(fixture)
                    digest, has_variables = json_digest(parse(body)), VARIABLE.encode() in body
                    stored = _Stored(model, fixture, places, pairs, digest, has_variables)
                    self._by_path[path].append(stored)

    @staticmethod
    def serves(model: StoredModel) -> bool:
        return any(layout.NAME in record_of(fixture).layout for fixture in model.fixtures)

    def routes(self) -> Mapping[tuple[str, str], Handler]:
        found: dict[tuple[str, str], Handler] = {}
        for path, stored in self._by_path.items():
            found["POST", _route(path)] = partial(self._answer, stored)
            for ready in {each.layout.ready for each in stored}:
                if ready:
                    found["GET", _route(ready)] = lambda _: as_json({"ready": True})
        return found

    def _answer(self, stored: Sequence[_Stored], call: Call) -> Body:
        # A query that is stored must be there. Any other, such as a token, changes nothing.
        given = {"", *call.path.partition("?")[2].split("&")}
        if not (stored := [each for each in stored if given >= each.query]):
            raise Refusal(404, "unknown-route", "the fixtures at this path have another query")
        try:
            document = parse(call.body)
            digest = json_digest(document)
            same = [each for each in stored if each.digest == digest]
            with_variables = (e for e in stored if e.has_variables and not e.takes_tensors)
            same = same or [each for each in with_variables if not each.differences(document)]
            if same and not (self.served.live and same[0].takes_tensors):
                replies = {e.model.id: e.fixture.read(layout.RESPONSE) for e in reversed(same)}
                return [_only(replies)], {"Content-Type": "application/json"}
            return self._by_tensors(same or stored, document)
        except ValueError as error:
            raise invalid(f"the body does not fit: {error}") from error

    def _by_tensors(self, stored: Sequence[_Stored], document: Any) -> Body:
        """A client may spell the same tensors with other digits, and a live model takes any."""
        alike = {each.model.id: each for each in stored if each.takes_tensors}
        others = [each for each in stored if not each.takes_tensors]
        distances = [(each.differences(document), each) for each in (*alike.values(), *others)]
        replies, errors = {}, list[Exception]()
        for each in (each for places, each in distances if each.takes_tensors and not places):
            try:
                wanted = tuple(slot.name for slot in each.layout.outputs)
                request = Request(slots.read_all(document, each.layout.inputs), wanted)
                outputs = self.served.answer(each.model, request)
            except (Refusal, ValueError) as error:
                errors.append(error)
            else:
                reply = slots.document_of(outputs, each.layout.outputs)
                replies[each.model.id] = json.dumps(reply).encode()
        if replies:
            return [_only(replies)], {"Content-Type": "application/json"}
        if errors:
            raise errors[0]
        places, nearest = min(distances, key=lambda pair: len(pair[0]))
        problem = f"no fixture has this body. The nearest is {nearest.fixture.id}"
        problem += f", which differs at {place_name(places[0])}" if places else ""
        raise Refusal(400, "no-fixture", problem, "Send its json/request.json")


def _route(path: str) -> str:
    """The router decodes a request's path, and reads braces as a variable, such as a token."""
    parts = unquote(path.partition("?")[0]).replace("{", "%7B").replace("}", "%7D").split("/")
    return "/".join(f"{{secret{at}}}" if part == MASK else part for at, part in enumerate(parts))


def json_digest(document: Any) -> bytes:
    """Equal whatever the order of keys, and for 1 and 1.0, which JavaScript cannot tell apart."""

    def number(text: str) -> float:
        return int(value) if (value := float(text)).is_integer() else value

    plain = json.loads(json.dumps(document), parse_float=number)
    return xxhash.xxh3_128_digest(json.dumps(plain, sort_keys=True).encode())


def _only(replies: Mapping[str, bytes]) -> bytes:
    if len(set(replies.values())) > 1:
        problem = f"the request fits {' and '.join(sorted(replies)[:2])}, which share its path"
        raise Refusal(400, "ambiguous-model", problem, "Serve one of them with --only")
    return next(iter(replies.values()))
