"""Adds the models of a Triton repository to a zoo: one for each version that is served."""

import os
import posixpath
import shlex
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from functools import cache

from fixturegen.core import limits
from fixturegen.core.errors import Fault, unreadable
from fixturegen.core.structs import replace
from fixturegen.triton.config import CONFIG_FILE, TritonModel
from fixturegen.triton.repository import NotComputable, Repository, holds_model, version_folders
from fixturegen.zoo.archive import files_named, member_names
from fixturegen.zoo.data_sets import (
    DataSet,
    data_sets_in,
    meant_as_data,
    require_no_loose_files,
    side_files,
    without_model,
)
from fixturegen.zoo.found import Zoo, ZooModel, model_files
from fixturegen.zoo.tree import Folder, list_folder
from fixturegen.zoo.walk import Chooser, Lister, Walk, below


def find_served(
    path: str,
    choose: Chooser = lambda ids: None,
    lister: Lister = member_names,
    *,
    triton: bool = True,
) -> Zoo:
    """As `find_models`. With `triton`, a config.pbtxt counts."""
    return (_TritonWalk if triton else Walk)(choose, lister).find(path)


class _TritonWalk(Walk):
    def root(self, path: str, folder: Folder, folder_id: str, own_name: str) -> None:
        """A model's folder may be a whole zoo or archive, under any name, as a mount's is."""
        if not _model_folders({"": folder}):
            return super().root(path, folder, folder_id, own_name)
        above, name = ("", ".") if self.archive else os.path.split(os.path.abspath(path))

        def listing(wanted: str) -> Folder | None:
            if wanted == name:
                return folder
            beside = os.path.join(above, wanted)  # where an ensemble's members are
            return list_folder(beside) if not self.archive and os.path.isdir(beside) else None

        lone_name = posixpath.basename(folder_id) or name
        walk = _RepositoryWalk(self.zoo, self.archive, above, listing, lone_name=lone_name)
        return walk.add(name, folder_id or own_name, folder_id and f"{folder_id}/")

    def subfolders(self, path: str, folder: Folder, folder_id: str) -> None:
        if CONFIG_FILE in folder.files and model_files(folder):
            self.zoo.warnings.append(
                f"{os.path.join(self.shown(path), CONFIG_FILE)} is not read, as this model "
                "has no version folder. For Triton to load it, move it to 1/model.onnx"
            )
        if names := _model_folders(folder.folders):
            walk = _RepositoryWalk(self.zoo, self.archive, path, folder.folders.get, names)
            for name in names:
                walk.add(name, below(folder_id, name), below(folder_id, f"{name}/"))
        others = {name: inner for name, inner in folder.folders.items() if name not in names}
        super().subfolders(path, replace(folder, folders=others), folder_id)


def _model_folders(folders: Mapping[str, Folder]) -> list[str]:
    """One config.pbtxt makes a repository. Triton works out those that the others lack."""
    if not any(CONFIG_FILE in inner.files and holds_model(inner) for inner in folders.values()):
        return []
    return [n for n, inner in folders.items() if CONFIG_FILE in inner.files or holds_model(inner)]


class _RepositoryWalk:
    def __init__(
        self,
        zoo: Zoo,
        archive: str | None,
        path: str,
        listing: Callable[[str], Folder | None],
        names: Sequence[str] = (),
        lone_name: str = "",
    ) -> None:
        """`names` are those of its models, as far as they are known."""
        self._zoo, self._archive, self._path, self._listing = zoo, archive, path, listing
        self._shown = os.path.join(archive or "", path)
        self._names, self._lone_name = names, lone_name
        self._packed_configs = cache(
            lambda at: files_named(at, CONFIG_FILE, limits.CONFIG_BYTES + 1)
        )
        self._repository = Repository(self._shown, listing, self._read, zoo.warnings)

    def _read(self, name: str) -> bytes:
        path = os.path.join(self._path, name)
        if self._archive:
            return self._packed_configs(self._archive)[os.path.normpath(path).replace(os.sep, "/")]
        try:
            with open(path, "rb") as file:
                return file.read(limits.CONFIG_BYTES + 1)
        except OSError as error:
            raise unreadable(path, error) from error

    def add(self, name: str, folder_id: str, prefix: str) -> None:
        folder, shown = self._listing(name) or Folder(), os.path.join(self._shown, name)
        try:
            served_as = self._repository.stated_name(name) or self._lone_name or name
            if served_as != name and not self._lone_name:
                problem = f'{os.path.join(shown, CONFIG_FILE)} names the model "{served_as}", '
                problem += f'but its folder is "{name}"'
                raise Fault("invalid-triton-config", problem, "Make them agree, as Triton demands")
            served = self._repository.served_versions(name)
            models = {f"{prefix}{v}": self._repository.model(name, v) for v in served}
            found = [
                self._zoo_model(model_id, name, folder, replace(model, name=served_as))
                for model_id, model in models.items()
            ]
        except NotComputable as reason:
            command = f"fixturegen record URL OUT --only {shlex.quote(served_as)}"
            text = f"{reason}\nRecord what the server answers: {command}"
            self._zoo.skipped.append((folder_id, "other-backend", text))
            if meant := self._meant_by(reason.unknown, name):
                self._zoo.doubts[folder_id] = f'{reason}. Did you mean "{meant}"?'
            return
        except Fault as fault:
            self._zoo.faults.append((folder_id, fault))
            return
        self._zoo.models += found
        for version in sorted(version_folders(folder).keys() - served):
            text = f"Triton serves version {', '.join(map(str, served))} only\n"
            text += f"To serve this one too, set version_policy in {CONFIG_FILE}"
            self._zoo.skipped.append((f"{prefix}{version}", "version-not-served", text))
        if held := meant_as_data(data_sets_in(shown, folder)):
            self._zoo.faults.append((folder_id, without_model(shown, held[0])))

    def _meant_by(self, unknown: str, own_name: str) -> str | None:
        if unknown.lower().startswith("onnx"):
            return "onnxruntime"
        others = [name for name in self._names if name not in (own_name, unknown)]
        return next(iter(get_close_matches(unknown, others, 1, 0.8)), None)

    def _zoo_model(self, model_id: str, name: str, folder: Folder, model: TritonModel) -> ZooModel:
        """Its data lies in its version's folder, or further down, beside the model's file."""
        *inner, file = model.file.split("/")[1:] if model.file else [CONFIG_FILE]
        path = os.path.join(self._path, name, *inner)
        shown, version = os.path.join(self._shown, name), str(model.version)
        data_sets: dict[str, DataSet] = {}
        for depth, part in enumerate(inner or [version], 1):
            folder, shown = folder.folders.get(part, Folder()), os.path.join(shown, part)
            require_no_loose_files(shown, folder)
            way = "/".join([".."] * (len(inner) - depth)) if inner else version
            data_sets |= {
                d.name: d.seen_from(way) if way else d for d in data_sets_in(shown, folder)
            }
        data = tuple(data_sets.values())
        sides = side_files(folder, data, file, model_files(folder)) if inner else ()
        return ZooModel(model_id, path, file, data, sides, self._archive, model, self._path)
