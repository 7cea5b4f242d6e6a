"""Does one job, inside a worker. What only some jobs need is imported late, to start fast."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from fixturegen.building.job import Job, Paths, Result
from fixturegen.building.outcomes import success
from fixturegen.cases.make import Made, make_case
from fixturegen.cases.model import Model
from fixturegen.cases.recipe import Recipe
from fixturegen.cases.tolerances import rules_in_data_json
from fixturegen.core.copying import replace
from fixturegen.core.errors import EnvironmentFault, Fault, FixturegenError, Unsupported
from fixturegen.core.outcome import Outcome, failure
from fixturegen.core.tensor import Buffer, FileSpan
from fixturegen.engines.graph import load_graph
from fixturegen.formats import format_named
from fixturegen.formats.base import Encoded, Piece, Target
from fixturegen.formats.stored import stored_case
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.store.hashing import Stamp, StatCache, stamp_of
from fixturegen.store.manifest import FILE_NAME, CaseRecord, Hashes, TopClass
from fixturegen.store.staging import Stage, writing
from fixturegen.tensors.compare import compare_all
from fixturegen.tensors.spans import chunks
from fixturegen.zoo.walk import UNUSABLE_NAME

if TYPE_CHECKING:
    from fixturegen.cases.crosscheck import CrossCheck

_LARGE_CASE = 2**24
_JOINED_BYTES = 2**16


def do(job: Job) -> Result:
    _cap_memory(job.options.max_memory)
    try:
        return _Work(job).run() if not job.model.archive else _from_archive(job)
    except Exception as error:
        return Result(error=_explained(error, job))


def _cap_memory(mebibytes: int | None) -> None:
    if mebibytes and sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = mebibytes * 2**20
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _from_archive(job: Job) -> Result:
    import tempfile

    from fixturegen.zoo.archive import unpack

    archive = job.model.archive or ""
    stamp = stamp_of(archive)
    with (
        writing(job.staging),
        tempfile.TemporaryDirectory(dir=None if job.options.check else job.staging) as scratch,
    ):
        unpack(archive, job.model.folder, scratch)
        try:
            result = _Work(job, os.path.join(scratch, job.model.folder), {archive: stamp}).run()
        except Fault as fault:
            problem = fault.problem.replace(scratch, archive)
            raise type(fault)(fault.code, problem, fault.remedy) from fault
    for case, outcome in result.outcomes.items():
        result.outcomes[case] = replace(outcome, message=outcome.message.replace(scratch, archive))
    return result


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
    remedy = "This is a bug in fixturegen. Run it again with -v, and report the traceback"
    return Fault("internal-error", f"{type(error).__name__}: {error}", remedy)


def _bytes_of(pieces: Iterable[Piece]) -> Iterator[Buffer]:
    """A file's bytes, with small pieces joined."""
    pending = bytearray()
    for piece in pieces:
        if isinstance(piece, FileSpan) or len(pending) + len(piece) > _JOINED_BYTES:
            yield bytes(pending)
            pending.clear()
            yield from chunks(piece) if isinstance(piece, FileSpan) else (piece,)
        else:
            pending += piece
    yield bytes(pending)


