"""Turns or a prompt to greedy text, with the folder's own template and stop tokens.

Where the best choices nearly tie, the reference follows each of them to the end. A reply must be
one of those texts, so a replay needs no model, and nothing after a tie goes unchecked.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.sample import Answer, Diagnosis, Item, Mistake, Oracle, Prompt, Service
from fixturegen.core.structs import replace
from fixturegen.data import pretrained
from fixturegen.data.files import read_text
from fixturegen.tasks import prompt_samples as samples
from fixturegen.tasks.base import Pipeline, Probe, Rival, Task, quoted
from fixturegen.tasks.continuations import Continuation, Detail, deficit, detail_of, drift, parting
from fixturegen.tasks.prompt_samples import Turns
from fixturegen.tasks.texts import only_ascii, own_texts, require_tokenizer
from fixturegen.tensors.arrays import Array
from fixturegen.zoo.pretrained import ModelFolder

TIE, COARSE_TIE = 0.4, 2.0
"""In logits: how far below the best a choice may lie in 16 bits, and in 8."""
_TEMPLATE = "chat_template.jinja"
_TOKENS, _FEWEST_TOKENS = 20, 4
_BRANCHES, _CHOICES = 6, 8
_PAST_PARTING = 5
"""Tokens that a rival adds once it has left the right text."""
SURELY_HELD = 512
"""Tokens. A server may decline a longer prompt."""


@dataclass(frozen=True)
class _Path:
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    deficits: tuple[float, ...] = ()

    @property
    def deficit(self) -> float:
        return max(self.deficits, default=0.0)


def _choices(path: _Path, logits: Array) -> Iterator[_Path]:
    """The path with each likely next token, the best first."""
    below = logits.max() - logits.astype(float)
    total = float(np.log(np.exp(-below).sum()))
    near = np.flatnonzero(below <= COARSE_TIE)
    for token in near[np.argsort(below[near], kind="stable")][:_CHOICES]:
        gap = float(below[token])
        logprobs = (*path.logprobs, round(-gap - total, 3))
        yield _Path((*path.tokens, int(token)), logprobs, (*path.deficits, gap))


def _penalised(logits: Array, seen: Sequence[int], penalty: float) -> Array:
    result, at = logits.copy(), list(set(seen))
    result[at] = np.where(result[at] > 0, result[at] / penalty, result[at] * penalty)
    return result


class _Generator(Pipeline):
    def __init__(self, folder: ModelFolder, rule: ModelRule, service: Service) -> None:
        from fixturegen.model.decoder import load_decoder  # a replay must load no engine

        self._folder, self._is_chat = folder, service.has_template
        self._words = pretrained.tokenizer(folder.paths)
        self._tokenizer = own = self._words.inner
        if _TEMPLATE in folder.files:
            own.chat_template = read_text(folder.paths[_TEMPLATE])[0]
        settings = folder.settings("generation_config.json")
        ends = settings.get("eos_token_id", folder.config.get("eos_token_id"))
        self._ends = {*(ends if isinstance(ends, list) else [ends]), own.eos_token_id}
        # A server that takes no penalty from a request applies the folder's.
        self._penalties = list(dict.fromkeys([1.0, settings.get("repetition_penalty") or 1.0]))
        self._limit = min(rule.max_tokens or own.model_max_length, own.model_max_length)
        self._decoder = load_decoder(folder)
        self._searched: dict[tuple[int, ...], tuple[list[_Path], int]] = {}
        self.warnings: list[str] = []
        if "strftime_now" in str(own.chat_template):
            self.warnings.append("the chat template holds today's date: build on the day of a test")

    def _text(self, turns: Turns, opens_reply: bool = True) -> str:
        with self._words.blamed("data-mismatch"):
            options = {"tokenize": False, "add_generation_prompt": opens_reply}
            return str(self._tokenizer.apply_chat_template(list(turns), **options))

    def _encoded(self, text: str) -> list[int]:
        """A template writes its own special tokens."""
        return list(self._tokenizer(text, add_special_tokens=not self._is_chat)["input_ids"])

    def _ids(self, prompt: Prompt) -> list[int]:
        return self._encoded(self._text(prompt.turns) if prompt.turns else prompt.text)

    def _grow(self, ids: list[int], count: int, penalty: float) -> tuple[list[_Path], int]:
        """Every likely path, the greedy one first, and for how many tokens they were followed."""
        logits, active, left = self._decoder.start(ids), [_Path()], list[_Path]()
        for step in range(count):
            if not np.isfinite(logits.max(axis=1)).all():
                raise Fault("invalid-data", f"{self._folder.weights} gives logits that are NaN")
            grown = [
                (row, longer)
                for row, path in enumerate(active)
                for longer in _choices(path, _penalised(logits[row], [*ids, *path.tokens], penalty))
            ]
            grown.sort(key=lambda pair: pair[1].deficit)
            live = [(r, p) for r, p in grown if p.deficit <= TIE and p.tokens[-1] not in self._ends]
            if len(live) > _BRANCHES and step >= _FEWEST_TOKENS:
                count = step  # the text stops before its ties grow too many
                break
            live = live[: _BRANCHES if step >= _FEWEST_TOKENS else 4 * _BRANCHES]
            active = [path for _, path in live]
            left += [path for _, path in grown if path not in active]
            if not live or step + 1 == count:
                break
            logits = self._decoder.step([row for row, _ in live], [p.tokens[-1] for p in active])
        return sorted([*active, *left], key=lambda path: path.deficit), count

    def _search(self, prompt: Prompt) -> tuple[list[_Path], int]:
        """A prompt is asked with its most tokens first, and other limits follow from that."""
        if (key := tuple(ids := self._ids(prompt))) not in self._searched:
            paths, count = list[_Path](), prompt.max_tokens
            for penalty in self._penalties:
                more, count = self._grow(ids, count, penalty)
                paths += more
            self._searched[key] = paths, count
        return self._searched[key]

    def _decoded(self, tokens: Sequence[int]) -> str:
        said = [token for token in tokens if token not in self._ends]
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(said, **options))

    def _ended(self, path: _Path, prompt: Prompt) -> tuple[str, list[str], int]:
        """Its text under the prompt's limit and stop strings, the fair reasons, and its tokens."""
        tokens = path.tokens[: prompt.max_tokens]
        for count in range(1 if prompt.stop else len(tokens), len(tokens) + 1):
            text = self._decoded(tokens[:count])
            hits = [text.index(stop) for stop in prompt.stop if stop in text]
            reasons = ["stop"] * bool(hits or tokens[count - 1] in self._ends)
            if reasons := reasons + ["length"] * (count == prompt.max_tokens):
                return text[: min(hits, default=None)], reasons, count
        return text, [""], count

    def _answer(self, paths: Sequence[_Path], prompt: Prompt, size: int) -> Answer:
        least: dict[tuple[str, str], float] = {}
        for path in paths:
            text, reasons, count = self._ended(path, prompt)
            own = round(max(path.deficits[:count]), 3)
            least |= {(text, why): min(own, least.get((text, why), own)) for why in reasons}
        first, *others = (Continuation(*key, own) for key, own in least.items())
        count = self._ended(paths[0], prompt)[2]
        detail = Detail(first.reason, size, count, paths[0].logprobs[:count], tuple(others))
        may_think = "think" in str(self._tokenizer.chat_template).lower()
        return replace(detail, may_think=may_think).answer(first.text)

    def __call__(self, item: Item, /) -> Answer:
        assert isinstance(item, Prompt)
        return self._answer(self._search(item)[0], item, len(self._ids(item)))

    def healthy(self) -> Sequence[Oracle[Item, Answer]]:
        return [self._in_half]

    def _in_half(self, item: Item) -> Answer:
        """The right text, with the log-probabilities that float16 gives its first tokens."""
        assert isinstance(item, Prompt)
        right, ids = self(item), self._ids(item)
        if len(ids) > SURELY_HELD:
            return right
        logits, logprobs = self._decoder.start(ids, half=True), []
        for token in self._search(item)[0][0].tokens[:_FEWEST_TOKENS]:
            logprobs.append(float(logits[0, token] - np.logaddexp.reduce(logits[0].astype(float))))
            logits = self._decoder.step([0], [token])
        return replace(detail_of(right), logprobs=tuple(logprobs)).answer(right.text or "")

    def _probe(
        self, name: str, asked: Turns | Prompt, holds: str, suspects: Diagnosis | None = None
    ) -> Iterator[Probe]:
        """Nothing if the template refuses its turns, or the model cannot hold it."""
        prompt = asked if isinstance(asked, Prompt) else self._prompt(asked)
        try:
            size = len(self._ids(prompt))
        except Fault:
            if len(prompt.turns) == 1:
                raise
            return
        if size + prompt.max_tokens <= self._limit:
            paths, count = self._search(prompt)
            while count > 1 and self._decoded(paths[0].tokens[:count]).endswith("\ufffd"):
                count -= 1  # servers differ on half a character
            prompt = replace(prompt, max_tokens=count)
            yield Probe(name, prompt, holds, suspects, size > SURELY_HELD, size=size)

    def _prompt(self, turns: Turns) -> Prompt:
        return samples.prompt_of(turns, self._is_chat, _TOKENS)

    def probes(self, data: Sequence[str]) -> Sequence[Probe]:
        found = [probe for each in samples.short(self._is_chat) for probe in self._probe(*each)]
        for tokens, turns in self._long():
            holds = f"a prompt of {tokens} tokens"
            found += self._probe(f"long_{tokens}", turns, holds, "truncation")
        if not found:
            raise Unsupported(
                "too-large", f"the model holds {self._limit} tokens, and no prompt fits"
            )
        if not any(map(self._splits_a_character, found)):
            self._weak("stream", "no answer has a character that is split across tokens")
        found += [*self._stops(found), *self._natural_end()]
        lines = samples.prompt_of(samples.LONG_ANSWER, self._is_chat, samples.LONG_ANSWER_TOKENS)
        found += self._probe("long_answer", lines, "an answer of many lines", "stream")
        for line in own_texts(data):
            text = str(line.item)
            prompt = (
                self._prompt(samples.chat(text)) if self._is_chat else Prompt(_TOKENS, text=text)
            )
            if not (probe := next(self._probe(line.name, prompt, "a prompt of your own"), None)):
                problem = f"{line.provenance} is longer than the model's {self._limit} tokens"
                raise Fault("too-large", problem, "Shorten it")
            found.append(replace(probe, provenance=line.provenance))
        return found

    def _weak(self, diagnosis: Diagnosis, cause: str) -> None:
        self.warnings.append(f"weak-fixture: a fault may go unseen ({diagnosis}): {cause}")

    def _long(self) -> Iterator[tuple[int, Turns]]:
        def size(word: str, sentences: int) -> int:
            return len(self._ids(self._prompt(samples.long_chat(sentences, word))))

        room = self._limit - 3 * _TOKENS
        for tokens, word in {min(n, room): word for n, word in samples.LONG if room > 0}.items():
            count = bisect_left(range(tokens), tokens, key=partial(size, word))
            yield tokens, samples.long_chat(count, word)

    def _greedy(self, probe: Probe) -> tuple[Prompt, tuple[int, ...]]:
        prompt = probe.item
        assert isinstance(prompt, Prompt)
        return prompt, self._search(prompt)[0][0].tokens[: prompt.max_tokens]

    def _splits_a_character(self, probe: Probe) -> bool:
        tokens = self._greedy(probe)[1]
        apart = "".join(self._decoded([token]) for token in tokens)
        return apart.count("\ufffd") > self._decoded(tokens).count("\ufffd")

    def _stops(self, found: Sequence[Probe]) -> Iterator[Probe]:
        """Stop strings come from the model's own text, so that they are sure to be met."""
        short = [self._greedy(probe) for probe in found if probe.size <= SURELY_HELD // 4]
        short.sort(key=lambda pair: (not self._decoded(pair[1]).isascii(), -len(pair[1])))
        made: dict[str, tuple[Prompt, str]] = {}
        for prompt, tokens in short:
            text = self._decoded(tokens)
            seams = (len(self._decoded(tokens[:count])) for count in range(3, len(tokens) - 1))
            # Each starts inside one token and ends in the next.
            stops = [text[at - 1 : at + 2] for at in seams if text.find(text[at - 1 : at + 2]) > 3]
            if not (stops := [s for s in stops if s == s.strip() or s[1:2] == " "]):
                continue
            if "stop_string" not in made:
                made["stop_string"] = replace(prompt, stop=(stops[0],)), "a stop string"
                made["length_limit"] = replace(prompt, max_tokens=3), "a limit of three tokens"
            else:  # a stream must hold back what may become a stop string, and then release it
                several = (f"{text[1:4]}@@", stops[-1], "@@")
                made["stop_strings"] = replace(prompt, stop=several), "several stop strings"
                break
        if not made:
            self._weak("stop", "no answer is long enough to hold a stop string")
        for name, (prompt, holds) in made.items():
            yield Probe(name, prompt, holds, "stop", size=len(self._ids(prompt)))

    def _natural_end(self) -> Iterator[Probe]:
        lines = [Prompt(_TOKENS, text=line) for line in samples.LAST_LINES]
        for asked in samples.ENDINGS if self._is_chat else lines:
            for probe in self._probe("natural_end", asked, "a text that ends by itself", "stop"):
                prompt, tokens = self._greedy(probe)
                if tokens[-1] in self._ends and len(tokens) < prompt.max_tokens:
                    yield probe
                    return
        self._weak("stop", "the model ends none of the texts by itself")

    def _mistaken(self, build: Callable[[Prompt], list[int]], item: Item) -> Answer:
        """The greedy text for a prompt that is built wrongly, until it is plainly another."""
        assert isinstance(item, Prompt)
        if (ids := build(item)) == self._ids(item) or not 0 < len(ids) <= self._limit - _TOKENS:
            return self(item)
        right, path, astray = self._search(item)[0][0].tokens, _Path(), 0
        logits = self._decoder.start(ids)
        while True:
            path = next(_choices(path, logits[0]))
            astray += path.tokens != right[: len(path.tokens)]
            if astray > _PAST_PARTING or any(self._ended(path, item)[1]):
                return self._answer([path], item, len(ids))
            logits = self._decoder.step([0], [path.tokens[-1]])

    def rivals(self) -> Sequence[Rival]:
        def rival(
            diagnosis: Diagnosis, does: str, build: Callable[[Prompt], list[int]], *on: str
        ) -> Rival:
            name, oracle = "_".join(does.split()), partial(self._mistaken, build)
            return Rival(name, diagnosis, f"The server {does}", oracle, lambda p: p.name in on)

        def edited(edit: Callable[[str], str], prompt: Prompt) -> list[int]:
            turns = tuple(turn | {"content": edit(turn["content"])} for turn in prompt.turns)
            return self._ids(replace(prompt, turns=turns, text=edit(prompt.text)))

        def cut(most: int, prompt: Prompt) -> list[int]:
            return self._ids(prompt)[-most:]

        def headed(text: str) -> str:
            return text[: len(text) * 3 // 4]

        def written(write: Callable[[Turns], str], prompt: Prompt) -> list[int]:
            return self._encoded(write(prompt.turns))

        some, odd = ("plain", "identity", "story"), ("script_emoji", "script_marks")
        found = [
            rival("tokenisation", "puts prompts in lower case", partial(edited, str.lower), *odd),
            rival("tokenisation", "drops what is not ASCII", partial(edited, only_ascii), *odd),
            rival("truncation", "keeps a prompt's last 128 tokens", partial(cut, 128), "long_200"),
            rival("truncation", "drops a long text's end", partial(edited, headed), "long_200"),
        ]
        templates: dict[str, tuple[Callable[[Turns], str], Sequence[str]]] = {
            "joins the turns without the model's chat template": (_untemplated, some),
            "uses Llama 2's chat template, and not the model's": (_as_llama_2, some),
            "does not open the assistant's turn": (partial(self._text, opens_reply=False), some),
            "drops the system turn": (
                lambda turns: self._text(tuple(t for t in turns if t["role"] != "system")),
                [*samples.SYSTEM, "same_start_0"],
            ),
            "drops all turns but the last": (
                lambda turns: self._text(turns[-1:]),
                [*samples.HISTORY, "system_fact"],
            ),
        }
        return found + [
            rival("template", does, partial(written, write), *on)
            for does, (write, on) in templates.items()
            if self._is_chat
        ]


def _untemplated(turns: Turns) -> str:
    return "".join(f"{turn['role']}: {turn['content']}\n" for turn in turns) + "assistant:"


def _as_llama_2(turns: Turns) -> str:
    return f"[INST] {turns[-1]['content']} [/INST]"


def _memory() -> float:
    """This machine's in bytes, or its container's if that is less."""
    sizes = [np.inf]
    with suppress(AttributeError, OSError, ValueError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes)


def require_memory(folder: ModelFolder) -> None:
    """The reference runs in float32, whatever the files hold."""
    weights = [path for path in folder.paths.values() if ".onnx" in path or "safetensors" in path]
    stored = folder.config.get("dtype") or folder.config.get("torch_dtype")
    factor = 2 if "16" in str(stored) and not folder.is_onnx else 1
    if (needed := factor * sum(map(os.path.getsize, weights))) > 0.9 * (memory := _memory()):
        problem = (
            f"{folder.path} needs {needed / 2**30:,.1f} GiB of memory in float32, "
            f"and this machine has {memory / 2**30:,.1f}"
        )
        remedy = (
            "Run `fixturegen build` on a larger machine and `fixturegen replay` here, or "
            "`fixturegen record URL/v1/chat/completions OUT` on a server that you trust"
        )
        raise Unsupported("model-too-large", problem, remedy)


class Generate(Task):
    """Distances are in logits."""

    name, takes, noun = "generate", "prompt", "prompt"
    least_bounds: ClassVar = {"float32": 0.01, "float16": TIE, "int8": COARSE_TIE}
    wide_gap = 1.5  # a gap counts only the first token at which two texts part

    def describe(self, model_id: str, folder: ModelFolder, rule: ModelRule) -> Service | None:
        is_decoder = folder.head in ("ForCausalLM", "LMHeadModel")
        if not (
            rule.task or (is_decoder and "modules.json" not in folder.files and not rule.pooling)
        ):
            return None
        require_memory(folder)
        require_tokenizer(folder)
        template = folder.settings("tokenizer_config.json").get("chat_template")
        return Service(
            "generate", "prompt", has_template=bool(template) or _TEMPLATE in folder.files
        )

    def example(self, service: Service) -> Item:
        return samples.prompt_of(samples.PLAIN["plain"], service.has_template, 2)

    def pipeline(self, folder: ModelFolder, rule: ModelRule, service: Service) -> Pipeline:
        return _Generator(folder, rule, service)

    def distance(self, one: Answer, other: Answer) -> float:
        return drift(one, other)

    def gap(self, service: Service, want: Answer, got: Answer, bound: float) -> float:
        return deficit(want, got) / bound

    def likeness(self, service: Service, rival: Answer, got: Answer, bound: float) -> float:
        counted = detail_of(got).prompt_tokens
        is_other = counted not in (0, detail_of(rival).prompt_tokens)
        return np.inf if is_other else self.gap(service, rival, got, bound)

    def mistake(self, service: Service, want: Answer, got: Answer, bound: float) -> Mistake | None:
        """Servers count and score in their own ways, so neither fails a right text."""
        ours, theirs = detail_of(want).prompt_tokens, detail_of(got).prompt_tokens
        if ours and theirs and ours != theirs:
            return Mistake(
                None, "the server counts other prompt tokens: check its template and limit"
            )
        if drift(want, got) > bound:
            return Mistake(None, "the server's log-probabilities are not the model's")
        return None

    def evidence(self, service: Service, want: Answer, got: Answer) -> str:
        return parting(want, got)

    def shown(self, item: Item) -> str:
        assert isinstance(item, Prompt)
        said = item.turns[-1]["content"] if item.turns else item.text.removesuffix("\nAnswer:")
        last = quoted(said.rpartition("\n")[2] or said)
        return f"{last} until {quoted(item.stop[0])}" if len(item.stop) == 1 else last


TASK = Generate()
