"""A whole build: walk the zoo, plan, run the jobs, publish and prune."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext, suppress

import xxhash

from fixturegen.building.freshness import Drift, Freshness
from fixturegen.building.guards import foreign_file, require_apart, require_no_link_into
from fixturegen.building.job import Job, Result
from fixturegen.building.naming import collisions, served_names, shared_names
from fixturegen.building.options import Options
from fixturegen.building.update import Update, drifted, emptied, judged, skipped
from fixturegen.cases.sources import sources_of
from fixturegen.cases.sources.base import Source
from fixturegen.children.launch import Launcher
from fixturegen.config.load import require_trusted, zoo_config
from fixturegen.config.lookup import Config
from fixturegen.config.rules import BuildTable
from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import SUCCESSES, Outcome, Report, failure
from fixturegen.core.patterns import may_select_below, selected
from fixturegen.engines.registry import require_installed
from fixturegen.formats import NAMES, format_named
from fixturegen.report.console import Console
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import Group, Manifest
from fixturegen.store.staging import Stage
from fixturegen.store.tree import Tree
from fixturegen.zoo.stray_data import passed_over
from fixturegen.zoo.walk import Zoo, find_models, list_archive


def run(
    zoo: str,
    out: str,
    config_file: str | None,
    options: Options,
    flags: BuildTable,
    console: Console,
    launcher: Launcher,
) -> Report:
    require_apart(zoo, out)
    require_installed(options.cross_check)
    config = zoo_config(config_file, zoo)
    config.require_formats(NAMES)
    options = options.under(config.build, flags)
    config = replace(config, build=BuildTable(thorough=options.thorough))
    if not options.allow_library:
        require_trusted(config, zoo)
    if options.scheduler:  # its workers have another working directory
        zoo, out = os.path.abspath(zoo), os.path.abspath(out)
        config = replace(config, path=config.path and os.path.abspath(config.path))
    tree = Tree(out)
    cache = StatCache.read(tree.cache_file)
    found = find_models(
        zoo,
        config.data_owner,
        lambda path: cache.listing(path, list_archive),
        triton=options.names_models,  # any other format is for another server
    )
    if not (found.models or found.faults or found.skipped):
        # Nothing is pruned: a wrong path is likelier than a wish to empty OUT.
        raise Fault("empty-zoo", f"{zoo} holds no .onnx model", "Check the path, and fetch the zoo")
    with nullcontext() if options.check else tree.locked():
        return _Build(tree, cache, config, options, console).run(found, launcher)


class _Build:
    def __init__(
        self, tree: Tree, cache: StatCache, config: Config, options: Options, console: Console
    ) -> None:
        self.tree, self.cache, self.config = tree, cache, config
        self.options, self.console = options, console
        self.old, strays = tree.contents()
        folders = {format_named(name).folder for name in NAMES}
        splits = (stray.rpartition("/") for stray in strays)
        self.strays = [case if last in folders else f"{case}{s}{last}" for case, s, last in splits]
        self.outcomes: list[Outcome] = []
        self.warnings: list[str] = []
        self.ids: list[tuple[str, str | None]] = []
        self.made_up: list[tuple[str, str | None]] = []
        self._folders_in: dict[str, set[str]] = {}

    def run(self, zoo: Zoo, launcher: Launcher) -> Report:
        for model in zoo.models:
            parts = model.id.split("/")
            for end in range(1, len(parts)):
                self._folders_in.setdefault("/".join(parts[:end]), set()).add(parts[end].casefold())
        updates = self._plan(zoo)
        working = [update for update in updates if update.has_work]
        for update in working:
            require_no_link_into(self.tree.out, update.job)
        # What lies in a folder that cannot be listed may well still be there.
        unseen = tuple(f"{name}/" for name, fault in zoo.faults if fault.code == "unreadable")
        gone = set(self.old) - {update.id for update in updates}
        self._prune({name for name in gone if not f"{name}/".startswith(unseen)})
        for update in updates:
            if not update.has_work:
                self._finish(update, Result())
        self.console.start(len(working))
        with closing(self._execute([update.job for update in working], launcher)) as results:
            for index, result in results:
                if result.error and not isinstance(result.error, Fault):
                    raise result.error
                self.cache.settled.update(result.hashed)
                self._finish(working[index], result)
                self.console.step(working[index].id)
        if not self.options.check:
            self.tree.save_cache(self.cache.dump(bool(self.options.only or self.options.shard)))
        return self._report(self.ids + [(name, None) for name in zoo.shared_folders])

    def _in_shard(self, model_id: str) -> bool:
        # By hash, so that adding a model moves no other one out of its shard's cache.
        if not self.options.shard:
            return True
        index, count = self.options.shard
        digest = xxhash.xxh3_64_intdigest(model_id.encode("utf-8", "surrogateescape"))
        return digest % count == index - 1

    def _plan(self, zoo: Zoo) -> list[Update]:
        """The selected models' updates."""
        options, by_model = self.options, self.config.by_model()
        configs = {model.id: by_model(model.id) for model in zoo.models}
        built = [model for model in zoo.models if not configs[model.id].skip_reason(model.id)]
        names = served_names(built, self.config)
        clashes = collisions(names) if options.names_models else {}
        self.warnings += [] if options.names_models else shared_names(names)
        freshness = Freshness(self.tree.out, self.cache)
        updates = []
        for model_id, fault in zoo.faults:
            self.ids.append((model_id, None))
            if self._concerns_this_run(model_id):
                self._set_aside(model_id, fault)
        for model_id, code, reason in zoo.skipped:
            self.ids.append((model_id, None))
            if self._concerns_this_run(model_id):
                self.outcomes.append(Outcome(model_id, "skipped", code, reason))
        for model in zoo.models:
            config, old = configs[model.id], self.old.get(model.id)
            sources = sources_of(model, config)
            self._note(model.id, sources, old.groups if old else {})
            known = [*(source.name for source in sources), *(old.cases if old else ())]
            grouped = any(source.is_group for source in sources)
            if not self._in_shard(model.id) or not (
                any(selected(options.only, model.id, case) for case in known)
                or (grouped and may_select_below(options.only, model.id))
            ):
                continue
            if model.id in clashes or model.id not in names:
                self._set_aside(model.id, clashes.get(model.id))
                continue
            job = Job(model, names[model.id], options, config, self.tree.staging, options.only)
            if grouped:
                job.taken = set(self._folders_in.get(model.id, ()))
            updates.append(Update(job, sources, old, freshness))
        return updates

    def _note(self, model_id: str, sources: list[Source], groups: dict[str, Group]) -> None:
        """Learn the ids of cases, against which rules and --only are checked."""
        for source in sources:
            group = groups.get(source.name)
            ids = [(model_id, case) for case in (source.name, *(group.cases if group else ()))]
            self.ids += ids
            self.made_up += ids if "inputs" in source.keys else []

    def _concerns_this_run(self, folder_id: str) -> bool:
        """Whether a folder that gave no model is selected, or once gave a selected case."""
        only = self.options.only
        return (self._in_shard(folder_id) and may_select_below(only, folder_id)) or any(
            self._in_shard(name) and any(selected(only, name, case) for case in old.cases)
            for name, old in self.old.items()
            if f"{name}/".startswith(f"{folder_id}/")
        )

    def _set_aside(self, model_id: str, fault: Fault | None) -> None:
        if reason := self.config.skip_reason(model_id):
            self.outcomes.append(skipped(model_id, reason))
        elif fault:
            reason = self.config.build_xfail_reason(model_id)
            self.outcomes.append(judged(failure(model_id, fault), self.options, reason))

    def _execute(self, jobs: Sequence[Job], launcher: Launcher) -> Generator[tuple[int, Result]]:
        if jobs and self.options.scheduler:
            from fixturegen.building.cluster import run_on_cluster

            yield from run_on_cluster(jobs, self.options.scheduler)
        elif jobs:
            from fixturegen.building.pool import run_locally, usable_cpus

            self._hash_ahead(jobs, launcher)
            yield from run_locally(jobs, self.options.jobs or usable_cpus(), launcher)

    def _hash_ahead(self, jobs: Sequence[Job], launcher: Launcher) -> None:
        """Spend the wait for the workers on the models' hashes, and pass on those at hand."""
        loading = not self.options.check
        for job in jobs:
            path = job.model.archive or job.model.path
            if loading := loading and launcher.is_loading():
                with suppress(Fault):  # the worker will meet it too
                    self.cache.hash(path)
            if path in self.cache.settled:
                job.hashed = {path: self.cache.settled[path]}

    def _prune(self, model_ids: set[str]) -> None:
        for model_id in filter(self._in_shard, sorted(model_ids)):
            old = self.old[model_id]
            keep = frozenset(c for c in old.cases if not selected(self.options.only, model_id, c))
            self._apply(old, emptied(old, keep), None)

    def _finish(self, update: Update, result: Result) -> None:
        folder, ours = f"{self.tree.out}/{update.id}", update.old.copies if update.old else {}
        if fault := foreign_file(folder, result.copies, ours, self.cache):
            result = Result(error=fault)
        new = update.finish(result)
        if result.groups:
            self._note(update.id, update.job.to_build, result.groups)
        self.outcomes += update.outcomes
        if new:
            self.warnings += passed_over(update.job.model, new.signature, update.job.files_in_use)
            self._apply(update.old, new, result.stage if result.records or result.copies else None)

    def _apply(self, old: Manifest | None, new: Manifest, stage: Stage | None) -> None:
        surplus = [
            f"{new.model}/{case}" for case in (old.cases if old else ()) if case not in new.cases
        ]
        if old and old.copies and new.cases and not new.copies:
            surplus.append(f"{new.model}/model.onnx")
        if self.options.check:
            failed = {o.id for o in self.outcomes if o.status == "failed"} if surplus else set()
            drift = Drift("surplus", "this fixture is in OUT, but a build would not make it")
            if new.model not in failed:
                self.outcomes += [drifted(name, drift) for name in surplus if name not in failed]
        elif (
            stage
            or not old
            or replace(old, checksum="", format_version=1)
            != replace(new, checksum="", format_version=1)
        ):
            self.tree.publish(new, stage)
            for name in surplus:
                self.console.note(f"pruned {name}")

    def _name_strays(self) -> list[str]:
        """Fixtures that no manifest lists. They are never removed, but must not go unnoticed."""
        replaced = {o.id for o in self.outcomes if o.status == "built" or o.code == "missing"}
        warnings = []
        for stray in sorted(set(self.strays) - replaced):
            model_id, _, case = stray.rpartition("/")
            if self._in_shard(model_id) and selected(self.options.only, model_id, case):
                text = f"{self.tree.out}/{stray} holds a fixture that no manifest lists. Remove it"
                if self.options.check:
                    self.outcomes.append(Outcome(stray, "failed", "surplus", text))
                else:
                    warnings.append(text)
        return warnings

    def _report(self, ids: list[tuple[str, str | None]]) -> Report:
        warnings = self.warnings + self._name_strays() + self.config.unmatched(ids, self.made_up)
        results = tuple(
            outcome
            if "verified_by" in outcome.details
            else replace(outcome, details={"verified_by": None, **outcome.details})
            for outcome in sorted(self.outcomes, key=lambda outcome: outcome.id)
        )
        warnings += [
            f"--only {pattern} matches nothing"
            for pattern in self.options.only
            if not any(selected([pattern], *pair) for pair in ids)
        ]
        statuses = {outcome.status for outcome in results}
        error = None
        if not (statuses & {"failed", *SUCCESSES} or self.options.shard):
            cause = (
                "every model is skipped, unsupported or xfailed" if results else "none is selected"
            )
            remedy = "Check the rules and --only. `*` stays within a folder, and `**` crosses them"
            error = Fault("no-fixtures", f"there is no fixture at all: {cause}", remedy)
        elif warnings and self.options.strict:
            error = Fault("strict-warning", warnings[0], "Mend its cause, or leave out --strict")
        return Report(results, tuple(warnings), error)
