"""The texts that a sound server may give for a prompt, and how a reply compares with them."""

import re
from collections.abc import Iterator
from math import inf
from typing import Any

import msgspec
from msgspec import Struct

from fixturegen.core.sample import Answer
from fixturegen.tasks.base import quoted

_THOUGHT_MARK = re.compile(r"\s*</?think>\s*")
_BEFORE, _AFTER = 24, 30


class Continuation(Struct, frozen=True, array_like=True):
    text: str
    reason: str
    """Why it ends: "stop" or "length". Empty if it was not followed to its end."""
    deficit: float = 0.0
    """The most, in logits, by which one of its tokens lies below the best choice."""


class Detail(Struct, frozen=True, omit_defaults=True):
    """What an `Answer` holds beside its text. A reply may tell little of it."""

    reason: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    logprobs: tuple[float, ...] = ()
    """Of each token that was chosen."""
    others: tuple[Continuation, ...] = ()
    """What comes of choosing a token that is nearly the best."""
    broken: str = ""
    """What is wrong with a stream as such."""
    may_think: bool = False
    """Whether the model's template knows thoughts, which a server may send apart."""

    def answer(self, text: str) -> Answer:
        stored: dict[str, Any] = msgspec.to_builtins(self)
        return Answer(text=text, detail=stored)


def detail_of(answer: Answer) -> Detail:
    return msgspec.convert(answer.detail, Detail)


def plain(text: str | None, reason: str = "") -> str:
    """Servers differ on outer white space, on thoughts' tags, and on a character cut short."""
    whole = _THOUGHT_MARK.sub("\n", text or "")
    return (whole if reason == "stop" else whole.rstrip("\ufffd")).strip()


def text_of(answer: Answer) -> str:
    return plain(answer.text, detail_of(answer).reason)


def continuations(want: Answer) -> Iterator[Continuation]:
    detail = detail_of(want)
    yield Continuation(want.text or "", detail.reason)
    yield from detail.others


def deficit(want: Answer, got: Answer) -> float:
    """That of the nearest continuation that the reply is. Infinite if it is none of them."""
    text, told = text_of(got), detail_of(got)

    def fits(own: Continuation) -> bool:
        if own.reason:
            return (text, told.reason) == (plain(own.text, own.reason), own.reason)
        start = plain(own.text) + own.text[len(own.text.rstrip()) :]
        is_whole = told.reason == "stop" or 2 * len(text) >= len(text_of(want))
        return text.startswith(start) and is_whole and (text != start or told.reason == "stop")

    fitting = (own.deficit for own in continuations(want) if fits(own))
    return inf if told.broken or _is_misfiled(want, got) else min(fitting, default=inf)


def _is_misfiled(want: Answer, got: Answer) -> bool:
    """Whether a reply gives as a thought what is none, so that clients do not get it."""
    thinks = detail_of(want).may_think or any("think>" in own.text for own in continuations(want))
    return "<think>" in (got.text or "") and not thinks


def wrong_end(want: Answer, got: Answer, bound: float) -> str:
    """What the server does, if its text is a right one but for its end."""
    if _is_misfiled(want, got):
        return ""
    text = text_of(got)
    near = [own for own in continuations(want) if own.reason and own.deficit <= bound]
    if any(text == plain(own.text) for own in near):
        return "gives a wrong finish_reason, or goes on unseen past the end"
    for own in near:
        if plain(own.text) and text.startswith(plain(own.text)):
            end = "the end token or a stop string" if own.reason == "stop" else "max_tokens"
            return f"goes on past {end}"
    return "ends texts early" if any(plain(own.text).startswith(text) for own in near) else ""


def drift(want: Answer, got: Answer) -> float:
    """Between the log-probabilities of the same tokens. Zero if the reply has none to compare."""
    ours, theirs = detail_of(want).logprobs, detail_of(got).logprobs
    if text_of(want) != text_of(got):  # then only the first place is surely the same
        ours = ours[:1]
    # After sampling at temperature 0, every token is certain.
    gaps = (abs(a - b) for a, b in zip(ours, theirs if any(theirs) else (), strict=False))
    return max(gaps, default=0.0)


def parting(want: Answer, got: Answer) -> str:
    """Where the texts part, with what else the reply shows."""
    ours, theirs = detail_of(want), detail_of(got)
    right, text = text_of(want), text_of(got)
    if theirs.broken:
        return f"after {quoted(text[-_BEFORE:])}, {theirs.broken}"
    if _is_misfiled(want, got):
        return f"{quoted(text)} comes as reasoning, and the model does not reason"
    pairs = enumerate(zip(right, text, strict=False))
    at = next((n for n, (one, other) in pairs if one != other), min(len(right), len(text)))

    def rest(whole: str, reason: str) -> str:
        more = whole[at : at + _AFTER]
        return f"goes on with {quoted(more)}" if more else f"ends ({reason or 'no reason given'})"

    where = f"after {quoted(right[max(at - _BEFORE, 0) : at])}" if at else "at the start"
    said = (
        f"{where}, the server {rest(text, theirs.reason)} and the model {rest(right, ours.reason)}"
    )
    if deficit(want, got) == 0:
        said = "the same text" if ours.reason else "the same start"
    if 0 < deficit(want, got) < inf:
        said += f"; its choice lies {deficit(want, got):.2g} below the best logit"
    if ours.prompt_tokens and theirs.prompt_tokens not in (0, ours.prompt_tokens):
        said += f"; it counts {theirs.prompt_tokens} prompt tokens for {ours.prompt_tokens}"
    if (apart := drift(want, got)) >= 0.1:
        said += f"; log-probabilities differ by {apart:.2g}"
    return said
