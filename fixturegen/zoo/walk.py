"""Finds the models in a zoo, gives them their ids, and says whose data is whose."""

import os
import re
import zipfile
from collections.abc import Callable, Sequence

from msgspec import Struct, field

from fixturegen.core.errors import Fault, UsageError, suggestion
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.zoo.archive import as_folder, member_names
from fixturegen.zoo.data_sets import (
    DataSet,
    data_sets_in,
    meant_as_data,
    numbered_files,
    require_no_loose_files,
    side_files,
    without_model,
)
from fixturegen.zoo.found import (
    Zoo,
    ZooModel,
    is_model,
    is_ort_file,
    model_files,
    without_clashes,
)
from fixturegen.zoo.pretrained import CONFIG, files_that_count
from fixturegen.zoo.tree import Folder, list_folder

_ARCHIVE = re.compile(r"(.+)\.(tar\.gz|tgz)", re.I | re.S)
_MODULE = re.compile(r"\d+_[A-Z]\w+")
"""A part of a sentence-transformers model, such as 2_Dense."""

Chooser = Callable[[Sequence[str]], str | None]
"""Given the ids of a folder and of its models, the file that the config says owns the data."""
Lister = Callable[[str], list[str]]
"""The files in an archive."""


def find_models(path: str, choose: Chooser = lambda ids: None) -> Zoo:
    """`path` is a folder, a model or an archive. No server's config is read."""
    return Walk(choose, member_names).find(path)


def require_zoo(path: str) -> None:
    if not os.path.exists(path):
        raise UsageError("missing-zoo", f"{path} does not exist", "Give a folder of .onnx models")
    if not (os.path.isdir(path) or is_model(path) or _ARCHIVE.fullmatch(path)):
        problem = f"{path} is neither a folder, an .onnx file nor a .tar.gz archive"
        raise UsageError("missing-zoo", problem, "Give one of those as the zoo")


def _stem(file: str) -> str:
    return found[1] if (found := _ARCHIVE.fullmatch(file)) else file.rpartition(".")[0]


def _own_name(path: str) -> str:
    return os.path.basename(os.path.abspath(path)).lstrip(".") or "model"


def below(parent_id: str, name: str) -> str:
    return f"{parent_id}/{name}" if parent_id else name


