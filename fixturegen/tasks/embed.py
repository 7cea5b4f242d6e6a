"""Texts to vectors, with the modules that a sentence-transformers folder lists."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.sample import Answer, Item, Mistake, Service
from fixturegen.tasks.base import Rival, Task, answer_of, finite, numbers_of, rule_to_fill
from fixturegen.tasks.text_samples import EXAMPLE
from fixturegen.tasks.texts import Steps, TextPipeline, is_plain, require_tokenizer
from fixturegen.tensors.arrays import Array
from fixturegen.zoo.pretrained import ModelFolder

_POOLINGS: dict[str, tuple[str, Callable[[Array, Array], Array]]] = {
    "cls": ("the first token's vector (CLS pooling)", lambda states, _: states[0]),
    "max": ("the tokens' maximum", lambda states, _: states.max(0)),
    "mean": ("the tokens' mean", lambda states, _: states.mean(0)),
    "mean_sqrt_len_tokens": ("the tokens' scaled sum", lambda s, _: s.sum(0) / np.sqrt(len(s))),
    "weightedmean": ("a mean weighted by place", lambda s, places: np.average(s, 0, places + 1)),
    "lasttoken": ("the last token's vector", lambda states, _: states[-1]),
}
_OLD_KEYS = (
    "cls_token",
    "max_tokens",
    "mean_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
)
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Tanh": np.tanh,
    "Identity": lambda values: values,
    "ReLU": lambda values: np.maximum(values, 0),
}
_USUAL_PROMPTS = (
    "query: ",
    "passage: ",
    "search_query: ",
    "search_document: ",
    "Represent this sentence for searching relevant passages: ",
)
_SETTINGS = "config_sentence_transformers.json"


def _modules(folder: ModelFolder) -> list[tuple[str, str]]:
    """Each one's class and folder."""
    listed = folder.read("modules.json") or []
    if not isinstance(listed, list) or not all(isinstance(m, dict) and "type" in m for m in listed):
        problem = f"{folder.path}/modules.json is not a list of modules, each with its type"
        raise Fault("invalid-data", problem, "Copy it again from the model's source")
    found = [(str(each["type"]).rpartition(".")[2], each.get("path", "")) for each in listed]
    for kind, path in found:
        if kind not in ("Transformer", "Pooling", "Dense", "Normalize") or (
            kind == "Transformer" and path
        ):
            problem = f"{folder.path}/modules.json lists {path or kind}, which cannot be run here"
            raise Unsupported("unknown-architecture", problem, "Use `fixturegen record` instead")
    return found


def _pooling(folder: ModelFolder, rule: ModelRule) -> tuple[list[str], dict[str, Any], str]:
    """The ways whose vectors are joined, the module's settings, and who says so."""
    name = next((f"{path}/config.json" for kind, path in _modules(folder) if kind == "Pooling"), "")
    settings = folder.settings(name)
    if rule.pooling:
        return [rule.pooling], settings, "Your rule"
    old = zip(_POOLINGS, _OLD_KEYS, strict=True)
    modes = settings.get("pooling_mode") or [
        m for m, key in old if settings.get(f"pooling_mode_{key}")
    ]
    modes = [modes] if isinstance(modes, str) else modes
    return (modes if set(modes) <= _POOLINGS.keys() else []), settings, f"The model's {name}"


class _Embedder(TextPipeline):
    def __init__(self, folder: ModelFolder, rule: ModelRule, service: Service) -> None:
        own, bert = folder.settings(_SETTINGS), folder.settings("sentence_bert_config.json")
        self._prompts: dict[str, str] = own.get("prompts") or {}
        prompt = self._prompts.get(own.get("default_prompt_name") or "", "")
        modes, pooling, self._asker = _pooling(folder, rule)
        super().__init__(
            folder,
            rule,
            "",
            limit=bert.get("max_seq_length"),
            prompt=prompt if rule.prompt is None else rule.prompt,
            edit=str.lower if bert.get("do_lower_case") else str,
            own={"modes": modes, "dense": True},
        )
        self._pools_prompt = pooling.get("include_prompt", True)
        self._dense = [_Dense(folder, path) for kind, path in _modules(folder) if kind == "Dense"]
        self._normalises, self._kept = service.activation == "normalize", own.get("truncate_dim")

    def answer(self, steps: Steps, item: Item, /) -> Answer:
        feed = self.feed(steps, item)
        states = self.network(feed, steps.half)[0].astype(float)
        if states.ndim != 2:
            problem = f"the first output of {self.network.folder.weights} is pooled already"
            raise Unsupported("unknown-architecture", problem, "Export the transformer alone")
        places = np.arange(min(self._unpooled(steps), len(states) - 1), len(states))
        poolings = (_POOLINGS[mode][1] for mode in steps.own["modes"])
        vector = np.concatenate([pool(states[places], places) for pool in poolings])
        for layer in self._dense if steps.own["dense"] else ():
            vector = layer(vector)
        return answer_of((_unit(vector) if self._normalises else vector)[: self._kept])

    def _unpooled(self, steps: Steps) -> int:
        """The tokens of a prompt that stays out of the pool, without the one that ends a text."""
        if self._pools_prompt or not steps.prompt:
            return 0
        ids = self.feed(steps, "")["input_ids"][0].tolist()
        return len(ids) - (ids[-1] in self.tokenizer.all_special_ids)

    def rivals(self) -> Sequence[Rival]:
        modes, prompt = self.steps.own["modes"], self.steps.prompt
        asks = f"{self._asker} asks for {' and '.join(_POOLINGS[mode][0] for mode in modes)}"
        found = [
            Rival(
                f"{mode}_pooling",
                "pooling",
                f"The server returns {_POOLINGS[mode][0]}. {asks}",
                self.changed(own={"modes": [mode]}),
            )
            for mode in ("cls", "mean", "max", "lasttoken")
            if len(modes) == 1 or not self._dense
        ]
        no_dense = "The server leaves out the Dense layer that the model's modules.json lists"
        found.append(Rival("no_dense", "pooling", no_dense, self.changed(own={"dense": False})))
        wants = f'The model asks for "{prompt}"' if prompt else "The model asks for none"
        for number, other in enumerate(
            dict.fromkeys(["", *self._prompts.values(), *_USUAL_PROMPTS])
        ):
            does = f'puts "{other}" before each text' if other else "adds no prefix"
            oracle = self.changed(prompt=other)
            found.append(
                Rival(f"prompt_{number}", "prompt", f"The server {does}. {wants}", oracle, is_plain)
            )
        return [*found, *super().rivals()]


