"""One model's part in a build: what to do, and afterwards what to keep and to report."""

from pathlib import Path

from fixturegen.commands.build.freshness import NEW_CASE, Freshness, Outdated
from fixturegen.commands.build.job import Job, Result, success
from fixturegen.commands.build.options import Options
from fixturegen.core.outcome import SUCCESSES, Outcome, expecting_failure, failure, strictly
from fixturegen.core.patterns import may_select_other
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.generate.sources import thorough
from fixturegen.generate.sources.base import Source
from fixturegen.generate.sources.service import NAME as SERVICE
from fixturegen.generate.sources.service import ServiceSource
from fixturegen.store.fixtures import Fixture
from fixturegen.store.manifest import FILE_NAME, CaseRecord, Group, Manifest

_REBUILD = "Run `fixturegen build` without --check"
_DAMAGED = Outdated("altered", f"its {FILE_NAME} was altered")


def skipped(outcome_id: str, reason: str) -> Outcome:
    return Outcome(outcome_id, "skipped", "skip-rule", reason)


def judged(outcome: Outcome, options: Options, xfail_reason: str | None) -> Outcome:
    return expecting_failure(strictly(outcome) if options.strict else outcome, xfail_reason)


def drifted(outcome_id: str, drift: Outdated) -> Outcome:
    return Outcome(outcome_id, "failed", drift.code, f"{drift.reason}\n{_REBUILD}")


