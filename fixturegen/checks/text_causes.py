"""Names the mistake behind a wrong generated text that no rival foretold."""

from collections.abc import Sequence

from fixturegen.core.sample import Mistake, Prompt
from fixturegen.tasks.continuations import deficit, detail_of, wrong_end
from fixturegen.tasks.expectation import Observation

_MOST = 0.7
_SLACK = 3
"""Tokens by which the same mistake may change two prompts differently."""
_TEMPLATE = Mistake("template", "The server builds the prompt otherwise than the model's template")
_TOKENISATION = Mistake("tokenisation", "The server changes some characters or their tokens")
_CACHED = Mistake(None, "The server answers with another prompt's text, as from a wrong cache")
_DECODING = Mistake(
    None, "The prompts arrive whole, so check the server's weights, sampling and repetition penalty"
)
_SPECIAL = Mistake("tokenisation", "The server adds tokens to every prompt, or leaves some out")


def cause_of_text(
    seen: Observation, alone: Sequence[Observation], bound: float, known: Sequence[Mistake]
) -> Mistake | None:
    """`known` has the mistakes of the rivals that foretold other replies."""
    wrong = [one for one in alone if not one.is_right]
    ends = [wrong_end(one.expected.right, one.got, bound) for one in wrong]
    anothers = [
        one for one, end in zip(wrong, ends, strict=True) if not end and _is_anothers(one, alone)
    ]
    if len(anothers) >= _MOST * len(wrong):
        return _CACHED
    found = _by_counts(seen, alone) if _surplus(seen) else None
    if not found and sum(map(bool, ends)) >= _MOST * len(ends):
        does = wrong_end(seen.expected.right, seen.got, bound)
        return Mistake("stop", f"The server {does}") if does else None
    found = found or _by_kind(seen, alone)
    if not found and all(_surplus(one) == 0 for one in wrong):
        return _DECODING
    # What spoils most prompts spoils those too that it was not tried on.
    named = found.diagnosis if found else "template"
    return next((mistake for mistake in known if mistake.diagnosis == named), found)


def is_only_coarse(wrong: Sequence[Observation], bound: float) -> bool:
    """Whether each prompt surely arrived whole, and each text parts within the bound."""
    return all(
        _surplus(one) == 0 and deficit(one.expected.right, one.got) <= bound for one in wrong
    )


def _is_anothers(seen: Observation, alone: Sequence[Observation]) -> bool:
    return any(one.is_right and deficit(one.expected.right, seen.got) == 0 for one in alone)


def _surplus(seen: Observation) -> int | None:
    """The prompt tokens that the server counts beyond the model's, if both are known."""
    ours, theirs = detail_of(seen.expected.right).prompt_tokens, detail_of(seen.got).prompt_tokens
    return theirs - ours if ours and theirs else None


def _by_counts(seen: Observation, alone: Sequence[Observation]) -> Mistake | None:
    off = [one for one in alone if _surplus(one)]
    counts = [detail_of(one.got).prompt_tokens for one in off]
    exact = [one.expected.size for one in alone if _surplus(one) == 0]
    is_short = all((_surplus(one) or 0) < 0 for one in off)
    if is_short and exact and min(one.expected.size for one in off) > max(exact):
        return Mistake("truncation", f"The server cuts prompts to {max(counts)} tokens or fewer")
    if seen.expected.suspects == "tokenisation" and all(
        one.expected.suspects != "template" for one in off
    ):
        return _TOKENISATION
    # A template changes plain prompts all alike. If it is otherwise, the counts are mere guesses.
    plain = [_surplus(one) or 0 for one in alone if not one.expected.suspects]
    if not plain or max(plain) - min(plain) > _SLACK:
        return None
    if isinstance(seen.item, Prompt) and seen.item.turns:
        return _TEMPLATE if any(plain) or seen.expected.suspects == "template" else None
    return _SPECIAL if any(plain) else None


def _by_kind(seen: Observation, alone: Sequence[Observation]) -> Mistake | None:
    """If only the prompts of one kind fail."""
    wrong = [one for one in alone if not one.is_right]
    kinds, first = {one.expected.suspects for one in wrong}, min(o.expected.size for o in wrong)
    if kinds == {"tokenisation"}:
        return _TOKENISATION
    if _surplus(seen) == 0:  # then its prompt arrived whole
        return None
    last = max((one.expected.size for one in alone if one.is_right), default=first)
    if "truncation" in kinds and last < first:
        return Mistake("truncation", f"The server cuts prompts between {last} and {first} tokens")
    is_of_turns = all(isinstance(one.item, Prompt) and len(one.item.turns) > 1 for one in wrong)
    return _TEMPLATE if is_of_turns and len(wrong) > 1 else None
