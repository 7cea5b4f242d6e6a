"""Says why a fixture is not up to date. Only content counts, never a file's time."""

from msgspec import Struct

from fixturegen.commands.build.job import Job, Paths
from fixturegen.core.errors import Fault
from fixturegen.core.files import is_stand_in
from fixturegen.generate.sources.base import Source
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import CaseRecord, Group, Hashes, Manifest
from fixturegen.triton.config import CONFIG_FILE


class Outdated(Struct, frozen=True):
    code: str
    """missing, stale or altered."""
    reason: str


NEW_CASE = Outdated("missing", "it has no fixture yet")


class Freshness(Struct, frozen=True):
    out: str
    cache: StatCache

    def of_case(self, job: Job, source: Source, case: str, old: Manifest | None) -> Outdated | None:
        if old is None or case not in old.cases:
            return NEW_CASE
        if drift := self.of_making(job, source, case, record := old.cases[case]):
            return drift
        if job.options.verify and record.verification == "skipped":
            return Outdated("stale", "it was built with --no-verify")
        return self._of_files(f"{old.model}/{case}", record.files)

    def of_making(
        self, job: Job, source: Source, case: str | None, stored: CaseRecord | Group
    ) -> Outdated | None:
        if job.options.force:
            return Outdated("stale", "--force was given")
        if source.fault:
            return Outdated("stale", "its files changed")
        paths, settings = job.depends_on(source, case)
        if stored.settings.get("flags") != settings["flags"]:
            return Outdated("stale", "--format, --negative or --scalars-as-1d changed")
        if ("thorough" in stored.settings) != (now := "thorough" in settings):
            return Outdated("stale", f"it was built {'without' if now else 'with'} a suite")
        if drift := self._of_sources(job, paths, stored.sources):
            return drift
        if job.options.check and CONFIG_FILE not in stored.settings:
            settings.pop(CONFIG_FILE, None)  # the worker tells whether Triton takes it as it is
        for what in () if settings == stored.settings else settings | stored.settings:
            if stored.settings.get(what) != settings.get(what):
                return Outdated("stale", f"its {what} changed")
        return None

    def of_copies(self, job: Job, manifest: Manifest | None) -> Outdated | None:
        if manifest is None or not manifest.copies:
            reason = "the model has not been copied yet, as --copy-model asks ([build] copy_model)"
            return Outdated("missing", reason)
        if job.options.force:
            return Outdated("stale", "--force was given")
        for name in job.copies.keys() & manifest.own_files if manifest.format_version < 3 else ():
            if job.is_withheld(name, f"{self.out}/{manifest.model}/{name}"):
                return Outdated("stale", f"its copy of {name} holds a credential")
        recorded = manifest.sources
        if not job.model.archive:  # a copy has its original's hash
            recorded = {job.copies.get(name, name): h for name, h in manifest.copies.items()}
        wanted = (
            original
            for name, original in job.copies.items()
            if name in manifest.copies or not job.is_withheld(name, job.path_of(original))
        )
        drift = self._of_sources(job, job.paths(*wanted), recorded)
        return drift or self._of_files(manifest.model, manifest.copies)

    def may_still_hold(self, job: Job, sources: Hashes) -> bool:
        """Whether each file is as it was, as far as it is there to be read."""
        paths = {job.path_of(name): digest for name, digest in sources.items()}
        return all(self._hash(p) in (None, h) or is_stand_in(p) for p, h in paths.items())

    def _hash(self, path: str) -> str | None:
        try:
            return self.cache.hash(path)
        except Fault:
            return None

    def _of_sources(self, job: Job, wanted: Paths, recorded: Hashes) -> Outdated | None:
        for name in wanted:
            if name not in recorded:
                return Outdated("stale", f"{name} is new")
        for name, digest in recorded.items():
            now = self._hash(wanted.get(name) or job.path_of(name))
            if now != digest:
                return Outdated("stale", f"{name} {'changed' if now else 'is gone'}")
        return None

    def _of_files(self, folder: str, files: Hashes) -> Outdated | None:
        for name, digest in files.items():
            path = f"{self.out}/{folder}/{name}"
            if (now := self._hash(path)) is None:
                return Outdated("missing", f"{folder}/{name} is missing")
            if now != digest:
                return Outdated("altered", f"{folder}/{name} was altered")
        return None
