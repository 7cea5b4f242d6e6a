"""A Triton model repository: which versions it serves, and from which files."""

import os
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from fixturegen.core.errors import Fault, suggestion
from fixturegen.core.structs import replace
from fixturegen.triton.config import CONFIG_FILE, EnsembleStep, TritonModel
from fixturegen.triton.config_reader import invalid, parse_config, served_version
from fixturegen.zoo.found import MODEL_FILE, model_files
from fixturegen.zoo.tree import Folder

_VERSION = re.compile("0|[1-9][0-9]{0,17}")
_ONNX_RUNTIME = {"", "onnxruntime", "onnxruntime_onnx"}


class NotComputable(Exception):
    """Why only the server itself can tell what this model answers."""

    def __init__(self, reason: str, unknown: str = "") -> None:
        super().__init__(reason)
        self.unknown = unknown
        """The name of a step or a backend, which may just be misspelt."""


def version_folders(folder: Folder) -> dict[int, Folder]:
    return {int(name): inner for name, inner in folder.folders.items() if _VERSION.fullmatch(name)}


def holds_model(folder: Folder) -> bool:
    """Whether Triton would take this folder of a repository for a model."""
    versions = version_folders(folder).values()
    if CONFIG_FILE in folder.files:
        # With models, but no versions, the config was only shipped along.
        return bool(versions) or not _holds_onnx(folder)
    return any(name.startswith("model.") for v in versions for name in (*v.files, *v.folders))


def _holds_onnx(folder: Folder) -> bool:
    return bool(model_files(folder)) or any(map(_holds_onnx, folder.folders.values()))


