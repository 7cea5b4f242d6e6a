"""A tokenizer.json, with the settings that transformers keeps beside it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fixturegen.core.errors import Fault, missing_extra
from fixturegen.inputs.files import read_settings
from fixturegen.inputs.kinds import MODEL_CONFIG, TOKENIZER, TOKENIZER_CONFIG
from fixturegen.tensors.arrays import Array

Tokenized = tuple[Array, Array]
"""A text's ids and type ids."""

_NO_LIMIT = 10**9  # transformers writes 1e30 for none
_BLOCK_TEXTS = 1024
_LEFT = ("left", "Left")


class Tokenizer:
    def __init__(self, files: Mapping[str, str]) -> None:
        self._path = files[TOKENIZER]
        self._spec = read_settings(self._path)
        whole = self._loaded(None)
        settings, model = (read_settings(files.get(n)) for n in (TOKENIZER_CONFIG, MODEL_CONFIG))
        padding, cutting = self._spec.get("padding", {}), self._spec.get("truncation", {})
        if not isinstance(padding, dict) or not isinstance(cutting, dict):
            problem = f"{self._path} has a `padding` or `truncation` that is no object"
            raise Fault("invalid-data", problem, f"Give the model's own {TOKENIZER}")
        self.pad_id = _pad_id(whole, settings, padding)
        self.pads_left = settings.get("padding_side", padding.get("direction")) in _LEFT
        self._cuts_left = settings.get("truncation_side", cutting.get("direction")) in _LEFT
        places = model.get("max_position_embeddings"), model.get("n_positions")
        stated = _lowest(settings.get("model_max_length"), *places)
        self.limit = stated or _lowest(cutting.get("max_length")) or _NO_LIMIT
        self.shortest = len(whole.encode("").ids) + 1
        """Its special tokens, and one of the text."""

    def encode(self, texts: Sequence[str], limit: int) -> list[Tokenized]:
        side = "Left" if self._cuts_left else "Right"
        cut = {"direction": side, "max_length": limit, "strategy": "LongestFirst", "stride": 0}
        loaded, encoded = self._loaded(cut), []
        try:
            for start in range(0, len(texts), _BLOCK_TEXTS):
                block = loaded.encode_batch(texts[start : start + _BLOCK_TEXTS])
                encoded += [(np.array(e.ids, "i8"), np.array(e.type_ids, "i8")) for e in block]
        except Exception as error:  # tokenizers raises nothing more particular
            problem = f"{self._path} fails on the text: {error}"
            raise Fault("data-mismatch", problem, "Check that it is this model's") from error
        return encoded

    def _loaded(self, truncation: object) -> Any:
        try:
            import tokenizers
        except ImportError as error:
            raise missing_extra("text", f"Reading {self._path}") from error
        # The file's format is what tokenizers 0.x, which transformers may pin, shares with 1.x.
        text = json.dumps(self._spec | {"padding": None, "truncation": truncation})
        try:
            loaded = tokenizers.Tokenizer.from_str(text)
            return loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:
            problem = f"{self._path} is not a tokenizer: {error}"
            raise Fault("invalid-data", problem, f"Give the model's own {TOKENIZER}") from error


def _lowest(*limits: object) -> int | None:
    usable = (int(n) for n in limits if isinstance(n, int | float) and 1 <= n < _NO_LIMIT)
    return min(usable, default=None)


def _pad_id(loaded: Any, settings: Mapping[str, Any], padding: Mapping[str, Any]) -> int:
    stated = settings.get("pad_token"), padding.get("pad_token")
    for token in (*stated, "[PAD]", "<pad>", settings.get("eos_token"), "<|endoftext|>"):
        content = token.get("content") if isinstance(token, dict) else token
        if isinstance(content, str) and (found := loaded.token_to_id(content)) is not None:
            return int(found)
    return 0
