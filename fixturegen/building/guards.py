"""Refusals that keep a build from harming the user's files."""

import os

from fixturegen.building.job import Job
from fixturegen.config.load import lies_inside
from fixturegen.core.errors import Fault, UsageError
from fixturegen.store.hashing import StatCache
from fixturegen.store.manifest import Hashes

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


def foreign_file(folder: str, copies: Hashes, ours: Hashes, cache: StatCache) -> Fault | None:
    """Why these copies cannot go into a model's folder, in which `ours` were written."""
    for name, digest in copies.items():
        path = os.path.join(folder, name)
        if name not in ours and os.path.isfile(path) and cache.hash(path) != digest:
            problem = f"a copy would replace {path}, which no manifest lists"
            return Fault("foreign-file", problem, "Move that file away, or remove it")
    return None
