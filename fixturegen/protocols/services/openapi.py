"""Works out a route's request from the server's OpenAPI document, by names and types."""

import re
from collections.abc import Mapping
from typing import Any

from jsonpointer import JsonPointerException, resolve_pointer

from fixturegen.config.endpoint_rule import SendAs
from fixturegen.core.sample import Service
from fixturegen.core.wording import all_quoted
from fixturegen.protocols.base import Route
from fixturegen.protocols.services.base import FORM, RAW
from fixturegen.protocols.services.templates import CELL

DOCUMENT_PATHS = ("/openapi.json", "/docs.json", "/api-doc/openapi.json")
_DEPTH = 5
_TEXT = "text|input|sentence|content|document|passage|prompt|quer|review|message|comment"
_NAMES = {
    "$text": re.compile(_TEXT, re.I),
    "$query": re.compile("quer|question|^q$|text_1", re.I),
    "$document": re.compile("doc|passage|text|candidate|content|sentence", re.I),
    "$base64": re.compile("image|img|picture|photo|file|b64|base64|data|input", re.I),
}
_LINK = re.compile(r"'((?!data)\w*(?:ur[li]|path|link)s?)': \[?'\$base64'", re.I)
_WANTED = {"text": ("$text",), "pair": ("$query", "$document"), "picture": ("$base64",), "row": ()}
Schema = Mapping[str, Any]


