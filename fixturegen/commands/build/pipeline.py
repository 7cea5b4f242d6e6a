"""Does one job, inside a worker: each draft is verified, encoded and staged, in a line.

What only some jobs need is imported late, to start fast.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from fixturegen.commands.build.job import Job, Paths, Result, success
from fixturegen.commands.build.writing import Watch, encode, stage_case, stage_copies
from fixturegen.core.case import TensorCase
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError, internal_error
from fixturegen.core.outcome import failure
from fixturegen.core.structs import replace
from fixturegen.core.tensor import FileSpan
from fixturegen.generate.context import BuildContext
from fixturegen.generate.drafts import CaseRules
from fixturegen.generate.make import make_case
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.generate.sources.service import ServiceSource
from fixturegen.generate.verify import require_reproduced, unlifted
from fixturegen.model.onnx_model import Model
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import CaseRecord, Group, Hashes, TopClass
from fixturegen.store.staging import Stage, writing
from fixturegen.triton.engine import ServedModel, open_as_served

if TYPE_CHECKING:
    from fixturegen.generate.crosscheck import CrossCheck
    from fixturegen.generate.service_suite import ServiceDraft

AnyDraft = TypeVar("AnyDraft", Draft, "ServiceDraft")


def do(job: Job) -> Result:
    _cap_memory(job.options.max_memory)
    cache = StatCache(job.hashed)
    watch, scratch = Watch(cache), None if job.options.check else job.staging
    try:
        watch.before_reading(job.paths())
        result = Result(stage=Stage(job.staging))
        services = [source for source in job.to_build if isinstance(source, ServiceSource)]
        with writing(job.staging):
            if len(services) < len(job.to_build) or job.to_run_again or job.copy:
                with open_as_served(job.model, job.config, scratch) as model:
                    _GraphPipeline(job, watch, result, model).run()
            for source in services:
                _ServicePipeline(job, watch, result).run(source)
        return replace(result, hashed=cache.settled)
    except Exception as error:
        return Result(error=_explained(error, job))


def _cap_memory(mebibytes: int | None) -> None:
    if mebibytes and sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = mebibytes * 2**20
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _explained(error: Exception, job: Job) -> FixturegenError:
    if isinstance(error, EnvironmentFault | Fault):
        return error
    if isinstance(error, FixturegenError):  # such as a missing extra, which only this model needs
        return Fault(*error.args)
    if isinstance(error, MemoryError):
        remedy = "Allow more with --max-memory, lower -j, or add a [[skip]] rule"
        return Fault("out-of-memory", f"{job.model.path} needs more memory than it may use", remedy)
    if job.options.verbose:
        import traceback

        traceback.print_exception(error)
    return internal_error(error)


class _Pipeline:
    """What every kind of case goes through."""

    def __init__(self, job: Job, watch: Watch, result: Result) -> None:
        assert result.stage
        self.job, self.watch, self.result, self.stage = job, watch, result, result.stage
        self.model_files, self.taken = job.paths(), {*job.taken, *map(str.casefold, result.records)}
        self.unpacked_to: str | None = None

    @contextmanager
    def _alone(self, name: str, rows: Sequence[str] = ()) -> Iterator[None]:
        """What goes wrong here fails this case or source, and no other."""
        try:
            yield
        except EnvironmentFault:
            raise
        except Exception as error:
            outcome = failure(f"{self.job.model.id}/{name}", _explained(error, self.job))
            lines = (f"Row {number} is from {row}" for number, row in enumerate(rows[:5]))
            message = "\n".join([outcome.message, *lines])
            if scratch := self.unpacked_to:
                message = message.replace(scratch, self.job.model.archive or "")
            self.result.outcomes[name] = replace(outcome, message=message)

    def _cases(
        self,
        source: Source,
        drafts: Iterable[AnyDraft],
        build: Callable[[AnyDraft, Paths, Hashes], None],
    ) -> list[str]:
        """Build those that are wanted, and give the names of a group's. If it fails, none stays."""
        job, result, names = self.job, self.result, list[str]()
        try:
            for draft in drafts:
                if source.is_group:
                    self._claim(draft.name)
                    names.append(draft.name)
                skipped = job.config.skip_reason(job.model.id, draft.name)
                if job.selects(draft.name) and not skipped and draft.name not in job.current:
                    with self._alone(draft.name, draft.provenance):
                        build(draft, *self._watched(source, draft.name))
                    if draft.is_probe and result.outcomes[draft.name].status == "unsupported":
                        del result.outcomes[names.pop()]  # such as NaN, where there is only JSON
        except Exception:
            for name in names:
                result.outcomes.pop(name, None)
                result.records.pop(name, None)
                self.stage.discard(name)
            raise
        return names

    def _watched(self, source: Source, case: str | None) -> tuple[Paths, Hashes]:
        """The files and the settings behind a case or a group, before any of them is read."""
        paths, settings = self.job.depends_on(source, case)
        return self.watch.before_reading(paths) | self.model_files, settings

    def _claim(self, case: str) -> None:
        if case.casefold() in self.taken:
            problem = f'another case or model would have the name "{self.job.model.id}/{case}" too'
            raise Fault("name-clash", problem, "Rename one, or the file that it is named after")
        self.taken.add(case.casefold())


