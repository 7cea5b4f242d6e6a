"""Finds the API through which a server offers a service. Only its form is learnt, never an answer.

It posts to no route but the user's and the standard ones.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from fixturegen.checks.client import Client
from fixturegen.config.endpoint_rule import service_rule
from fixturegen.config.lookup import merged
from fixturegen.config.rules import toml_value
from fixturegen.core.errors import UsageError
from fixturegen.core.sample import Service
from fixturegen.core.secrets import with_variables
from fixturegen.core.structs import replace
from fixturegen.core.wording import first_few
from fixturegen.protocols.base import Query, Route
from fixturegen.protocols.json.documents import parse
from fixturegen.protocols.services.base import ServiceProtocol
from fixturegen.protocols.services.openapi import DOCUMENT_PATHS, OpenApi
from fixturegen.protocols.services.standard import OWN, apis_for
from fixturegen.tasks import task_of
from fixturegen.transport.base import Reply
from fixturegen.transport.refusals import lacks_fixture, wants_credentials

ABSENT = (404, 405, 501)
_OF_MODEL = re.compile(r"(?<![/\w])model\b", re.I)
_MODEL_LISTS = {
    "/v1/models": ("data", "id"),
    "/models": ("data", "id"),
    "/api/tags": ("models", "name"),
}
_EXAMPLES = {
    "text": """request = '{"texts": "$texts"}'  # or "$text", for one at a time""",
    "pair": """request = '{"query": "$query", "documents": "$documents"}'""",
    "picture": """upload = "file"  # or request = '{"image": "$base64"}', or '"$file"'""",
}


class Found(NamedTuple):
    protocol: ServiceProtocol
    route: Route


class NoApi(UsageError):
    """The server has no route for this service. It may well take tensors."""


def find_api(
    client: Client, model_id: str, name: str, service: Service, formats: Sequence[str] = ()
) -> Found:
    """Raise UsageError where there is none, or where doubt is left. `name` is the model's own."""
    return _Search(client, model_id, name, service, formats).run()


