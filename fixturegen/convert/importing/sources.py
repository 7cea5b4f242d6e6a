"""Tells from SOURCE which framework made it, and finds the files that belong together."""

import os
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from fixturegen.core import files as file_kinds
from fixturegen.core.errors import Fault, UsageError, unreadable

_REFERENCE = re.compile(r"(.+\.py|\w+(\.\w+)*):\w+(\.\w+)*")
_MODEL_FILE = re.compile(r".*(\.(pt2|pt|pth|ts|torchscript|pdmodel|json)|predict_net.*\.pb)")
_KINDS = (
    "Give a .pt2 or TorchScript file, module:callable, an MXNet -symbol.json, "
    "a Paddle .json or .pdmodel, or a Caffe2 predict_net.pb"
)


@dataclass(frozen=True)
class SavedModel:
    framework: str
    files: tuple[str, ...]
    """The graph and then its weights, or the `module:callable`."""
    kind: str = ""
    """Which of PyTorch's three forms it has."""


def detect(given: str) -> SavedModel:
    if not os.path.lexists(given):
        missing = given
        if found := _REFERENCE.fullmatch(given):
            # Python would take any other module of that name for a file that is not there.
            if not found[1].endswith(".py") or os.path.isfile(found[1]):
                return SavedModel("torch", (given,), "callable")
            missing = found[1]
        raise UsageError("no-source", f"{missing} does not exist", _KINDS)
    path = Path(given)
    try:
        source = _identify(_model_in(path) if path.is_dir() else path)
    except OSError as error:
        raise unreadable(error.filename or given, error) from error
    if source is None:
        remedy = "It is ONNX already: put it in a zoo" if path.suffix == ".onnx" else _KINDS
        raise UsageError("unknown-source", f"{given} is no model that can be imported", remedy)
    return source


def _head(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise Fault("unreadable", f"{path} is not a regular file", "Give the model's own file")
    with path.open("rb") as file:
        head = file.read(256)
    file_kinds.require_content(path, head)
    return head


def _model_in(folder: Path) -> Path:
    found = [
        path
        for path in sorted(folder.iterdir())
        if _MODEL_FILE.fullmatch(path.name) and not path.name.startswith(".")
        if path.suffix != ".json" or path.name.endswith("-symbol.json") or _is_paddle(path)
    ]
    if not found:
        raise UsageError("unknown-source", f"{folder} holds no model to import", _KINDS)
    return _only(found, f"{folder} holds several models")


def _only(paths: list[Path], problem: str) -> Path:
    if paths[1:]:
        names = ", ".join(path.name for path in paths[:20])
        raise UsageError("ambiguous-source", f"{problem}: {names}", "Give one of them as SOURCE")
    return paths[0]


def _is_paddle(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0 and b'"base_code"' in _head(path)


def _identify(path: Path) -> SavedModel | None:
    head, name = _head(path), path.name
    if head.startswith(b"PK\x03\x04"):
        return _torch(path)
    if name.endswith(("-symbol.json", ".params")):
        return _mxnet(path)
    if path.suffix in (".pdmodel", ".pdiparams") or _is_paddle(path):
        return _paddle(path)
    if found := re.fullmatch(r"(.*)(?:predict|init)(_net.*\.pb)", name):
        nets = (path.with_name(f"{found[1]}{role}{found[2]}") for role in ("predict", "init"))
        return _pair("caffe2", *nets)
    return None


def _pair(framework: str, *paths: Path) -> SavedModel:
    for path in paths:
        if not path.exists():
            problem = f"{path} is missing: this kind of model is a graph file and a weights file"
            raise Fault("incomplete-source", problem, "Put both in one folder")
        _head(path)
    return SavedModel(framework, tuple(map(str, paths)))


def _torch(path: Path) -> SavedModel | None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise Fault("incomplete-source", f"{path} is a damaged archive", "Copy it again") from error
    if members & {"archive_format", "serialized_exported_program.json"}:
        return SavedModel("torch", (str(path),), "pt2")
    if "constants.pkl" in members:
        return SavedModel("torch", (str(path),), "torchscript")
    if "data.pkl" in members:
        raise UsageError(
            "unknown-source",
            f"{path} comes from torch.save, so it holds weights but not the model's code",
            "Write a function that makes the model and loads them, and give module:function",
        )
    return None


def _mxnet(path: Path) -> SavedModel:
    if path.suffix == ".params":
        prefix = re.sub(r"-\d{4,}$", "", path.stem)
        return _pair("mxnet", path.with_name(f"{prefix}-symbol.json"), path)
    prefix = path.name.removesuffix("-symbol.json")
    pattern = re.compile(rf"{re.escape(prefix)}(-\d{{4,}})?\.params")
    epochs = [file for file in sorted(path.parent.iterdir()) if pattern.fullmatch(file.name)]
    epochs = epochs or [path.with_name(f"{prefix}-0000.params")]
    return _pair("mxnet", path, _only(epochs, f"{path} has several sets of weights"))


def _paddle(path: Path) -> SavedModel:
    if path.suffix == ".pdiparams":
        graphs = [path.with_suffix(suffix) for suffix in (".json", ".pdmodel")]
        found = [graph for graph in graphs if graph.exists()] or graphs[:1]
        return _pair("paddle", _only(found, f"{path} belongs to several models"), path)
    weights = path.with_suffix(".pdiparams")
    # A model without parameters, such as NMS alone, has no such file.
    if (
        weights.exists()
        or path.suffix == ".pdmodel"
        or re.search(rb'"#":\s*"p"', path.read_bytes())
    ):
        return _pair("paddle", path, weights)
    return _pair("paddle", path)