class _ServicePipeline(_Pipeline):
    def run(self, source: ServiceSource) -> None:
        is_table = self.result.signature and self.result.signature.has_named_columns
        if source.is_guess and not (self.job.wants_service or is_table):
            self.result.groups[source.name] = Group([], {}, {}, [])
            return
        with self._alone(source.name):
            if source.fault:
                raise source.fault
            self._suite(source)
        # Then the model's tensor fixtures are all that it gets.
        outcome = self.result.outcomes.get(source.name)
        if outcome and source.is_optional and self.job.options.part == "all":
            is_lacking = outcome.status == "unsupported" or outcome.code == "missing-extra"
            self.result.outcomes[source.name] = (
                replace(outcome, status="skipped") if is_lacking else outcome
            )

    def _suite(self, source: ServiceSource) -> None:
        from fixturegen.commands.build import services  # it loads NumPy's and the tasks' modules

        job, result, (paths, settings) = self.job, self.result, self._watched(source, None)
        suite, names = services.suite_of(job, source), list[str]()

        def build(draft: "ServiceDraft", paths: Paths, settings: Hashes) -> None:
            assert suite
            part = services.encode(job, suite.service, draft)
            record = services.record_of(source, suite.service, draft, part)
            if not job.options.check:
                files, hashes = (
                    stage_case(self.stage, draft.name, [part], 0),
                    self.watch.hashes(paths),
                )
                record = replace(record, files=files, sources=hashes, settings=settings)
            result.records[draft.name] = record
            result.outcomes[draft.name] = success(f"{job.model.id}/{draft.name}", "built", record)

        if suite:
            names, result.service = self._cases(source, suite.drafts, build), suite.service
        warnings = suite.warnings if suite else []
        result.groups[source.name] = Group(names, self.watch.hashes(paths), settings, warnings)
        result.sources = result.sources or self.watch.hashes(self.model_files)


