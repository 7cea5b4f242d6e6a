"""The [[endpoint]] table: how a server's own JSON carries a model's tensors."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec

from fixturegen.config.rules import Rule
from fixturegen.core.errors import nearest

PLACEHOLDERS = ("$inputs", "$rows", "$texts")
ONE_INPUT = "$inputs."
OF_ITEMS = ("$text", "$query", "$document", "$documents", "$row", "$base64", "$data_url", "$file")
"""With `$texts` and `$rows`, those of a service."""
SendAs = Literal["json", "form", "query"]
_POINTER = r"(/([^/~]|~[01])*)*"
_PATH = r"/[A-Za-z0-9._~!$&'()*+,;=:@%/?-]*"


class EndpointRule(Rule, frozen=True):
    preset: Literal["mlflow"] | None = None
    path: str | None = None
    ready: str | None = None
    request: str | None = None
    outputs: dict[str, str] | None = None
    ignore: list[str] = []  # noqa: RUF012 (msgspec copies it)
    upload: str | Annotated[list[str], msgspec.Meta(min_length=1, max_length=1)] | None = None
    answer: str | dict[str, str] | None = None
    send_as: SendAs | None = None

    def __post_init__(self) -> None:
        if all(getattr(self, key) in (None, []) for key in self.__struct_fields__[1:]):
            raise ValueError("it needs `preset`, or `path`, `request` and `outputs`, or `ignore`")
        for key, path in (("path", self.path), ("ready", self.ready)):
            if path is not None and not re.fullmatch(_PATH, path):
                raise ValueError(
                    f'`{key}` is the URL\'s part after the host, such as "/predict", '
                    "with %XX for a space or a letter outside ASCII"
                )
        if self.outputs == {}:
            raise ValueError("`outputs` is empty, so nothing would be compared")
        answer = self.answer.values() if isinstance(self.answer, dict) else [self.answer or ""]
        for pointer in (*(self.outputs or {}).values(), *self.ignore, *answer):
            if not re.fullmatch(_POINTER, pointer):
                raise ValueError(
                    f'"{pointer}" is no JSON pointer. One looks like "/result/0/scores", '
                    'with ~1 for a "/" in a key and ~0 for a "~"'
                )
        if "" in self.ignore:
            raise ValueError('`ignore` holds "", the whole reply, so nothing would be compared')
        if self.request is not None:
            _require_template(self.request, bool(self.upload))
        if self.send_as and not (self.request or "").lstrip().startswith("{"):
            raise ValueError("`send_as` needs a `request` that is an object")


def is_placeholder(text: str) -> bool:
    return text in PLACEHOLDERS or text.startswith(ONE_INPUT)


def service_rule(rules: Sequence[EndpointRule]) -> EndpointRule | None:
    """What they say together, if that is how a service is reached: they name no tensor."""
    keys = {k: v for rule in rules for k, v in msgspec.structs.asdict(rule).items() if v}
    texts = _strings(msgspec.json.decode(keys.get("request", "null")))
    of_tensors = keys.keys() & {"outputs", "preset"} or any(t.startswith("$inputs") for t in texts)
    says_how = keys.keys() & {"request", "upload", "answer"}
    return EndpointRule(**keys) if says_how and not of_tensors else None


def sends_texts(rules: Sequence[EndpointRule]) -> bool:
    requests = [rule.request for rule in rules if rule.request]
    return (
        bool(requests)
        and not service_rule(rules)
        and "$texts" in _strings(msgspec.json.decode(requests[-1]))
    )


def _require_template(request: str, is_form: bool) -> None:
    from fixturegen.core.secrets import is_variable  # its patterns would slow every start

    try:
        texts = list(_strings(msgspec.json.decode(request)))
    except (msgspec.DecodeError, RecursionError) as error:
        example = """'{"input": "$inputs"}'"""
        raise ValueError(
            f"`request` is not JSON ({error}). A placeholder has double quotes too: {example}"
        ) from error
    filled = [t for t in texts if is_placeholder(t) or t in OF_ITEMS or t.startswith("$row.")]
    for text in texts:
        unknown = text.startswith("$") and not (text in (*filled, "$model") or is_variable(text))
        if unknown and (close := nearest(text.partition(".")[0], (*PLACEHOLDERS, *OF_ITEMS))):
            raise ValueError(f'`request` holds "{text}". Is that meant to be "{close}"?')
    if not (filled or is_form):
        raise ValueError(
            "`request` would be the same for every case, as none of its strings is exactly "
            'a placeholder, such as "$inputs", "$inputs.NAME", "$rows" or "$texts"'
        )


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
