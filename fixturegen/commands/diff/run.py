"""`fixturegen diff`: pairs the cases or files of two places, and gives an outcome for each."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

from fixturegen.commands.diff import git
from fixturegen.commands.diff.cases import OTHER_REQUEST, case_changes
from fixturegen.commands.diff.documents import (
    SAME_VALUES,
    Change,
    Tolerances,
    document_changes,
    fact_changes,
)
from fixturegen.commands.inspect import folders, models
from fixturegen.commands.inspect.documents import STDIN, read_bytes, read_document, shown
from fixturegen.config.load import find_config
from fixturegen.config.lookup import Config, Rules
from fixturegen.core.errors import Fault, FixturegenError, UsageError
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.core.patterns import matches, selected
from fixturegen.core.structs import replace
from fixturegen.protocols import case_folder
from fixturegen.protocols.stored import idle_outputs
from fixturegen.store.fixtures import Fixture, record_of
from fixturegen.store.manifest import FILE_NAME

Item = TypeVar("Item")


def diff(
    a: str,
    b: str,
    *,
    only: Sequence[str],
    rtol: float | None,
    atol: float | None,
    config: str | None = None,
) -> Report:
    given = {key: value for key, value in {"rtol": rtol, "atol": atol}.items() if value is not None}
    # A tree holds its own tolerances, so no config is looked for.
    options = _Options(only, Tolerances(given), find_config(config) if config else Config())
    with git.opened(a, b) as old, git.opened(b, a) as new:

        def as_typed(text: str) -> str:
            return old.as_typed(new.as_typed(text))

        try:
            report = _compare(
                folders.folder_if_manifest(old.path), folders.folder_if_manifest(new.path), options
            )
        except FixturegenError as error:
            raise type(error)(error.code, as_typed(error.problem), error.remedy) from error
    results = (replace(r, id=as_typed(r.id), message=as_typed(r.message)) for r in report.results)
    return replace(report, results=tuple(results))


@dataclass(frozen=True)
class _Options:
    only: Sequence[str]
    limits: Tolerances
    config: Config


def _compare(a: str, b: str, options: _Options) -> Report:
    are_folders = [path != STDIN and os.path.isdir(path) for path in (a, b)]
    if are_folders[0] != are_folders[1] or a == b == STDIN:
        problem = f"cannot compare {shown(a)} with {shown(b)}"
        raise UsageError("incomparable", problem, "Give two folders or two files")
    if not are_folders[0] and options.only:
        problem = "--only chooses within folders, but A and B are files"
        raise UsageError("incomparable", problem, "Leave out --only")
    ids: list[tuple[str, str | None]] = []
    fixtures: list[Fixture] = []
    if not are_folders[0]:
        ids.append((os.path.basename(b), None))
        results = [_outcome(shown(b), lambda: _files(a, b, os.path.basename(b), options))]
    elif (old := folders.fixtures_at(a)) and (new := folders.fixtures_at(b)):
        fixtures = [*old, *new]
        ids += [(fixture.model, fixture.case) for fixture in fixtures]
        results = _built(a, b, old, new, options)
        unlisted_a, unlisted_b = folders.unlisted_messages((a, old), (b, new))
        results += _loose(unlisted_a, unlisted_b, options)
    else:
        results = _loose(folders.loose_files(a), folders.loose_files(b), options)
    if not results:
        raise folders.nothing_in(f"{a} or {b}")
    ids += [(part, None) for outcome in results for part in _with_folders(outcome.id)]
    warnings = [
        f"--only {pattern} matches nothing"
        for pattern in options.only
        if not any(selected([pattern], *pair) for pair in ids)
    ]
    tolerance_rules = Rules(tolerance=options.config.rules.tolerance)
    warnings += Config(tolerance_rules, options.config.path).unmatched(ids)
    warnings += [text for _, text in idle_outputs(options.config, fixtures)]
    if STDIN not in (a, b) and os.path.samefile(a, b):
        warnings.append("A and B are one and the same. To see what changed, give git:HEAD as A")
    return Report(tuple(results), tuple(warnings))


def _with_folders(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[: end + 1]) for end in range(len(parts))]


def _paired(
    old: Mapping[str, Item],
    new: Mapping[str, Item],
    changes: Callable[[str, Item, Item], Iterable[Change]],
) -> Iterator[Outcome]:
    for name in sorted({*old, *new}):
        if name not in new:
            yield Outcome(name, "failed", "removed", "only in A")
        elif name not in old:
            yield Outcome(name, "failed", "added", "only in B")
        else:
            yield _outcome(name, partial(changes, name, old[name], new[name]))


def _outcome(name: str, find: Callable[[], Iterable[Change]]) -> Outcome:
    try:
        changes = list(find())
    except Fault as fault:
        return failure(name, fault)
    notes = tuple(change.line for change in changes if change.tolerated)
    details: dict[str, Any] = {}
    if moved := {c.movement.name: asdict(c.movement) for c in changes if c.movement}:
        details["moved"] = list(moved.values())
    if OTHER_REQUEST in changes:
        details["comparable"] = False
    if not (lines := [change.line for change in changes if not change.tolerated]):
        return Outcome(name, "passed" if notes else "unchanged", details=details, notes=notes)
    mismatches = tuple(change.mismatch for change in changes if change.mismatch)
    details["tensors"] = [
        {"name": m.tensor, "differing": m.count, "size": m.size}
        | {"largest": m.largest if math.isfinite(m.largest) else None}
        for m in mismatches
    ]
    return Outcome(name, "failed", "changed", "\n".join(lines), (), details, notes, mismatches)


def _files(a: str, b: str, name: str, options: _Options) -> list[Change]:
    old, new = read_bytes(a), read_bytes(b)
    rules = [
        rule
        for rule in options.config.rules.tolerance
        if any(matches(rule.match, part) for part in _with_folders(name))
    ]
    limits = replace(options.limits, rules=rules)
    changes = document_changes(read_document(a, old), read_document(b, new), limits)
    return changes or ([] if old == new else [SAME_VALUES])


def _loose(old: Mapping[str, str], new: Mapping[str, str], options: _Options) -> list[Outcome]:
    def changes(name: str, a: str, b: str) -> Iterable[Change]:
        before, after = ({"file": models.fingerprint(path)} for path in (a, b))
        if before != after and folders.is_document(a):
            return _files(a, b, name, options)
        return fact_changes(before, after)

    def chosen(files: Mapping[str, str]) -> dict[str, str]:
        return {
            name: path
            for name, path in files.items()
            if any(selected(options.only, part) for part in _with_folders(name))
        }

    return list(map(_with_model, _paired(chosen(old), chosen(new), changes)))


def _with_model(outcome: Outcome) -> Outcome:
    """The model of a fixture's file, as its path tells, for a report to group by."""
    found = re.fullmatch(r"(.+)/(negative/[^/]+|(request|response)\.\w+)", outcome.id, re.S)
    model = found and case_folder(found[1]).rpartition("/")[0]
    return replace(outcome, details={**outcome.details, "model": model}) if model else outcome


