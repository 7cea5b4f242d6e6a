"""The user's own files, which a `data` rule names."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from fixturegen.cases.sources.base import Draft, Source
from fixturegen.cases.sources.synthetic import Synthetic
from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.patterns import is_literal
from fixturegen.inputs import locate
from fixturegen.inputs.kinds import KINDS, PREPARED, Kind, kind_of
from fixturegen.zoo.found import ZooModel

if TYPE_CHECKING:
    from fixturegen.cases.workshop import Workshop
    from fixturegen.inputs.batches import Batch


class Data(Source, frozen=True):
    """One file, or the pictures or recordings of one batch."""

    paths: tuple[str, ...] = ()
    """From the config's folder."""
    kind: Kind = PREPARED
    companions: locate.Companions = locate.Companions()
    problem: Fault | None = None

    @property
    def is_group(self) -> bool:
        return True

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(self.companions.near_model.values())

    @property
    def config_files(self) -> tuple[str, ...]:
        return (*self.paths, *self.companions.named.values())

    @property
    def keys(self) -> tuple[str, ...]:
        # Not `data` itself: one more file in its list is no reason to rebuild the others.
        return ("dims", "inputs", "columns", "batch", "prepare", "steps", "carry")

    @property
    def settings(self) -> object:
        return self.paths, self.problem and self.problem.code

    @property
    def fault(self) -> Fault | None:
        return self.problem

    def drafts(self, shop: "Workshop") -> Iterator[Draft]:
        return (draft for draft, _ in self.with_batches(shop))

    def with_batches(self, shop: "Workshop") -> Iterator[tuple[Draft, "Batch"]]:
        from fixturegen.cases.feeding import drafts_from

        model = shop.model
        companions = self.companions.paths(model.found, model.config)
        paths = [model.config.resolve(path) for path in self.paths]
        return drafts_from(shop, self, companions, lambda intake: self.kind.read(paths, intake))


def find(found: list[Source], model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    if rule.data is None:
        return [*found, *_without_data(model, rule, config)]
    kept = [source for source in found if rule.cases or not isinstance(source, Synthetic)]
    patterns = [rule.data] if isinstance(rule.data, str) else rule.data
    files, faults = locate.data_files(patterns, config)
    names = locate.case_names([*files, *faults])
    sources = [Data(names[pattern], problem=fault) for pattern, fault in faults.items()]
    by_kind: dict[Kind, list[str]] = {}
    for file in files:
        if kind := PREPARED if rule.prepare else kind_of(file):
            by_kind.setdefault(kind, []).append(file)
        else:
            sources.append(Data(names[file], problem=_unknown_kind(file)))
    for kind, paths in by_kind.items():
        companions = locate.companions(kind, model, rule, config)
        size = _files_per_case(kind, paths, model, rule)
        for start in range(0, len(paths), size):
            batch = tuple(paths[start : start + size])
            sources.append(Data(names[batch[0]], batch, kind, companions))
    for key in ("columns", "tokenizer"):
        if by_kind and _is_meant(key, model, config) and all(kind.key != key for kind in by_kind):
            sources.append(Data(key, problem=_idle_key(key)))
    return [*kept, *sources]


def _is_meant(key: str, model: ZooModel, config: Config) -> bool:
    """A rule with a glob may set a key for other models, which have a use for it."""
    rules = config.model_rules(model.id)
    return any(getattr(rule, key) and is_literal(rule.match) for rule in rules)


def _without_data(model: ZooModel, rule: ModelRule, config: Config) -> list[Source]:
    for key in ("columns", "batch", "tokenizer", "prepare"):
        if getattr(rule, key) and _is_meant(key, model, config):
            problem = f"a rule sets `{key}`, but none sets `data`"
            return [Data("data", problem=Fault("no-data", problem, "Add it, or take that out"))]
    return []


def _idle_key(key: str) -> Fault:
    suffixes = " ".join(suffix for kind in KINDS if kind.key == key for suffix in kind.suffixes)
    problem = f"a rule sets `{key}`, which is for {suffixes} without `prepare`, and `data` has none"
    return Fault("no-data", problem, "Give it such a file, or take that key out")


def _files_per_case(kind: Kind, paths: Sequence[str], model: ZooModel, rule: ModelRule) -> int:
    if not kind.one_row or len(paths) == 1:
        return 1
    return rule.batch or locate.declared_batch(model) or 1


def _unknown_kind(file: str) -> Fault:
    suffixes = " ".join(suffix for kind in KINDS for suffix in kind.suffixes)
    problem = f"`data` names {file}, which ends in none of {suffixes}"
    return Fault("invalid-data", problem, "Save it as one of those, or read it with `prepare`")
