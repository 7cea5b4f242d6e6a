"""Tells recorded data from other files."""

import os
import re

from msgspec import Struct

from fixturegen.core.errors import Fault
from fixturegen.zoo.tree import Folder

_NUMBERED = re.compile(r"(input|output)_([0-9]{1,9})\.(pb|npy)", re.I)
_NEAR_MISS = re.compile(r"(in|out)puts?([^a-z].*)?\.(pb|npy|npz)", re.I | re.S)
_OTHER_FORM = re.compile(r"(in|out)put_[0-9]+\.(pb|npy)\.", re.I)
_SET_NAME = re.compile(r"test_data_set_[0-9]+", re.I)
_HALVES = ("inputs.npz", "outputs.npz")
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


def numbered_files(folder: Folder) -> list[str]:
    return [name for name in folder.files if _NUMBERED.fullmatch(name)]


def loose_files(folder: Folder) -> list[str]:
    """Data that belongs in a data set's folder."""
    return numbered_files(folder) + [name for name in folder.files if name.lower() in _HALVES]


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
