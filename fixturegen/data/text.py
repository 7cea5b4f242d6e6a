"""Reads one text from each line, for a model that takes strings or a tokenizer's ids."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np

from fixturegen.core import limits
from fixturegen.core.port_names import LENGTHS, POSITIONS, TOKEN_MASK, marks_padding
from fixturegen.core.signature import Port
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Tensors
from fixturegen.data import pretrained
from fixturegen.data.batches import EXCERPT_ROWS, Batch, Intake, place_of, require_within
from fixturegen.data.files import read_text
from fixturegen.data.fitting import fixed_batch, fixed_size, only_input, shaped, split_rows
from fixturegen.tensors.arrays import Array

_BLOCK_TEXTS = 1024  # so that a large file's tokens are never held as Python objects
_ROLES = {
    "attention_mask": TOKEN_MASK,
    "token_type_ids": re.compile(r"type_?ids|token_?type|segment", re.I),
    "positions": POSITIONS,
    "lengths": LENGTHS,
}


def read(path: str, intake: Intake) -> Iterator[Batch]:
    whole, notes = read_text(path)
    # Not splitlines(), which also breaks at characters that a sentence may hold.
    numbered = enumerate(re.split("\r\n?|\n", whole), 1)
    lines = [(number, line.rstrip(" \t")) for number, line in numbered if line.strip()]
    quoted = len(lines) <= EXCERPT_ROWS
    provenance = [place_of(path, f"line {n}", text if quoted else "") for n, text in lines]
    for batch in batches(path, [text for _, text in lines], provenance, intake):
        yield replace(batch, warnings=[*notes, *batch.warnings])


def batches(
    path: str, texts: Sequence[str], provenance: Sequence[str], intake: Intake
) -> Iterator[Batch]:
    if strings := [port for port in intake.open_ports if port.type == "string"]:
        port, tokens = only_input(strings, intake, path, "text"), None
    else:
        tokens = _Tokens(path, texts, intake)
        port = tokens.ids
    for rows, warnings in split_rows(path, len(texts), fixed_batch(port, bool(tokens)), intake):
        chosen = tuple(texts[row] for row in rows)
        if tokens:
            counts = [tokens.counts[row] for row in rows]
            tensors = tokens.tensors(chosen, max(counts))
            if cut := [row for row in rows if tokens.counts[row] > tokens.room]:
                what = f"{len(set(cut))} text(s) are cut to {tokens.room} tokens, of {max(counts)}"
                warnings.append(f"{what} at most. The first is {provenance[cut[0]]}")
        else:
            tensors = {port.name: shaped(path, np.array(chosen, object), port)}
        yield Batch(tensors, [provenance[row] for row in rows], chosen, warnings)


def _blocks(texts: Sequence[str]) -> Iterator[list[str]]:
    return (list(texts[at : at + _BLOCK_TEXTS]) for at in range(0, len(texts), _BLOCK_TEXTS))


class _Tokens:
    def __init__(self, path: str, texts: Sequence[str], intake: Intake) -> None:
        self._path, self._intake = path, intake
        self.ids, self._roles = _inputs(path, intake)
        self._width = fixed_size(self.ids, -1)
        self._tokenizer = pretrained.tokenizer(intake.companions)
        if intake.rule.steps:  # a decoder goes on from the end of each row
            self._tokenizer.inner.padding_side = "left"
        whole = (self._tokenizer(block, padding=False)["input_ids"] for block in _blocks(texts))
        self.counts = [len(ids) for block in whole for ids in block]
        self.room = self._width or self._longest_that_runs()

    def _longest_that_runs(self) -> int:
        """Not every model comes with a file that states its limit, but its graph knows it."""
        own, growth = self._tokenizer.inner, (self._intake.rule.steps or 1) - 1
        least = int(own.num_special_tokens_to_add()) + 1
        needed = min(max(self.counts, default=0) + growth, int(own.model_max_length))
        token = int(own.pad_token_id == 0)  # any but the padding, which may take no position

        def fails(length: int) -> bool:
            ones = np.ones((fixed_batch(self.ids, 1) or 1, length), "i8")
            return not self._intake.runs(self._fed(ones * token, ones, ones * 0))

        if fails(needed) and not fails(least):
            needed = bisect_left(range(needed), True, lo=least, key=fails) - 1
        return max(needed - growth, least)

    def tensors(self, texts: Sequence[str], longest: int) -> Tensors:
        width = self._width or min(longest, self.room)
        size = 8 * len(texts) * width * len(self._roles)
        require_within(self._path, size, limits.DATA_BYTES, "bytes of tensors")
        options = {"padding": "max_length", "truncation": True, "max_length": width}
        options |= {"return_attention_mask": True, "return_token_type_ids": True}
        parts = [self._tokenizer(block, **options) for block in _blocks(texts)]
        keys = "input_ids", "attention_mask", "token_type_ids"
        return self._fed(*(np.concatenate([part[key] for part in parts]) for key in keys))

    def _fed(self, ids: Array, mask: Array, types: Array) -> Tensors:
        arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        arrays |= {"padding": 1 - mask, "lengths": mask.sum(axis=1)}
        arrays["positions"] = np.maximum(np.arange(ids.shape[1]) - mask.argmax(1)[:, None], 0)
        return {p.name: shaped(self._path, arrays[role], p) for p, role in self._roles.items()}


def _inputs(path: str, intake: Intake) -> tuple[Port, dict[Port, str]]:
    """The input for the ids, and what it and each input that goes with it take."""
    ports = [port for port in intake.open_ports if not re.search("decoder|encoder_", port.name)]
    roles = {}
    for port in ports:
        role = next((role for role, name in _ROLES.items() if name.search(port.name)), None)
        ranks = (0, 1) if role == "lengths" else (1, 2)
        if role and (port.shape is None or len(port.shape) in ranks):
            roles[port] = (
                "padding" if role == "attention_mask" and marks_padding(port.name) else role
            )
    whole = [p for p in ports if p.element.kind in ("int", "uint") and p.shape != ()]
    whole = [port for port in whole if port not in roles]
    named = [port for port in whole if re.search("(?i)input_?ids|word_?ids|token|^ids$", port.name)]
    ids = only_input(named or whole, intake, path, "text or token ids")
    return ids, {ids: "input_ids"} | roles
