"""Reads one text from each line, for a model that takes strings or a tokenizer's ids."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import numpy as np

from fixturegen.core import limits
from fixturegen.core.port_names import LENGTHS, POSITIONS
from fixturegen.core.signature import Port
from fixturegen.core.tensor import Tensors
from fixturegen.inputs.batches import (
    EXCERPT_ROWS,
    Batch,
    Intake,
    deal,
    fixed_batch,
    fixed_size,
    mismatch,
    only_input,
    place_of,
    require_within,
    shaped,
)
from fixturegen.inputs.exact import Misfit, from_numpy
from fixturegen.inputs.files import read_lines
from fixturegen.inputs.kinds import TOKENIZER
from fixturegen.inputs.tokenizer import Tokenized, Tokenizer

_ROLES = {
    "padding": re.compile(r"pad.*mask", re.I),
    "mask": re.compile(r"(attention|attn|input|src|^)_?masks?(:0)?$", re.I),
    "types": re.compile(r"type_?ids|token_?type|segment", re.I),
    "positions": POSITIONS,
    "lengths": LENGTHS,
}


def read(path: str, intake: Intake) -> Iterator[Batch]:
    lines = read_lines(path)
    texts = [text for _, text in lines]
    quoted = len(lines) <= EXCERPT_ROWS
    provenance = [place_of(path, f"line {n}", text if quoted else "") for n, text in lines]
    if strings := [port for port in intake.open_ports if port.type == "string"]:
        port, tokens = only_input(strings, intake, path, "text"), None
    else:
        tokens = _Tokens(path, intake)
        port, encoded = tokens.ids, tokens.encode(texts)
    for rows, warnings in deal(path, len(texts), fixed_batch(port, bool(tokens)), intake):
        chosen = tuple(texts[row] for row in rows)
        if tokens:
            tensors = tokens.tensors([encoded[row] for row in rows])
        else:
            tensors = {port.name: shaped(path, np.array(chosen, object), port)}
        yield Batch(tensors, [provenance[row] for row in rows], chosen, warnings)


class _Tokens:
    """Tokenizes as transformers does with padding=True and truncation=True."""

    def __init__(self, path: str, intake: Intake) -> None:
        self._path, self._intake = path, intake
        self.ids, self._roles = _inputs(path, intake)
        self._width = fixed_size(self.ids, -1)
        if TOKENIZER not in intake.companions:
            problem = f"{path} needs a tokenizer, and no {TOKENIZER} lies beside or above the model"
            raise mismatch(problem, "Put it there, or set `tokenizer` in the [[model]] rule")
        self._tokenizer = Tokenizer(intake.companions)
        # A decoder goes on from the end of each row, so padding must not stand there.
        self._pads_left = self._tokenizer.pads_left or bool(intake.rule.steps)

    def encode(self, texts: Sequence[str]) -> list[Tokenized]:
        encoded = self._tokenizer.encode(texts, self._width or self._tokenizer.limit)
        if self._width or not encoded:
            return encoded
        longest = max((ids for ids, _ in encoded), key=len)
        growth = (self._intake.rule.steps or 1) - 1
        needed = min(len(longest) + growth, self._tokenizer.limit)

        def fails(length: int) -> bool:
            """One token throughout, so that only the length can be at fault."""
            row = np.resize(longest[:1], length), np.zeros(length, "i8")
            return not self._intake.runs(self.tensors([row] * (fixed_batch(self.ids, 1) or 1)))

        # Not every model comes with a file that states its limit, but its graph knows it.
        least = self._tokenizer.shortest
        if fails(needed) and not fails(least):
            needed = bisect_left(range(needed), True, lo=least, key=fails) - 1
        room = max(needed - growth, least)
        return self._tokenizer.encode(texts, room) if room < len(longest) else encoded

    def tensors(self, rows: Sequence[Tokenized]) -> Tensors:
        width = self._width or max(len(ids) for ids, _ in rows)
        size = 8 * len(rows) * width * (len(self._roles) + 1)
        require_within(self._path, size, limits.DATA_BYTES, "bytes of tensors")
        lengths = np.array([len(ids) for ids, _ in rows])
        mask = np.arange(width) < lengths[:, None]
        mask = mask[:, ::-1] if self._pads_left else mask
        ids, types = np.full(mask.shape, self._tokenizer.pad_id), np.zeros(mask.shape, "i8")
        ids[mask], types[mask] = (np.concatenate(part) for part in zip(*rows, strict=True))
        starts = width - lengths if self._pads_left else np.zeros_like(lengths)
        arrays = {
            "mask": mask.astype("i8"),
            "padding": (~mask).astype("i8"),
            "types": types,
            "positions": np.maximum(np.arange(width) - starts[:, None], 0),
            "lengths": lengths,
        }
        tensors = {}
        for port, values in (
            (self.ids, ids),
            *((p, arrays[role]) for p, role in self._roles.items()),
        ):
            try:
                tensors[port.name] = shaped(self._path, from_numpy(values, port.element), port)
            except Misfit as misfit:
                problem = f'the tokens of {self._path} do not fit "{port.name}": {misfit.problem}'
                raise mismatch(problem, "Check that the tokenizer is this model's") from None
        return tensors


def _inputs(path: str, intake: Intake) -> tuple[Port, dict[Port, str]]:
    """The input for the ids, and what each input that goes with them takes."""
    ports = [port for port in intake.open_ports if not re.search("decoder|encoder_", port.name)]
    roles = {}
    for port in ports:
        role = next((role for role, name in _ROLES.items() if name.search(port.name)), None)
        ranks = (0, 1) if role == "lengths" else (1, 2)
        if role and (port.shape is None or len(port.shape) in ranks):
            roles[port] = role
    whole = [p for p in ports if p.element.kind in ("int", "uint") and p.shape != ()]
    whole = [port for port in whole if port not in roles]
    named = [port for port in whole if re.search("(?i)input_?ids|word_?ids|token|^ids$", port.name)]
    return only_input(named or whole, intake, path, "text or token ids"), roles
