"""What a walk through a zoo finds."""

import os
import re
from collections import Counter
from collections.abc import Sized
from typing import Protocol

from msgspec import Struct

from fixturegen.core.errors import Fault
from fixturegen.core.structs import replace
from fixturegen.zoo.data_sets import DataSet
from fixturegen.zoo.tree import Folder

MODEL_FILE = "model.onnx"
UNUSABLE_NAME = re.compile("[\ud800-\udfff\\\\]")


def is_ort_file(name: str) -> bool:
    """Whether this is a model in ONNX Runtime's own format."""
    return name.lower().endswith(".ort")


def is_model(name: str) -> bool:
    return name.lower().endswith((".onnx", ".ort"))


def model_files(folder: Folder) -> list[str]:
    """An .ort file beside an .onnx file is taken to be made from it."""
    files = [file for file in folder.files if is_model(file)]
    return [file for file in files if not is_ort_file(file)] or files


class ServerConfig(Protocol):
    """What planning needs of a model's config.pbtxt. The package `triton` reads the rest."""

    @property
    def name(self) -> str: ...
    @property
    def version(self) -> int: ...
    @property
    def members(self) -> Sized: ...
    @property
    def takes_sequences(self) -> bool: ...


class ZooModel(Struct, frozen=True):
    id: str
    folder: str
    """On disk, or inside `archive`."""
    file: str
    """For an ensemble, its config."""
    data_sets: tuple[DataSet, ...] = ()
    side_files: tuple[str, ...] = ()
    archive: str | None = None
    triton: ServerConfig | None = None
    repository: str = ""
    """Where the paths in `triton` start."""
    pretrained: tuple[str, ...] = ()
    """The files that count, if its folder is a Hugging Face one."""
    is_graph: bool = True
    """Otherwise it is a service alone, and `file` holds its weights."""
    part_of: str = ""
    """The id of the service whose folder holds this graph."""

    @property
    def path(self) -> str:
        return os.path.join(self.folder, self.file)

    @property
    def tolerance_files(self) -> list[str]:
        return [name for name in self.side_files if name.lower() == "data.json"]

    @property
    def copy_name(self) -> str:
        """What its copy is called. ONNX Runtime tells the formats apart by the ending."""
        if self.triton and self.triton.members:
            return self.file
        return "model.ort" if is_ort_file(self.file) else MODEL_FILE


class Zoo(Struct):
    models: list[ZooModel] = []
    faults: list[tuple[str, Fault]] = []
    """What was found in place of a model, by id."""
    skipped: list[tuple[str, str, str]] = []
    """Models that rightly get no fixtures: each one's id, a code and the reason."""
    doubts: dict[str, str] = {}
    """For those of them that may be skipped only by a slip, a warning."""
    shared_folders: list[str] = []
    """The ids of folders with data and several models, which a `file` rule may name."""
    warnings: list[str] = []


def without_clashes(zoo: Zoo) -> Zoo:
    """Refuse models whose fixtures would land on each other, or whose names cannot be stored."""
    places = Counter(model.id for model in zoo.models)
    places.update(f"{model.id}/{data.name}" for model in zoo.models for data in model.data_sets)
    sound = replace(zoo, models=[])
    for model in sorted(zoo.models, key=lambda model: model.id):
        names = [model.id, model.file, *(n for data in model.data_sets for n in data.files)]
        parent, _, last = model.id.rpartition("/")
        if UNUSABLE_NAME.search("".join(names)):
            problem = f"a name in {model.folder} is not UTF-8, or holds a backslash"
            sound.faults.append((model.id, Fault("invalid-name", problem, "Rename it")))
        elif places[model.id] > 1 or (parent in places and re.fullmatch("synthetic_[0-9]+", last)):
            problem = f'{model.path} and another model or case both have the id "{model.id}"'
            sound.faults.append((model.id, Fault("name-clash", problem, "Rename one")))
        else:
            sound.models.append(model)
    return sound
