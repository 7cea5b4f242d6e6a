"""Finds the models in a zoo, gives them their ids, and says whose data is whose."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct, field

from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, UsageError, suggestion
from fixturegen.zoo.data_sets import DataSet, data_sets_in, loose_files, numbered_files
from fixturegen.zoo.tree import Folder, list_folder

MODEL_FILE = "model.onnx"
_ARCHIVE = re.compile(r"(.+)\.(tar\.gz|tgz)", re.I | re.S)
UNUSABLE_NAME = re.compile("[\ud800-\udfff\\\\]")

Chooser = Callable[[Sequence[str]], str | None]
"""Given the ids of a folder and of its models, the file that the config says owns the data."""
Lister = Callable[[str], list[str]]
"""The files in an archive."""


class ZooModel(Struct, frozen=True):
    id: str
    folder: str
    """On disk, or inside `archive`."""
    file: str
    data_sets: tuple[DataSet, ...] = ()
    side_files: tuple[str, ...] = ()
    archive: str | None = None

    @property
    def path(self) -> str:
        return os.path.join(self.folder, self.file)


class Zoo(Struct):
    models: list[ZooModel] = []
    faults: list[tuple[str, Fault]] = []
    """What was found in place of a model, by id."""
    shared_folders: list[str] = []
    """The ids of folders with data and several models, which a `file` rule may name."""


def list_archive(path: str) -> list[str]:
    from fixturegen.zoo.archive import member_names

    return member_names(path)


def find_models(
    path: str, choose: Chooser = lambda ids: None, lister: Lister = list_archive
) -> Zoo:
    """`path` is a folder, an .onnx file or an archive."""
    walk = _Walk(choose, lister)
    if os.path.isdir(path):
        walk.folder(path, list_folder(path), "", _own_name(path))
    elif not os.path.exists(path):
        raise UsageError("missing-zoo", f"{path} does not exist", "Give a folder of .onnx models")
    elif _is_model(path) or _ARCHIVE.fullmatch(path):
        walk.single_file(*os.path.split(path))
    else:
        problem = f"{path} is neither a folder, an .onnx file nor a .tar.gz archive"
        raise UsageError("missing-zoo", problem, "Give one of those as the zoo")
    return _without_clashes(walk.zoo)


def _is_model(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _stem(file: str) -> str:
    return found[1] if (found := _ARCHIVE.fullmatch(file)) else file[: -len(".onnx")]


def _own_name(path: str) -> str:
    return os.path.basename(os.path.abspath(path)).lstrip(".") or "model"


def _below(parent_id: str, name: str) -> str:
    return f"{parent_id}/{name}" if parent_id else name


class _Walk(Struct):
    choose: Chooser
    lister: Lister
    archive: str | None = None
    zoo: Zoo = field(default_factory=Zoo)

    def single_file(self, path: str, file: str) -> None:
        if not _is_model(file):
            return self._archives(path, Folder([file]), "")
        folder = list_folder(path or ".", depth=1)
        folder.files = sorted({*folder.files, file})
        model_id = _own_name(path) if file.lower() == MODEL_FILE else _stem(file)
        ids = {name: _stem(name) for name in folder.files if _is_model(name)} | {file: model_id}
        self._models(path, folder, _own_name(path), ids, data_sets_in(path, folder))
        self.zoo.models = [model for model in self.zoo.models if model.file == file]
        return None

    def folder(self, path: str, folder: Folder, folder_id: str, own_name: str) -> None:
        name = folder_id or own_name
        if folder.fault:
            self.zoo.faults.append((name, folder.fault))
        files = [file for file in folder.files if _is_model(file)]
        before = len(self.zoo.models) + len(self.zoo.faults)
        if not self.archive and any(map(_ARCHIVE.fullmatch, folder.files)):
            self._archives(path, folder, folder_id)
        alone = len(files) == 1 and before == len(self.zoo.models) + len(self.zoo.faults)
        data_sets = data_sets_in(path, folder)
        if files:
            ids = {file: name if alone else _below(folder_id, _stem(file)) for file in files}
            self._models(path, folder, name, ids, data_sets)
        else:
            # Without a model, a near miss may be anything, such as another backend's file.
            data_sets = [d for d in data_sets if d.inputs or d.outputs or (d.keyed and not d.fault)]
            if data_sets or (not folder_id and numbered_files(folder)):
                held = data_sets[0].name if data_sets else numbered_files(folder)[0]
                problem = f"{self._shown(path)} holds test data ({held}) but no .onnx model"
                remedy = "Put the model beside its data sets, or add a [[skip]] rule"
                self.zoo.faults.append((name, Fault("missing-model", problem, remedy)))
        for child, inner in folder.folders.items():
            self.folder(os.path.join(path, child), inner, _below(folder_id, child), child)

    def _shown(self, path: str) -> str:
        return os.path.join(self.archive, path) if self.archive else path or "."

    def _archives(self, path: str, folder: Folder, folder_id: str) -> None:
        taken = {*folder.folders, *(_stem(file) for file in folder.files if _is_model(file))}
        for file in filter(_ARCHIVE.fullmatch, folder.files):
            from fixturegen.zoo.archive import as_folder

            # An archive often lies beside its own model, unpacked.
            archive_id = _below(folder_id, file if _stem(file) in taken else _stem(file))
            inner = _Walk(self.choose, self.lister, archive := os.path.join(path, file))
            try:
                inner.folder("", as_folder(self.lister(archive)), archive_id, "")
            except Fault as fault:
                inner.zoo.faults.append((archive_id, fault))
            if len(inner.zoo.models) == 1:
                inner.zoo.models = [replace(inner.zoo.models[0], id=archive_id)]
            self.zoo.models += inner.zoo.models
            self.zoo.faults += inner.zoo.faults
            self.zoo.shared_folders += inner.zoo.shared_folders

    def _models(
        self, path: str, folder: Folder, folder_id: str, ids: dict[str, str], data: list[DataSet]
    ) -> None:
        try:
            if loose := loose_files(folder):
                problem = f"{os.path.join(self._shown(path), loose[0])} lies beside the model"
                raise Fault("misnamed-file", problem, "Move it into a folder, test_data_set_0")
            owner = self._owner(path, folder_id, ids) if data else None
        except Fault as fault:
            self.zoo.faults.append((folder_id, fault))
            return
        not_side = {name for data_set in data for name in data_set.files} | {"fixturegen.toml"}
        side = [
            name
            for name in folder.files
            if not (_is_model(name) or _ARCHIVE.fullmatch(name) or name in not_side)
        ]
        for file, model_id in ids.items():
            others = tuple(other for other in ids if other != file)  # as in other.onnx_data
            own = tuple(name for name in side if not name.startswith(others))
            data_sets = tuple(data) if file == owner else ()
            self.zoo.models.append(ZooModel(model_id, path, file, data_sets, own, self.archive))

    def _owner(self, path: str, folder_id: str, ids: dict[str, str]) -> str:
        if len(ids) == 1:
            return next(iter(ids))
        self.zoo.shared_folders.append(folder_id)
        if chosen := self.choose([folder_id, *ids.values()]):
            if chosen in ids:
                return chosen
            problem = f'a rule says file = "{chosen}", but {self._shown(path)} has no such model'
            raise Fault("ambiguous-data", problem, suggestion(chosen, ids))
        by_lower = {file.lower(): file for file in ids}
        for name in (MODEL_FILE, f"{folder_id.rpartition('/')[2]}.onnx".lower()):
            if name in by_lower:
                return by_lower[name]
        raise Fault(
            "ambiguous-data",
            f"{self._shown(path)} holds test data and several models: {', '.join(ids)}",
            f'Choose one in a [[model]] rule: match = "{folder_id}", file = "{min(ids)}"',
        )


def _without_clashes(zoo: Zoo) -> Zoo:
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
