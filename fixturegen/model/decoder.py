"""A language model's network, run token by token with its cache."""

from abc import ABC, abstractmethod
from inspect import signature
from typing import Any

import numpy as np

from fixturegen.model.engine import EngineError
from fixturegen.model.network import OnnxNetwork, TorchNetwork, cannot_run
from fixturegen.tensors.arrays import Array, dtype_of, from_array, to_array
from fixturegen.zoo.pretrained import ModelFolder

_PAST = "past_key_values"
_PIECE = 256
"""Tokens. A graph gives logits for every place, which for a long prompt would be gigabytes."""


class Decoder(ABC):
    """Each method gives the next token's logits, with a row for each text under way."""

    @abstractmethod
    def start(self, prompt: list[int], half: bool = False) -> Array:
        """With `half`, each step's result is rounded to float16, as on a GPU."""

    @abstractmethod
    def step(self, rows: list[int], tokens: list[int]) -> Array:
        """Go on with these rows, each by its token. A row that is named twice branches."""


def load_decoder(folder: ModelFolder) -> Decoder:
    return _OnnxDecoder(folder) if folder.is_onnx else _TorchDecoder(folder)


class _TorchDecoder(Decoder):
    def __init__(self, folder: ModelFolder) -> None:
        self._network = TorchNetwork(folder, "ForCausalLM")
        taken = signature(self._network.model.forward).parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in taken else {}
        self._key = "cache" if "cache" in taken else _PAST  # as transformers has renamed it
        self._cache: Any = None
        self._ids = np.zeros((0, 0), np.int64)

    def start(self, prompt: list[int], half: bool = False) -> Array:
        self._network.half, self._cache, self._ids = half, None, np.array([prompt], np.int64)
        return self._run()

    def step(self, rows: list[int], tokens: list[int]) -> Array:
        if self._cache is not None and rows != list(range(len(self._ids))):
            with self._network.torch.inference_mode():
                self._cache.reorder_cache(self._network.torch.tensor(rows))
        self._ids = np.column_stack([self._ids[rows], tokens])
        return self._run()

    def _run(self) -> Array:
        torch, cache = self._network.torch, self._cache
        ids = torch.tensor(self._ids if cache is None else self._ids[:, -1:])
        options = self._options | ({} if cache is None else {self._key: cache})
        try:
            with torch.inference_mode():
                result = self._network.model(input_ids=ids, use_cache=True, **options)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise cannot_run(self._network.folder, error) from error
        self._cache = result.get(self._key)  # without one, each step runs the whole text
        return np.array(result.logits[:, -1].numpy())


class _OnnxDecoder(Decoder):
    def __init__(self, folder: ModelFolder) -> None:
        self._network = OnnxNetwork(folder)
        self._inputs = {port.name: port for port in self._network.graph.signature.inputs}
        self._half, self._ids = False, np.zeros((0, 0), np.int64)
        self._past: dict[str, Array] = {}

    def start(self, prompt: list[int], half: bool = False) -> Array:
        self._half = half
        self._past = {name: self._empty(name) for name in self._inputs if name.startswith(_PAST)}
        piece = _PIECE if self._past else len(prompt)
        for done in range(0, len(prompt), piece):
            self._ids = np.array([prompt[: done + piece]], np.int64)
            logits = self._run(done)
        return logits

    def step(self, rows: list[int], tokens: list[int]) -> Array:
        self._past = {name: values[rows] for name, values in self._past.items()}
        self._ids = np.column_stack([self._ids[rows], tokens])
        return self._run(self._ids.shape[1] - 1 if self._past else 0)

    def _empty(self, name: str) -> Array:
        shape = self._inputs[name].shape or ()
        if len(shape) != 4 or not (isinstance(shape[1], int) and isinstance(shape[3], int)):
            raise cannot_run(self._network.folder, f'the shape of its input "{name}" is not stated')
        return np.zeros((1, shape[1], 0, shape[3]))

    def _run(self, done: int) -> Array:
        """On the tokens after the first `done`, which the cache holds."""
        ids, folder = self._ids, self._network.folder
        feed = self._past | {
            "input_ids": ids[:, done:],
            "attention_mask": np.ones_like(ids),
            "position_ids": np.indices(ids.shape)[1][:, done:],
            "use_cache_branch": np.array([done > 0]),
        }
        if unknown := sorted(self._inputs.keys() - feed.keys()):
            raise cannot_run(folder, f'its graph has the unknown input "{unknown[0]}"')
        tensors = {
            n: from_array(feed[n].astype(dtype_of(p.element))) for n, p in self._inputs.items()
        }
        presents = {name: name.replace(_PAST, "present") for name in self._past}
        first = self._network.graph.signature.outputs[0].name
        try:
            results = self._network.engine(self._half).run(tensors, [first, *presents.values()])
        except EngineError as error:
            raise cannot_run(folder, error) from error
        self._past = {name: to_array(results[own]) for name, own in presents.items()}
        return np.array(to_array(results[first])[:, -1], np.float32)
