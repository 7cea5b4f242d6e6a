"""Refusals that keep a build from harming the user's files."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from fixturegen.commands.build.job import Job, Result
from fixturegen.config.load import lies_inside
from fixturegen.core.case import Exchange
from fixturegen.core.errors import Fault, UsageError
from fixturegen.core.files import is_lfs_pointer, is_stand_in
from fixturegen.core.structs import replace
from fixturegen.protocols import protocol_named
from fixturegen.protocols.base import Protocol
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import FILE_NAME, CaseRecord, Hashes, Manifest, read_manifest
from fixturegen.store.scanning import maker_of_damaged

_BESIDE = "Choose an OUT beside the zoo: fixturegen never writes to ZOO"


def require_apart(zoo: str, out: str) -> None:
    if not zoo or not out:
        raise UsageError("invalid-option", "ZOO or OUT is empty", "Give a path for each")
    if lies_inside(out, zoo) or lies_inside(zoo, out):
        how = "OUT lies inside ZOO" if lies_inside(out, zoo) else "ZOO lies inside OUT"
        raise UsageError("overlapping-paths", f"{how} (ZOO is {zoo}, OUT is {out})", _BESIDE)
    if os.path.exists(out) and not os.path.isdir(out):
        raise UsageError("invalid-option", f"{out} is a file", "Give a folder as OUT")


def require_no_link_into(out: str, job: Job) -> None:
    """Only a model that has a folder in OUT can be written over, so only that one is resolved."""
    source = job.model.archive or job.model.path
    if os.path.lexists(os.path.join(out, job.model.id)) and lies_inside(source, out):
        raise UsageError("overlapping-paths", f"a link leads {source} into OUT", _BESIDE)


def _foreign(path: str, why: str = "which no build wrote") -> Fault:
    remedy = "Move that file away, or choose another OUT"
    return Fault("foreign-file", f"the build would replace {path}, {why}", remedy)


class Guard:
    """Stands between a worker's result and OUT."""

    def __init__(self, out: str, cache: StatCache, read: Callable[[], Iterable[str]]) -> None:
        """`read` gives the files that the zoo and its rules are made of."""
        self._out, self._cache, self._read = out, cache, read

    @cached_property
    def _originals(self) -> set[str]:
        return set(map(os.path.realpath, self._read()))

    def _is_original(self, path: str) -> bool:
        """Whether a link or a rule leads to it, so that it may be the only one."""
        return os.path.realpath(path) in self._originals

    def _holds(self, path: str, digest: str) -> bool:
        return os.path.isfile(path) and self._cache.hash(path) == digest

    def with_originals_borrowed(self, old: Manifest) -> Manifest:
        """The manifest, once it has given up the copies that the zoo has come to depend on."""
        used = [name for name in old.copies if self._is_original(f"{self._out}/{old.model}/{name}")]
        return replace(old, borrowed=sorted({*old.borrowed, *used}))

    def admit(self, job: Job, old: Manifest | None, result: Result) -> list[str]:
        """Refuse to replace what no build wrote. Gives the copies that are the user's own files."""
        folder = f"{self._out}/{job.model.id}"
        if not result.stage or not os.path.lexists(folder):
            return []
        ours = self._claimed(folder, old, result.records)
        for case, record in result.records.items():
            unlisted = {n: h for n, h in record.files.items() if f"{case}/{n}" not in ours}
            for path in self._in_the_way(f"{folder}/{case}", unlisted):
                raise _foreign(path)
        borrowed = []
        for name, digest in result.copies.items():
            if not os.path.lexists(path := f"{folder}/{name}"):
                continue
            original = os.path.join(job.source_folder, job.copies.get(name, name))
            if self._holds(path, digest):
                mine = name in ours if old else bool(ours)
                if not mine or os.path.realpath(original) == os.path.realpath(path):
                    borrowed.append(name)
                    os.unlink(f"{result.stage.path}/{name}")
            elif name not in ours:
                raise _foreign(path)
            elif self._is_original(path):
                raise _foreign(path, "which the zoo or a rule leads to")
            elif is_lfs_pointer(original) and not is_lfs_pointer(path):
                problem = f"{original} is a Git LFS pointer, and would replace its fetched copy"
                raise Fault("lfs-pointer", problem, "Run `git lfs pull` in the zoo")
        return borrowed

    def _in_the_way(self, folder: str, files: Hashes) -> list[str]:
        return [
            path
            for name, digest in files.items()
            if os.path.lexists(path := f"{folder}/{name}")
            and not (self._holds(path, digest) or is_stand_in(path))
        ]

    def _claimed(
        self, folder: str, old: Manifest | None, records: dict[str, CaseRecord]
    ) -> set[str]:
        """The files that a build wrote here, as far as they are in question."""
        path = f"{folder}/{FILE_NAME}"
        maker: str | None = None
        if damaged := not old and os.path.lexists(path):
            try:
                old = read_manifest(path)  # of a model that had another id
                maker, damaged = old.maker, False
            except Fault:
                maker = maker_of_damaged(path)
        if maker not in (None, "build"):
            raise _foreign(path)
        ours = set(old.own_files if old else ())
        for case, record in records.items():
            if damaged and maker:
                ours |= {f"{case}/{name}" for name in record.files}
            elif not (old and case in old.cases):
                ours |= {f"{case}/{name}" for name in self._orphans(f"{folder}/{case}", record)}
        if damaged and not ours and not is_stand_in(path):
            raise _foreign(path)
        return ours

    def _orphans(self, folder: str, record: CaseRecord) -> Iterator[str]:
        """The files of a case that has lost its manifest: each format's, if its set is whole."""
        for name in {sent.format for sent in record.exchanges}:
            form, own = protocol_named(name), [e for e in record.exchanges if e.format == name]
            if all(self._is_stored(folder, form, e, record.files) for e in own if e.response):
                yield from (file for e in own for file in (e.request, e.response) if file)

    def _is_stored(self, folder: str, form: Protocol, sent: Exchange, hashes: Hashes) -> bool:
        request, response = Path(folder, sent.request), Path(folder, sent.response or "")
        if not (request.is_file() and response.is_file()):
            return False
        if form.untyped:  # anyone's JSON would do
            return self._holds(str(request), hashes[sent.request])
        try:
            if sent.encoding not in form.optional_encodings:  # those need their lost headers
                form.decode_request(request.read_bytes(), sent.encoding, {})
                form.decode_response(response.read_bytes(), sent.encoding, {})
        except (OSError, ValueError):
            return False
        return True
