"""A suite of texts, for a server that is sent `$texts` and so does its own tokenising."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from fixturegen.config.endpoint_rule import sends_texts
from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.data import locate
from fixturegen.data.locate import kind_of
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.generate.sources.data import Data
from fixturegen.generate.sources.synthetic import Synthetic
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.data.batches import Batch, Intake
    from fixturegen.generate.context import BuildContext


class _Probe(NamedTuple):
    name: str
    texts: Sequence[str]
    sends: str
    advice: str


_SUBJECTS = ("The courier", "Our landlord", "A new patient", "My neighbour", "The night shift")
_DEEDS = (
    "was delighted with the repair",
    "never paid the invoice",
    "asked twice about the train to the coast",
    "found the soup cold and the bread stale",
    "will sign the contract on Friday",
    "lost a blue umbrella",
    "planted forty apple trees behind the school",
)
_LINES = [f"{_SUBJECTS[n % len(_SUBJECTS)]} {_DEEDS[n % len(_DEEDS)]}." for n in range(35)]
_LONG = " ".join(_LINES * 2)
_AS_IT_IS = "Check that the server hands each text as it is to the model's own tokenizer"
_ROWS = "Check that the server answers every text, in the order in which they came"
# None is empty or past the model's limit, as a healthy server may refuse those.
_PROBES = (
    _Probe("one", ["the parcel came a day late"], "one plain text", _AS_IT_IS),
    _Probe(
        "unequal",
        ["no", " ".join(_LINES[:3]).lower(), "thank you so much"],
        "texts of unequal lengths",
        "Check that the server masks its padding, in the model and in any pooling",
    ),
    _Probe("repeated", ["very good", "rather poor", "very good"], "a repeated text", _ROWS),
    _Probe("many", _LINES[:12], "many texts", _ROWS),
    _Probe("capitals", ["NASA hired Bill in May", "nasa hired bill in may"], "capitals", _AS_IT_IS),
    _Probe("accents", ["Zoë's crème brûlée, señor", "Große Straße, Łódź"], "accents", _AS_IT_IS),
    _Probe(
        "scripts",
        ["明日は雨が降ります", "Поезд опоздал", "شكرا جزيلا", "well done 🎉👍"],
        "other scripts",
        "Check that the server reads its requests as UTF-8",
    ),
    _Probe(
        "symbols",
        ['<b>Save 15%</b> & pay $1,299.50 "today"!', "See C:\\temp\\a_b.txt (v2.0), #7?"],
        "digits and symbols",
        _AS_IT_IS,
    ),
    _Probe("spaces", ["  first line\nsecond\tline,  and  more "], "line breaks", _AS_IT_IS),
    _Probe("long", [_LONG], "a long text", "Check the length at which the server cuts a text"),
)


class Texts(Data, frozen=True):
    def drafts(self, context: "BuildContext") -> Iterator[Draft]:
        for probe in _PROBES:
            purpose, traits = f"This case sends {probe.sends}.", {probe.sends: probe.advice}
            for draft in self._drafts_of(context, probe):
                yield replace(draft, purpose=purpose, traits=traits, warnings=[])

    def _drafts_of(self, context: "BuildContext", probe: _Probe) -> Iterator[Draft]:
        named = replace(self, name=f"texts_{probe.name}")
        made = named.with_batches(context, partial(_uncut, probe.texts))
        try:
            yield from (draft for draft, _ in made)
        except Fault as fault:
            problem = f'the request has "$texts", but no text becomes its inputs: {fault.problem}'
            raise Fault(fault.code, problem, fault.remedy) from fault


def _uncut(texts: Sequence[str], intake: "Intake") -> Iterator["Batch"]:
    """Each text is shortened until the model takes all of it."""
    from fixturegen.data.text import batches

    def of(chosen: Sequence[str]) -> Iterator["Batch"]:
        return batches("the suite", chosen, [f"the text {text[:60]!r}" for text in chosen], intake)

    def fitted(text: str) -> str:
        # As many copies as a model with a fixed batch takes, so that only a cut warns.
        while len(text) > 1 and next(of(next(of([text])).texts)).warnings:
            text = text[: len(text) * 3 // 4]
        return text

    whole = list(of(texts))
    return of(list(map(fitted, texts))) if any(one.warnings for one in whole) else iter(whole)


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    wanted = config.is_thorough(model.id) and sends_texts(config.endpoint_rules(model.id))
    if not wanted or rule.prepare or rule.steps or not (kind := kind_of("suite.txt")):
        return found
    # A made-up tensor is no text, so it gives way as it does to `data`.
    kept = [source for source in found if rule.cases or not isinstance(source, Synthetic)]
    return [*kept, Texts("(texts)", (), kind, locate.companions(kind, model, rule, config))]