class _Work:
    def __init__(
        self, job: Job, folder: str | None = None, stamps: dict[str, Stamp] | None = None
    ) -> None:
        self.job, self.folder = job, folder or job.model.folder
        self.stamps = stamps or {}
        self.cache, self.stage = StatCache(job.hashed), Stage(job.staging)
        self.result = Result(stage=self.stage, hashed=self.cache.settled)
        self.models: dict[tuple[object, ...], Model] = {}
        self._watch(job.paths())
        self.graph = load_graph(os.path.join(self.folder, job.model.file))
        self.model_files = self._watch(job.paths(*self.graph.weight_files))
        self.own_rules = tuple(
            rule
            for name in job.data_json
            for rule in rules_in_data_json(os.path.join(self.folder, name))
        )

    def run(self) -> Result:
        job = self.job
        for recipe, stored in [*((recipe, None) for recipe in job.to_build), *job.to_run_again]:
            model = self._model(recipe)
            try:
                outcome = self._case(model, recipe, stored)
            except EnvironmentFault:
                raise
            except Exception as error:
                outcome = failure(f"{job.model.id}/{recipe.name}", _explained(error, job))
            self.result.outcomes[recipe.name] = outcome
        if not job.options.check:
            if job.copy:
                self._copy()
            self.result.sources = self._hashes(self.model_files)
        return self.result

    def _model(self, recipe: Recipe) -> Model:
        providers, library = (
            recipe.rule.providers or (),
            recipe.files.get(recipe.rule.library or ""),
        )
        if (key := (*providers, library)) not in self.models:
            self.models[key] = Model(self.graph, providers, library)
        return self.models[key]

    def _watch(self, paths: Paths) -> Paths:
        """Note the files' state before they are read."""
        self.stamps |= {path: stamp_of(path) for path in paths.values() if path not in self.stamps}
        return paths

    def _hashes(self, paths: Paths) -> Hashes:
        """Hash files that have been used, and refuse one that changed in the meantime."""
        hashes = {name: self.cache.hash(path, self.stamps[path]) for name, path in paths.items()}
        for path in paths.values():
            if stamp_of(path) != self.stamps[path]:
                raise Fault("source-changed", f"{path} changed during the build", "Run it again")
        return hashes

    def _case(self, model: Model, recipe: Recipe, stored: Fixture | None) -> Outcome:
        job = self.job
        if not isinstance(recipe.source, int) and recipe.source.fault:
            raise recipe.source.fault
        sources = self._watch(job.sources(recipe)) | self.model_files
        with_own = recipe
        if self.own_rules:
            with_own = replace(recipe, tolerance_rules=self.own_rules + recipe.tolerance_rules)
        check = job.options.verify and not stored
        made = make_case(model, job.model.id, self.folder, with_own, check=check)
        labelled, best = None, list[TopClass]()
        if labels := recipe.rule.labels:
            from fixturegen.inputs.labels import top_classes

            labelled, best = top_classes(made.case.outputs, recipe.rule, recipe.files[labels])
        elif recipe.rule.top_class is not None:
            raise Fault("invalid-labels", "a rule sets `top_class`, but none `labels`", "Add it")
        case_id = f"{job.model.id}/{recipe.name}"
        if stored:
            outcome = success(case_id, "unchanged", record_of(stored))
            if job.options.check:
                _require_reproduced(stored, made)
        else:
            record, warnings = self._write(recipe, made, sources, best)
            self.result.records[recipe.name], self.result.signature = record, made.signature
            outcome = success(case_id, "built", record, warnings)
        if job.options.cross_check:
            outcome = self._cross_check.check(made.case, made.tolerance, labelled, outcome)
        return outcome

    @cached_property
    def _cross_check(self) -> "CrossCheck":
        from fixturegen.cases.crosscheck import CrossCheck

        return CrossCheck(self.graph, self.job.options.cross_check)

    def _write(
        self, recipe: Recipe, made: Made, sources: Paths, best: list[TopClass]
    ) -> tuple[CaseRecord, tuple[str, ...]]:
        parts = self._encode(made)
        warnings = (*made.warnings, *(warning for part in parts for warning in part.warnings))
        files, hashes = {}, {}
        if not self.job.options.check:
            tensors = (*made.case.inputs.values(), *made.case.outputs.values())
            for tensor in tensors:
                # A tensor file's external data shows only once the file is read.
                if isinstance(tensor.data, FileSpan) and tensor.data.path not in sources.values():
                    name = os.path.relpath(tensor.data.path, self.folder or ".")
                    sources = sources | self._watch(self.job.paths(name.replace(os.sep, "/")))
            contents = {name: _bytes_of(p) for part in parts for name, p in part.files.items()}
            staged = {f"{recipe.name}/{name}": content for name, content in contents.items()}
            if sum(len(tensor.data) for tensor in tensors) > _LARGE_CASE:
                digests = self.stage.write_together(staged)
            else:
                digests = [self.stage.write(*file) for file in staged.items()]
            files = dict(zip(contents, digests, strict=True))
            hashes = self._hashes(sources)
        record = CaseRecord(
            inputs=made.input_origins,
            outputs=made.output_origins,
            tolerance=made.tolerance,
            verification=made.verification,
            exchanges=[exchange for part in parts for exchange in part.exchanges],
            files=files,
            sources=hashes,
            settings=self.job.settings(recipe),
            # Further lines quote an engine, and so hold paths and wording that vary.
            warnings=[warning.partition("\n")[0] for warning in warnings],
            top_classes=best,
        )
        return record, warnings

    def _encode(self, made: Made) -> list[Encoded]:
        target = Target(self.job.served_as, self.job.options.scalars_as_1d)
        parts, refusals = [], {}
        for name in self.job.options.written:
            try:
                parts.append(format_named(name).encode(made.case, target))
            except Unsupported as refusal:
                refusals[name] = refusal
                continue
            if self.job.options.negative:
                from fixturegen.formats.negative import encode_negative

                parts.append(encode_negative(made.case, made.signature, name, target))
        if not parts:
            raise next(iter(refusals.values()))
        warnings = [f"no {name} files: {refusal.problem}" for name, refusal in refusals.items()]
        return [*parts, Encoded({}, (), warnings)]

    def _copy(self) -> None:
        if FILE_NAME in map(str.lower, self.graph.weight_files):
            problem = f"{self.job.model.path} keeps its weights in {FILE_NAME}"
            raise Fault("name-clash", problem, "Save it with another name for that file")
        copies = self.job.copies | {name: name for name in self.graph.weight_files}
        for name, original in copies.items():
            path = os.path.join(self.folder, original)
            if UNUSABLE_NAME.search(name):
                raise Fault("invalid-name", f"{path} is not UTF-8, or has a backslash", "Rename it")
            span = FileSpan(path, 0, stamp_of(path)[0])
            self.result.copies[name] = self.stage.write(name, chunks(span))


def _require_reproduced(stored: Fixture, made: Made) -> None:
    """Computed outputs differ in their last bits between CPUs, so the tolerance judges them."""
    fresh = {n: t for n, t in made.case.outputs.items() if made.output_origins[n] == "computed"}
    if not fresh:
        return
    kept = stored_case(stored).outputs
    # --scalars-as-1d stores a scalar as [1].
    kept = {n: kept[n] if t.shape else replace(kept[n], shape=()) for n, t in fresh.items()}
    if mismatches := compare_all(kept, fresh, record_of(stored).tolerance):
        problem = f"the model no longer computes the stored response: {mismatches[0].message}"
        raise Fault("stale", problem, "Build it with --force, or widen its tolerance", mismatches)
