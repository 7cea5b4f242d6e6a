"""Finds the model that fixtures were built from, and proves by hash that it is that one."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from fixturegen.commands.originals import Originals, changed_file, copied_model, source_hashes
from fixturegen.config.load import zoo_config
from fixturegen.config.lookup import Config
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.structs import replace
from fixturegen.model.graph import Graph
from fixturegen.model.onnx_model import open_model
from fixturegen.protocols.stored import StoredModel
from fixturegen.store.hashing import StatCache, stamp_of
from fixturegen.store.manifest import Hashes
from fixturegen.store.origins import config_of, existing_path, read_origins
from fixturegen.triton.config import config_of as triton_config_of
from fixturegen.zoo.found import ZooModel, is_ort_file


class Sources:
    """The models of the given zoo, or else the tree's copies, or else the zoo that it remembers."""

    def __init__(self, out: str, zoo: str | None, config: str | None) -> None:
        self._out, self._zoo, self._config = out, zoo, config
        self._originals = cache(lambda zoo, config: Originals(zoo, zoo_config(config, zoo)))
        if zoo is not None:
            self._originals(zoo, config)  # a zoo that is none stops the run, not one model

    def _originals_of(self, model: StoredModel) -> Originals | None:
        if self._zoo is not None:
            return self._originals(self._zoo, self._config)
        if not copied_model(model.manifest):
            for origin in read_origins(self._out)[model.manifest.zoo :][:1]:
                if zoo := existing_path(self._out, origin.zoo):
                    return self._originals(zoo, self._config or config_of(model.folder))
        return None

    @contextmanager
    def proven(self, model: StoredModel) -> Iterator[ZooModel]:
        if originals := self._originals_of(model):
            found = originals.of(model.manifest)
            hashes = source_hashes(found, model.manifest)
        else:
            found = _copy(model)
            hashes = {found.path: model.manifest.copies[found.file]}
        with _unchanged(hashes):
            yield found

    @contextmanager
    def graph(self, model: StoredModel) -> Iterator[Graph]:
        """Its files may be gone afterwards, as they may come from an archive."""
        with self.proven(model) as found, ExitStack() as stack:
            _require_plain(model, found)
            opened = stack.enter_context(open_model(replace(found, triton=None), Config()))
            copies = model.manifest.copies
            copied = () if self._originals_of(model) else opened.files
            with _unchanged({os.path.join(found.folder, n): copies.get(n, "") for n in copied}):
                yield opened.graph


def _require_plain(model: StoredModel, found: ZooModel) -> None:
    """That it is one ONNX file, which takes the fixtures' tensors as they are."""
    config = triton_config_of(found)
    reshapes = config and any(port.reshape is not None for port in config.inputs + config.outputs)
    if model.keeps_state or reshapes or (config and config.members):
        problem = f"{model.id} needs its own config.pbtxt, for its sequences, steps or reshapes"
        raise Unsupported("triton-repository", problem, "Serve the zoo's own repository")
    if is_ort_file(found.file):
        problem = f"{found.path} is in ONNX Runtime's own format"
        raise Unsupported("triton-cannot-load", problem, "Build from the .onnx file")


def _copy(model: StoredModel) -> ZooModel:
    if name := copied_model(model.manifest):
        return ZooModel(model.id, str(model.folder), name)
    problem = f"{model.folder} holds fixtures, but not their model, and its zoo is not found"
    raise Fault("missing-model", problem, "Add --zoo ZOO, or build with --copy-model")


@contextmanager
def _unchanged(hashes: Hashes) -> Iterator[None]:
    """Require these hashes, and that the files stay as they are meanwhile."""
    stamps = {path: stamp_of(path) for path in hashes if os.path.isfile(path)}
    if not (path := changed_file(hashes, StatCache())):
        yield
        path = next((path for path, stamp in stamps.items() if stamp_of(path) != stamp), None)
    if path:
        problem = f"{path} is not the file that the fixtures were built from"
        raise Fault("stale", problem, "Run `fixturegen build` again")
