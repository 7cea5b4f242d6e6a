"""What the tasks on texts share: tokenising as the folder says, and the mistakes made in that."""

import copy
import re
import unicodedata
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault, Unsupported, missing_extra
from fixturegen.core.sample import Answer, Item, Oracle, Pair
from fixturegen.core.structs import replace
from fixturegen.data import pretrained
from fixturegen.data.batches import place_of
from fixturegen.data.files import read_text
from fixturegen.data.locate import case_names
from fixturegen.tasks import text_samples as samples
from fixturegen.tasks.base import Batch, Pipeline, Probe, Rival
from fixturegen.tensors.arrays import Array
from fixturegen.zoo.pretrained import ModelFolder

TOKENIZERS = ("tokenizer.json", "vocab.txt", "merges.txt")
_CUTS = (32, 64, 128, 256, 384, 512, 1024, 2048)
_LONGEST = 2600
"""Tokens. A longer text would take minutes on a CPU."""
_SHORT, _OWN_TEXTS = 48, 200
_OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


def require_tokenizer(folder: ModelFolder) -> None:
    if not set(TOKENIZERS) & set(folder.files):
        problem = f"{folder.path} has no tokenizer: none of {', '.join(TOKENIZERS)} is there"
        raise Unsupported("no-tokenizer", problem, "Copy its files from the model's source")
    if not find_spec("transformers"):
        raise missing_extra("transformers" if folder.is_onnx else "torch", "A service's reference")


@dataclass(frozen=True)
class Steps:
    """From a text to an answer. A rival changes one field."""

    limit: int
    prompt: str = ""
    edit: Callable[[str], str] = str
    normaliser: Mapping[str, bool] = field(default_factory=dict)
    """What to switch in the tokenizer's own."""
    special_tokens: bool = True
    padded: int = 0
    """To this many tokens, with no mask."""
    lost: str = ""
    """An input that the network does not get."""
    half: bool = False
    own: Mapping[str, Any] = field(default_factory=dict)
    """The task's."""


