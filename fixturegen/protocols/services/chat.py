"""OpenAI's chat and completions, whole and streamed."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sseclient import SSEClient

from fixturegen.core.case import ServiceCase
from fixturegen.core.sample import Answer, Items, Prompt, Service
from fixturegen.core.secrets import VARIABLE
from fixturegen.protocols.base import Route
from fixturegen.protocols.services.base import Api, ServiceProtocol

STREAM = "stream"
_DONE = "[DONE]"
_GREEDY = {"temperature": 0, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
# What llama.cpp and vLLM would otherwise take from their own defaults or from the model's folder.
_ENGINES = {"top_k": 1, "min_p": 0, "repeat_penalty": 1, "repetition_penalty": 1}
_IDLE = (
    "model",
    "stream",
    "stream_options",
    "seed",
    "user",
    "logprobs",
    "top_logprobs",
    "cache_prompt",
)
_REASONS = dict.fromkeys(("eos", "eos_token", "stop_sequence"), "stop")
_STREAMED = ("tokenisation", "stop", "stream")
"""A stream goes wrong at characters and at its end, so the cases about those are streamed too."""


class _Message(Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


class _Choice(Struct):
    message: _Message | None = None
    delta: _Message | None = None
    text: str | None = None
    finish_reason: str | None = None
    logprobs: Any = None


class _Reply(Struct):
    """Or one event of a stream."""

    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None


class _Request(Struct):
    messages: list[dict[str, Any]] = []
    prompt: str | tuple[str] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | tuple[str, ...] | None = None


def _decoded(data: bytes | str) -> _Reply:
    try:
        return msgspec.json.decode(data, type=_Reply)
    except msgspec.DecodeError as error:
        raise ValueError(f"it is no completion: {error}") from error


def _logprobs(choice: _Choice) -> list[float]:
    """They are further evidence, so a form that is not OpenAI's counts as none."""
    try:
        given = choice.logprobs
        return list(
            map(float, given.get("token_logprobs") or (t["logprob"] for t in given["content"]))
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        return []


def _answer(replies: Sequence[_Reply], broken: str = "") -> Answer:
    choices = [choice for reply in replies for choice in (reply.choices or ())[:1]]
    said = [choice.message or choice.delta or _Message(choice.text) for choice in choices]
    thought = "".join(each.reasoning_content or each.reasoning or "" for each in said)
    text = "".join(each.content or "" for each in said)
    reason = next((c.finish_reason for c in reversed(choices) if c.finish_reason), "")
    usage = next((r.usage for r in reversed(replies) if isinstance(r.usage, dict)), {})
    detail = {
        "reason": _REASONS.get(reason, reason),
        "logprobs": [value for choice in choices for value in _logprobs(choice)],
        "broken": broken,
        **{
            key: n
            for key in ("prompt_tokens", "completion_tokens")
            if type(n := usage.get(key)) is int
        },
    }
    return Answer(text=f"<think>{thought}</think>{text}" if thought else text, detail=detail)


def _streamed(data: bytes) -> Answer:
    """A client stops reading at [DONE]. Some servers end with the finish reason alone."""
    replies: list[_Reply] = []
    for event in SSEClient(iter([data])).events():
        if event.data.strip() == _DONE:
            return _answer(replies)
        if event.event not in ("message", "error") and '"choices"' not in event.data:
            continue  # such as a ping
        try:
            reply = _decoded(event.data)
        except ValueError:
            return _answer(replies, f"the stream has an event that is no chunk: {event.data:.200}")
        if reply.error or event.event == "error":
            return _answer(replies, f"the stream carries an error: {event.data:.200}")
        if any(choice.message and not choice.delta for choice in reply.choices or ()):
            return _answer(replies, "the stream has a chunk without a delta")
        replies.append(reply)
    if (answer := _answer(replies)).detail["reason"]:
        return answer
    return _answer(replies, "the stream breaks off" if replies else "the reply is no event stream")


def _envelope(asked: Any, kind: str) -> dict[str, Any]:
    own = kind if "messages" in asked else "text_completion"
    return {"id": "fixturegen", "object": own, "created": 0, "model": asked.get("model")}


def _choice(asked: Any, key: str, text: str, reason: str | None) -> dict[str, Any]:
    said = {key: {"role": "assistant", "content": text}} if "messages" in asked else {"text": text}
    return {"index": 0, **said, "logprobs": None, "finish_reason": reason}


def _usage(answer: Answer) -> dict[str, int]:
    counts = {key: answer.detail.get(key, 0) for key in ("prompt_tokens", "completion_tokens")}
    return counts | {"total_tokens": sum(counts.values())}


def _whole(answers: Sequence[Answer], asked: Any) -> Any:
    (answer,) = answers
    choice = _choice(asked, "message", answer.text or "", answer.detail["reason"])
    return _envelope(asked, "chat.completion") | {"choices": [choice], "usage": _usage(answer)}


def _events(answer: Answer, asked: Any) -> Iterator[bytes]:
    head, (first, *words) = (
        _envelope(asked, "chat.completion.chunk"),
        (answer.text or "").split(" "),
    )
    pieces = [(piece, None) for piece in (first, *(f" {word}" for word in words))]
    for at, (piece, reason) in enumerate([*pieces, ("", answer.detail["reason"])]):
        choice = _choice(asked, "delta", piece, reason)
        if at:  # a client that joins the deltas would repeat it
            choice.get("delta", {}).pop("role", None)
        yield msgspec.json.encode(head | {"choices": [choice]})
    if isinstance(options := asked.get("stream_options"), dict) and options.get("include_usage"):
        yield msgspec.json.encode(head | {"choices": [], "usage": _usage(answer)})
    yield _DONE.encode()


def _content(turn: dict[str, Any]) -> str:
    """A text, which may come in parts."""
    content = turn.get("content")
    parts: list[Any] = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        raise ValueError("a message holds something other than text")
    return "".join(part["text"] for part in parts)


def prompt_in(data: bytes) -> Prompt:
    """Of a request. Its `max_tokens` is 0 if it sets none. Raise ValueError for another form."""
    try:
        asked = msgspec.json.decode(data, type=_Request)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
    if not asked.messages and asked.prompt is None:
        raise ValueError('it lacks "messages" or "prompt"')
    turns = tuple({"role": str(t.get("role")), "content": _content(t)} for t in asked.messages)
    stop = (asked.stop,) if isinstance(asked.stop, str) else asked.stop or ()
    limit = asked.max_tokens or asked.max_completion_tokens or 0
    return Prompt(limit, turns, "".join(asked.prompt or ""), stop)


def is_greedy(data: bytes) -> bool:
    """Whether a request asks for nothing that a `Prompt` and a greedy answer would lose."""
    try:
        prompt_in(data)
    except ValueError:
        return False
    asked, neutral = msgspec.json.decode(data), _GREEDY | _ENGINES | {"n": 1}
    others = asked.keys() - {*_Request.__struct_fields__, *_IDLE}
    is_plain = all(turn.keys() <= {"role", "content"} for turn in asked.get("messages", ()))
    is_plain = is_plain and VARIABLE.encode() not in data  # in a prompt, it would be mere text
    return is_plain and all(asked[key] == neutral.get(key) for key in others)


def ranked_tokens(data: bytes) -> list[tuple[bytes, dict[bytes, float]]]:
    """Each token of a whole reply, with the log-probabilities of the best choices in its place."""

    def spelt(entry: Any) -> bytes:
        return bytes(entry.get("bytes") or entry["token"].encode())

    try:
        given = (_decoded(data).choices or [])[0].logprobs
        if "content" in given:
            return [
                (
                    spelt(place),
                    {spelt(each): float(each["logprob"]) for each in place["top_logprobs"]},
                )
                for place in given["content"]
            ]
        return [
            (token.encode(), {other.encode(): float(value) for other, value in best.items()})
            for token, best in zip(given["tokens"], given["top_logprobs"], strict=True)
        ]
    except (AttributeError, LookupError, TypeError, ValueError):
        return []


def _apis(path: str, logprobs: dict[str, Any]) -> list[Api]:
    """From the most fields to the fewest, as a strict server refuses unknown ones."""
    engines = _GREEDY | _ENGINES | {"cache_prompt": False}
    return [
        Api("generate", "prompt", (f"/v1{path}",), {"model": "$model", **fields}, _whole)
        for fields in (engines | logprobs, engines, _GREEDY, {"temperature": 0})
    ]


_CHAT = _apis("/chat/completions", {"logprobs": True, "top_logprobs": 1})
_COMPLETIONS = _apis("/completions", {"logprobs": 1})


class _Completions(ServiceProtocol):
    """A model with a chat template is asked for chats, and any other for completions."""

    def apis_for(self, service: Service) -> Sequence[Api]:
        if service.task != "generate":
            return ()
        return _CHAT if service.has_template else _COMPLETIONS

    def encodings_of(self, service: Service, case: ServiceCase) -> Sequence[str]:
        return ["json", STREAM] if case.answer[0].suspects in _STREAMED else ["json"]

    def document(self, service: Service, items: Items, route: Route, encoding: str) -> Any:
        (prompt,) = items
        assert isinstance(prompt, Prompt)
        fields = route.request | {"model": route.model, "max_tokens": prompt.max_tokens}
        fields |= {"messages": prompt.turns} if prompt.turns else {"prompt": prompt.text}
        fields |= {"stop": prompt.stop} if prompt.stop else {}
        if encoding != STREAM:
            return fields
        return {key: value for key, value in fields.items() if "logprobs" not in key} | {
            STREAM: True
        }

    def answers(
        self, service: Service, items: Items, route: Route, data: bytes, encoding: str = "json"
    ) -> Sequence[Answer]:
        if encoding == STREAM:
            return [_streamed(data)]
        if not (reply := _decoded(data)).choices:
            raise ValueError(f"it has no choices: {reply.error or ''!s:.200}".removesuffix(": "))
        return [_answer([_Reply([choice], reply.usage)]) for choice in reply.choices]

    def items(self, service: Service, data: bytes, path: str) -> Items:
        return (prompt_in(data),)

    def response(
        self, service: Service, answers: Sequence[Answer], request: bytes
    ) -> tuple[bytes, dict[str, str]]:
        if not (asked := msgspec.json.decode(request)).get(STREAM):
            return super().response(service, answers, request)
        body = b"".join(b"data: %s\n\n" % event for event in _events(answers[0], asked))
        return body, {"Content-Type": "text/event-stream"}


CHAT = _Completions("openai-chat", _CHAT[0], _COMPLETIONS[0])