class Repository:
    def __init__(
        self,
        shown: str,
        listing: Callable[[str], Folder | None],
        read: Callable[[str], bytes],
        warnings: list[str],
    ) -> None:
        """`listing` gives a model's folder, and `read` a file, by their paths in the repository."""
        self._shown, self._listing, self._read = shown, cache(listing), read
        self._config = cache(self._parsed)
        self._warnings = warnings

    def _path(self, name: str) -> str:
        return os.path.join(self._shown, name, CONFIG_FILE)

    def _folder(self, name: str) -> Folder:
        folder = self._listing(name) or Folder()
        for part in (folder, *version_folders(folder).values()):
            if part.fault:
                raise part.fault
        return folder

    def _parsed(self, name: str) -> Any:
        present = CONFIG_FILE in self._folder(name).files
        data = self._read(f"{name}/{CONFIG_FILE}") if present else None
        config, unknown = parse_config(self._path(name), data)
        self._warnings += [
            f'{self._path(name)} has the unknown key "{key}". Unless a later release has it, '
            "Triton will not load this model"
            for key in dict.fromkeys(unknown)
        ]
        return config

    def stated_name(self, name: str) -> str:
        return str(self._config(name).name)

    def served_versions(self, name: str) -> list[int]:
        config = self._config(name)
        present = sorted(version_folders(self._folder(name)))
        if not present:
            if not config.HasField("ensemble_scheduling"):
                self._require_onnx(name, Folder())
                problem = f"{self._path(name)} has no version folder beside it"
                raise Fault("missing-model", problem, f"Put the model in {name}/1/{MODEL_FILE}")
            present = [1]  # an ensemble's is empty, and Git keeps no empty folder
        policy = config.version_policy
        if policy.HasField("all"):
            return present
        if policy.HasField("specific"):
            served = [version for version in present if version in policy.specific.versions]
        else:
            count = policy.latest.num_versions if policy.HasField("latest") else 1
            served = present[max(len(present) - count, 0) :]
        if not served:
            wanted = list(policy.specific.versions)
            problem = f"serves the versions {wanted}, but the folder holds {present}"
            raise invalid(self._path(name), problem, "Mend its version_policy")
        return served

    def model(self, name: str, version: int, callers: tuple[str, ...] = ()) -> TritonModel:
        config, path = self._config(name), self._path(name)
        if config.HasField("ensemble_scheduling"):
            model = served_version(config, path, name, version, "")
            return self._ensemble(model, config, (*callers, name))
        folder = version_folders(self._folder(name))[version]
        self._require_onnx(name, folder)
        file = config.default_model_filename or MODEL_FILE
        parts = file.split("/")
        for part in parts[:-1]:
            folder = folder.folders.get(part, Folder())
        if parts[-1] in folder.folders:
            folder, parts = folder.folders[parts[-1]], [*parts, MODEL_FILE]
        file = "/".join([name, str(version), *parts])
        if parts[-1] not in folder.files:
            problem = f"Triton would load {os.path.join(self._shown, file)}, which does not exist"
            remedy = f"Add it, or set default_model_filename. {suggestion(parts[-1], folder.files)}"
            raise folder.fault or Fault("missing-model", problem, remedy)
        for port in config.output:
            labels = port.label_filename
            if labels and "/" not in labels and labels not in self._folder(name).files:
                raise invalid(path, f'names the labels "{labels}", which do not lie beside it')
        return served_version(config, path, name, version, file)

    def _require_onnx(self, name: str, version: Folder) -> None:
        config = self._config(name)
        if others := sorted({config.backend, config.platform} - _ONNX_RUNTIME):
            raise NotComputable(f'"{name}" runs on {others[0]}, not on ONNX Runtime', others[0])
        if not (config.backend or config.platform):  # Triton goes by the file's name
            held = [file for file in (*version.files, *version.folders) if file[:6] == "model."]
            file = config.default_model_filename or min(held, default=MODEL_FILE)
            if not file.endswith(".onnx") and (
                config.default_model_filename or MODEL_FILE not in held
            ):
                raise NotComputable(f'"{name}" is {file}, not an ONNX model')
        if config.batch_input or config.batch_output or any(
            port.allow_ragged_batch for port in config.input
        ):  # fmt: skip
            raise NotComputable(f'"{name}" takes ragged batches, which the server lays out')

    def _ensemble(self, model: TritonModel, config: Any, callers: tuple[str, ...]) -> TritonModel:
        path = self._path(callers[-1])
        waiting = [self._member(step, callers) for step in config.ensemble_scheduling.step]
        known = {port.name for port in model.inputs}
        members = []
        while waiting:
            ready = [m for m in waiting if all(name in known for _, name in m.inputs)]
            if not ready:
                lacking = min({name for _, name in waiting[0].inputs} - known)
                step = waiting[0].model.name
                raise invalid(path, f'hands "{lacking}" to "{step}", but nothing before gives it')
            waiting.remove(ready[0])
            members.append(ready[0])
            for _, name in ready[0].outputs:
                if name in known:
                    raise invalid(path, f'has two sources for "{name}"')
                known.add(name)
        if not (members and model.outputs):
            raise invalid(path, "is an ensemble without steps, or without outputs")
        for port in model.outputs:
            if port.name not in known:
                raise invalid(path, f'lists the output "{port.name}", which no step gives')
        return replace(model, members=tuple(members))

    def _member(self, step: Any, callers: tuple[str, ...]) -> EnsembleStep:
        name, path = step.model_name, self._path(callers[-1])
        if name in callers:
            raise invalid(path, f"runs itself: {' -> '.join([*callers, name])}")
        if not holds_model(self._folder(name)):  # a server may have several repositories
            raise NotComputable(f'its step "{name}" is not in this repository', name)
        served = self.served_versions(name)
        version = served[-1] if step.model_version == -1 else step.model_version
        if version not in served:
            problem = f'runs version {version} of "{name}", which serves {served}'
            raise invalid(path, problem, "Set model_version to one of those, or to -1")
        inputs, outputs = (tuple(sorted(m.items())) for m in (step.input_map, step.output_map))
        return EnsembleStep(self.model(name, version, callers), inputs, outputs)
