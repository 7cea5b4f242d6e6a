"""The network inside a model's folder: on ONNX Runtime if it has a graph, and else on torch."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import xxhash

from fixturegen.core.errors import Unsupported, missing_extra
from fixturegen.core.files import checked_head
from fixturegen.model.engine import Engine, EngineError
from fixturegen.model.graph import Graph, load_graph
from fixturegen.model.rounding import Rounding
from fixturegen.model.runtime import Runtime
from fixturegen.tensors.arrays import Array, dtype_of, from_array, to_array
from fixturegen.zoo.pretrained import ModelFolder

_KEPT_BYTES = 256 * 2**20
_THREADS = min(os.cpu_count() or 1, 8)


def load_network(folder: ModelFolder, head: str) -> "Network":
    """`head` ends the name of a transformers class, as in AutoModelForSequenceClassification."""
    checked_head(folder.weights)
    return OnnxNetwork(folder) if folder.is_onnx else TorchNetwork(folder, head)


def cannot_run(folder: ModelFolder, cause: object) -> Unsupported:
    said = " ".join(str(cause).split())
    remedy = "Export it to model.onnx, or record a server that you trust with `fixturegen record`"
    if "trust_remote_code" in said:
        said, remedy = "it needs code of its own", "If you trust that code, add --allow-library"
    return Unsupported("unknown-architecture", f"cannot run {folder.path}: {said:.250}", remedy)


class Network:
    """Gives the first output for one feed. Rivals often share a feed, so results are kept."""

    def __init__(self, folder: ModelFolder) -> None:
        self.folder = folder
        self._results: dict[bytes, Array] = {}
        self._room = _KEPT_BYTES

    def __call__(self, feed: Mapping[str, Array], half: bool = False) -> Array:
        """With `half`, each step's result is rounded to float16, as on a GPU."""
        state = xxhash.xxh3_128(bytes([half]))
        for name, values in sorted(feed.items()):
            state.update(f"{name}{values.shape}".encode() + values.tobytes())
        if (result := self._results.get(key := state.digest())) is None:
            result = np.array(self._run(feed, half), np.float32)
            if (room := self._room - result.nbytes) > 0:
                self._results[key], self._room = result, room
        return result

    def _run(self, feed: Mapping[str, Array], half: bool) -> Array:
        raise NotImplementedError


class OnnxNetwork(Network):
    def __init__(self, folder: ModelFolder) -> None:
        super().__init__(folder)
        self.graph = load_graph(folder.weights)
        try:
            self._engine: Engine = Runtime(self.graph, tuned=True, threads=_THREADS)
        except EngineError as error:
            raise cannot_run(folder, error) from error

    @cached_property
    def _rounded(self) -> Engine:
        return _in_half(self.graph, self._engine)

    def engine(self, half: bool) -> Engine:
        return self._rounded if half else self._engine

    def _run(self, feed: Mapping[str, Array], half: bool) -> Array:
        signature, tensors = self.graph.signature, {}
        for port in signature.inputs:
            if (values := feed.get(port.name)) is None:
                values = _usual_input(self.folder, port.name, feed)
            tensors[port.name] = from_array(values.astype(dtype_of(port.element)))
        name = signature.outputs[0].name
        try:
            return to_array(self.engine(half).run(tensors, [name])[name])
        except EngineError as error:
            raise cannot_run(self.folder, error) from error


