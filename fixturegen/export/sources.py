"""Finds the model that fixtures were built from, and proves by hash that it is that one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fixturegen.config.load import find_config
from fixturegen.core.errors import Fault
from fixturegen.engines.graph import Graph, load_graph
from fixturegen.export.served import Model
from fixturegen.store.hashing import StatCache
from fixturegen.zoo.archive import unpack
from fixturegen.zoo.walk import find_models


class Sources:
    """The models of a zoo or, without one, the copies in the built tree."""

    def __init__(self, zoo: str | None, config: str | None) -> None:
        self._zoo = zoo
        if zoo is not None:
            found = find_models(zoo, find_config(config, zoo).data_owner)
            self._models = {model.id: model for model in found.models}
            self._faults = dict(found.faults)

    @contextmanager
    def graph(self, model: Model) -> Iterator[Graph]:
        """Its files may be gone afterwards, as they may come from an archive."""
        built, hashes = model.manifest.sources, StatCache()
        with ExitStack() as stack:
            path = self._copy(model) if self._zoo is None else self._original(model, stack)
            if hashes.hash(path) not in built.values():
                raise _stale(path)
            graph = load_graph(path)
            for name in graph.weight_files:
                weights = os.path.join(os.path.dirname(path), name)
                if hashes.hash(weights) != built.get(name):
                    raise _stale(weights)
            yield graph
            if changed := hashes.changed_since_hashed():
                raise _stale(changed)

    def _copy(self, model: Model) -> str:
        for name in sorted(model.manifest.copies, key=lambda name: name != "model.onnx"):
            if name.lower().endswith(".onnx"):
                return str(model.fixtures[0].path.parent / name)
        problem = f"{model.fixtures[0].path.parent} holds fixtures, but not their model"
        raise Fault("missing-model", problem, "Add --zoo ZOO, or build with --copy-model")

    def _original(self, model: Model, stack: ExitStack) -> str:
        model_id = model.manifest.model
        if not (found := self._models.get(model_id)):
            problem = f'{self._zoo} has no model with the id "{model_id}"'
            remedy = "Give --zoo the same path that `fixturegen build` was given"
            raise self._faults.get(model_id) or Fault("missing-model", problem, remedy)
        if not found.archive:
            return found.path
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        unpack(found.archive, found.folder, scratch)
        return os.path.join(scratch, found.path)


def _stale(path: str) -> Fault:
    problem = f"{path} is not the file that the fixtures were built from"
    return Fault("stale", problem, "Run `fixturegen build` again")