class TextPipeline(Pipeline):
    def __init__(self, folder: ModelFolder, rule: ModelRule, head: str, **steps: Any) -> None:
        from fixturegen.model.network import load_network  # a replay must load no engine

        self.network = load_network(folder, head)
        self.tokenizer = pretrained.tokenizer(folder.paths).inner
        config = folder.config
        positions = config.get("max_position_embeddings") or config.get("n_positions") or 10**9
        if config.get("model_type") in _OFFSET_POSITIONS:
            positions -= config.get("pad_token_id", 1) + 1
        self.capacity: int = positions
        stated = steps.pop("limit", None) or self.tokenizer.model_max_length
        self.steps = Steps(min(rule.max_tokens or stated, positions), **steps)
        self._tokenizers: dict[object, Any] = {(): self.tokenizer}

    @abstractmethod
    def answer(self, steps: Steps, item: Item, /) -> Answer: ...

    def item_of(self, text: str) -> Item:
        return text

    def __call__(self, item: Item, /) -> Answer:
        return self.answer(self.steps, item)

    def changed(self, **changes: Any) -> Oracle[Item, Answer]:
        own = {**self.steps.own, **changes.pop("own", {})}
        return partial(self.answer, replace(self.steps, own=own, **changes))

    def healthy(self) -> Sequence[Oracle[Item, Answer]]:
        return [self.changed(half=True)]

    def feed(self, steps: Steps, item: Item) -> dict[str, Array]:
        parts = (item.query, item.document) if isinstance(item, Pair) else (str(item),)
        first, *rest = map(steps.edit, parts)
        tokenizer = self._tokenizer(steps.normaliser)
        # As lists, since a lone empty document would otherwise count as none.
        encoded = tokenizer(
            *([part] for part in (steps.prompt + first, *rest)),
            truncation=True,
            max_length=steps.limit,
            add_special_tokens=steps.special_tokens,
        )
        feed = {name: rows[0] or [0] for name, rows in encoded.items() if name != steps.lost}
        if "type_vocab_size" not in self.network.folder.config:
            feed.pop("token_type_ids", None)
        fill = {"input_ids": self.tokenizer.pad_token_id, "attention_mask": 1}
        return {
            name: np.array([row + [fill.get(name, 0)] * (steps.padded - len(row))], np.int64)
            for name, row in feed.items()
        }

    def _tokenizer(self, switches: Mapping[str, bool]) -> Any:
        if (key := tuple(switches.items())) not in self._tokenizers:
            own = self._tokenizers[key] = copy.deepcopy(self.tokenizer)
            normaliser = own.backend_tokenizer.normalizer
            for name, value in switches.items():
                setattr(normaliser, name, value)
        return self._tokenizers[key]

    def count(self, item: Item) -> int:
        return int(self.feed(replace(self.steps, limit=10**8), item)["input_ids"].size)

    def probes(self, data: Sequence[str]) -> Sequence[Probe]:
        found = [Probe(name, text, "plain words") for name, text in samples.PLAIN.items()]
        found += [
            Probe(f"same_start_{n}", text, "a text that starts as another does")
            for n, text in enumerate(samples.SAME_START)
        ]
        found += [
            Probe(f"plain_{n}", t, "plain words", spare=True) for n, t in enumerate(samples.SPARE)
        ]
        found += [Probe(name, *odd, "tokenisation") for name, odd in samples.ODD.items()]
        found += [*self._long_texts(), *own_texts(data)]
        found += [
            Probe("text_blank", " \n", "only white space", may_refuse=True),
            Probe("text_empty", "", "an empty text", may_refuse=True),
        ]
        sizes = [self.count(self.item_of(str(probe.item))) for probe in found]
        return [
            replace(
                probe,
                item=self.item_of(str(probe.item)),
                size=size,
                may_refuse=probe.may_refuse or size > self.steps.limit,
            )
            for probe, size in zip(found, sizes, strict=True)
        ]

    def _long_texts(self) -> Iterator[Probe]:
        """Each changes its mood just past a usual cut, so that the cut shows."""
        limit = min(self.steps.limit, _LONGEST)
        cuts = [cut for cut in _CUTS if cut < limit - 8]
        for cut in cuts:
            length = min(cut * 7 // 4, limit)
            for mood, spare in (("", False), ("_flipped", True)):
                text = self._text_of(length, cut - 4, flipped=spare)
                yield Probe(
                    f"past_{cut}{mood}",
                    text,
                    f"a text of up to {length} tokens",
                    "truncation",
                    spare=spare,
                )
        if not cuts or cuts[-1] * 7 // 4 < limit:
            text = self._text_of(limit, limit * 3 // 4)
            yield Probe("long_whole", text, "a text as long as the model takes", "truncation")
        for name, most in {"past_limit": self.steps.limit, "past_network": self.capacity}.items():
            if most < _LONGEST and (name == "past_limit" or most > self.steps.limit):
                text = self._text_of(most * 5 // 4, most)
                yield Probe(name, text, f"a text of over {most} tokens", may_refuse=True)

    def _text_of(self, tokens: int, turn: int, flipped: bool = False) -> str:
        def fitted(before: list[str], words: list[str], most: int) -> list[str]:
            def size(count: int) -> int:
                return self.count(self.item_of(" ".join(before + words[:count])))

            return before + words[: max(bisect_right(range(len(words)), most, key=size) - 1, 1)]

        first, second = (samples.GRIM, samples.GLAD) if flipped else (samples.GLAD, samples.GRIM)
        head = fitted([], samples.words_about(first, turn), turn)
        return " ".join(fitted(head, samples.words_about(second, tokens), tokens))

    @cached_property
    def _normaliser(self) -> Any:
        return getattr(getattr(self.tokenizer, "backend_tokenizer", None), "normalizer", None)

    def rivals(self) -> Sequence[Rival]:
        limit = self.steps.limit
        asks = f"The model takes {limit} tokens"
        found = [
            Rival(
                f"cut_at_{cut}",
                "truncation",
                f"The server cuts texts at {cut} tokens. {asks}",
                self.changed(limit=cut),
            )
            for cut in _CUTS
            if cut < limit - 8
        ]
        longer = sorted({cut for cut in (*_CUTS, self.capacity) if limit < cut <= self.capacity})
        found += [
            Rival(
                f"limit_{cut}",
                None,
                f"the server takes more than the model's {limit} tokens",
                self.changed(limit=cut),
                lambda probe: probe.size > limit,
            )
            for cut in longer
        ]
        mistakes: dict[str, tuple[str, dict[str, Any]]] = {
            "no_special_tokens": ("leaves out the special tokens", {"special_tokens": False}),
            "lower_case": ("puts texts in lower case", {"edit": str.lower}),
            "only_ascii": ("drops what is not ASCII", {"edit": only_ascii}),
            "latin_1": ("reads UTF-8 as Latin-1", {"edit": lambda t: t.encode().decode("latin-1")}),
        }
        if getattr(self._normaliser, "lowercase", False):
            mistakes["case_kept"] = "keeps capitals", {"normaliser": {"lowercase": False}}
            mistakes["accents_kept"] = "keeps accents", {"normaliser": {"strip_accents": False}}
        found += [
            Rival(
                name,
                "tokenisation",
                f"The server {does}. The model's tokenizer does not",
                self.changed(**changes),
                is_short,
            )
            for name, (does, changes) in mistakes.items()
        ]
        unmasked = "The server pads every text, and the network sees the padding"
        found += [
            Rival(f"padded_to_{length}", "padding", unmasked, self.changed(padded=length), is_plain)
            for length in {128, limit}
            if length <= min(limit, 512)
        ]
        stripped = "the server strips white space from the ends of a text"
        return [*found, Rival("stripped", None, stripped, self.changed(edit=str.strip), is_short)]

    def batches(self, probes: Mapping[str, Probe]) -> Sequence[Batch]:
        fitting = sorted((p for p in probes.values() if not p.may_refuse), key=lambda p: p.size)
        long = next((p.name for p in fitting if p.size > 2 * _SHORT), fitting[-1].name)
        own = [probe.name for probe in fitting if probe.provenance][:8]
        found = [
            Batch("batch_unequal", ["lukewarm", long, "one_word", "mixed"], "unequal lengths"),
            Batch("batch_repeated", ["facts", "plain", "facts"], "a text twice"),
            Batch("batch_short", list(samples.PLAIN)[:4], "four short texts", grows=True),
            Batch("batch_of_8", list(samples.PLAIN)[::-1][:8], "eight texts"),
            Batch("batch_own", own, "texts of your own"),
        ]
        return [batch for batch in found if len(batch.probes) > 1]


def is_short(probe: Probe) -> bool:
    return probe.size <= _SHORT


def is_plain(probe: Probe) -> bool:
    """A few, for a rival that shows on any text."""
    return probe.name in ("plain", "lukewarm", "mixed", "facts")


def only_ascii(text: str) -> str:
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def own_texts(paths: Sequence[str]) -> Iterator[Probe]:
    for path, name in case_names(paths).items():
        lines = enumerate(re.split("\r\n?|\n", read_text(path)[0]), 1)
        texts = [(number, line.rstrip(" \t")) for number, line in lines if line.strip()]
        if len(texts) > _OWN_TEXTS:
            problem = f"{path} has {len(texts):,} texts, and a service is sent up to {_OWN_TEXTS}"
            raise Fault("too-large", problem, "Keep a sample of them")
        for number, text in texts:
            origin = place_of(path, f"line {number}", "")
            yield Probe(f"{name}_line_{number}", text, "a text of your own", provenance=origin)
