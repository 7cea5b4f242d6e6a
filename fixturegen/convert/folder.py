"""Makes a zoo's folder for one model in a scratch folder, and publishes it whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from fixturegen.core.case import TensorCase
from fixturegen.core.errors import EnvironmentFault, Fault, UsageError
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.core.structs import replace
from fixturegen.core.tensor import FileSpan, Tensors
from fixturegen.protocols.base import require_sendable
from fixturegen.protocols.ort_messages import tensor_pieces
from fixturegen.tensors.spans import chunks


def make_folder(dest: str, fill: Callable[[Path], Outcome]) -> Report:
    """`fill` gets an empty folder, whose parent is scratch space. If it builds, that is DEST."""
    _require_free(dest)  # early too, to spare the user a long wait
    try:
        with tempfile.TemporaryDirectory(prefix="fixturegen-") as scratch:
            (folder := Path(scratch, "folder")).mkdir()
            if (outcome := fill(folder)).status == "built":
                _publish(folder, dest)
    except Fault as fault:
        # Even an unsupported model is a failure here, as it is the only one.
        outcome = replace(failure(dest, fault), status="failed")
    except OSError as error:
        problem = f"cannot work in {tempfile.gettempdir()}: {error.strerror or error}"
        raise EnvironmentFault("cannot-write", problem, "Free space, or set TMPDIR") from error
    return Report((outcome,))


def write_cases(folder: Path, cases: Iterable[TensorCase]) -> None:
    for number, case in enumerate(cases):
        (data_set := folder / f"test_data_set_{number}").mkdir()
        _write_tensors(data_set, "input", case.sample)
        _write_tensors(data_set, "output", case.answer)


def _require_free(dest: str) -> None:
    # As typed, "absent/../zoo" does not exist, though the folder that it leads to may.
    try:
        taken = any(
            os.path.lexists(path) and (not os.path.isdir(path) or os.listdir(path))
            for path in (dest, os.path.realpath(dest))
        )
    except OSError as error:
        raise _cannot_write(dest, error) from error
    if taken or not dest:
        problem = f"{dest or '.'} exists, and is not an empty folder"
        raise UsageError("dest-not-empty", problem, "Name a new folder, or remove this one")


def _publish(folder: Path, dest: str) -> None:
    _require_free(dest)
    target = Path(os.path.realpath(dest))
    try:
        # An empty folder is filled, not replaced: it may be a mount point or the current folder.
        home = target if target.exists() else target.parent
        home.mkdir(parents=True, exist_ok=True)
        # The dot hides it from a build that walks the zoo meanwhile.
        with tempfile.TemporaryDirectory(prefix=".fixturegen-", dir=home) as scratch:
            staged = Path(scratch, "model")
            shutil.copytree(folder, staged, copy_function=shutil.copyfile)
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
