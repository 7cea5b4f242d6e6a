"""Says why a fixture is not up to date. Only content counts, never a file's time."""

import os

from msgspec import Struct

from fixturegen.building.job import Job, Paths
from fixturegen.cases.recipe import Recipe
from fixturegen.core.errors import Fault
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import Hashes, Manifest


class Drift(Struct, frozen=True):
    code: str
    """missing, stale or altered."""
    reason: str


class Freshness(Struct, frozen=True):
    out: str
    cache: StatCache

    def of_case(self, job: Job, recipe: Recipe, manifest: Manifest | None) -> Drift | None:
        if manifest is None or recipe.name not in manifest.cases:
            return Drift("missing", "it has no fixture yet")
        record = manifest.cases[recipe.name]
        if job.options.force:
            return Drift("stale", "--force was given")
        if drift := self._of_sources(job, job.sources(recipe), record.sources):
            return drift
        for what, digest in job.settings(recipe).items():
            if record.settings.get(what) != digest:
                return Drift("stale", f"its {what} changed")
        if job.options.verify and record.verification == "skipped":
            return Drift("stale", "it was built with --no-verify")
        return self._of_files(f"{manifest.model}/{recipe.name}", record.files)

    def of_copies(self, job: Job, manifest: Manifest | None) -> Drift | None:
        if manifest is None or not manifest.copies:
            return Drift("missing", "the model has not been copied yet")
        if job.options.force:
            return Drift("stale", "--force was given")
        recorded = manifest.sources
        if not job.model.archive:  # a copy has its original's hash
            recorded = {job.copies.get(name, name): h for name, h in manifest.copies.items()}
        drift = self._of_sources(job, job.paths(*job.copies.values()), recorded)
        return drift or self._of_files(manifest.model, manifest.copies)

    def _hash(self, path: str) -> str | None:
        try:
            return self.cache.hash(path)
        except Fault:
            return None

    def _of_sources(self, job: Job, wanted: Paths, recorded: Hashes) -> Drift | None:
        for name in wanted:
            if name not in recorded:
                return Drift("stale", f"{name} is new")
        for name, digest in recorded.items():
            now = self._hash(wanted.get(name) or os.path.join(job.source_folder, name))
            if now != digest:
                return Drift("stale", f"{name} {'changed' if now else 'is gone'}")
        return None

    def _of_files(self, folder: str, files: Hashes) -> Drift | None:
        for name, digest in files.items():
            path = f"{self.out}/{folder}/{name}"
            if (now := self._hash(path)) is None:
                return Drift("missing", f"{folder}/{name} is missing")
            if now != digest:
                return Drift("altered", f"{folder}/{name} was altered")
        return None
