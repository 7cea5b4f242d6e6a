"""Tells recorded data from other files."""

import os
import re
from collections.abc import Iterable

from msgspec import Struct

from fixturegen.core.errors import Fault
from fixturegen.zoo.tree import Folder

_NUMBERED = re.compile(r"(input|output)_([0-9]{1,9})\.(pb|npy)", re.I)
_NEAR_MISS = re.compile(r"(in|out)puts?([^a-z].*)?\.(pb|npy|npz)", re.I | re.S)
_OTHER_FORM = re.compile(r"(in|out)put_[0-9]+\.(pb|npy)\.", re.I)
_SET_NAME = re.compile(r"test_data_set_[0-9]+", re.I)
_HALVES = ("inputs.npz", "outputs.npz")
_NO_SIDE_FILE = (".onnx", ".tar.gz", ".tgz")
_NPZ = re.compile(r"(test_data.*)\.npz", re.I | re.S)


class DataSet(Struct, frozen=True):
    """The files of one case, relative to the model's folder."""

    name: str
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    keyed: tuple[str, ...] = ()
    """NumPy files whose keys, or own names, say which tensors they hold."""
    fault: Fault | None = None

    @property
    def files(self) -> tuple[str, ...]:
        return self.inputs + self.outputs + self.keyed

    def seen_from(self, way: str) -> "DataSet":
        """With its files relative to another folder, from which `way` leads to this one."""
        groups = self.inputs, self.outputs, self.keyed
        inputs, outputs, keyed = (tuple(f"{way}/{file}" for file in files) for files in groups)
        return DataSet(self.name, inputs, outputs, keyed, self.fault)


def numbered_files(folder: Folder) -> list[str]:
    return [name for name in folder.files if _NUMBERED.fullmatch(name)]


def require_no_loose_files(path: str, folder: Folder) -> None:
    """Refuse data that belongs in a data set's folder."""
    if loose := numbered_files(folder) + [name for name in folder.files if name.lower() in _HALVES]:
        problem = f"{os.path.join(path, loose[0])} lies beside the model"
        raise Fault("misnamed-file", problem, "Move it into a folder, test_data_set_0")


def meant_as_data(data_sets: Iterable[DataSet]) -> list[str]:
    """Their names. Without a model, a near miss may be anything, such as another backend's file."""
    return [d.name for d in data_sets if d.inputs or d.outputs or (d.keyed and not d.fault)]


def without_model(path: str, data: str) -> Fault:
    problem = f"{path} holds test data ({data}) but no .onnx model"
    remedy = "Put the model beside its data sets, or add a [[skip]] rule"
    return Fault("missing-model", problem, remedy)


def side_files(
    folder: Folder, data_sets: Iterable[DataSet], file: str, models: Iterable[str]
) -> tuple[str, ...]:
    """The files that go with one of a folder's models, such as its labels."""
    taken = {name for data in data_sets for name in data.files} | {file, "fixturegen.toml"}
    others = tuple(other for other in models if other != file)  # as in other.onnx_data
    return tuple(
        name
        for name in folder.files
        if not (name in taken or name.startswith(others) or name.lower().endswith(_NO_SIDE_FILE))
    )


def data_sets_in(path: str, folder: Folder) -> list[DataSet]:
    """The data sets beside a model. `path` is only for messages."""
    found = {}
    for name, inner in folder.folders.items():
        if not any(file.lower().endswith(".onnx") for file in inner.files) and (
            data_set := _from_folder(path, name, inner)
        ):
            found[name] = data_set
    for file in folder.files:
        if npz := _NPZ.fullmatch(file):
            problem = f"{os.path.join(path, file)} and another data set would both be {npz[1]}"
            clash = Fault("name-clash", problem, "Rename one") if npz[1] in found else None
            found[npz[1]] = DataSet(npz[1], keyed=(file,), fault=clash)
    return [found[name] for name in sorted(found)]


def _from_folder(path: str, name: str, folder: Folder) -> DataSet | None:
    numbered: dict[str, list[tuple[int, str]]] = {"input": [], "output": []}
    keyed = []
    fault = None
    named_as_data = name.lower().startswith("test_data")
    for file in folder.files:
        if found := _NUMBERED.fullmatch(file):
            numbered[found[1].lower()].append((int(found[2]), f"{name}/{file}"))
        elif file.lower() in _HALVES or (named_as_data and file.lower().endswith((".npy", ".npz"))):
            keyed.append(f"{name}/{file}")
        elif _NEAR_MISS.fullmatch(file) or (named_as_data and file.lower().endswith(".pb")):
            fault = _misnamed(path, name, file)
    for role, files in numbered.items():
        files.sort()
        fault = fault or _misnumbered(path, name, role, files)
    inputs, outputs = (tuple(file for _, file in files) for files in numbered.values())
    if inputs or outputs or keyed or fault:
        return DataSet(name, inputs, outputs, tuple(keyed), fault)
    # Making inputs up in place of data that was not understood would hide that it was passed over.
    meant = [file for file in folder.files if _OTHER_FORM.match(file) or _SET_NAME.fullmatch(name)]
    return DataSet(name, fault=_misnamed(path, name, meant[0])) if meant else None


def _misnamed(path: str, name: str, file: str) -> Fault:
    problem = f"{os.path.join(path, name, file)} is not named as a tensor file is"
    return Fault("misnamed-file", problem, "Save tensors as input_N.pb and output_N.pb, from N = 0")


def _misnumbered(path: str, name: str, role: str, files: list[tuple[int, str]]) -> Fault | None:
    for wanted, (number, file) in enumerate(files):
        if number != wanted:
            cause = f"no {role}_{wanted}.pb" if number > wanted else f"another {role}_{number}"
            problem = f"{os.path.join(path, name)} holds {os.path.basename(file)}, and {cause}"
            return Fault("misnumbered-file", problem, f"Number the {role}s from 0, with no gap")
    return None
