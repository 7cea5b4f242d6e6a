"""Finds the manifests in a tree, and the cases that have none."""

import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from fixturegen.core.errors import Fault, UsageError, unreadable
from fixturegen.core.files import head_of, lfs_fault
from fixturegen.core.limits import MANIFEST_BYTES
from fixturegen.store.manifest import FILE_NAME, Manifest, read_manifest

_TELLING_BYTES = 2**16


def scan(
    out: str, strays: list[str] | None = None, links: list[str] | None = None
) -> Iterator[tuple[str, Manifest | Fault]]:
    """Each folder at or below `out` that has a manifest, with it or with what is wrong with it.

    Folders that look like cases, but that no manifest lists, are added to `strays`. Links are not
    followed, but added to `links`.
    """
    try:
        with os.scandir(out) as listing:
            entries = {entry.name: entry for entry in listing}
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        yield out, unreadable(out, error)
        return
    # Files of these names may also be a user's own, that lie above whole models.
    if strays is not None and _is_case(entries) and not any(scan(out)):
        strays.append(out)
        return
    own = entries.pop(FILE_NAME, None)
    if own and own.is_dir(follow_symlinks=False):
        entries[FILE_NAME] = own
    elif own and (manifest := _manifest_in(out)):
        yield out, manifest
        for case in () if isinstance(manifest, Fault) else manifest.cases:
            entries.pop(case, None)
    for name in sorted(entries):
        if name.startswith("."):
            continue
        if entries[name].is_dir(follow_symlinks=False):
            yield from scan(entries[name].path, strays, links)
        elif links is not None and entries[name].is_symlink():
            links.append(entries[name].path)


def _is_case(names: Container[str]) -> bool:
    return "request.pb" in names or ("request.json" in names and "response.json" in names)


def _manifest_in(folder: str) -> Manifest | Fault | None:
    """None for another program's file of that name, such as a web app's."""
    path = os.path.join(folder, FILE_NAME)
    try:
        return read_manifest(path)
    except (Fault, UsageError) as error:
        head = head_of(path, _TELLING_BYTES) or b""
        # A case's files lie in its folder, or in a format's folder inside that.
        below = (found for depth in ("*/", "*/*/") for found in Path(folder).glob(depth))
        if not (
            error.code == "unreadable"
            or b'"exchanges"' in head
            or any(_is_case(_names_in(found)) for found in below if _is_unlisted(found, folder))
        ):
            return None
        if isinstance(error, Fault):
            return lfs_fault(path) or error
        raise


def _names_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return os.listdir(folder)
    return []


def _is_unlisted(case: Path, folder: str) -> bool:
    """Whether no manifest lies between them."""
    return case.parent == Path(folder) or not (case.parent / FILE_NAME).exists()


def maker_of_damaged(path: str) -> str | None:
    """Who wrote a manifest.json that does not parse: "build", "record", "other" or unknown."""
    text = head_of(path, MANIFEST_BYTES)
    if text is None:
        return "other"
    if re.search(rb'"(exchanges|served_as)": ', text):
        return "record" if b': "served"' in text else "build"
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        document = msgspec.json.decode(text.decode("utf-8-sig"))
        keys = document if isinstance(document, dict | list) else ()
        if any(key not in Manifest.__struct_fields__ for key in keys):
            return "other"
    return None