class Update:
    def __init__(
        self, job: Job, sources: list[Source], old: Manifest | None, fresh: Freshness
    ) -> None:
        """Plan the job. Nothing is read here that a hash does not need."""
        self.job, self.old, self._sources, self._fresh = job, old, sources, fresh
        self.id, options = job.model.id, job.options
        known = old.groups if old else {}
        self._groups = {s.name: known[s.name] for s in sources if s.is_group and s.name in known}
        self._drifts: dict[str, Outdated] = {}
        self._current: dict[str, Outcome] = {}
        self._damaged = _DAMAGED if old and not old.intact else None
        if self._damaged:  # it cannot vouch for the cases that --only would leave alone
            job.only = ()
        unwanted = [
            s for s in sources if options.part == ("tensors" if s.name == SERVICE else "service")
        ]
        job.left_alone = set(_cases(self._groups, *unwanted))
        is_table = bool(old and old.signature.has_named_columns and options.verify)
        job.wants_service = options.part == "service" or SERVICE in known or is_table
        for source in (source for source in sources if source not in unwanted):
            is_guess = isinstance(source, ServiceSource) and source.is_guess
            if is_guess and not (job.wants_service or (job.to_build and options.verify)):
                continue
            drifting = [case for case in _cases(self._groups, source) if self._plan(source, case)]
            if drifting or (source.is_group and self._plan_group(source)):
                job.to_build.append(source)
        if any(source.is_group for source in job.to_build):
            job.current = set(self._current)
            settled = [s for s in sources if not (s.is_group and s in job.to_build)]
            job.taken |= {case.casefold() for case in _cases(self._groups, *settled)}
        wanted = options.copy_model and job.model.is_graph and (job.to_build or self._current)
        self._copy_drift = (self._damaged or fresh.of_copies(job, old)) if wanted else None
        job.copy = self._copy_drift is not None and not options.check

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
            again = computed or options.cross_check or (options.check and job.model.triton)
            if again and source.name != SERVICE:  # whose files' hashes vouch for it
                stored = Fixture(self.id, case, Path(self._fresh.out, case_id), old)
                job.to_run_again.append((source, stored))
        return drift is not None

    def _plan_group(self, source: Source) -> bool:
        """Whether it may have cases that are wanted, and that the manifest does not know of."""
        known = _cases(self._groups, *self._sources)
        if not may_select_other(self.job.only, self.id, known):
            return False
        group = self._groups.get(source.name)
        return bool(
            self._damaged or not group or self._fresh.of_making(self.job, source, None, group)
        )

    @property
    def has_work(self) -> bool:
        return bool(self.job.to_build or self.job.to_run_again or self.job.copy)

    def finish(self, result: Result, borrowed: list[str]) -> tuple[list[Outcome], Manifest | None]:
        """The outcomes, and the manifest that the model should have, if that can be told."""
        job, old = self.job, self.old.cases if self.old else {}
        if self.old and self._is_untouched(self.old):
            return [*self._judged(self._current, self._groups).values()], self.old
        groups = self._groups | result.groups
        if SERVICE in groups and not groups[SERVICE].sources:  # nothing was looked at
            del groups[SERVICE]
        names = _cases(groups, *self._sources)
        tried = {case: self._current[case] for case in names if case in self._current}
        outcomes = self._judged(tried | result.outcomes, groups)
        cases = {case: record for case, record in old.items() if not job.selects(case)}
        has_failed = any(outcome.status == "failed" for outcome in outcomes.values())
        for case, outcome in outcomes.items():
            drift = None if case in self._current else self._drifts.get(case, NEW_CASE)
            if outcome.status in SUCCESSES:
                cases[case] = result.records[case] if drift else old[case]
                if drift and job.options.check:
                    outcomes[case] = drifted(outcome.id, drift)
            elif drift and result.stage and not job.options.check:
                result.stage.discard(case)
        said = [*outcomes.values(), *self._skipped(names)]
        if result.error:
            failed = (outcomes | self._drifts) or [None]
            reasons = {job.config.build_xfail_reason(self.id, case) for case in failed}
            reason = None if None in reasons else min(map(str, reasons))
            said.append(judged(failure(self.id, result.error), job.options, reason))
            has_failed = has_failed or said[-1].status == "failed"
        elif cases and self._copy_drift and not job.to_build:
            copied = Outcome(self.id, "built", message=self._copy_drift.reason)
            said.append(copied if job.copy else drifted(self.id, self._copy_drift))
        spared = {c: old[c] for c in old if c not in cases and self._stays(c, has_failed, result)}
        if spared and self.old:
            groups = self.old.groups | groups
        if self._damaged and spared and not cases:
            return said, None  # a new checksum would vouch for what was altered
        cases |= {} if self._damaged else spared
        return said, self._manifest(cases, groups, result, borrowed)

    def _is_untouched(self, old: Manifest) -> bool:
        """Whether `finish` has nothing to settle. This only saves time, in the commonest run."""
        job = self.job
        may_drop = job.options.strict or job.config.rules.xfail or job.config.rules.skip
        as_it_was = old.cases.keys() == self._current.keys() and old.groups == self._groups
        return as_it_was and not (self.has_work or may_drop or old.copies or self._copy_drift)

    def _skipped(self, names: list[str]) -> list[Outcome]:
        return [
            skipped(f"{self.id}/{case}", reason)
            for case in names
            if (reason := self.job.config.skip_reason(self.id, case)) and self.job.selects(case)
        ]

    def _judged(self, outcomes: dict[str, Outcome], groups: dict[str, Group]) -> dict[str, Outcome]:
        """With their reasons and the model's warnings, under --strict and the xfail rules."""
        job, of_copies, settled = self.job, self._copy_warnings(), {}
        of_groups = tuple(text for group in groups.values() for text in group.warnings)
        for case, outcome in sorted(outcomes.items()):
            warnings = of_copies
            if outcome.status in SUCCESSES:
                warnings, of_groups = warnings + of_groups, ()
                if case not in self._current:
                    outcome = replace(outcome, message=self._drifts.get(case, NEW_CASE).reason)
            if warnings:
                outcome = replace(outcome, warnings=outcome.warnings + warnings)
            reason = job.config.build_xfail_reason(self.id, case)
            if reason and outcome.status in SUCCESSES and self._is_bystander(case, reason, groups):
                reason = None
            settled[case] = judged(outcome, job.options, reason)
        return settled

    def _is_bystander(self, case: str, reason: str, groups: dict[str, Group]) -> bool:
        """Whether it is of the suite, and its [[xfail]] rule is about the model's own cases."""
        own = [source for source in self._sources if source.name != thorough.NAME]
        names = {source.name for source in own}.union(_cases(groups, *own))
        reasons = (self.job.config.build_xfail_reason(self.id, name) for name in names)
        return case not in names and reason in reasons

    def _stays(self, case: str, has_failed: bool, result: Result) -> bool:
        """Whether a case that was not built keeps its fixture.

        A model that fails loses nothing. Where the failure is excused, the run is green, so a
        fixture stays only as long as it is not known to be out of date.
        """
        job, old = self.job, self.old
        if not old or job.config.skip_reason(self.id, case):
            return False
        unfinished = any(s.is_group and s.name not in result.groups for s in job.to_build)
        excused = bool(result.error or unfinished or case in result.outcomes)
        return has_failed or (excused and self._fresh.may_still_hold(job, old.cases[case].sources))

    def _copy_warnings(self) -> tuple[str, ...]:
        sides = self.job.model.side_files if self.job.options.copy_model else ()
        left = [name for name in sides if name.lower() == FILE_NAME]
        return tuple(f"{name} is not copied: the fixtures' own is there" for name in left)

    def _manifest(
        self,
        cases: dict[str, CaseRecord],
        groups: dict[str, Group],
        result: Result,
        borrowed: list[str],
    ) -> Manifest | None:
        old, job = self.old, self.job
        signature = result.signature or (old and old.signature)
        service = result.service or (old.service if old and SERVICE in groups else None)
        signature = signature or (Signature((), ()) if service else None)
        if not cases or not signature:
            return old and emptied(old)
        copies = result.copies
        if old and (result.error or (job.options.copy_model and not job.copy)):
            copies, borrowed = old.copies, old.borrowed
        served_as = old.served_as if old and not result.records else job.served_as
        sources = result.sources or (old.sources if old else {})
        manifest = Manifest(self.id, served_as, signature, sources, cases, copies)
        return replace(
            manifest,
            groups=groups,
            borrowed=borrowed,
            zoo=job.zoo,
            service=service,
            part_of=job.model.part_of,
        )


def _cases(groups: dict[str, Group], *sources: Source) -> list[str]:
    """As far as they are known."""
    names: list[str] = []
    for source in sources:
        if not source.is_group:
            names.append(source.name)
        elif source.name in groups:
            names += groups[source.name].cases
    return names


def emptied(manifest: Manifest, keep: frozenset[str] = frozenset()) -> Manifest:
    """The manifest with these cases only. With none, publishing it removes the model."""
    cases = {case: record for case, record in manifest.cases.items() if case in keep}
    return replace(manifest, cases=cases) if cases else replace(manifest, cases={}, copies={})
