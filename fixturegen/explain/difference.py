"""`fixturegen diff`: pairs the cases or files of two places, and gives an outcome for each."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import xxhash

from fixturegen.core.copying import replace
from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.outcome import Outcome, Report, failure
from fixturegen.core.patterns import selected
from fixturegen.explain import models, places
from fixturegen.explain.changes import Change, Limits, document_changes, fact_changes
from fixturegen.explain.documents import STDIN, read_bytes, read_document, shown
from fixturegen.explain.inspection import describe_tolerance
from fixturegen.explain.values import quoted
from fixturegen.store.fixtures import Fixture, manifest_of, record_of
from fixturegen.store.manifest import FILE_NAME, CaseRecord

Item = TypeVar("Item")
_SAME_VALUES = Change("the bytes differ, but the tensors are equal", tolerated=True)


def diff(a: str, b: str, *, only: Sequence[str], rtol: float | None, atol: float | None) -> Report:
    given = {key: value for key, value in {"rtol": rtol, "atol": atol}.items() if value is not None}
    a, b, limits = places.meant(a), places.meant(b), Limits(given)
    folders = [path != STDIN and os.path.isdir(path) for path in (a, b)]
    if folders[0] != folders[1] or a == b == STDIN:
        problem = f"cannot compare {shown(a)} with {shown(b)}"
        raise UsageError("incomparable", problem, "Give two folders or two files")
    if not folders[0]:
        if only:
            problem = "--only chooses within folders, but A and B are files"
            raise UsageError("incomparable", problem, "Leave out --only")
        return Report((_outcome(shown(b), _files(a, b, limits)),))
    old, new = places.fixtures_at(a), places.fixtures_at(b)
    results = _built(a, b, old, new, only, limits) if old and new else _loose(a, b, only, limits)
    return Report(tuple(results), error=None if results else places.nothing_in(f"{a} or {b}"))


def _paired(
    old: Mapping[str, Item],
    new: Mapping[str, Item],
    changes: Callable[[Item, Item], Iterable[Change]],
) -> Iterator[Outcome]:
    for name in sorted({*old, *new}):
        if name not in new:
            yield Outcome(name, "failed", "removed", "only in A")
        elif name not in old:
            yield Outcome(name, "failed", "added", "only in B")
        else:
            yield _outcome(name, changes(old[name], new[name]))


def _outcome(name: str, found: Iterable[Change]) -> Outcome:
    try:
        changes = list(found)
    except Fault as fault:
        return failure(name, fault)
    notes = tuple(change.line for change in changes if change.tolerated)
    if not (lines := [change.line for change in changes if not change.tolerated]):
        return Outcome(name, "passed" if notes else "unchanged", notes=notes)
    mismatches = tuple(change.mismatch for change in changes if change.mismatch)
    tensors: list[dict[str, Any]] = [
        {"name": m.tensor, "differing": m.count, "size": m.size}
        | {"largest": m.largest if math.isfinite(m.largest) else None}
        for m in mismatches
    ]
    message, details = "\n".join(lines), {"tensors": tensors}
    return Outcome(name, "failed", "changed", message, (), details, notes, mismatches)


def _files(a: str, b: str, limits: Limits) -> Iterator[Change]:
    old, new = read_bytes(a), read_bytes(b)
    changes = document_changes(read_document(a, old), read_document(b, new), limits)
    yield from changes or ([] if old == new else [_SAME_VALUES])


def _loose(a: str, b: str, only: Sequence[str], limits: Limits) -> list[Outcome]:
    def changes(old: str, new: str) -> Iterator[Change]:
        before, after = ({"file": models.fingerprint(path)} for path in (old, new))
        if before != after:
            yield from (
                _files(old, new, limits) if places.is_document(old) else fact_changes(before, after)
            )

    def chosen(name: str) -> bool:
        parts = name.split("/")
        return any(selected(only, "/".join(parts[: end + 1])) for end in range(len(parts)))

    old, new = ({n: p for n, p in places.loose_files(side).items() if chosen(n)} for side in (a, b))
    return list(_paired(old, new, changes))


def _built(
    a: str, b: str, old: list[Fixture], new: list[Fixture], only: Sequence[str], limits: Limits
) -> list[Outcome]:
    # Two cases, or two models' folders, are compared whatever they are called.
    two_cases = all(map(places.case_at, (a, b)))
    two_models = all(
        os.path.isfile(os.path.join(path, FILE_NAME)) and len({f.model for f in side}) == 1
        for path, side in ((a, old), (b, new))
    )

    def by_id(side: list[Fixture]) -> dict[str, Fixture]:
        found: dict[str, Fixture] = {}
        for fixture in side:
            model = new[0].model if two_cases or two_models else fixture.model
            case = new[0].case if two_cases else fixture.case
            if not selected(only, model, case):
                continue
            if (first := found.setdefault(f"{model}/{case}", fixture)) is not fixture:
                problem = f"{first.path} and {fixture.path} are both {fixture.id}"
                raise UsageError("incomparable", problem, "Give one built tree on each side")
        return found

    return list(_paired(by_id(old), by_id(new), lambda x, y: _cases(x, y, limits)))


def _cases(old: Fixture, new: Fixture, limits: Limits) -> Iterator[Change]:
    before, after = record_of(old), record_of(new)
    limits = replace(limits, stored=before.tolerance)
    shared = [name for name in before.files if name in after.files]
    refused = {sent.request for sent in (*old.exchanges, *new.exchanges) if sent.negative}
    found: list[Change] = []
    rewritten, altered = [], []
    for name in shared:
        paths = [str(fixture.path / name) for fixture in (old, new)]
        # Not Fixture.read: what was changed in a file by hand is worth showing too.
        contents = list(map(read_bytes, paths))
        for path, data, record in zip(paths, contents, (before, after), strict=True):
            if xxhash.xxh3_128_hexdigest(data) != record.files[name]:
                altered.append(Change(f"{path} was altered after it was built"))
        if contents[0] != contents[1]:
            rewritten.append(name)
            if name not in refused:
                first, second = map(read_document, paths, contents)
                found += document_changes(first, second, limits)
    # Every encoding holds the same tensors, so a change is told once.
    changes = [*dict.fromkeys(found), *altered, *_manifests(old, new)]
    # These follow from the inputs and the served name, so they are told only if those are the same.
    if all(change.tolerated for change in changes):
        changes += fact_changes(_routes(old), _routes(new))
        same_inputs = not any(sent.request in rewritten for sent in old.exchanges if sent.response)
        if same_inputs and (negatives := sorted(refused.intersection(rewritten))):
            changes.append(Change(f"requests that must be refused differ: {', '.join(negatives)}"))
    yield from changes or ([_SAME_VALUES] if rewritten else [])


def _routes(fixture: Fixture) -> dict[str, str]:
    return {
        f"{what} of {sent.request}": json.dumps(value, ensure_ascii=False, sort_keys=True)
        for sent in fixture.exchanges
        for what, value in (
            ("HTTP path", sent.http_path),
            ("gRPC method", sent.grpc_method),
            ("headers", sent.headers),
            ("response", sent.response),
        )
    }


def _provenance(record: CaseRecord) -> dict[str, str]:
    found = {"verified by": record.verified_by or "nothing"}
    for role, origins in (("input", record.inputs), ("output", record.outputs)):
        found |= {f"origin of {role} {quoted(name)}": origin for name, origin in origins.items()}
    return found


def _manifests(old: Fixture, new: Fixture) -> Iterator[Change]:
    before, after = record_of(old), record_of(new)
    for verb, side, other in (("removed", before, after), ("added", after, before)):
        if names := [name for name in side.files if name not in other.files]:
            yield Change(f"files {verb}: {', '.join(names)}")

    # The ranking follows from the scores, which are compared already. The names do not.
    ranked = {top.index for top in before.top_classes} & {top.index for top in after.top_classes}

    def facts(fixture: Fixture) -> dict[str, str]:
        manifest, record = manifest_of(fixture), record_of(fixture)
        served = manifest.served_as
        found = {f"declared {key}": port for key, port in models.ports(manifest.signature).items()}
        found["served as"] = f"{served.name}/{served.version}".rstrip("/")
        for name in sorted(before.tolerance.keys() & after.tolerance.keys()):
            found[f"tolerance of {quoted(name)}"] = describe_tolerance(record.tolerance[name])
        found["labels"] = "given" if record.top_classes else "none"
        for top in record.top_classes:
            if top.index in ranked:
                found[f"label of class {top.index}"] = quoted(top.label)
        for name in manifest.copies:
            found[f"copy {quoted(name)}"] = models.fingerprint(str(fixture.path / ".." / name))
        return found

    yield from fact_changes(facts(old), facts(new))
    first, second = _provenance(before), _provenance(after)
    for change in fact_changes(first, first | {key: second[key] for key in first.keys() & second}):
        yield replace(change, tolerated=True)
    if manifest_of(old).sources != manifest_of(new).sources:
        yield Change("built from another model file", tolerated=True)