class Walk(Struct):
    choose: Chooser
    lister: Lister
    archive: str | None = None
    zoo: Zoo = field(default_factory=Zoo)

    def find(self, path: str) -> Zoo:
        require_zoo(path)
        if os.path.isdir(path):
            self.root(path, list_folder(path), "", _own_name(path))
        else:
            self._single_file(*os.path.split(path))
        return without_clashes(self.zoo)

    def _single_file(self, path: str, file: str) -> None:
        if not is_model(file):
            return self._archives(path, Folder([file]), "")
        folder = list_folder(path or ".", depth=1)
        folder.files = sorted({*folder.files, file})
        model_id = _own_name(path) if _stem(file).lower() == "model" else _stem(file)
        alike = [n for n in folder.files if is_model(n) and is_ort_file(n) == is_ort_file(file)]
        ids = {name: _stem(name) for name in alike} | {file: model_id}
        self._models(path, folder, _own_name(path), ids, data_sets_in(path, folder))
        self.zoo.models = [model for model in self.zoo.models if model.file == file]
        if self.zoo.models and file == "model.onnx":
            self._service(path, folder, model_id, 0)
        return None

    def root(self, path: str, folder: Folder, folder_id: str, own_name: str) -> None:
        self._folder(path, folder, folder_id, own_name)

    def _folder(self, path: str, folder: Folder, folder_id: str, own_name: str) -> None:
        name, before = folder_id or own_name, len(self.zoo.models)
        if folder.fault:
            self.zoo.faults.append((name, folder.fault))
        files = model_files(folder)
        alone = len(files) == 1
        if not self.archive and any(map(_ARCHIVE.fullmatch, folder.files)):
            models, faults = len(self.zoo.models), len(self.zoo.faults)
            self._archives(path, folder, folder_id)
            # An .ort file changes no other model's id.
            added = [model for model in self.zoo.models[models:] if not is_ort_file(model.file)]
            alone = alone and not added and faults == len(self.zoo.faults)
        data_sets = data_sets_in(path, folder)
        if files:
            ids = {file: name if alone else below(folder_id, _stem(file)) for file in files}
            self._models(path, folder, name, ids, data_sets)
            self._other_ort_files(folder, folder_id, files)
        elif held := meant_as_data(data_sets) or ([] if folder_id else numbered_files(folder)):
            self.zoo.faults.append((name, without_model(self.shown(path), held[0])))
        self.subfolders(path, folder, folder_id)
        if not self.archive and not _MODULE.fullmatch(own_name):
            self._service(path, folder, name, before)

    def _service(self, path: str, folder: Folder, name: str, first: int) -> None:
        """A Hugging Face folder is one too. `first` is the place of its first graph in the zoo."""
        inner = folder.folders.items() if CONFIG in folder.files else ()
        below = (f"{child}/{file}" for child, own in inner for file in own.files)
        if CONFIG not in folder.files or not (files := files_that_count([*folder.files, *below])):
            return
        models, places = self.zoo.models, (path, os.path.join(path, "onnx"))
        for at, model in enumerate(models[first:], first):
            if model.id == name:
                models[at] = replace(model, pretrained=files)
            elif model.folder in places:
                models[at] = replace(model, part_of=name)
        if all(model.id != name for model in models[first:]):
            models.append(ZooModel(name, path, files[0], pretrained=files, is_graph=False))

    def subfolders(self, path: str, folder: Folder, folder_id: str) -> None:
        for name, inner in folder.folders.items():
            self._folder(os.path.join(path, name), inner, below(folder_id, name), name)

    def _other_ort_files(self, folder: Folder, folder_id: str, models: list[str]) -> None:
        """Name those whose names do not show that they were made from a model beside them."""
        for file in filter(is_ort_file, folder.files):
            if not any(file.startswith(f"{_stem(model)}.") for model in models):
                reason = f"{models[0]} lies beside it\nTo test both, give it a folder of its own"
                self.zoo.skipped.append((below(folder_id, file), "beside-onnx", reason))

    def shown(self, path: str) -> str:
        return os.path.join(self.archive, path) if self.archive else path or "."

    def _archives(self, path: str, folder: Folder, folder_id: str) -> None:
        taken = {*folder.folders, *map(_stem, model_files(folder))}
        for file in filter(_ARCHIVE.fullmatch, folder.files):
            # An archive often lies beside its own model, unpacked.
            archive_id = below(folder_id, file if _stem(file) in taken else _stem(file))
            inner = type(self)(self.choose, self.lister, archive := os.path.join(path, file))
            try:
                inner.root("", as_folder(self.lister(archive)), archive_id, "")
            except Fault as fault:
                inner.zoo.faults.append((archive_id, fault))
            models = inner.zoo.models
            chief = [model for model in models if not is_ort_file(model.file)] or models
            self.zoo.models += [replace(m, id=archive_id) if [m] == chief else m for m in models]
            self.zoo.skipped += inner.zoo.skipped
            self.zoo.faults += inner.zoo.faults
            self.zoo.warnings += inner.zoo.warnings
            self.zoo.doubts |= inner.zoo.doubts
            self.zoo.shared_folders += inner.zoo.shared_folders

    def _models(
        self, path: str, folder: Folder, folder_id: str, ids: dict[str, str], data: list[DataSet]
    ) -> None:
        try:
            require_no_loose_files(self.shown(path), folder)
            owner = self._owner(path, folder_id, ids) if data else None
        except Fault as fault:
            self.zoo.faults.append((folder_id, fault))
            return
        for file, model_id in ids.items():
            own = side_files(folder, data, file, ids)
            data_sets = tuple(data) if file == owner else ()
            self.zoo.models.append(ZooModel(model_id, path, file, data_sets, own, self.archive))

    def _owner(self, path: str, folder_id: str, ids: dict[str, str]) -> str:
        if len(ids) == 1:
            return next(iter(ids))
        self.zoo.shared_folders.append(folder_id)
        if chosen := self.choose([folder_id, *ids.values()]):
            if chosen in ids:
                return chosen
            problem = f'a rule says file = "{chosen}", but {self.shown(path)} has no such model'
            raise Fault("ambiguous-data", problem, suggestion(chosen, ids))
        by_lower = {_stem(file).lower(): file for file in ids}
        for name in ("model", folder_id.rpartition("/")[2].lower()):
            if name in by_lower:
                return by_lower[name]
        raise Fault(
            "ambiguous-data",
            f"{self.shown(path)} holds test data and several models: {', '.join(ids)}",
            f'Choose one in a [[model]] rule: match = "{folder_id}", file = "{min(ids)}"',
        )


def passed_over(
    model: ZooModel, signature: Signature, in_use: Callable[[], list[str]]
) -> list[str]:
    """A warning for each .npz of the model's tensors. `in_use` gives what its cases read."""
    names = () if model.archive else model.side_files
    paths = [os.path.join(model.folder, name) for name in names if name.lower().endswith(".npz")]
    return [
        f"{path} holds tensors of {model.id}, but is no case. "
        "Rename it to test_data_0.npz, or name it as `data` in a [[model]] rule"
        for path in paths
        if _is_data(_keys(path), signature)
        and os.path.abspath(path) not in map(os.path.abspath, in_use())
    ]


def _keys(path: str) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return set()  # any file may lie beside a model


def _is_data(keys: set[str], signature: Signature) -> bool:
    inputs = {port.name for port in signature.inputs}
    tensors = inputs | {port.name for port in signature.outputs} | {"inputs", "outputs"}
    return bool(keys) and (keys <= tensors or set() < inputs <= keys)