class _GraphPipeline(_Pipeline):
    def __init__(self, job: Job, watch: Watch, result: Result, model: Model) -> None:
        super().__init__(job, watch, result)
        self.model, self.unpacked_to, options = model, model.unpacked_to, job.options
        self.model_files = watch.before_reading(job.paths(*model.files))
        self.context = BuildContext(
            model, verify=options.verify, seconds=options.timeout, taken=job.taken
        )
        self.taken = self.context.taken

    def run(self) -> None:
        job = self.job
        for source in job.to_build:
            if not isinstance(source, ServiceSource):
                with self._alone(source.name):
                    self._source(source)
        for source, stored in job.to_run_again:
            with self._alone(stored.case):
                self._again(source, stored)
        if not job.options.check:
            self.result.copies = stage_copies(self.stage, job, self.model) if job.copy else {}
            self.result.sources = self.watch.hashes(self.model_files)

    def _source(self, source: Source) -> None:
        if source.fault:
            raise source.fault
        paths, settings = self._watched(source, None if source.is_group else source.name)
        self.model.for_case(source.name).reseed()
        self.context.warnings = []
        names = self._cases(source, source.drafts(self.context), partial(self._case, source))
        if source.is_group:
            hashes = self.watch.hashes(paths)
            self.result.groups[source.name] = Group(names, hashes, settings, self.context.warnings)

    def _case(self, source: Source, draft: Draft, paths: Paths, settings: Hashes) -> None:
        job, rules = self.job, self.context.rules_for(source, draft.name)
        verified = make_case(self.context, draft, rules)
        labelled, best = (None, []) if draft.is_probe else _top_classes(verified.case, rules)
        parts, warnings = encode(job, verified)
        files, hashes, warnings = {}, {}, [] if draft.is_probe else verified.warnings + warnings
        if not job.options.check:
            data = [
                t.data for t in (*verified.case.sample.values(), *verified.case.answer.values())
            ]
            if spans := [d for d in data if isinstance(d, FileSpan)]:
                paths = paths | self._external_data(spans, paths)
            files = stage_case(self.stage, draft.name, parts.values(), sum(map(len, data)))
            hashes = self.watch.hashes(paths)
        self.result.signature = verified.signature
        self.result.records[draft.name] = record = CaseRecord(
            inputs=draft.origins,
            outputs={
                n: "recorded" if n in draft.recorded else "computed" for n in verified.case.answer
            },
            tolerance=dict(verified.case.tolerance),
            verification=verified.verification,
            exchanges=[exchange for part in parts.values() for exchange in part.exchanges],
            files=files,
            sources=hashes,
            settings=settings,
            # Further lines quote an engine, and so hold paths and wording that vary.
            warnings=[warning.partition("\n")[0] for warning in warnings],
            top_classes=best,
            purpose=draft.purpose
            or (source.purpose if job.config.is_thorough(job.model.id) else ""),
            traits=self.context.traits_of(draft),
            provenance=draft.provenance,
            turn=verified.case.turn,
            batch_axes=verified.batch_axes,
            layout={name: part.layout for name, part in parts.items() if part.layout is not None},
        )
        outcome = success(f"{job.model.id}/{draft.name}", "built", record, tuple(warnings))
        if job.options.cross_check:
            asked = replace(verified.case, sample={**draft.inputs, **draft.unsent})
            outcome = self._cross_check.check(asked, labelled, outcome)
        self.result.outcomes[draft.name] = outcome

    def _external_data(self, spans: list[FileSpan], known: Paths) -> Paths:
        """A tensor file's external data shows only once the file is read."""
        folder = self.model.found.folder or "."
        names = [os.path.relpath(s.path, folder) for s in spans if s.path not in known.values()]
        return self.watch.before_reading(self.job.paths(*(n.replace(os.sep, "/") for n in names)))

    def _again(self, source: Source, stored: Fixture) -> None:
        record = record_of(stored)
        case = self._as_asked(stored)
        outcome = success(stored.id, "unchanged", record)
        if case:
            if self.job.options.check and "computed" in record.outputs.values():
                require_reproduced(self.model.for_case(stored.case), case, record)
            if self.job.options.cross_check:
                case = unlifted(case, self.model.graph.signature)
                rules = self.context.rules_for(source, stored.case)
                labelled = _top_classes(case, rules)[0] if record.top_classes else None
                case = replace(case, tolerance=record.tolerance)
                outcome = self._cross_check.check(case, labelled, outcome)
        self.result.outcomes[stored.case] = outcome

    def _as_asked(self, stored: Fixture) -> TensorCase | None:
        if isinstance(self.model, ServedModel):
            from fixturegen.generate.served import as_asked

            return as_asked(self.model.served, stored)
        from fixturegen.protocols.stored import stored_case

        case = stored_case(stored)
        # One that leans on the server's tokenizer has only its hashes to vouch for it.
        return case if case.sample.keys() == record_of(stored).inputs.keys() else None

    @cached_property
    def _cross_check(self) -> "CrossCheck":
        from fixturegen.generate.crosscheck import CrossCheck

        return CrossCheck(self.model, self.job.options.cross_check)


def _top_classes(case: TensorCase, rules: CaseRules) -> tuple[str | None, list[TopClass]]:
    if labels := rules.rule.labels:
        from fixturegen.data.labels import top_classes

        return top_classes(case.answer, rules.rule, rules.files[labels])
    if rules.rule.top_class is not None:
        raise Fault("invalid-labels", "a rule sets `top_class`, but none `labels`", "Add it")
    return None, []
