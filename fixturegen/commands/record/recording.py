"""A recording's place in OUT. It replaces only an earlier one like it, whole or not at all."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from fixturegen.commands.record.changes import Marks
from fixturegen.core.case import ServedName
from fixturegen.core.errors import Fault
from fixturegen.core.files import lfs_fault
from fixturegen.core.outcome import Outcome, failure
from fixturegen.core.sample import Service
from fixturegen.core.secrets import masked_url
from fixturegen.core.signature import Signature
from fixturegen.core.tolerance import Tolerance
from fixturegen.core.wording import first_few
from fixturegen.protocols.base import Encoded
from fixturegen.protocols.json.documents import KINDS, parse, place_name
from fixturegen.protocols.json.fields import Keys, Table, pattern_of, table_of, without
from fixturegen.protocols.json.layout import RESPONSE, layout_of
from fixturegen.store.fixtures import Fixture, fixtures_in, manifest_of
from fixturegen.store.manifest import FILE_NAME, CaseRecord, InputOrigin, Manifest, read_manifest
from fixturegen.store.staging import Stage
from fixturegen.store.tree import Tree
from fixturegen.tensors.spans import whole

_SEGMENT = r"[^./\\\x00-\x1f\x7f\ud800-\udfff][^/\\\x00-\x1f\x7f\ud800-\udfff]*"
_NAME_BYTES = 255
_ELSEWHERE = "To keep both, record into another OUT, or under another --name"


class RecordedCase(Struct, frozen=True):
    """One case, ready to be stored."""

    encoded: Encoded
    tolerance: dict[str, Tolerance]
    inputs: dict[str, InputOrigin] = {}
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    details: Mapping[str, object] = {}
    purpose: str = ""
    traits: dict[str, str] = {}


def is_usable_id(model_id: str) -> bool:
    return all(
        re.fullmatch(_SEGMENT, part) and len(part.encode()) <= _NAME_BYTES and part != FILE_NAME
        for part in model_id.split("/")
    )


class Recording:
    """The folder of one recording. The tree's lock must be held."""

    def __init__(self, tree: Tree, model_id: str, force: bool) -> None:
        self._tree, self.id, self._force = tree, model_id, force
        self._folder = os.path.join(tree.out, model_id)
        self.warnings: list[str] = []
        self.earlier = _manifest_in(self._folder)
        if self.earlier and (self.earlier.maker, self.earlier.model) != ("record", model_id):
            problem = f"{self._folder} holds {self.earlier.model}, from `{self.earlier.maker}`"
            raise Fault("name-clash", problem, _ELSEWHERE)
        for above in PurePosixPath(model_id).parents:
            manifest = _manifest_in(os.path.join(tree.out, above))
            if manifest and PurePosixPath(model_id).relative_to(above).parts[0] in manifest.cases:
                problem = f"{self._folder} would lie in a case of {manifest.model}"
                raise Fault("name-clash", problem, _ELSEWHERE)

    @property
    def _guarded(self) -> list[Fixture]:
        """The earlier cases, which the new ones must resemble."""
        return fixtures_in(self._folder, self.earlier) if self.earlier and not self._force else []

    def _unlike(self, how: str) -> Fault:
        problem = f'OUT has a recording under the name "{self.id}", {how}'
        remedy = f"Check the URL and the server. Give --force to replace it. {_ELSEWHERE}"
        return Fault("recording-differs", problem, remedy)

    def require_same_model(self, model: ServedName, signature: Signature) -> None:
        for old in map(manifest_of, self._guarded[:1]):
            if not old.signature.outputs:
                raise self._unlike("of your own requests")
            if (version := old.served_as.version) != model.version:
                raise self._unlike(f"of version {version or 'none'}")
            if _ports(old.signature) != _ports(signature):
                raise self._unlike("with other inputs or outputs")

    def require_same_route(self, path: str) -> None:
        """Many URLs end in /predict, and one's recording must not replace another's unasked."""
        for fixture in self._guarded[:1]:
            if manifest_of(fixture).signature.outputs:
                raise self._unlike("of a served model")
            if manifest_of(fixture).service:
                raise self._unlike("of greedy texts")
            if (route := masked_url(fixture.exchanges[0].http_path or "")) != masked_url(path):
                raise self._unlike(f"of the route {route}")

    def require_same_service(self, service: Service, alike: bool = False) -> None:
        """`alike` says that every prompt got one text, as from a stub."""
        for old in map(manifest_of, self._guarded[:1]):
            if not old.service or old.service.has_template != service.has_template:
                raise self._unlike("of another route, or of whole replies")
            if alike:
                raise self._unlike("and now all answers are the same")

    def require_same_fields(
        self, new: Sequence[Table], marks: Marks, alike: bool, redacted: Callable[[str], str]
    ) -> None:
        """A maintenance notice, or a stub's one answer, must not become the right answer."""
        if not (fixtures := self._guarded):
            return
        try:
            marks = marks | {at: mark for f in fixtures for at, mark in layout_of(f).marks.items()}
            old = [without(table_of(parse(f.read(RESPONSE))), marks) for f in fixtures]
        except (Fault, ValueError) as error:
            raise self._unlike("which cannot be read") from error
        new = [without(table, marks) for table in new]
        for one, other, how in ((old, new, "with"), (new, old, "without")):
            if missing := _missing(one, other):
                raise self._unlike(f"{how} {redacted(missing)}")
        if alike and not _all_equal(old):
            raise self._unlike("whose answers differed, and now all are the same")

    def store(
        self,
        served_as: ServedName,
        signature: Signature,
        results: Mapping[str, RecordedCase | Fault],
        service: Service | None = None,
    ) -> list[Outcome]:
        good = {case: result for case, result in results.items() if not isinstance(result, Fault)}
        kept = bool(self.earlier) and len(good) < len(results)
        if good and not kept:
            stage = Stage(self._tree.staging)
            cases = {case: _staged(stage, case, result) for case, result in good.items()}
            manifest = Manifest(
                self.id, served_as, signature, {}, cases, maker="record", service=service
            )
            self._require_room(manifest.files)
            self._tree.publish(manifest, stage)
            if self.earlier and (gone := sorted(self.earlier.cases.keys() - cases.keys())):
                listed = first_few(gone, 5)
                self.warnings += [f"{self.id} lost the cases that were not asked again: {listed}"]
        if kept:
            self.warnings.append(f"the earlier recording of {self.id} is kept, as a case failed")
        return [_outcome(f"{self.id}/{case}", result, kept) for case, result in results.items()]

    def _require_room(self, names: Iterable[str]) -> None:
        ours = self.earlier.files if self.earlier else {}
        for name in (name for name in names if name not in ours):
            case = os.path.join(self._folder, name.partition("/")[0])
            taken = [os.path.join(self._folder, name), os.path.join(case, FILE_NAME)]
            folders = (os.path.join(self._folder, above) for above in PurePosixPath(name).parents)
            taken += [path for path in folders if os.path.islink(path) or not os.path.isdir(path)]
            for path in filter(os.path.lexists, taken):
                problem = f"{path} is in the way, and `record` did not write it"
                raise Fault("foreign-file", problem, "Move it away, or choose another OUT")


