"""A built tree as a server sees it: models by name and version. Exports them one name at a time."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from fixturegen.core.case import Case
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.outcome import SUCCESSES, Outcome, Report, failure
from fixturegen.export.destination import Files, destination
from fixturegen.formats.stored import stored_case
from fixturegen.formats.v2_tensors import DATATYPES
from fixturegen.store.fixtures import Fixture, manifest_of, open_fixtures
from fixturegen.store.manifest import FILE_NAME, Manifest

_REBUILD = "Run `fixturegen build` again to repair it"


@dataclass
class Model:
    manifest: Manifest
    fixtures: list[Fixture] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def case(self, fixture: Fixture) -> Case:
        """The fixture's tensors, if the Open Inference Protocol has their types."""
        case = stored_case(fixture, "v2")
        for name, tensor in (*case.inputs.items(), *case.outputs.items()):
            if tensor.type.name not in DATATYPES:
                problem = f'"{name}" is {tensor}, and Triton has no such type'
                raise Unsupported("unsupported-type", problem, "Cast it inside the model")
        return case


Exporter = Callable[[str, Sequence[Model]], Files]
"""Given a served name and its versions, oldest first."""


def export_models(out: str, dest: str, only: Iterable[str], kind: str, files: Exporter) -> Report:
    models: dict[str, Model] = {}
    for fixture in open_fixtures(out, only=only):
        model = models.setdefault(str(fixture.path.parent), Model(manifest_of(fixture)))
        model.fixtures.append(fixture)
    names: dict[str, list[Model]] = {}
    for model in models.values():
        names.setdefault(model.manifest.served_as.name, []).append(model)
    if not names:
        remedy = "Give the OUT of `fixturegen build`, and check --only"
        raise Fault("no-fixtures", f"there is no fixture to export in {out}", remedy)
    results: list[Outcome] = []
    with destination(dest) as folder:
        for name, versions in names.items():
            try:
                _require_sound(versions)
                versions.sort(key=lambda model: int(model.manifest.served_as.version or 1))
                changed = folder.write(f"{kind}/{name}", files(name, versions))
            except Fault as fault:
                results += [failure(model.manifest.model, fault) for model in versions]
                continue
            results += [
                Outcome(
                    model.manifest.model,
                    "built" if changed else "unchanged",
                    warnings=tuple(dict.fromkeys(model.warnings)),
                    details={"served_as": name},
                )
                for model in versions
            ]
    if all(result.status not in (*SUCCESSES, "failed") for result in results):
        return Report(tuple(results), error=Fault("no-fixtures", "no model could be exported"))
    return Report(tuple(results))


def _require_sound(versions: Sequence[Model]) -> None:
    seen: dict[int, str] = {}
    for model in versions:
        manifest, served = model.manifest, model.manifest.served_as
        # The name and the version become paths.
        named = re.fullmatch(r"(?!\.+/)[A-Za-z0-9._-]+/[0-9]*", f"{served.name}/{served.version}")
        if not named or not manifest.intact:
            path = model.fixtures[0].path.with_name(FILE_NAME)
            raise Fault("altered", f"{path} has changed since it was built", _REBUILD)
        if (number := int(served.version or 1)) in seen:
            problem = f'{seen[number]} and {manifest.model} are both served as "{served.name}"'
            raise Fault("name-collision", problem, "Give one a `served_as` in a [[model]] rule")
        seen[number] = manifest.model
