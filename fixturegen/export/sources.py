"""Finds the model that fixtures were built from, and proves by hash that it is that one."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from fixturegen.config.load import zoo_config
from fixturegen.core.errors import Fault
from fixturegen.engines.graph import Graph, load_graph
from fixturegen.formats.stored import StoredModel
from fixturegen.store.hashing import StatCache, stamp_of
from fixturegen.store.manifest import Hashes
from fixturegen.zoo.archive import unpack
from fixturegen.zoo.walk import ZooModel, find_models


class Sources:
    """The models of a zoo or, without one, the copies in the built tree."""

    def __init__(self, zoo: str | None, config: str | None) -> None:
        self._zoo = zoo
        if zoo is not None:
            found = find_models(zoo, zoo_config(config, zoo).data_owner)
            self._models = {model.id: model for model in found.models}
            self._faults = dict(found.faults)

    @contextmanager
    def graph(self, model: StoredModel) -> Iterator[Graph]:
        """Its files may be gone afterwards, as they may come from an archive."""
        with ExitStack() as stack:
            if self._zoo is None:
                yield stack.enter_context(_proven(self._copy(model), model.manifest.copies))
            elif (found := self._original(model)).archive:
                # Its hash stands for all that is in it.
                stack.enter_context(_unchanged(found.archive, model.manifest.sources.values()))
                scratch = stack.enter_context(tempfile.TemporaryDirectory())
                unpack(found.archive, found.folder, scratch)
                yield load_graph(os.path.join(scratch, found.path))
            else:
                yield stack.enter_context(_proven(found.path, model.manifest.sources))

    def _copy(self, model: StoredModel) -> str:
        for name in sorted(model.manifest.copies, key=lambda name: name != "model.onnx"):
            if name.lower().endswith(".onnx"):
                return str(model.folder / name)
        problem = f"{model.folder} holds fixtures, but not their model"
        raise Fault("missing-model", problem, "Add --zoo ZOO, or build with --copy-model")

    def _original(self, model: StoredModel) -> ZooModel:
        if not (found := self._models.get(model.id)):
            problem = f'{self._zoo} has no model with the id "{model.id}"'
            remedy = "Give --zoo the same path that `fixturegen build` was given"
            raise self._faults.get(model.id) or Fault("missing-model", problem, remedy)
        return found


@contextmanager
def _proven(path: str, hashes: Hashes) -> Iterator[Graph]:
    with ExitStack() as stack:
        stack.enter_context(_unchanged(path, hashes.values()))
        graph = load_graph(path)
        for name in graph.weight_files:
            weights = os.path.join(os.path.dirname(path), name)
            stack.enter_context(_unchanged(weights, [hashes.get(name, "")]))
        yield graph


@contextmanager
def _unchanged(path: str, hashes: Iterable[str]) -> Iterator[None]:
    """Require one of these hashes, and that the file stays as it is meanwhile."""
    problem = f"{path} is not the file that the fixtures were built from"
    stale, stamp = Fault("stale", problem, "Run `fixturegen build` again"), stamp_of(path)
    if StatCache().hash(path) not in hashes:
        raise stale
    yield
    if stamp_of(path) != stamp:
        raise stale
