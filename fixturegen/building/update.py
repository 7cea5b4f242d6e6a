"""One model's part in a build: what to do, and afterwards what to keep and to report."""

from pathlib import Path

from fixturegen.building.freshness import Drift, Freshness
from fixturegen.building.job import Job, Result
from fixturegen.building.options import Options
from fixturegen.building.outcomes import success
from fixturegen.cases.sources.base import Source
from fixturegen.core.copying import replace
from fixturegen.core.outcome import SUCCESSES, Outcome, expecting_failure, failure, strictly
from fixturegen.core.patterns import may_select_other
from fixturegen.store.fixtures import Fixture
from fixturegen.store.manifest import FILE_NAME, CaseRecord, Manifest

REBUILD = "Run `fixturegen build` without --check"
_DAMAGED = Drift("altered", f"its {FILE_NAME} was altered")
_NEW = Drift("missing", "it has no fixture yet")


def skipped(outcome_id: str, reason: str) -> Outcome:
    return Outcome(outcome_id, "skipped", "skip-rule", reason)


def judged(outcome: Outcome, options: Options, xfail_reason: str | None) -> Outcome:
    return expecting_failure(strictly(outcome) if options.strict else outcome, xfail_reason)


def drifted(outcome_id: str, drift: Drift) -> Outcome:
    return Outcome(outcome_id, "failed", drift.code, f"{drift.reason}\n{REBUILD}")


class Update:
    def __init__(
        self, job: Job, sources: list[Source], old: Manifest | None, fresh: Freshness
    ) -> None:
        """Plan the job. Nothing is read here that a hash does not need."""
        self.job, self.old, self._sources, self._fresh = job, old, sources, fresh
        self.id, options = job.model.id, job.options
        self.outcomes: list[Outcome] = []
        self.groups = {s.name: old.groups[s.name] for s in sources if old and s.name in old.groups}
        self._drifts: dict[str, Drift] = {}
        self._current: dict[str, Outcome] = {}
        self._damaged = _DAMAGED if old and not old.intact else None
        if self._damaged:  # it cannot vouch for the cases that --only would leave alone
            job.only = ()
        for source in sources:
            drifting = [case for case in self.cases_of(source) if self._plan(source, case)]
            if drifting or (source.is_group and self._plan_group(source)):
                job.to_build.append(source)
        if any(source.is_group for source in job.to_build):
            job.current = set(self._current)
            settled = [s for s in sources if not (s.is_group and s in job.to_build)]
            job.taken |= {case.casefold() for s in settled for case in self.cases_of(s)}
        wanted = options.copy_model and (job.to_build or self._current)
        self._copy_drift = (self._damaged or fresh.of_copies(job, old)) if wanted else None
        job.copy = self._copy_drift is not None and not options.check

    def cases_of(self, source: Source) -> list[str]:
        """As far as they are known."""
        if not source.is_group:
            return [source.name]
        return self.groups[source.name].cases if source.name in self.groups else []

    def _plan(self, source: Source, case: str) -> bool:
        """Whether the case must be built."""
        job, old, options = self.job, self.old, self.job.options
        if not job.selects(case) or job.config.skip_reason(self.id, case):
            return False
        if drift := self._damaged or self._fresh.of_case(job, source, case, old):
            self._drifts[case] = drift
        elif old:
            record, case_id = old.cases[case], f"{self.id}/{case}"
            self._current[case] = success(case_id, "unchanged", record)
            computed = options.check and options.verify and "computed" in record.outputs.values()
            if computed or options.cross_check or (options.check and job.model.triton):
                stored = Fixture(self.id, case, Path(self._fresh.out, case_id), old)
                job.to_run_again.append((source, stored))
        return drift is not None

    def _plan_group(self, source: Source) -> bool:
        """Whether it may have cases that are wanted, and that the manifest does not know of."""
        known = [case for other in self._sources for case in self.cases_of(other)]
        if not may_select_other(self.job.only, self.id, known):
            return False
        group = self.groups.get(source.name)
        return bool(
            self._damaged or not group or self._fresh.of_making(self.job, source, None, group)
        )

    @property
    def has_work(self) -> bool:
        return bool(self.job.to_build or self.job.to_run_again or self.job.copy)

    def finish(self, result: Result) -> Manifest | None:
        """Settle the outcomes, and give the manifest that the model should have.

        A case that fails loses its old fixture, which would otherwise pass as current. A group that
        fails keeps its own, as a slip in a data file must not cost them.
        """
        job, config, old = self.job, self.job.config, self.old.cases if self.old else {}
        self.groups |= result.groups
        names = [case for source in self._sources for case in self.cases_of(source)]
        cases = {case: record for case, record in old.items() if not job.selects(case)}
        if any(s.is_group and s.name not in result.groups for s in job.to_build):
            cases |= {} if result.error else {c: old[c] for c in old if c not in result.outcomes}
        self.outcomes += [
            skipped(f"{self.id}/{case}", reason)
            for case in names
            if job.selects(case) and (reason := config.skip_reason(self.id, case))
        ]
        records = old | result.records
        outcomes = self._current | result.outcomes
        for case in self._current.keys() - names:
            del outcomes[case]
        if result.error:
            failed = (outcomes | self._drifts) or [None]
            reasons = {config.build_xfail_reason(self.id, case) for case in failed}
            reason = None if None in reasons else min(map(str, reasons))
            self.outcomes.append(judged(failure(self.id, result.error), job.options, reason))
        pending = tuple(text for group in self.groups.values() for text in group.warnings)
        for case, outcome in sorted(outcomes.items()):
            drift = None if case in self._current else self._drifts.get(case, _NEW)
            warnings = self._copy_warnings()
            if outcome.status in SUCCESSES:
                warnings, pending = warnings + pending, ()
                outcome = replace(outcome, message=drift.reason) if drift else outcome
            if warnings:
                outcome = replace(outcome, warnings=outcome.warnings + warnings)
            outcome = judged(outcome, job.options, config.build_xfail_reason(self.id, case))
            if outcome.status in SUCCESSES:
                cases[case] = records[case]
                if drift and job.options.check:
                    outcome = drifted(outcome.id, drift)
            elif drift and result.stage and not job.options.check:
                result.stage.discard(case)
            self.outcomes.append(outcome)
        if cases and self._copy_drift and not job.to_build and not result.error:
            copied = Outcome(self.id, "built", message=self._copy_drift.reason)
            self.outcomes.append(copied if job.copy else drifted(self.id, self._copy_drift))
        return self._manifest(cases, result)

    def _copy_warnings(self) -> tuple[str, ...]:
        left = [name for name in self.job.model.side_files if name.lower() == FILE_NAME]
        wanted = self.job.options.copy_model
        return tuple(f"{name} is not copied: the fixtures' own is there" for name in left if wanted)

    def _manifest(self, cases: dict[str, CaseRecord], result: Result) -> Manifest | None:
        old, job = self.old, self.job
        signature = result.signature or (old and old.signature)
        if not cases or not signature:
            return old and emptied(old)
        keeps_copies = old and job.options.copy_model and not job.copy
        copies = old.copies if old and keeps_copies else result.copies
        sources = result.sources or (old.sources if old else {})
        return Manifest(
            self.id, job.served_as, signature, sources, cases, copies, groups=self.groups
        )


def emptied(manifest: Manifest, keep: frozenset[str] = frozenset()) -> Manifest:
    """The manifest with these cases only. With none, publishing it removes the model."""
    cases = {case: record for case, record in manifest.cases.items() if case in keep}
    return replace(manifest, cases=cases, copies=manifest.copies if cases else {})
