"""Finds the model in a zoo that fixtures were built from, and tells whether it has changed."""

import os
from functools import cache

from fixturegen.config.lookup import Config
from fixturegen.core.errors import Fault
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import Hashes, Manifest
from fixturegen.triton.walk import find_served
from fixturegen.zoo.found import MODEL_FILE, ZooModel, is_model


class Originals:
    def __init__(self, zoo: str, config: Config) -> None:
        self._zoo = zoo

        @cache
        def walk(triton: bool) -> dict[str, ZooModel | Fault]:
            found = find_served(zoo, config.data_owner, triton=triton)
            return {**dict(found.faults), **{model.id: model for model in found.models}}

        self._walk = walk
        walk(False)  # a zoo that is none stops the run, not one model

    def of(self, manifest: Manifest) -> ZooModel:
        found = self._walk(manifest.signature.max_batch_size is not None).get(manifest.model)
        if isinstance(found, ZooModel):
            return found
        problem = f'{self._zoo} has no model with the id "{manifest.model}"'
        remedy = "Give --zoo the same path that `fixturegen build` was given"
        raise found or Fault("missing-model", problem, remedy)


def source_hashes(found: ZooModel, manifest: Manifest) -> Hashes:
    """The hash that each of its files must have, by path. An archive stands for all in it."""
    folder, own = os.path.split(found.archive) if found.archive else (found.folder, found.file)
    hashes = {own: ""} | manifest.sources
    return {os.path.join(folder, name): digest for name, digest in hashes.items()}


def changed_file(hashes: Hashes, known: StatCache) -> str | None:
    for path, digest in hashes.items():
        if not os.path.isfile(path) or known.hash(path) != digest:
            return path
    return None


def copied_model(manifest: Manifest) -> str | None:
    """The model among the files that --copy-model wrote. Another may lie beside it."""
    models = [name for name in manifest.copies if is_model(name) and "/" not in name]
    return min(models, key=lambda name: (name != MODEL_FILE, name != "model.ort"), default=None)
