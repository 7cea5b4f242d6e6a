"""A whole build: walk the zoo, plan, run the jobs, publish and prune."""

import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain

import xxhash

from fixturegen.commands.build.freshness import Freshness
from fixturegen.commands.build.guards import Guard, require_apart, require_no_link_into
from fixturegen.commands.build.job import Job, Result
from fixturegen.commands.build.names import Folders, served_names, shared_names
from fixturegen.commands.build.options import Options
from fixturegen.commands.build.origin import KnownZoo
from fixturegen.commands.build.pruning import Pruning
from fixturegen.commands.build.publishing import Publisher
from fixturegen.commands.build.results import Results
from fixturegen.commands.build.update import Update, emptied, judged, skipped
from fixturegen.config.lookup import Config
from fixturegen.config.rules import BuildTable
from fixturegen.core.case import ServedName, collisions
from fixturegen.core.errors import Fault
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.core.patterns import may_select_below, selected
from fixturegen.core.structs import replace
from fixturegen.core.wording import counted
from fixturegen.generate.sources import sources_of
from fixturegen.generate.sources.base import Source
from fixturegen.generate.sources.service import NAME as SERVICE
from fixturegen.model.engine import require_installed
from fixturegen.processes.launch import Launcher
from fixturegen.protocols import KNOWN
from fixturegen.report.console import Console
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import Manifest
from fixturegen.store.tree import Tree
from fixturegen.triton.walk import find_served
from fixturegen.zoo.archive import member_names
from fixturegen.zoo.found import Zoo, ZooModel
from fixturegen.zoo.walk import passed_over, require_zoo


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
    require_zoo(zoo)
    if options.scheduler:  # its workers have another working directory
        zoo, out = os.path.abspath(zoo), os.path.abspath(out)
    tree = Tree(out)
    with ExitStack() as stack:
        # A run that is refused leaves no folder behind, so a new OUT is locked only later.
        if locked := not options.check and os.path.isdir(tree.private):
            stack.enter_context(tree.locked())
        build = _Build(zoo, tree, config_file, options, flags, console)
        if not (locked or options.check):
            stack.enter_context(tree.locked())
        return build.run(launcher)