class TableNetwork:
    """Gives some values of a graph that takes rows. One may lie before a ZipMap."""

    def __init__(self, folder: ModelFolder, graph: Graph, outputs: Sequence[str]) -> None:
        self._folder, self._graph, self._outputs = folder, graph, outputs
        sizes = ((port.shape or (None,))[0] for port in graph.signature.inputs)
        self._batch = next((size for size in sizes if isinstance(size, int)), None)
        copy = None
        if inner := set(outputs) - {port.name for port in graph.signature.outputs}:
            addition = type(graph.model)()
            for name in sorted(inner):
                addition.graph.output.add(name=name)
            with open(graph.path, "rb") as file:  # protobuf merges messages that are joined
                copy = file.read() + addition.SerializeToString()
        try:
            self._engine: Engine = Runtime(graph, copy=copy)
        except EngineError as error:
            raise cannot_run(folder, error) from error

    @cached_property
    def _rounded(self) -> Engine:
        return _in_half(self._graph, self._engine)

    def rows(self, feed: Mapping[str, Array], half: bool = False) -> list[Array]:
        """Each output, with a row for each row of the feed."""
        count = len(next(iter(feed.values())))
        engine, size, parts = self._rounded if half else self._engine, self._batch or count, []
        try:
            for start in range(0, count, size):
                picks = np.arange(start, start + size).clip(max=count - 1)
                given = engine.run(
                    {n: from_array(v[picks]) for n, v in feed.items()}, self._outputs
                )
                parts.append([to_array(given[name]).reshape(size, -1) for name in self._outputs])
        except (EngineError, ValueError) as error:
            raise cannot_run(self._folder, error) from error
        return [np.concatenate(own)[:count] for own in zip(*parts, strict=True)]


def _in_half(graph: Graph, otherwise: Engine) -> Engine:
    try:
        return Rounding(lambda graph, copy: Runtime(graph, copy=copy)).load(graph)
    except EngineError:  # then the task's least bound for float16 applies
        return otherwise


def _usual_input(folder: ModelFolder, name: str, feed: Mapping[str, Array]) -> Array:
    """What the network would assume in torch, where a graph makes it an input."""
    if (ids := feed.get("input_ids")) is not None:
        positions = np.broadcast_to(np.arange(ids.shape[-1]), ids.shape)
        usual = {
            "token_type_ids": 0 * ids,
            "attention_mask": 0 * ids + 1,
            "position_ids": positions,
        }
        if name in usual:
            return np.asarray(usual[name])
    raise cannot_run(folder, f'its graph has the input "{name}", which its processor does not give')


class TorchNetwork(Network):
    def __init__(self, folder: ModelFolder, head: str) -> None:
        super().__init__(folder)
        if not (find_spec("torch") and find_spec("transformers")):
            raise missing_extra("torch", f"Running {folder.weights}")
        os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
        # Threads that spin are ten times slower beside a busy server.
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        self.torch, transformers = import_module("torch"), import_module("transformers")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            model, loading = getattr(transformers, f"AutoModel{head}").from_pretrained(
                folder.path or ".",
                dtype=self.torch.float32,
                local_files_only=True,
                use_safetensors=True,
                trust_remote_code=folder.trusted,
                output_loading_info=True,
            )
        except MemoryError:
            raise
        except Exception as error:  # transformers raises errors of every kind
            raise cannot_run(folder, error) from error
        encoder_only = not head and hasattr(model, "encoder") and hasattr(model, "decoder")
        unused = ("pooler.", "decoder.") if not head else ()
        if lacking := sorted(key for key in loading["missing_keys"] if not key.startswith(unused)):
            raise cannot_run(folder, f"its weights lack {lacking[0]}, which would be made up")
        self.model: Any = (model.get_encoder() if encoder_only else model).eval()
        self.half = False
        layers = self.torch.nn.Linear, self.torch.nn.Conv2d, self.torch.nn.LayerNorm
        for layer in self.model.requires_grad_(False).modules():
            if isinstance(layer, layers):
                layer.register_forward_hook(self._round)

    def _round(self, layer: object, given: object, result: Any) -> Any:
        return result.half().float() if self.half else None

    def _run(self, feed: Mapping[str, Array], half: bool) -> Array:
        tensors = {name: self.torch.from_numpy(values.copy()) for name, values in feed.items()}
        self.half = half
        try:
            with self.torch.inference_mode():
                result: Array = self.model(**tensors)[0].numpy()
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise cannot_run(self.folder, error) from error
        return result
