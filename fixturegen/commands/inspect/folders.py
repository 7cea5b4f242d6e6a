"""What a folder is: a case of a built tree, a tree or a part of one, or loose files."""

import os
from pathlib import Path
from typing import NoReturn

from fixturegen.core.errors import Fault, unreadable
from fixturegen.store.fixtures import Fixture, record_of, survey
from fixturegen.store.manifest import FILE_NAME, read_manifest

_MESSAGES = ("request", "response")


def folder_if_manifest(path: str) -> str:
    """A manifest stands for its folder."""
    return (os.path.dirname(path) or ".") if os.path.basename(path) == FILE_NAME else path


def case_at(folder: str) -> Fixture | None:
    parent, name = os.path.split(os.path.realpath(folder))
    if not os.path.isfile(path := os.path.join(parent, FILE_NAME)):
        return None
    manifest = read_manifest(path)
    return Fixture(manifest.model, name, Path(folder), manifest) if name in manifest.cases else None


def fixtures_at(folder: str) -> list[Fixture]:
    return [case] if (case := case_at(folder)) else survey(folder).fixtures


def loose_files(folder: str) -> dict[str, str]:
    """The path of each visible file at any depth but the manifests, by its path below `folder`."""

    def refuse(error: OSError) -> NoReturn:
        raise unreadable(error.filename, error)

    found = {}
    for place, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        # A link to a folder that holds it would never end.
        above = {parent.resolve() for parent in Path(place, "_").absolute().parents}
        folders[:] = [n for n in folders if n[0] != "." and Path(place, n).resolve() not in above]
        for path in (Path(place, name) for name in names if name[0] != "." and name != FILE_NAME):
            if path.is_file() or not path.exists():  # a broken link is reported, a pipe left out
                found[path.relative_to(folder).as_posix()] = str(path)
    return dict(sorted(found.items()))


def unlisted_messages(*trees: tuple[str, list[Fixture]]) -> list[dict[str, str]]:
    """Each tree's requests and responses that no manifest of either leads to.

    A model whose manifest is lost, or whose folder is a link, would else go uncompared.
    """
    listed = {
        Path(os.path.relpath(fixture.path / name, folder)).as_posix()
        for folder, fixtures in trees
        for fixture in fixtures
        for name in record_of(fixture).files
    }
    return [
        {
            name: path
            for name, path in loose_files(folder).items()
            if name not in listed and Path(name).stem in _MESSAGES and is_document(name)
        }
        for folder, _ in trees
    ]


def is_document(name: str) -> bool:
    """Whether a file in a folder is meant to be a model, a tensor or a message."""
    path = Path(name.lower())
    return path.suffix in (".onnx", ".ort", ".pb") or (
        path.stem in _MESSAGES and path.suffix in (".json", ".bin")
    )


def nothing_in(where: str) -> Fault:
    remedy = "Give the OUT of `fixturegen build`, a folder in it, or a file; check any --only"
    return Fault("no-fixtures", f"found no fixture, model or tensor in {where}", remedy)