def _built(
    a: str, b: str, old: list[Fixture], new: list[Fixture], options: _Options
) -> list[Outcome]:
    # Two cases, or two models' folders, are compared whatever they are called.
    two_cases = all(map(folders.case_at, (a, b)))
    two_models = all(
        os.path.isfile(os.path.join(path, FILE_NAME)) and len({f.model for f in side}) == 1
        for path, side in ((a, old), (b, new))
    )

    def by_id(side: list[Fixture]) -> dict[str, Fixture]:
        found: dict[str, Fixture] = {}
        for fixture in side:
            model = new[0].model if two_cases or two_models else fixture.model
            case = new[0].case if two_cases else fixture.case
            if not selected(options.only, model, case):
                continue
            if (first := found.setdefault(f"{model}/{case}", fixture)) is not fixture:
                problem = f"{first.path} and {fixture.path} are both {fixture.id}"
                raise UsageError("incomparable", problem, "Give one built tree on each side")
        return found

    def described(outcome: Outcome) -> Outcome:
        fixture = after.get(outcome.id) or before[outcome.id]
        details = {"model": outcome.id.removesuffix(f"/{fixture.case}")}
        if purpose := record_of(fixture).purpose:
            details["purpose"] = purpose
        return replace(outcome, details={**outcome.details, **details})

    before, after = by_id(old), by_id(new)
    paired = _paired(
        before, after, lambda _, x, y: case_changes(x, y, options.limits, options.config)
    )
    return list(map(described, paired))
