"""One model's part in a build: what to do, and afterwards what to keep and to report."""

from pathlib import Path

from fixturegen.building.freshness import Drift, Freshness
from fixturegen.building.job import Job, Result
from fixturegen.building.options import Options
from fixturegen.building.outcomes import success
from fixturegen.cases.recipe import Recipe
from fixturegen.config.lookup import Config
from fixturegen.core.copying import replace
from fixturegen.core.outcome import SUCCESSES, Outcome, expecting_failure, failure, strictly
from fixturegen.core.patterns import selected
from fixturegen.store.fixtures import Fixture
from fixturegen.store.manifest import FILE_NAME, CaseRecord, Manifest

REBUILD = "Run `fixturegen build` without --check"
_DAMAGED = Drift("altered", f"its {FILE_NAME} was altered")


def skipped(outcome_id: str, reason: str) -> Outcome:
    return Outcome(outcome_id, "skipped", "skip-rule", reason)


def judged(outcome: Outcome, options: Options, xfail_reason: str | None) -> Outcome:
    return expecting_failure(strictly(outcome) if options.strict else outcome, xfail_reason)


def drifted(outcome_id: str, drift: Drift) -> Outcome:
    return Outcome(outcome_id, "failed", drift.code, f"{drift.reason}\n{REBUILD}")


class Update:
    def __init__(
        self,
        job: Job,
        recipes: list[Recipe],
        old: Manifest | None,
        config: Config,
        fresh: Freshness,
    ) -> None:
        """Plan the job. Nothing is read here that a hash does not need."""
        self.job, self.old, self._config = job, old, config
        self.id, options = job.model.id, job.options
        self.outcomes: list[Outcome] = []
        self._drifts: dict[str, Drift] = {}
        self._current: dict[str, Outcome] = {}
        damaged = _DAMAGED if old and not old.intact else None
        # A damaged manifest cannot vouch for the cases that --only would leave alone.
        only = () if damaged else options.only
        for recipe in recipes:
            case_id = f"{self.id}/{recipe.name}"
            if not selected(only, self.id, recipe.name):
                continue
            if reason := config.skip_reason(self.id, recipe.name):
                self.outcomes.append(skipped(case_id, reason))
            elif drift := damaged or _misnamed(recipe) or fresh.of_case(job, recipe, old):
                self._drifts[recipe.name] = drift
                job.to_build.append(recipe)
            elif old:
                record = old.cases[recipe.name]
                self._current[recipe.name] = success(case_id, "unchanged", record)
                computed = (
                    options.check and options.verify and "computed" in record.outputs.values()
                )
                if computed or options.cross_check:
                    stored = Fixture(self.id, recipe.name, Path(fresh.out, case_id), old)
                    job.to_run_again.append((recipe, stored))
        self._untouched = {
            case: record
            for case, record in (old.cases if old else {}).items()
            if not selected(only, self.id, case)
        }
        wanted = options.copy_model and (self._drifts or self._current)
        self._copy_drift = (damaged or fresh.of_copies(job, old)) if wanted else None
        job.copy = self._copy_drift is not None and not options.check

    @property
    def has_work(self) -> bool:
        return bool(self.job.to_build or self.job.to_run_again or self.job.copy)

    def finish(self, result: Result) -> Manifest | None:
        """Settle the outcomes, and give the manifest that the model should have.

        A case that fails loses its old fixture, which would otherwise pass as current.
        """
        cases = dict(self._untouched)
        records = (self.old.cases if self.old else {}) | result.records
        outcomes = self._current | result.outcomes
        if result.error:
            reasons = {self._config.build_xfail_reason(self.id, c) for c in outcomes | self._drifts}
            reason = None if None in reasons else min(map(str, reasons))
            self.outcomes.append(judged(failure(self.id, result.error), self.job.options, reason))
        for case, outcome in sorted(outcomes.items()):
            drift = self._drifts.get(case)
            if drift and outcome.status in SUCCESSES:
                outcome = replace(outcome, message=drift.reason)
            if warnings := self._copy_warnings():
                outcome = replace(outcome, warnings=outcome.warnings + warnings)
            reason = self._config.build_xfail_reason(self.id, case)
            outcome = judged(outcome, self.job.options, reason)
            if outcome.status in SUCCESSES:
                cases[case] = records[case]
                if drift and self.job.options.check:
                    outcome = drifted(outcome.id, drift)
            elif drift and result.stage and not self.job.options.check:
                result.stage.discard(case)
            self.outcomes.append(outcome)
        if cases and self._copy_drift and not self._drifts and not result.error:
            copied = Outcome(self.id, "built", message=self._copy_drift.reason)
            self.outcomes.append(copied if self.job.copy else drifted(self.id, self._copy_drift))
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
        return Manifest(self.id, job.served_as, signature, sources, cases, copies)


def emptied(manifest: Manifest, keep: frozenset[str] = frozenset()) -> Manifest:
    """The manifest with these cases only. With none, publishing it removes the model."""
    cases = {case: record for case, record in manifest.cases.items() if case in keep}
    return replace(manifest, cases=cases, copies=manifest.copies if cases else {})


def _misnamed(recipe: Recipe) -> Drift | None:
    broken = not isinstance(recipe.source, int) and recipe.source.fault
    return Drift("stale", "its files changed") if broken else None
