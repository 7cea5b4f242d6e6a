"""The work on one model, as it travels to a worker and back."""

import os
from functools import cached_property
from importlib import import_module

from msgspec import Struct, to_builtins

from fixturegen.commands.build.options import PIPELINE, Options
from fixturegen.config.endpoint_rule import EndpointRule, service_rule
from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName
from fixturegen.core.errors import FixturegenError
from fixturegen.core.files import holds_secret
from fixturegen.core.outcome import Outcome, Status
from fixturegen.core.patterns import selected
from fixturegen.core.sample import Service
from fixturegen.core.signature import Signature
from fixturegen.core.structs import replace
from fixturegen.core.tolerance import Tolerance
from fixturegen.generate.drafts import rules_for
from fixturegen.generate.sources import sources_of
from fixturegen.generate.sources.base import Source
from fixturegen.protocols import NAMES, protocol_named
from fixturegen.store.fixtures import Fixture
from fixturegen.store.hashing import Entries
from fixturegen.store.manifest import FILE_NAME, CaseRecord, Group, Hashes, hash_of
from fixturegen.store.origins import NAMED_BY_RULE
from fixturegen.store.staging import Stage
from fixturegen.triton.config import CONFIG_FILE
from fixturegen.zoo.found import ZooModel

Paths = dict[str, str]
"""Where files are, by their names in the manifest."""
_MEASURING = "3"
"""Raise it when stored tolerances should be measured again."""


class Job(Struct, dict=True):
    model: ZooModel
    served_as: ServedName
    options: Options
    config: Config
    """The rules that may concern this model."""
    staging: str
    only: tuple[str, ...]
    zoo: int = 0
    """Its place among the zoos of OUT."""
    taken: set[str] = set()
    """The names of other cases and models in its folder."""
    to_build: list[Source] = []
    current: set[str] = set()
    """The cases that are up to date."""
    to_run_again: list[tuple[Source, Fixture]] = []
    """Those of them that --check or --cross-check must run."""
    left_alone: set[str] = set()
    """The cases of the sources that this run is not about."""
    wants_service: bool = False
    """Whether a bare graph is looked at as a service, whatever signature it turns out to have."""
    copy: bool = False
    hashed: Entries = {}
    """What the worker need not hash again."""

    @property
    def source_folder(self) -> str:
        """Where the names of the files that it reads start."""
        return os.path.dirname(self.model.archive) if self.model.archive else self.model.folder

    @cached_property
    def _prefix(self) -> str:
        return os.path.join(self.source_folder, "")

    @property
    def copies(self) -> dict[str, str]:
        """Each copy's original, apart from external weights, which only the model can name."""
        sides = (name for name in self.model.side_files if name.lower() != FILE_NAME)
        return {self.model.copy_name: self.model.file} | {name: name for name in sides}

    def is_withheld(self, copy: str, path: str) -> bool:
        """Whether this copy of the file at `path` would put a credential in the tree."""
        return copy != self.model.copy_name and holds_secret(path)

    @cached_property
    def formats(self) -> list[str]:
        """Unless they were chosen, a rule that gives a route asks for those that use one."""
        rules = () if self.options.formats else self.config.endpoint_rules(self.model.id)
        if not any(rule.path or rule.preset for rule in rules) or service_rule(rules):
            return self.options.written
        return [*self.options.written, *(n for n in NAMES if protocol_named(n).uses_endpoints)]

    @cached_property
    def endpoints(self) -> tuple[EndpointRule, ...]:
        """As far as they shape the files of this build."""
        if not any(protocol_named(name).uses_endpoints for name in self.formats):
            return ()
        rules = self.config.endpoint_rules(self.model.id)
        shaping = (r for r in rules if r.preset or r.path or r.ready or r.request or r.outputs)
        return tuple(replace(rule, match="**", ignore=[]) for rule in shaping)

    def files_in_use(self) -> list[str]:
        sources = sources_of(self.model, self.config)
        made = (self.depends_on(s, None if s.is_group else s.name) for s in sources)
        return [path for paths, _ in made for path in paths.values()]

    def path_of(self, name: str) -> str:
        """Where a file is that a manifest names among its sources."""
        if name.startswith(NAMED_BY_RULE):
            return self.config.resolve(name.removeprefix(NAMED_BY_RULE))
        return os.path.join(self.source_folder, name)

    def selects(self, case: str) -> bool:
        return case not in self.left_alone and selected(self.only, self.model.id, case)

    def paths(self, *names: str) -> Paths:
        """The model's file and these beside it. An archive stands for all that is in it."""
        names = (os.path.basename(a),) if (a := self.model.archive) else (self.model.file, *names)
        return {name: self._prefix + name for name in names}

    def depends_on(self, source: Source, case: str | None) -> tuple[Paths, Hashes]:
        """The files and the settings behind a case, or else behind a group."""
        config, model = self.config, self.model
        rules = rules_for(config, model.id, source, case)
        bounds = [replace(rule, match="**") for rule in rules.tolerance_rules]
        settings = {
            "way of measuring tolerances": _MEASURING,
            "flags": self.options.flags_hash,
            "rules": hash_of([rules.rule, bounds, sorted(rules.meant), self.served_as]),
        }
        for what, value in (  # each is stored only if it is used
            ("[[endpoint]] rules", self.endpoints),
            ("thorough", config.is_thorough(model.id)),
            ("kind", source.settings),
            (CONFIG_FILE, model.triton),
        ):
            if value:
                settings[what] = hash_of(value)
        paths = self.paths(*source.files, *model.tolerance_files)
        for name, path in rules.files.items():
            paths[NAMED_BY_RULE + name] = path
        return paths, settings


class Result(Struct):
    outcomes: dict[str, Outcome] = {}
    """By case, or by group if one failed as a whole."""
    records: dict[str, CaseRecord] = {}
    groups: dict[str, Group] = {}
    signature: Signature | None = None
    service: Service | None = None
    sources: Hashes = {}
    copies: Hashes = {}
    stage: Stage | None = None
    hashed: Entries = {}
    error: FixturegenError | None = None
    """What stopped the whole model or, unless it is a Fault, stops the whole run."""


def do(job: Job) -> Result:
    """Called in a worker."""
    result: Result = import_module(PIPELINE).do(job)
    return result


def success(
    case_id: str, status: Status, record: CaseRecord, warnings: tuple[str, ...] = ()
) -> Outcome:
    """`warnings` are those of the record in full, which only the run that built it has."""
    details: dict[str, object] = {"verified_by": record.verified_by}
    if record.purpose:
        details["purpose"] = record.purpose
    notes = [
        f'"{name}" is compared by {_basis(tolerance)}, as it may differ between runs'
        for name, tolerance in record.tolerance.items()
        if tolerance.compare != "values"
    ]
    if record.top_classes:
        details["top_classes"] = to_builtins(record.top_classes)
        best = ", ".join(f"{top.label} ({top.score:.3g})" for top in record.top_classes[:3])
        notes.append(f"top classes: {best}")
    warnings = warnings or tuple(record.warnings)
    return Outcome(case_id, status, warnings=warnings, details=details, notes=tuple(notes))


def _basis(limit: Tolerance) -> str:
    own = limit.compare
    return f"type, {own} and statistics" if limit.statistics else f"type and {own} only"