class _Dense:
    def __init__(self, folder: ModelFolder, path: str) -> None:
        settings = folder.settings(f"{path}/config.json")
        kind = str(settings.get("activation_function", "Tanh")).rpartition(".")[2]
        if kind not in _ACTIVATIONS or (file := f"{path}/model.safetensors") not in folder.files:
            problem = f"{folder.path}/{path} has no model.safetensors, or the activation {kind}"
            remedy = "Save the model again with sentence-transformers"
            raise Unsupported("unknown-architecture", problem, remedy)
        self._activation, self._residual = _ACTIVATIONS[kind], settings.get("use_residual")
        self._weights = import_module("safetensors.numpy").load_file(
            os.path.join(folder.path, file)
        )

    def __call__(self, vector: Array) -> Array:
        weights = self._weights
        result = self._activation(weights["linear.weight"] @ vector + weights.get("linear.bias", 0))
        if self._residual:
            projection = weights.get("residual.weight")
            result = result + (vector if projection is None else projection @ vector)
        return result


def _unit(vector: Array) -> Array:
    return vector / (float(np.linalg.norm(vector)) or 1.0)


def _apart(want: Array, got: Array) -> float:
    if want.shape != got.shape:
        return np.inf
    with np.errstate(all="ignore"):
        return finite(float(np.linalg.norm(got - want)) / (float(np.linalg.norm(want)) or 1))


class Embed(Task):
    """The distance between two vectors is a share of the right one's length."""

    name, takes, noun = "embed", "text", "text"
    least_bounds: ClassVar = {"float32": 1e-3, "float16": 8e-3, "int8": 0.35}

    def describe(self, model_id: str, folder: ModelFolder, rule: ModelRule) -> Service | None:
        is_encoder = "vocab_size" in folder.config and folder.head in ("", "ForMaskedLM")
        if not (is_encoder or "modules.json" in folder.files or rule.task or rule.pooling):
            return None
        require_tokenizer(folder)
        if not _pooling(folder, rule)[0]:
            problem = f"{folder.path} does not say how its tokens' vectors become one"
            keys = 'pooling = "mean"  # or "cls", "max", "lasttoken"', "normalize = true"
            remedy = rule_to_fill(model_id, *keys, "max_tokens = 256  # as its source model says")
            raise Unsupported("needs-rule", problem, remedy)
        listed = any(kind == "Normalize" for kind, _ in _modules(folder))
        normalises = listed if rule.normalize is None else rule.normalize
        return Service("embed", "text", activation="normalize" if normalises else "none")

    def example(self, service: Service) -> Item:
        return EXAMPLE

    def pipeline(self, folder: ModelFolder, rule: ModelRule, service: Service) -> _Embedder:
        return _Embedder(folder, rule, service)

    def distance(self, one: Answer, other: Answer) -> float:
        return _apart(numbers_of(one), numbers_of(other))

    def gap(self, service: Service, want: Answer, got: Answer, bound: float) -> float:
        right, given = numbers_of(want), numbers_of(got)
        return min(_apart(right, given), _apart(_unit(right), given)) / bound

    def likeness(self, service: Service, rival: Answer, got: Answer, bound: float) -> float:
        with np.errstate(all="ignore"):
            return _apart(_unit(numbers_of(rival)), _unit(numbers_of(got))) / bound

    def mistake(self, service: Service, want: Answer, got: Answer, bound: float) -> Mistake | None:
        if self.distance(want, got) <= bound or self.likeness(service, want, got, bound) > 1:
            return None
        if self.gap(service, want, got, bound) <= 1:
            return Mistake(None, "the server normalises its vectors, which the model does not ask")
        asks = "asks for the length 1" if service.activation == "normalize" else "gives another"
        sentence = f"The vectors point the right way, but have a wrong length. The model {asks}"
        return Mistake("normalisation", sentence)

    def evidence(self, service: Service, want: Answer, got: Answer) -> str:
        right, given = numbers_of(want), numbers_of(got)
        if right.shape != given.shape:
            return f"{given.size:,} numbers, where {right.size:,} belong"
        with np.errstate(all="ignore"):
            cosine, lengths = _unit(right) @ _unit(given), np.linalg.norm([given, right], axis=1)
        same = abs(lengths[0] - lengths[1]) < 0.005 * lengths[1]
        return f"cosine {cosine:.4f}" + (
            "" if same else ", length {:.3g} for {:.3g}".format(*lengths)
        )


TASK = Embed()