class OpenApi:
    def __init__(self, document: Any) -> None:
        """Raise ValueError if it is none."""
        if not isinstance(document, dict) or not isinstance(document.get("paths"), dict):
            raise ValueError("it is no OpenAPI document")
        self._document = document
        paths = document["paths"].items()
        self.operations = {
            p: own["post"] for p, own in paths if isinstance(own, dict) and "post" in own
        }

    def route(self, path: str, service: Service) -> Route:
        """Raise ValueError where the document leaves doubt."""
        try:
            return self._route(self.operations[path], service)
        except (AttributeError, LookupError, TypeError, JsonPointerException) as error:
            raise ValueError("its OpenAPI document is not sound") from error

    def _route(self, operation: Schema, service: Service) -> Route:
        body = self._resolved(operation.get("requestBody"))
        content = {
            kind: self._resolved(own.get("schema")) for kind, own in body.get("content", {}).items()
        }
        if service.takes == "picture":
            if form := content.get("multipart/form-data"):
                return self._upload(form)
            if any(kind.startswith("image/") or kind.endswith("/octet-stream") for kind in content):
                return Route("", RAW)
        carriers: dict[SendAs, Schema | None] = {
            "json": next((own for kind, own in content.items() if "json" in kind), None),
            "form": content.get(FORM),
            "query": None if content else self._query(operation),
        }
        send_as, schema = next((pair for pair in carriers.items() if pair[1]), ("json", None))
        if not schema:
            raise ValueError("its OpenAPI document describes no JSON body")
        wanted = list(_WANTED.get(service.takes, ()))
        template = self._template(schema, service, wanted, 0)
        if wanted or template is None:
            raise ValueError(f"its OpenAPI document shows no field for a {service.takes}")
        if link := _LINK.search(str(template)):
            raise ValueError(f'its field "{link[1]}" seems to take a link, and not a picture')
        return Route("", template, send_as=send_as)

    def _query(self, operation: Schema) -> Schema | None:
        """As an object. FastAPI puts a handler's plain arguments there."""
        listed = map(self._resolved, operation.get("parameters", ()))
        asked = {own["name"]: own for own in listed if own.get("in") == "query"}
        required = [name for name, own in asked.items() if own.get("required")]
        fields = {name: own.get("schema") for name, own in asked.items()}
        return {"properties": fields, "required": required} if required else None

    def _upload(self, form: Schema) -> Route:
        fields = {name: self._resolved(own) for name, own in form.get("properties", {}).items()}
        files = [name for name, own in fields.items() if self._is_file(own)]
        required = [name for name in form.get("required", ()) if "default" not in fields[name]]
        if len(files := [name for name in files if name in required] or files) != 1:
            raise ValueError(f"its form has {all_quoted(files) or 'no field'} for a file")
        if others := [name for name in required if name not in files]:
            raise ValueError(f"its form also requires {all_quoted(others)}")
        return Route("", upload=files if fields[files[0]].get("type") == "array" else files[0])

    def _is_file(self, schema: Schema) -> bool:
        if schema.get("type") == "array":
            return self._is_file(self._resolved(schema.get("items")))
        is_raw = "contentMediaType" in schema and "contentEncoding" not in schema
        return is_raw or schema.get("format") == "binary" or schema.get("type") == "file"

    def _resolved(self, schema: Any, depth: int = 0) -> Schema:
        """Without references and null. Of several forms, a list of texts is the one for batches."""
        if not isinstance(schema, dict) or depth > _DEPTH:
            return {}
        if str(schema.get("$ref", "")).startswith("#"):
            return self._resolved(resolve_pointer(self._document, schema["$ref"][1:]), depth + 1)
        listed = (own for key in ("anyOf", "oneOf", "allOf") for own in schema.get(key, ()))
        forms = [self._resolved(own, depth + 1) for own in listed]
        if forms := [form for form in forms if form.get("type") != "null"]:
            holds = [self._resolved(form.get("items"), depth + 1).get("type") for form in forms]
            form = next(
                (f for f, own in zip(forms, holds, strict=True) if own in ("string", "object")),
                forms[0],
            )
            return {**form, **{key: schema[key] for key in ("default",) if key in schema}}
        if isinstance(kinds := schema.get("type"), list):
            return {**schema, "type": next((kind for kind in kinds if kind != "null"), None)}
        return schema

    def _template(self, schema: Schema, service: Service, wanted: list[str], depth: int) -> Any:
        """None if nothing of an item goes here. It takes from `wanted` what it places."""
        if depth > _DEPTH:
            return None
        if schema.get("type") == "array":
            inner = self._template(self._resolved(schema.get("items")), service, wanted, depth + 1)
            return None if inner is None else [inner]
        if schema.get("type") == "string":
            return wanted.pop() if wanted and not schema.get("enum") else None
        fields = {name: self._resolved(own) for name, own in schema.get("properties", {}).items()}
        if not fields:
            return (
                "$row"
                if service.takes == "row" and schema.get("type") == "object" and depth
                else None
            )
        required = [n for n in schema.get("required", ()) if "default" not in fields.get(n, {})]
        placed = _cells(fields, service) or self._placed(fields, required, service, wanted, depth)
        placed |= {name: "$model" for name in required if name == "model"}
        if placed and (others := [name for name in required if name not in placed]):
            raise ValueError(f"its request also requires {all_quoted(others)}")
        return placed or None

    def _placed(
        self,
        fields: Mapping[str, Schema],
        required: list[str],
        service: Service,
        wanted: list[str],
        depth: int,
    ) -> dict[str, Any]:
        placed: dict[str, Any] = {}
        for role in list(wanted):
            texts = [
                n
                for n, own in fields.items()
                if n not in (*placed, "model") and self._holds_text(own)
            ]
            named = [name for name in texts if _NAMES[role].search(name)]
            alone = texts if len(wanted) == 1 else []
            choices = (
                [n for n in named if n in required],
                [n for n in alone if n in required],
                named,
                alone,
            )
            if fitting := next(filter(None, choices), None):
                if len(fitting) > 1:
                    raise ValueError(
                        f"its request has {all_quoted(fitting)}, which could each be meant"
                    )
                placed[fitting[0]] = self._template(fields[fitting[0]], service, [role], depth + 1)
                wanted.remove(role)
        for name in sorted(fields, key=lambda name: name not in required):
            is_open = wanted or (service.takes == "row" and not placed)
            if not is_open or name in placed or self._holds_text(fields[name]):
                continue
            if (inner := self._template(fields[name], service, wanted, depth + 1)) is not None:
                placed[name] = inner
        return placed

    def _holds_text(self, schema: Schema) -> bool:
        own = self._resolved(schema.get("items")) if schema.get("type") == "array" else schema
        return own.get("type") == "string" and not own.get("enum")


def _cells(fields: Mapping[str, Schema], service: Service) -> dict[str, Any]:
    """The fields that are named after the model's columns. Never by position."""

    def folded(name: str) -> str:
        return re.sub(r"[\W_]+", "", name).casefold()

    columns = {folded(name): name for name in service.columns}
    found = {name: columns[folded(name)] for name in fields if folded(name) in columns}
    if found and (lacking := [name for name in service.columns if name not in found.values()]):
        raise ValueError(f"its request has no field for the column {all_quoted(lacking)}")
    cells = {name: CELL + column for name, column in found.items()}
    return {n: [cell] if fields[n].get("type") == "array" else cell for n, cell in cells.items()}