class _Build:
    def __init__(
        self,
        path: str,
        tree: Tree,
        config_file: str | None,
        options: Options,
        flags: BuildTable,
        console: Console,
    ) -> None:
        self.path, self.tree, self.console = path, tree, console
        self.cache = StatCache.read(tree.cache_file)
        manifests, self.strays = tree.contents()
        built = {name: each for name, each in manifests.items() if each.maker == "build"}
        self.known_zoo = known_zoo = KnownZoo.find(
            path, tree.out, built, self._any_models, self.cache, options.check
        )
        config = known_zoo.config(config_file, options.allow_library)
        config.require_formats(KNOWN)
        self.options = options = options.under(known_zoo.settings, config.build, flags)
        self.origins = known_zoo.updated(config_file, config, options)
        if options.scheduler:
            config = replace(config, path=config.path and os.path.abspath(config.path))
        self.config = config = replace(config, build=BuildTable(thorough=options.thorough))
        self.zoo = zoo = self._walk(config, options.reads_triton_configs)
        if not (zoo.models or zoo.faults or zoo.skipped):
            # Nothing is pruned: a wrong path is likelier than a wish to empty OUT.
            remedy = "Check the path, and fetch the zoo"
            raise Fault(
                "empty-zoo", f"{path} holds no .onnx model, and no Hugging Face one", remedy
            )
        # A manifest that was altered cannot vouch for a zoo that OUT does not know.
        others = set(range(len(self.origins))) - {known_zoo.number}
        self.old = {name: each for name, each in built.items() if each.zoo not in others}
        self.foreign = {name: each for name, each in manifests.items() if name not in self.old}
        """Recordings, and the models of other zoos."""
        self.results = Results(config, options, self.foreign.values())
        self.results.warnings += known_zoo.lost_config(config)
        self.pruning = Pruning(path, zoo, config, tree.out)
        guard = Guard(tree.out, self.cache, self._files_read)
        self.publisher = Publisher(tree, guard, console, options.check)

    def _walk(self, config: Config, triton: bool) -> Zoo:
        lister = partial(self.cache.listing, lister=member_names)
        return find_served(self.path, config.data_owner, lister, triton=triton)

    def _any_models(self) -> list[ZooModel]:
        """However the zoo is read, as its settings are not known yet."""
        walks = (self._walk(Config(), triton) for triton in (False, True))
        return [model for zoo in walks for model in zoo.models]

    def run(self, launcher: Launcher) -> Report:
        updates = self._plan()
        working = [update for update in updates if update.has_work]
        for update in working:
            require_no_link_into(self.tree.out, update.job)
        if not self.options.check and (updates or not self.foreign):
            self.tree.remember(self.origins)
        self._prune(set(self.old) - {update.id for update in updates})
        for update in updates:
            if not update.has_work:
                self._finish(update, Result())
        self.console.start(len(working))
        with closing(self._execute([update.job for update in working], launcher)) as finished:
            for index, result in finished:
                if result.error and not isinstance(result.error, Fault):
                    raise result.error
                self.cache.settled.update(result.hashed)
                self._finish(working[index], result)
                self.console.step(working[index].id)
        others = Counter(each.zoo for each in self.foreign.values() if each.maker == "build")
        for number, count in sorted(others.items()):
            held = f"{counted(count, 'model')} of {self.known_zoo.name_of(number)}"
            self.console.note(f"{self.tree.out} also holds {held}, which this build leaves alone")
        if not self.options.check:
            self.tree.save_cache(self.cache.dump(bool(self.options.only or self.options.shard)))
        self.results.name_strays(self.tree.out, self.strays, self._in_shard)
        return self.results.report()

    def _in_shard(self, model_id: str) -> bool:
        # By hash, so that adding a model moves no other one out of its shard's cache.
        if not self.options.shard:
            return True
        index, count = self.options.shard
        digest = xxhash.xxh3_64_intdigest(model_id.encode("utf-8", "surrogateescape"))
        return digest % count == index - 1

    def _plan(self) -> list[Update]:
        """The selected models' updates."""
        zoo, config, options, results = self.zoo, self.config, self.options, self.results
        names = served_names([m for m in zoo.models if not config.skip_reason(m.id)], config)
        clashes = collisions(names) if options.names_models else {}
        results.warnings += [] if options.names_models else shared_names(names)
        results.warnings += zoo.warnings
        results.ids += [(name, None) for name in zoo.shared_folders]
        for model_id, fault in zoo.faults:
            results.ids.append((model_id, None))
            if self._concerns_this_run(model_id):
                self._set_aside(model_id, fault)
        for model_id, code, reason in zoo.skipped:
            results.ids.append((model_id, None))
            if self._concerns_this_run(model_id):
                results.outcomes.append(Outcome(model_id, "skipped", code, reason))
                if model_id in zoo.doubts and not config.skip_reason(model_id):
                    results.warnings.append(f"{model_id} is skipped: {zoo.doubts[model_id]}")
        freshness, updates = Freshness(self.tree.out, self.cache), []
        folders = Folders(zoo.models, self.foreign, self.known_zoo)
        for model in zoo.models:
            own, old = config.narrowed(model.id), self.old.get(model.id)
            sources = sources_of(model, own)
            results.learn(model.id, sources, old.groups if old else {})
            if not self._is_selected(model.id, sources, old):
                continue
            if model.id not in names:
                self._set_aside(model.id, None)
                continue
            has_service = any(source.name == SERVICE for source in sources)
            if model.pretrained and not (has_service or own.is_thorough(model.id)):
                self.console.note(f"{model.id} gets no cases as a service without --thorough")
            job = Job(model, names[model.id], options, own, self.tree.staging, options.only)
            job.zoo = self.known_zoo.number
            if obstacle := (
                clashes.get(model.id)
                or folders.clash(model.id, sources)
                or (self.pruning.case_fault(job, sources, old) if old else None)
            ):
                self._set_aside(model.id, obstacle)
                continue
            if any(source.is_group for source in sources):
                job.taken = folders.taken_in(model.id)
            updates.append(Update(job, sources, old, freshness))
        return updates

    def _is_selected(self, model_id: str, sources: list[Source], old: Manifest | None) -> bool:
        only = self.options.only
        known = chain((source.name for source in sources), old.cases if old else ())
        return self._in_shard(model_id) and (
            not only
            or any(selected(only, model_id, case) for case in known)
            or (any(source.is_group for source in sources) and may_select_below(only, model_id))
        )

    def _files_read(self) -> Iterator[str]:
        """Of every model, selected or not, as far as they are known without opening one."""
        for model in self.zoo.models:
            own, old = self.config.narrowed(model.id), self.old.get(model.id)
            job = Job(model, ServedName(""), self.options, own, "", ())
            yield from job.files_in_use()
            yield from map(job.path_of, (*model.side_files, *(old.sources if old else ())))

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
            self.results.outcomes.append(skipped(model_id, reason))
        elif fault:
            reason = self.config.build_xfail_reason(model_id)
            self.results.outcomes.append(judged(failure(model_id, fault), self.options, reason))

    def _execute(self, jobs: Sequence[Job], launcher: Launcher) -> Generator[tuple[int, Result]]:
        if jobs and self.options.scheduler:
            from fixturegen.commands.build.cluster import run_on_cluster

            yield from run_on_cluster(jobs, self.options.scheduler)
        elif jobs:
            from fixturegen.commands.build.pool import run_locally, usable_cpus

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
        # A model that was found, or that lies below a fault, has had its say.
        found = {model.id for model in self.zoo.models}
        faulty = tuple(f"{name}/" for name, _ in self.zoo.faults)
        for model_id in filter(self._in_shard, sorted(model_ids)):
            old = self.old[model_id]
            keep = frozenset(c for c in old.cases if not selected(self.options.only, model_id, c))
            if len(keep) == len(old.cases) or (keep and not old.intact):
                continue
            if not self.config.skip_reason(model_id):
                if model_id in found or f"{model_id}/".startswith(faulty):
                    continue
                if fault := self.pruning.model_fault(old):
                    self.results.ids.append((model_id, None))
                    self.results.outcomes = [o for o in self.results.outcomes if o.id != model_id]
                    self.results.outcomes.append(failure(model_id, fault))
                    continue
            self.results.outcomes += self.publisher.apply(old, emptied(old, keep), None)

    def _finish(self, update: Update, result: Result) -> None:
        outcomes, new = self.publisher.finish(update, result)
        job, results = update.job, self.results
        results.outcomes += outcomes
        if result.groups:
            results.learn(update.id, job.to_build, result.groups)
        if new and job.model.side_files:
            results.warnings += passed_over(job.model, new.signature, job.files_in_use)
