"""Reads `git:REF:PATH` into a temporary folder."""

import os
import posixpath
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fixturegen.commands.inspect.documents import STDIN
from fixturegen.commands.inspect.folders import folder_if_manifest
from fixturegen.core.errors import EnvironmentFault, Fault, UsageError
from fixturegen.core.files import require_content
from fixturegen.store.manifest import FILE_NAME

_PREFIX = "git:"
_CHECK_OUT = "Check that commit out with `git worktree add FOLDER REF`, and give the path there"


@dataclass(frozen=True)
class Side:
    """One side of a diff, on disk."""

    path: str
    scratch: str = ""
    stands_for: str = ""

    def as_typed(self, text: str) -> str:
        """The text with the user's own name in place of the temporary folder."""
        return text.replace(self.scratch + os.sep, self.stands_for) if self.scratch else text


def is_in_git(name: str) -> bool:
    return name.startswith(_PREFIX) and not os.path.exists(name)


@contextmanager
def opened(name: str, other: str) -> Iterator[Side]:
    """`git:REF` alone takes its path from the other side."""
    if not is_in_git(name):
        yield Side(name)
        return
    ref, _, path = name.removeprefix(_PREFIX).partition(":")
    if not path and is_in_git(other):
        path = other.removeprefix(_PREFIX).partition(":")[2]
    elif not path and other != STDIN:
        path = os.path.abspath(other)
    if not ref or not path:
        raise _unusable(f"{name} lacks a commit or a path", "Write it as git:REF:PATH")
    top, path = _in_repository(folder_if_manifest(path))
    with tempfile.TemporaryDirectory(prefix="fixturegen-") as scratch:
        side = Side(os.path.join(scratch, path), scratch, f"{_PREFIX}{ref}:")
        _write(top, _entries(top, ref, path), side)
        yield side


def _unusable(problem: str, remedy: str) -> UsageError:
    return UsageError("not-in-git", problem, remedy)


def _git(folder: str, *arguments: str, stdin: bytes = b"", stdout: Any = subprocess.PIPE) -> str:
    command = ["git", "-C", folder, "--literal-pathspecs", *arguments]
    try:
        done = subprocess.run(command, input=stdin, stdout=stdout, stderr=subprocess.PIPE)
    except OSError as error:
        problem = f"cannot run git: {error.strerror}"
        raise EnvironmentFault("no-git", problem, "Install Git, or give two folders") from error
    if done.returncode:
        remedy = "Check the repository and the REF. A shallow clone, as in CI, must fetch it first"
        raise _unusable(f"git says: {os.fsdecode(done.stderr).strip()}", remedy)
    return os.fsdecode(done.stdout or b"")


def _in_repository(path: str) -> tuple[str, str]:
    """The top of the repository, and the path from there. As in Git, only ./ and ../ start here."""
    from_top = not os.path.isabs(path) and path.replace(os.sep, "/").split("/")[0] not in (
        ".",
        "..",
    )
    real = Path(os.path.realpath("." if from_top else path))
    folder = next(place for place in (real, *real.parents) if place.is_dir())
    top = _git(str(folder), "rev-parse", "--show-toplevel").removesuffix("\n")
    return top, Path(os.path.normpath(path) if from_top else os.path.relpath(real, top)).as_posix()


def _entries(top: str, ref: str, path: str) -> dict[str, tuple[str, str]]:
    """The mode and the id of each file that it takes to read `path`."""

    def listed(place: str, *flags: str) -> dict[str, tuple[str, str]]:
        lines = _git(top, "ls-tree", "-z", *flags, "--end-of-options", ref, place).split("\0")
        fields = (re.split("[ \t]", line, maxsplit=3) for line in lines if line)
        return {name: (mode, key) for mode, kind, key, name in fields if kind != "tree"}

    if not (found := listed(path, "-r")):
        remedy = "Commit it first. A PATH starts at the top of the repository, unless it starts ./"
        raise _unusable(f"{ref} has no {path}", remedy)
    parent = posixpath.dirname(path)
    beside = listed(f"{parent or '.'}/")
    # A case needs its manifest, and a model its weights.
    if posixpath.join(parent, FILE_NAME) in beside or path.lower().endswith(".onnx"):
        found |= {name: entry for name, entry in beside.items() if entry[0].startswith("100")}
    return found


def _write(top: str, entries: dict[str, tuple[str, str]], side: Side) -> None:
    """Blobs as they are stored: an archive or a checkout may leave files out, or convert them."""
    for name, (mode, _) in entries.items():
        if not mode.startswith("100") or ".." in re.split(r"[/\\]", name):
            raise _unusable(f"{side.stands_for}{name} is a link or a submodule", _CHECK_OUT)
    with tempfile.TemporaryFile() as blobs:
        keys = "".join(f"{key}\n" for _, key in entries.values())
        _git(top, "cat-file", "--batch=%(objectsize)", stdin=keys.encode(), stdout=blobs)
        blobs.seek(0)
        for name in entries:
            if not (size := blobs.readline().strip()).isdigit():
                raise _unusable(f"the clone lacks {side.stands_for}{name}", "Fetch it first")
            data, path = blobs.read(int(size) + 1)[:-1], Path(side.scratch, name)
            try:
                if data and path.is_relative_to(side.path):
                    require_content(side.stands_for + name, data)
            except Fault as fault:
                raise Fault(fault.code, fault.problem, _CHECK_OUT) from None
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            except OSError as error:
                problem = f"cannot write {path}: {error.strerror}"
                raise EnvironmentFault("cannot-write", problem, "Set TMPDIR elsewhere") from error
