"""Reads a built tree."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from fixturegen.core.case import Exchange
from fixturegen.core.errors import Fault, UsageError, unreadable
from fixturegen.core.files import is_stand_in, lfs_fault
from fixturegen.core.patterns import selected
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import CaseRecord, Manifest
from fixturegen.store.origins import NAMED_BY_RULE, config_of, existing_path, read_origins
from fixturegen.store.scanning import scan
from fixturegen.store.tree import Tree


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
            raise _changed(path)
        return data


# Functions, not properties, to keep the manifest's classes out of the public API.
def manifest_of(fixture: Fixture) -> Manifest:
    return fixture._manifest


def record_of(fixture: Fixture) -> CaseRecord:
    return fixture._manifest.cases[fixture.case]


def fixtures_in(folder: str | Path, manifest: Manifest) -> list[Fixture]:
    """All cases of the model in this folder."""
    return [Fixture(manifest.model, case, Path(folder, case), manifest) for case in manifest.cases]


def siblings(fixture: Fixture) -> list[Fixture]:
    """All cases of its model, itself too."""
    return fixtures_in(fixture.path.parent, manifest_of(fixture))


def require_intact(fixture: Fixture) -> None:
    for name, digest in record_of(fixture).files.items():
        require_hash(fixture.path / name, digest)


def require_hash(path: Path, digest: str) -> None:
    if StatCache().hash(str(path)) != digest:
        raise _changed(path)


def _changed(path: Path) -> Fault:
    problem = f"{path} has changed since it was built: its hash is not the manifest's"
    remedy = "Run `fixturegen build` again to repair it"
    return lfs_fault(path) or Fault("altered", problem, remedy)


@dataclass(frozen=True)
class Survey:
    """All that lies in a built tree."""

    out: str
    fixtures: list[Fixture]
    strays: list[str]
    broken_links: list[str]


def survey(out: str | os.PathLike[str]) -> Survey:
    """Behind a link, only models that were not found yet count: it may be an alias, or a loop."""
    if not os.path.isdir(out):
        problem = f"{os.fspath(out)} is not a folder"
        raise UsageError("missing-fixtures", problem, "Give the OUT of `fixturegen build`")
    Tree(os.fspath(out)).recover()
    found = Survey(os.fspath(out), [], [], [])
    roots, visited = [found.out], list[Path]()
    for root in roots:  # the scan adds links to it
        real = Path(os.path.realpath(root))
        if not os.path.exists(root):
            found.broken_links.append(root)
        # What lies above the tree is no part of it, and what lies inside is seen anyway.
        elif real.is_dir() and not (
            visited and (visited[0].is_relative_to(real) or any(map(real.is_relative_to, visited)))
        ):
            visited.append(real)
            known = {fixture.model for fixture in found.fixtures}
            for folder, manifest in scan(root, found.strays, roots):
                if isinstance(manifest, Fault):
                    raise manifest
                if manifest.model not in known:
                    found.fixtures.extend(fixtures_in(folder, manifest))
    return found


def outdated(out: str, only: Sequence[str]) -> Iterator[str]:
    """A warning for each model where a selected case was made from a file that has changed."""
    try:
        origins = read_origins(out)
    except UsageError:  # under --config, a replay does without them
        return
    cache = StatCache.read(Tree(out).cache_file)
    for folder, own in scan(out) if origins else ():
        if isinstance(own, Fault) or own.maker != "build" or own.zoo >= len(origins):
            continue
        if not (zoo := existing_path(out, origins[own.zoo].zoo)):
            continue
        place, config = os.path.join(zoo, own.model), config_of(folder)
        place = place if os.path.isdir(place) else os.path.dirname(place)
        records = (r for case, r in own.cases.items() if selected(only, own.model, case))
        for name, digest in sorted({pair for r in records for pair in r.sources.items()}):
            ruled = name.removeprefix(NAMED_BY_RULE)
            start = os.path.dirname(config) if config and ruled != name else place
            path = os.path.join(start, ruled)
            with suppress(Fault):  # a zoo that is not fetched tells nothing
                if not is_stand_in(path) and cache.hash(path) != digest:
                    yield f"{own.model} is out of date, as {path} changed. Run `fixturegen build`"
                    break


@dataclass(frozen=True)
class Unit:
    name: str
    """Of the case, or of the sequence."""
    fixtures: tuple[Fixture, ...]
    """In the order in which they are sent."""

    @property
    def model(self) -> str:
        return self.fixtures[0].model

    @property
    def id(self) -> str:
        return f"{self.model}/{self.name}"

    @property
    def folder(self) -> str:
        """The model's. Two trees below OUT may have models of one id."""
        return str(self.fixtures[0].path.parent)

    def is_selected(self, only: Sequence[str]) -> bool:
        names = self.name, *(fixture.case for fixture in self.fixtures)
        return any(selected(only, self.model, name) for name in names)


def units_of(fixtures: Iterable[Fixture]) -> list[Unit]:
    turns: dict[tuple[object, str, bool], dict[int, Fixture]] = {}
    for fixture in fixtures:
        turn = record_of(fixture).turn
        key = fixture.path.parent, turn.sequence if turn else fixture.case, bool(turn)
        turns.setdefault(key, {})[turn.index if turn else 0] = fixture
    return [
        Unit(name, tuple(found[index] for index in sorted(found)))
        for (_, name, _), found in turns.items()
    ]
