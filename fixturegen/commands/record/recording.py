"""A recording's place in OUT. It replaces only an earlier one like it, whole or not at all."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from fixturegen.core.case import ServedName
from fixturegen.core.errors import Fault
from fixturegen.core.files import lfs_fault
from fixturegen.core.outcome import Outcome, failure
from fixturegen.core.signature import Signature
from fixturegen.core.tolerance import Tolerance
from fixturegen.core.wording import first_few
from fixturegen.protocols.base import Encoded
from fixturegen.store.fixtures import Fixture, fixtures_in
from fixturegen.store.manifest import (
    FILE_NAME,
    CaseRecord,
    InputOrigin,
    Manifest,
    read_manifest,
)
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
    def guarded(self) -> list[Fixture]:
        """The earlier cases, which the new ones must resemble."""
        return fixtures_in(self._folder, self.earlier) if self.earlier and not self._force else []

    def unlike(self, how: str) -> Fault:
        problem = f'OUT has a recording under the name "{self.id}", {how}'
        remedy = f"Check the URL and the server. Give --force to replace it. {_ELSEWHERE}"
        return Fault("recording-differs", problem, remedy)

    def store(
        self,
        served_as: ServedName,
        signature: Signature,
        results: Mapping[str, RecordedCase | Fault],
    ) -> list[Outcome]:
        good = {case: result for case, result in results.items() if not isinstance(result, Fault)}
        kept = bool(self.earlier) and len(good) < len(results)
        if good and not kept:
            stage = Stage(self._tree.staging)
            cases = {case: _staged(stage, case, result) for case, result in good.items()}
            manifest = Manifest(self.id, served_as, signature, {}, cases, maker="record")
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
