"""Writes a zoo's folder for one model, whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fixturegen.core.case import Case
from fixturegen.core.copying import replace
from fixturegen.core.errors import EnvironmentFault, UsageError
from fixturegen.core.tensor import FileSpan, Tensors
from fixturegen.engines.graph import load_graph
from fixturegen.formats.base import require_sendable
from fixturegen.formats.ort import tensor_pieces
from fixturegen.tensors.spans import chunks


def require_free(dest: str) -> None:
    """Refuse a DEST that holds anything. Call it early too, to spare the user a long wait."""
    try:
        taken = os.path.lexists(dest) and (not os.path.isdir(dest) or bool(os.listdir(dest)))
    except OSError as error:
        raise _cannot_write(dest, error) from error
    if taken or not dest:
        problem = f"{dest or '.'} exists, and is not an empty folder"
        raise UsageError("dest-not-empty", problem, "Name a new folder, or remove this one")


def write_model_folder(dest: str, model_file: str, cases: Sequence[Case]) -> None:
    """Write model.onnx, its external weights, and test_data_set_N for each case."""
    require_free(dest)
    weight_files = load_graph(model_file).weight_files
    target = Path(dest).resolve()
    try:
        # An empty folder is filled, not replaced: it may be a mount point or the current folder.
        home = target if target.exists() else target.parent
        home.mkdir(parents=True, exist_ok=True)
        # The dot hides it from a build that walks the zoo meanwhile.
        with tempfile.TemporaryDirectory(prefix=".fixturegen-", dir=home) as scratch:
            staged = Path(scratch, "model")
            staged.mkdir()
            for name in weight_files:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(Path(model_file).parent / name, staged / name)
            with open(model_file, "rb") as source, open(staged / "model.onnx", "xb") as copy:
                shutil.copyfileobj(source, copy)
            for number, case in enumerate(cases):
                folder = staged / f"test_data_set_{number}"
                folder.mkdir()
                _write_tensors(folder, "input", case.inputs)
                _write_tensors(folder, "output", case.outputs)
            if home == target:
                _move_contents(staged, target)
            else:
                staged.rename(target)
    except OSError as error:
        raise _cannot_write(dest, error) from error


def _move_contents(staged: Path, target: Path) -> None:
    """The model goes last, so that a build never finds it without its data."""
    names = sorted(os.listdir(staged), key=lambda name: name == "model.onnx")
    try:
        for name in names:
            (staged / name).rename(target / name)
    except BaseException:
        for name in names:
            if not (staged / name).exists():
                (target / name).rename(staged / name)
        raise


def _write_tensors(folder: Path, role: str, tensors: Tensors) -> None:
    for number, (name, tensor) in enumerate(tensors.items()):
        with open(folder / f"{role}_{number}.pb", "wb") as file:
            for piece in require_sendable(role, tensor_pieces(replace(tensor, name=name))):
                file.writelines(chunks(piece) if isinstance(piece, FileSpan) else [piece])


def _cannot_write(dest: str, error: OSError) -> EnvironmentFault:
    problem = f"cannot write {dest}: {error.strerror or error}"
    return EnvironmentFault("cannot-write", problem, "Check the free space and your permissions")
