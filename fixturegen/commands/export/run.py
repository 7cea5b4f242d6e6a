"""Exports a built tree's models, one served name at a time, and the .proto sources."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import distribution
from itertools import filterfalse
from pathlib import Path

from fixturegen.commands.export.destination import Files, destination
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.outcome import SUCCESSES, Outcome, Report, failure
from fixturegen.core.wording import first_few
from fixturegen.protocols import v2
from fixturegen.protocols.services.base import is_service
from fixturegen.protocols.stored import StoredModel, opened, stored_models
from fixturegen.protocols.v2_tensors import DATATYPES
from fixturegen.store.fixtures import Fixture
from fixturegen.store.manifest import FILE_NAME
from fixturegen.tensors.messages import DESCRIPTOR_SET

_PACKAGE = Path(__file__).resolve().parents[2]
_REBUILD = "Run `fixturegen build` again to repair it"


Warnings = list[tuple[StoredModel, str]]
FilesOfModel = Callable[[str, Sequence[StoredModel], Warnings], Files]
"""Given a served name, its versions from the oldest, and a list to add warnings to."""


def triton_case(model: StoredModel, fixture: Fixture) -> TensorCase:
    """The fixture's tensors, if the Open Inference Protocol has their types."""
    case = model.case(fixture)
    for name, tensor in (*case.sample.items(), *case.answer.items()):
        if tensor.type.name not in DATATYPES:
            problem = f'"{name}" is {tensor}, and Triton has no such type'
            raise Unsupported("unsupported-type", problem, "Cast it inside the model")
    return case


def export_models(
    out: str, dest: str, only: Iterable[str], kind: str, files: FilesOfModel
) -> Report:
    names: dict[str, list[StoredModel]] = {}
    fixtures, doubts = opened(out, only)
    for model in stored_models(filterfalse(is_service, fixtures), v2.PROTOCOL.name):
        names.setdefault(model.served_as.name, []).append(model)
    services = list(dict.fromkeys(fixture.model for fixture in filter(is_service, fixtures)))
    left_out = f"the service fixtures of {first_few(services, 5)} hold no tensors"
    if services and not names:
        remedy = "`fixturegen serve` answers from them. To export, build the model's ONNX file"
        raise Fault("no-tensors", f"there is nothing to export, as {left_out}", remedy)
    doubts += [f"{left_out}, and are left out"] * bool(services)
    if not names:
        remedy = "Give the OUT of `fixturegen build`, and check --only"
        raise Fault("no-fixtures", f"there is no fixture to export in {out}", remedy)
    results: list[Outcome] = []
    with destination(dest) as folder:
        for name, versions in names.items():
            warnings: Warnings = []
            try:
                _require_sound(versions)
                versions.sort(key=lambda model: int(model.version))
                changed = folder.write(f"{kind}/{name}", files(name, versions, warnings))
            except Fault as fault:
                results += [failure(model.id, fault) for model in versions]
                continue
            results += [
                Outcome(
                    model.id,
                    "built" if changed else "unchanged",
                    warnings=tuple(dict.fromkeys(text for of, text in warnings if of is model)),
                    details={"served_as": name},
                )
                for model in versions
            ]
    nothing = all(result.status not in (*SUCCESSES, "failed") for result in results)
    error = Fault("no-fixtures", "no model could be exported") if nothing else None
    return Report(tuple(results), tuple(doubts), error)


def _require_sound(versions: Sequence[StoredModel]) -> None:
    seen: dict[int, str] = {}
    for model in versions:
        manifest, served = model.manifest, model.manifest.served_as
        # The name and the version become paths.
        named = re.fullmatch(r"(?!\.+/)[^/\\\0]+/[0-9]*", f"{served.name}/{served.version}")
        if not named or os.path.splitdrive(served.name)[0] or not manifest.intact:
            path = model.folder / FILE_NAME
            raise Fault("altered", f"{path} has changed since it was built", _REBUILD)
        if problem := model.outdated():
            raise Fault("stale", problem, "Run `fixturegen build` without --only")
        if not manifest.signature.outputs:
            problem = f"{model.id} is a recording of JSON, which has no tensors"
            raise Unsupported("no-tensors", problem, "Leave it out with --only")
        if (number := int(model.version)) in seen:
            problem = f'{seen[number]} and {manifest.model} are both served as "{served.name}"'
            raise Fault("name-collision", problem, "Give one a `served_as` in a [[model]] rule")
        seen[number] = manifest.model


def export_protos(dest: str) -> Report:
    # A wheel has them inside the package, a checkout beside it.
    folder = _PACKAGE / "protos" if (_PACKAGE / "protos").is_dir() else _PACKAGE.parent / "protos"
    files = {path.name: [path.read_bytes()] for path in sorted(folder.glob("*.proto"))}
    onnx_source = Path(str(distribution("onnx").locate_file("onnx/onnx-ml.proto"))).read_bytes()
    # A file that is not lite may not import one that is.
    lines = onnx_source.splitlines(keepends=True)
    files["onnx-ml.proto"] = [line for line in lines if b"LITE_RUNTIME" not in line]
    files[DESCRIPTOR_SET.name] = [DESCRIPTOR_SET.read_bytes()]
    with destination(dest) as opened:
        changed = opened.write("protos", files.items())
    return Report(tuple(Outcome(name, "built" if changed else "unchanged") for name in files))
