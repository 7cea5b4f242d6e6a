"""The work on one model, as it travels to a worker and back."""

import os
from importlib import import_module

from msgspec import Struct

from fixturegen.building.options import PIPELINE, Options
from fixturegen.cases.recipe import Recipe
from fixturegen.core.case import ServedName
from fixturegen.core.copying import replace
from fixturegen.core.errors import FixturegenError
from fixturegen.core.outcome import Outcome
from fixturegen.core.signature import Signature
from fixturegen.store.fixtures import Fixture
from fixturegen.store.hashing import Entries
from fixturegen.store.manifest import CaseRecord, Hashes, hash_of
from fixturegen.store.staging import Stage
from fixturegen.zoo.walk import MODEL_FILE, ZooModel

Paths = dict[str, str]
"""Where files are, by their names in the manifest."""


class Job(Struct):
    model: ZooModel
    served_as: ServedName
    options: Options
    staging: str
    to_build: list[Recipe] = []
    to_run_again: list[tuple[Recipe, Fixture]] = []
    """Cases that are up to date, but that --check or --cross-check must run."""
    copy: bool = False
    hashed: Entries = {}
    """What the worker need not hash again."""

    @property
    def source_folder(self) -> str:
        """Where the names of sources start."""
        return os.path.dirname(self.model.archive) if self.model.archive else self.model.folder

    @property
    def data_json(self) -> list[str]:
        return [name for name in self.model.side_files if name.lower() == "data.json"]

    @property
    def copies(self) -> dict[str, str]:
        """Each copy's original, apart from external weights, which only the model can name."""
        sides = (name for name in self.model.side_files if name.lower() != "manifest.json")
        return {MODEL_FILE: self.model.file} | {name: name for name in sides}

    def paths(self, *names: str) -> Paths:
        """The model's file and these beside it. An archive stands for all that is in it."""
        names = (os.path.basename(a),) if (a := self.model.archive) else (self.model.file, *names)
        folder = os.path.join(self.source_folder, "")
        return {name: folder + name for name in names}

    def sources(self, recipe: Recipe) -> Paths:
        data = () if isinstance(recipe.source, int) else recipe.source.files
        named = {f"config:{name}": path for name, path in recipe.files.items()}
        return self.paths(*data, *self.data_json) | named

    def settings(self, recipe: Recipe) -> Hashes:
        rules = [replace(rule, match="**") for rule in recipe.tolerance_rules]
        options = self.options
        return {
            "rules": hash_of([recipe.rule, rules, sorted(recipe.meant), self.served_as]),
            "flags": hash_of([options.written, options.negative, options.scalars_as_1d]),
        }


class Result(Struct):
    outcomes: dict[str, Outcome] = {}
    """By case."""
    records: dict[str, CaseRecord] = {}
    signature: Signature | None = None
    sources: Hashes = {}
    copies: Hashes = {}
    stage: Stage | None = None
    hashed: Entries = {}
    error: FixturegenError | None = None
    """What stopped the whole model or, unless it is a Fault, stops the whole run."""


def do(job: Job) -> Result:
    """Called in a worker."""
    result: Result = import_module(PIPELINE).do(job)
    return result