class _Search:
    def __init__(
        self, client: Client, model_id: str, name: str, service: Service, formats: Sequence[str]
    ) -> None:
        self._client, self._id, self._name, self._service = client, model_id, name, service
        self._formats, self._prefix = formats, client.address.prefix
        self._rule = service_rule(client.config.endpoint_rules(model_id))
        self._example = (task_of(service).example(service),)
        self._doubt: str | None = None
        self._has_own_routes = service.task != "generate"

    def run(self) -> Found:
        broken: Found | None = None
        refusals: list[Reply] = []
        for found in self._candidates():
            reply = self._try(found)
            if reply and wants_credentials(reply):
                problem = f"{self._client.address} wants credentials: {reply.refusal}"
                raise UsageError("needs-credentials", problem, "Give them with --header")
            if reply and lacks_fixture(reply):  # then the request had the right form
                return found
            if reply and not reply.refusal:
                if not (doubt := self._unreadable(found, reply)):
                    return found
                self._doubt = self._doubt or doubt
            elif reply and reply.status in ABSENT:
                refusals.append(reply)
            elif reply and reply.status in range(300, 500):
                self._doubt = self._doubt or f"it refuses a plain request with {reply.refusal}"
            else:
                broken = broken or found
        if broken:  # its requests then fail one by one, in the server's words
            return broken
        raise self._refusal(refusals)

    def _candidates(self) -> Iterator[Found]:
        rule = self._rule
        path, answer = (rule.path, rule.answer) if rule else (None, None)
        if rule and (rule.request or rule.upload) and self._has_own_routes:
            request = rule.request and msgspec.json.decode(rule.request)
            model, send_as = self._model_for(request), rule.send_as or "json"
            yield Found(OWN, Route(path or "", request, rule.upload, answer, model, send_as))
            return
        apis, given = apis_for(self._service), self._prefix + (path or "")
        exact = [(protocol, api) for protocol, api in apis if given.endswith(api.paths)]
        described = self._described(given) if given else None
        if exact or described is not None or path:
            routes = [(protocol, api, path or "") for protocol, api in exact]
        else:
            base = "/v1" if self._prefix.endswith("/v1") else ""
            routes = [
                (p, api, own.removeprefix(base))
                for p, api in apis
                for own in api.paths
                if own.startswith(base)
            ]
        later = []
        # The root comes last: TEI answers there too, but reads a list of texts as one pair.
        for protocol, api, route in sorted(routes, key=lambda each: each[2] == "/"):
            if not self._is_wanted(protocol):
                continue
            found = Found(
                protocol, Route(route, api.request, None, answer, self._model_for(api.request))
            )
            if self._ignores(self._prefix + route, api.request):
                later.append(found)
            else:
                yield found
            if api.fallback:
                yield Found(protocol, Route(route, api.fallback(self._service), None, answer))
        # A team's own route may have a standard path, such as /predict.
        for route in dict.fromkeys([path or "", *(own for _, _, own in routes)]):
            listed = self._is_wanted(OWN) and self._described(self._prefix + route)
            if listed and self._document:
                try:
                    made = self._document.route(listed, self._service)
                except ValueError as error:
                    self._doubt = ", and ".join(filter(None, [self._doubt, str(error)]))
                    continue
                slash = "/" if listed.endswith("/") and not route.endswith("/") else ""
                model, self._doubt = self._model_for(made.request), None
                made = replace(made, path=route + slash, answer=answer, model=model)
                yield from (Found(OWN, each) for each in _forms_of(made))
        yield from later

    def _is_wanted(self, protocol: ServiceProtocol) -> bool:
        return not self._formats or protocol.name in self._formats

    def _ignores(self, path: str, request: Any) -> bool:
        """Whether the route has other fields. If those have defaults, it answers all the same."""
        if (listed := self._described(path)) and self._document:
            with suppress(ValueError):
                own = self._document.route(listed, self._service).request
                return isinstance(own, dict) and own.keys().isdisjoint(request)
        return False

    def _try(self, found: Found) -> Reply | None:
        path, body, headers = found.protocol.request(self._service, self._example, found.route)
        return self._client.try_route(path, with_variables(body), headers)

    def _unreadable(self, found: Found, reply: Reply) -> str | None:
        try:
            if found.protocol.answers(self._service, self._example, found.route, reply.body):
                return None
            cause = "it is empty"
        except ValueError as error:
            cause = str(error)
        said = self._client.address.excerpt(reply.body)
        return f"the answer cannot be found in its reply, as {cause}: {said}"

    def _get(self, paths: Sequence[str]) -> Iterator[tuple[str, Any]]:
        """Each JSON document at these paths, below the URL's path or any folder above that."""
        bases = [self._prefix]
        while bases[-1]:
            bases.append(posixpath.dirname(bases[-1]).rstrip("/"))
        root = Client(replace(self._client.address, prefix=""), self._client.config)
        with closing(root.transport):
            for base, path in ((base, path) for base in reversed(bases) for path in paths):
                if found := root.ask(Query(base + path, lambda _, body: parse(body))):
                    yield path, found

    @cached_property
    def _document(self) -> OpenApi | None:
        for _, document in self._get(DOCUMENT_PATHS):
            with suppress(ValueError):
                return OpenApi(document)
        return None

    def _described(self, path: str) -> str | None:
        """Its name in the OpenAPI document, which knows nothing of a proxy's prefix."""
        listed = self._document.operations if self._document and self._has_own_routes else ()
        fitting = [own for own in listed if _ends_as(path, own)]
        return max(
            fitting, key=lambda own: (own.rstrip("/").count("/"), "{" not in own), default=None
        )

    def _model_for(self, request: Any) -> str:
        return self._model if "$model" in str(request) else self._name

    @cached_property
    def _model(self) -> str:
        if given := merged(self._client.config.model_rules(self._id)).served_as:
            return given
        names: list[str] = []
        for path, document in self._get(list(_MODEL_LISTS)):
            with suppress(LookupError, TypeError):
                names = [
                    str(entry[_MODEL_LISTS[path][1]]) for entry in document[_MODEL_LISTS[path][0]]
                ]
                break
        if self._name in names:
            return self._name
        alike = [name for name in names if _folded(name) == _folded(self._id)]
        if len(choices := alike or names) > 1:
            problem = f"the server has {first_few(choices, 5)}, and any might be {self._id}"
            lines = "Say which in fixturegen.toml:", "[[model]]", f"match = {toml_value(self._id)}"
            remedy = "\n".join([*lines, f"served_as = {toml_value(choices[0])}"])
            raise UsageError("unclear-api", problem, remedy)
        return choices[0] if choices else self._name

    def _refusal(self, refusals: Sequence[Reply]) -> UsageError:
        address, service = self._client.address, self._service
        lines = ["Check the URL. If it is right, put this in fixturegen.toml, and fill it in:"]
        lines += [
            "[[endpoint]]",
            f"match = {toml_value(self._id)}",
            _row_example(service) if service.columns else _EXAMPLES.get(service.takes, ""),
        ]
        lines += ['answer = "/result"  # where the reply holds it, if that is not plain']
        if not self._has_own_routes:
            lines = [f"Give the URL of a server that has {apis_for(service)[0][1].paths[0]}"]
        # Such as a route that is switched off, or Ollama's word that it lacks the model.
        telling = next(
            (r for r in refusals if r.status == 501 or _OF_MODEL.search(r.refusal or "")), None
        )
        if self._doubt or (self._prefix and not self._document and not telling):
            doubt = self._doubt or "it has no OpenAPI document, and no standard API below it"
            problem = f"cannot tell how to use {address} to {service.task}: {doubt}"
            kind = UsageError if self._doubt else NoApi
            return kind("unclear-api", problem, "\n".join(filter(None, lines)))
        problem = f"{address} has no standard route to {service.task} {service.takes}s"
        if telling:
            problem += f". It says {telling.refusal}"
        remedy = "Check that it serves this model, and give the URL with its route"
        if self._document and self._document.operations:
            remedy += f": it has {first_few(list(self._document.operations), 5)}"
        return NoApi("unknown-api", problem, remedy)


def _ends_as(path: str, listed: str) -> bool:
    """A parameter such as {name} stands for any segment, but not for the whole."""
    parts = re.split(r"\{[^/}]*\}", listed.rstrip("/"))
    pattern = "[^/]+".join(map(re.escape, parts)) + "/*$"
    return bool("".join(parts).strip("/") and re.search(pattern, path))


def _forms_of(route: Route) -> Iterator[Route]:
    """No document tells a field for plain base64 from one for a data URL."""
    yield route
    if b'"$base64"' in (text := msgspec.json.encode(route.request)):
        request = msgspec.json.decode(text.replace(b'"$base64"', b'"$data_url"'))
        yield replace(route, request=request)


def _row_example(service: Service) -> str:
    fields = msgspec.json.encode({name: f"$row.{name}" for name, _ in service.example}).decode()
    text = toml_value(fields) if "'" in fields else f"'{fields}'"
    return f"""request = {text}  # with the server's names, or '{{"rows": "$rows"}}'"""


def _folded(name: str) -> str:
    """Without the owner, the tag and the ending that a server may add."""
    return re.sub(r"(:[\w.-]+|\.gguf)$|[\W_]", "", name.rpartition("/")[2]).casefold()
