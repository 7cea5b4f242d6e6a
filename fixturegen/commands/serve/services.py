"""The standard APIs of services. Answers are kept by item, so any batch of stored ones is known."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import partial
from typing import Any

import msgspec
import xxhash

from fixturegen.commands.serve.api import Api, Call, Handler, Refusal, as_json, invalid
from fixturegen.commands.serve.own_json import json_digest
from fixturegen.core.errors import suggestion
from fixturegen.core.sample import Answer, Item, Items, Picture, Prompt
from fixturegen.core.structs import replace
from fixturegen.protocols.base import Body
from fixturegen.protocols.json.documents import parse
from fixturegen.protocols.services.base import ServiceProtocol, service_case, service_of
from fixturegen.protocols.services.chat import CHAT
from fixturegen.protocols.services.standard import OPENAI, apis_for
from fixturegen.protocols.stored import StoredModel
from fixturegen.tasks import task_of
from fixturegen.tasks.continuations import detail_of

_USUAL: dict[str, object] = {
    "dimensions": None,
    "echo": False,
    "n": 1,
    "normalize": True,
    "prompt_name": None,
    "raw_scores": False,
    "response_format": {"type": "text"},
    "tools": [],
    "truncation_direction": "right",
}
"""Keys of a request with which any other value asks for another answer than the stored one."""
_COMPARED_CHARACTERS = 200


class _ServedService:
    def __init__(self, model: StoredModel) -> None:
        self.id, self.name = model.id, model.served_as.name
        self.service = service_of(model.fixtures[0])
        self.task = task_of(self.service)
        self._answers: dict[bytes, Answer] = {}
        self._shown: dict[str, str] = {}
        self._limits: dict[bytes, list[Prompt]] = defaultdict(list)
        cases = [(fixture, service_case(fixture)) for fixture in model.fixtures]
        for fixture, case in sorted(cases, key=lambda pair: len(pair[1].sample)):
            for item, expected in zip(case.sample, case.answer, strict=True):
                self._answers[_key(item)] = self.task.served(self.service, expected.right)
                self._shown.setdefault(self.task.shown(item), fixture.id)
                if isinstance(item, Prompt):
                    self._limits[_key(replace(item, max_tokens=0))].append(item)

    def answers(self, items: Items) -> list[Answer]:
        items = tuple(self._stored(item) if isinstance(item, Prompt) else item for item in items)
        for at, item in enumerate(items):
            if _key(item) not in self._answers:
                raise self._no_fixture(item, f" (at index {at})" * (len(items) > 1))
        return [self._answers[_key(item)] for item in items]

    def _stored(self, prompt: Prompt) -> Prompt:
        """With no limit the longest text will do, and one that ended by itself fits any higher."""
        if _key(prompt) in self._answers:
            return prompt
        alike = self._limits.get(_key(replace(prompt, max_tokens=0)), ())
        for own in sorted(alike, key=lambda own: -own.max_tokens):
            detail = detail_of(self._answers[_key(own)])
            needed = detail.completion_tokens or own.max_tokens
            if not prompt.max_tokens or (detail.reason == "stop" and needed <= prompt.max_tokens):
                return own
        if alike:
            problem = f"no fixture of {self.id} has this prompt with this max_tokens"
            raise Refusal(
                400, "no-fixture", problem, f"Send {alike[0].max_tokens}, or leave it out"
            )
        return prompt

    def _no_fixture(self, item: Item, place: str) -> Refusal:
        problem = f"no fixture of {self.id} has this {self.task.noun}{place}"
        if not isinstance(item, Picture):
            sent = self.task.shown(item)[:_COMPARED_CHARACTERS]
            near = max(self._shown, key=lambda own: SequenceMatcher(None, own, sent).ratio())
            problem += f". The nearest is {self._shown[near]}: {near}"
        remedy = "Send a stored one, or add it to the model's `data` and build again"
        return Refusal(400, "no-fixture", problem, remedy)


_Offers = Sequence[tuple[ServiceProtocol, _ServedService]]


class ServiceApi(Api):
    def __init__(self, models: Sequence[StoredModel]) -> None:
        self._services = list(map(_ServedService, models))

    def routes(self) -> Mapping[tuple[str, str], Handler]:
        by_path = defaultdict[str, list[tuple[ServiceProtocol, _ServedService]]](list)
        for served in self._services:
            for protocol, api in apis_for(served.service):
                for path in api.paths:
                    by_path[path] += {(protocol, served)} - {*by_path[path]}
        names = list(dict.fromkeys(served.name for served in self._services))
        listed = [{"id": name, "object": "model", "owned_by": "fixturegen"} for name in names]
        return {
            ("GET", "/health"): lambda _: as_json({"status": "ok"}),
            ("GET", "/v1/models"): lambda _: as_json({"object": "list", "data": listed}),
            ("GET", "/api/tags"): lambda _: as_json({"models": [{"name": n} for n in names]}),
            **{("POST", path): partial(_answer, offers) for path, offers in by_path.items()},
        }

    def error(self, refusal: Refusal, path: str) -> dict[str, Any]:
        """OpenAI's clients show the text only in their own form."""
        is_openai = any(path in api.paths for protocol in (OPENAI, CHAT) for api in protocol.apis)
        return {"error": {"message": str(refusal)} if is_openai else str(refusal)}


def _answer(offers: _Offers, call: Call) -> Body:
    """Protocols may share a path, and a request may name no model. Its form and items decide."""
    options = _options(call.body)
    if isinstance(name := options.get("model"), str):
        names = [served.name for _, served in offers]
        if not (offers := [offer for offer in offers if offer[1].name == name]):
            problem = f'no model is served as "{name[:200]}" at this route'
            raise Refusal(
                404, "unknown-model", problem, suggestion(name[:200], dict.fromkeys(names))
            )
    replies: dict[str, tuple[bytes, dict[str, str]]] = {}
    unfit, unknown = list[Refusal](), list[Refusal]()
    for protocol, served in offers:
        try:
            if not (items := protocol.items(served.service, call.body, call.path)):
                raise ValueError(f"it holds no {served.task.noun}")
            reply = protocol.response(served.service, served.answers(items), call.body)
            replies.setdefault(served.id, reply)
        except ValueError as error:
            unfit.append(invalid(f"the body does not fit: {error}"))
        except Refusal as refusal:
            unknown.append(refusal)
    if not replies:
        raise (unknown or unfit)[0]
    if len({body for body, _ in replies.values()}) > 1:
        problem = f"the request fits {' and '.join(sorted(replies)[:2])}"
        remedy = 'Name one in the request\'s "model", or serve one with --only'
        raise Refusal(400, "ambiguous-model", problem, remedy)
    body, headers = next(iter(replies.values()))
    return [body], headers


def _options(body: bytes) -> Mapping[str, Any]:
    document = None
    with suppress(ValueError):  # such as a picture's file
        document = parse(body)
    options = document if isinstance(document, dict) else {}
    for key, usual in _USUAL.items():
        if (given := options.get(key)) is not None and str(given).lower() != str(usual).lower():
            problem = f'no fixture holds the answer for this value of "{key}"'
            raise Refusal(400, "no-fixture", problem, "Leave that key out")
    return options


def _key(item: Item) -> bytes:
    if isinstance(item, Picture):  # whatever its file is called
        return xxhash.xxh3_128_digest(item.data)
    return json_digest(msgspec.to_builtins(item))
