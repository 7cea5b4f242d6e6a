"""Reads a built tree."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from fixturegen.core.case import Exchange
from fixturegen.core.errors import Fault, UsageError, unreadable
from fixturegen.core.patterns import selected
from fixturegen.store.manifest import FILE_NAME, CaseRecord, Manifest, read_manifest


@dataclass(frozen=True)
class Fixture:
    """One case of one model."""

    model: str
    case: str
    path: Path
    """The case's folder."""
    _manifest: Manifest = field(repr=False, compare=False)

    @property
    def id(self) -> str:
        return f"{self.model}/{self.case}"

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        return tuple(record_of(self).exchanges)

    def read(self, name: str) -> bytes:
        """One of the case's files, such as `request.pb`, once its hash proves it unaltered."""
        path, files = self.path / name, record_of(self).files
        if name not in files:
            raise Fault("missing", f"{self.id} has no {name}", f"It has: {', '.join(files)}")
        try:
            data = path.read_bytes()
        except OSError as error:
            raise unreadable(path, error) from error
        if xxhash.xxh3_128_hexdigest(data) != files[name]:
            problem = f"{path} has changed since it was built: its hash is not the manifest's"
            raise Fault("altered", problem, "Run `fixturegen build` again to repair it")
        return data


# Functions, not properties, to keep the manifest's classes out of the public API.
def manifest_of(fixture: Fixture) -> Manifest:
    return fixture._manifest


def record_of(fixture: Fixture) -> CaseRecord:
    return fixture._manifest.cases[fixture.case]


def scan(out: str, strays: list[str] | None = None) -> Iterator[tuple[str, Manifest | Fault]]:
    """Each folder at or below `out` that has a manifest, with it or with what is wrong with it.

    Folders that look like cases, but that no manifest lists, are added to `strays`.
    """
    try:
        with os.scandir(out) as listing:
            entries = {entry.name: entry.is_dir(follow_symlinks=False) for entry in listing}
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        yield out, unreadable(out, error)
        return
    if strays is not None and "request.pb" in entries:
        strays.append(out)
        return
    if entries.get(FILE_NAME) is False:
        try:
            manifest = read_manifest(os.path.join(out, FILE_NAME))
        except Fault as fault:
            yield out, fault
        else:
            yield out, manifest
            entries.update(dict.fromkeys(manifest.cases, False))
    for name in sorted(entries):
        if entries[name] and not name.startswith("."):
            yield from scan(os.path.join(out, name), strays)


def open_fixtures(out: str | os.PathLike[str], *, only: Iterable[str] = ()) -> list[Fixture]:
    """Every case in a built tree, or in a part of one. `only` holds globs, as for --only."""
    patterns = (only,) if isinstance(only, str) else tuple(only)
    if not os.path.isdir(out):
        problem = f"{os.fspath(out)} is not a folder"
        raise UsageError("missing-fixtures", problem, "Give the OUT of `fixturegen build`")
    fixtures = []
    for folder, manifest in scan(os.fspath(out)):
        if isinstance(manifest, Fault):
            raise manifest
        fixtures += [
            Fixture(manifest.model, case, Path(folder, case), manifest)
            for case in manifest.cases
            if selected(patterns, manifest.model, case)
        ]
    return fixtures