def _ports(signature: Signature) -> list[set[tuple[str, str | None, int]]]:
    sides = signature.inputs, signature.outputs
    return [{(p.name, p.type, len(p.shape or ())) for p in side} for side in sides]


def _all_equal(tables: Sequence[Table]) -> bool:
    first = tables[0]
    return all(t.keys() == first.keys() and all(first[k].equals(t[k]) for k in t) for t in tables)


def _missing(tables: Sequence[Table], others: Sequence[Table]) -> str | None:
    """A field that only `tables` have. A null or an empty list may stand for anything."""

    def kinds(tables: Sequence[Table]) -> set[tuple[Keys, str]]:
        return {(k, KINDS[sort]) for t in tables for k, c in t.items() for sort in c.types}

    theirs, hollow = kinds(others), (KINDS[type(None)], KINDS[list], KINDS[dict])
    unknown = {keys for keys, kind in theirs if kind in hollow and keys}
    for keys, kind in sorted(kinds(tables) - theirs, key=str):
        if kind not in hollow and not any(keys[:n] in unknown for n in range(len(keys) + 1)):
            return f"{kind} at {place_name(pattern_of(keys))}"
    return None


def _manifest_in(folder: str) -> Manifest | None:
    if not os.path.lexists(path := os.path.join(folder, FILE_NAME)):
        return None
    try:
        return read_manifest(path)
    except Fault as fault:
        remedy = "Move it away, or choose another OUT"
        raise lfs_fault(path) or Fault(fault.code, fault.problem, remedy) from fault


def _staged(stage: Stage, case: str, recorded: RecordedCase) -> CaseRecord:
    encoded = recorded.encoded
    return CaseRecord(
        inputs=recorded.inputs,
        outputs=dict.fromkeys(recorded.tolerance, "served"),
        tolerance=recorded.tolerance,
        verification="served",
        exchanges=list(encoded.exchanges),
        files={
            name: stage.write(f"{case}/{name}", map(whole, pieces))
            for name, pieces in encoded.files.items()
        },
        sources={},
        settings={},
        warnings=[warning.partition("\n")[0] for warning in recorded.warnings],
        purpose=recorded.purpose,
        traits=recorded.traits,
        layout={} if encoded.layout is None else {encoded.exchanges[0].format: encoded.layout},
    )


def _outcome(case_id: str, recorded: RecordedCase | Fault, kept: bool) -> Outcome:
    if isinstance(recorded, Fault):
        return failure(case_id, recorded)
    if kept:
        return Outcome(case_id, "skipped", "not-stored", "a recording is replaced only as a whole")
    details = {"verified_by": None, **recorded.details}
    details |= {"purpose": recorded.purpose} if recorded.purpose else {}
    warnings, notes = tuple(recorded.warnings), tuple(recorded.notes)
    return Outcome(case_id, "built", warnings=warnings, details=details, notes=notes)
