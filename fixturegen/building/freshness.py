"""Says why a fixture is not up to date. Only content counts, never a file's time."""

import os

from msgspec import Struct

from fixturegen.building.job import Job, Paths
from fixturegen.cases.sources.base import Source
from fixturegen.core.errors import Fault
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import CaseRecord, Group, Hashes, Manifest
from fixturegen.zoo.triton_model import CONFIG_FILE


class Drift(Struct, frozen=True):
    code: str
    """missing, stale or altered."""
    reason: str


class Freshness(Struct, frozen=True):
    out: str
    cache: StatCache

    def of_case(self, job: Job, source: Source, case: str, old: Manifest | None) -> Drift | None:
        if old is None or case not in old.cases:
            return Drift("missing", "it has no fixture yet")
        if drift := self.of_making(job, source, case, record := old.cases[case]):
            return drift
        if job.options.verify and record.verification == "skipped":
            return Drift("stale", "it was built with --no-verify")
        return self._of_files(f"{old.model}/{case}", record.files)

    def of_making(
        self, job: Job, source: Source, case: str | None, stored: CaseRecord | Group
    ) -> Drift | None:
        if job.options.force:
            return Drift("stale", "--force was given")
        if source.fault:
            return Drift("stale", "its files changed")
        paths, settings = job.depends_on(source, case)
        if drift := self._of_sources(job, paths, stored.sources):
            return drift
        if job.options.check and CONFIG_FILE not in stored.settings:
            settings.pop(CONFIG_FILE, None)  # the worker tells whether Triton takes it as it is
        for what in settings | stored.settings:
            if stored.settings.get(what) != settings.get(what):
                return Drift("stale", f"its {what} changed")
        return None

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
