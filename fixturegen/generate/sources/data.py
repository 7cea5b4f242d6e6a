"""The user's own files, which a `data` rule names."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fixturegen.config.endpoint_rule import sends_texts
from fixturegen.config.lookup import Config, merged
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.patterns import is_literal
from fixturegen.core.structs import replace
from fixturegen.data import locate
from fixturegen.data.locate import KINDS, PREPARED, Kind, kind_of
from fixturegen.generate.sources.base import Draft, Source
from fixturegen.generate.sources.synthetic import Synthetic
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.data.batches import Batch, Intake
    from fixturegen.generate.context import BuildContext

_READING_KEYS = ("columns", "batch", "tokenizer", "prepare")


class Data(Source, frozen=True):
    """One file, or the pictures or recordings of one batch."""

    paths: tuple[str, ...] = ()
    """From the config's folder."""
    kind: Kind = PREPARED
    companions: locate.Companions = locate.Companions()
    problem: Fault | None = None
    own_keys: tuple[tuple[str, Any], ...] = ()
    """Where a later rule with other `data` would overrule the one that names these files."""
    neighbours: tuple[str, ...] = ()

    is_group = True
    # Not `data` itself: one more file in its list is no reason to rebuild the others.
    keys = ("dims", "inputs", "columns", "batch", "prepare", "steps", "carry")

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(self.companions.near_model.values())

    @property
    def config_files(self) -> tuple[str, ...]:
        return (*self.paths, *self.companions.named.values())

    @property
    def settings(self) -> object:
        return self.paths, self.problem and self.problem.code, *self.own_keys

    @property
    def fault(self) -> Fault | None:
        return self.problem

    def drafts(self, context: "BuildContext") -> Iterator[Draft]:
        return (draft for draft, _ in self.with_batches(context))

    def with_batches(
        self, context: "BuildContext", read: Callable[["Intake"], Iterator["Batch"]] | None = None
    ) -> Iterator[tuple[Draft, "Batch"]]:
        """`read` stands in for the reader of its files."""
        from fixturegen.generate.feeding import drafts_from

        model = context.model
        companions = self.companions.paths(model.found, model.config)
        paths = [model.config.resolve(path) for path in self.paths]
        near = [*map(model.config.resolve, self.neighbours)]
        read = read or partial(self.kind.read, paths)
        return drafts_from(context, self, companions, read, dict(self.own_keys), near)


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    rules = config.model_rules(model.id)
    # A rule with a glob may set a key for other models, which have a use for it.
    meant = [k for k in _READING_KEYS if any(getattr(r, k) and is_literal(r.match) for r in rules)]
    if not rule.data:
        fault = Fault(
            "no-data", f"a rule sets `{'`, `'.join(meant)}`, but none sets `data`", "Add it"
        )
        texts = {"tokenizer", "batch"} if sends_texts(config.endpoint_rules(model.id)) else set()
        texts |= {"columns"} if rule.task == "predict" else set()
        return [*found, Data("data", problem=fault)] if {*meant} - texts else found
    sources = _sources(rules, model, rule, config)
    used = {source.kind.key for source in sources if source.paths}
    for kind in KINDS:
        if used and kind.key in meant and kind.key not in used:
            what = f"`{kind.key}`, which is for {' '.join(kind.suffixes)} without `prepare`"
            fault = Fault("no-data", f"a rule sets {what}, and `data` has none", "Take it out")
            sources.append(Data(kind.key, problem=fault))
    return [*(s for s in found if rule.cases or not isinstance(s, Synthetic)), *sources]


def _sources(
    rules: Sequence[ModelRule], model: ZooModel, rule: ModelRule, config: Config
) -> list[Data]:
    readings: dict[str, int] = {}
    faults: dict[str, Fault] = {}
    own_rules = {}
    for at, naming in enumerate(rules):
        if naming.data:
            patterns = [naming.data] if isinstance(naming.data, str) else naming.data
            files, problems = locate.data_files(patterns, config)
            readings |= dict.fromkeys(files, at)
            faults |= problems
            own_rules[at] = merged([r for n, r in enumerate(rules) if n <= at or not r.data])
    names = locate.case_names([*readings, *faults])
    sources = [Data(names[pattern], problem=fault) for pattern, fault in faults.items()]
    groups: dict[tuple[int, Kind], list[str]] = {}
    for file, at in readings.items():
        if kind := PREPARED if own_rules[at].prepare else kind_of(file):
            groups.setdefault((at, kind), []).append(file)
        else:
            sources.append(Data(names[file], problem=_unknown_kind(file)))
    alike: dict[str, list[Data]] = {}
    for (at, kind), paths in groups.items():
        own = own_rules[at]
        keys = {k: getattr(own, k) for k in _READING_KEYS if getattr(own, k) != getattr(rule, k)}
        companions = locate.companions(kind, model, own, config)
        size = _files_per_case(kind, paths, model, own)
        for start in range(0, len(paths), size):
            batch = tuple(paths[start : start + size])
            source = Data(names[batch[0]], batch, kind, companions, own_keys=(*keys.items(),))
            alike.setdefault(kind.module, []).append(source)
    for chain in alike.values():
        for at, source in enumerate(chain):
            near = (*chain[max(at - 1, 0) : at], *chain[at + 1 : at + 2])
            sources.append(replace(source, neighbours=tuple(other.paths[0] for other in near)))
    return sources


def _files_per_case(kind: Kind, paths: Sequence[str], model: ZooModel, rule: ModelRule) -> int:
    if not kind.one_row or len(paths) == 1:
        return 1
    return rule.batch or locate.declared_batch(model) or 1


def _unknown_kind(file: str) -> Fault:
    suffixes = " ".join(suffix for kind in KINDS for suffix in kind.suffixes)
    problem = f"`data` names {file}, which ends in none of {suffixes}"
    return Fault("invalid-data", problem, "Save it as one of those, or read it with `prepare`")
