"""The end of the pipeline: encodes cases, stages their files, and hashes what they came from."""

import os
from collections.abc import Iterable, Iterator

from fixturegen.commands.build.job import Job, Paths
from fixturegen.core.errors import Fault, Unsupported
from fixturegen.core.structs import replace
from fixturegen.core.tensor import Buffer, FileSpan
from fixturegen.generate.make import VerifiedCase
from fixturegen.model.onnx_model import Model
from fixturegen.protocols import protocol_named, v2
from fixturegen.protocols.base import Encoded, Piece, Target
from fixturegen.store.hashing import Stamp, StatCache, stamp_of
from fixturegen.store.manifest import FILE_NAME, Hashes
from fixturegen.store.staging import Stage
from fixturegen.tensors.spans import chunks
from fixturegen.zoo.found import UNUSABLE_NAME

_LARGE_CASE = 2**24
_JOINED_BYTES = 2**16


class Watch:
    """Hashes files once they have been used, and refuses one that changed in the meantime."""

    def __init__(self, cache: StatCache) -> None:
        self._cache = cache
        self._stamps: dict[str, Stamp] = {}

    def before_reading(self, paths: Paths) -> Paths:
        self._stamps |= {p: stamp_of(p) for p in paths.values() if p not in self._stamps}
        return paths

    def hashes(self, paths: Paths) -> Hashes:
        hashes = {name: self._cache.hash(path, self._stamps[path]) for name, path in paths.items()}
        for path in paths.values():
            if stamp_of(path) != self._stamps[path]:
                raise Fault("source-changed", f"{path} changed during the build", "Run it again")
        return hashes


def encode(job: Job, verified: VerifiedCase) -> tuple[dict[str, Encoded], list[str]]:
    """By format, and warnings."""
    scalars_as_1d = job.options.scalars_as_1d or job.model.triton is not None
    target = Target(job.served_as, scalars_as_1d, job.endpoints, verified.signature)
    parts, refusals, warnings = {}, {}, list[str]()
    # Without a choice of formats, a case that predict.proto cannot carry is written in v2.
    formats = job.formats
    if job.options.formats is None and verified.case.turn:
        formats = [v2.PROTOCOL.name]
    for name in formats:
        try:
            part = protocol_named(name).encode(verified.case, target)
        except Unsupported as refusal:
            refusals[name] = refusal
            continue
        if job.options.negative:
            bad = protocol_named(name).encode_negative(verified.case, verified.signature, target)
            files, exchanges = {**part.files, **bad.files}, [*part.exchanges, *bad.exchanges]
            part = replace(part, files=files, exchanges=exchanges)
        parts[name] = part
        warnings += part.warnings
    if not parts:
        raise next(iter(refusals.values()))
    return parts, warnings + [f"no {name} files: {why.problem}" for name, why in refusals.items()]


def stage_case(stage: Stage, case: str, parts: Iterable[Encoded], size: int) -> Hashes:
    contents = {name: _joined(pieces) for part in parts for name, pieces in part.files.items()}
    staged = {f"{case}/{name}": content for name, content in contents.items()}
    if size > _LARGE_CASE:
        return dict(zip(contents, stage.write_together(staged), strict=True))
    return dict(zip(contents, map(stage.write, staged, staged.values()), strict=True))


def _joined(pieces: Iterable[Piece]) -> Iterator[Buffer]:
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


def stage_copies(stage: Stage, job: Job, model: Model) -> Hashes:
    weights, copies = model.graph.weight_files, {}
    if FILE_NAME in map(str.lower, weights):
        problem = f"{job.model.path} keeps its weights in {FILE_NAME}"
        raise Fault("name-clash", problem, "Save it with another name for that file")
    for name, original in (job.copies | {name: name for name in weights}).items():
        path = os.path.join(model.found.folder, original)
        if name not in weights and job.is_withheld(name, path):
            continue
        if UNUSABLE_NAME.search(name):
            raise Fault("invalid-name", f"{path} is not UTF-8, or has a backslash", "Rename it")
        copies[name] = stage.write(name, chunks(FileSpan(path, 0, stamp_of(path)[0])))
    return copies
