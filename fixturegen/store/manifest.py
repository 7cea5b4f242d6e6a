"""A model's manifest.json. docs/output.md describes each key.

Stored trees must open in every later release: add keys with defaults, and never change one.
"""

import os
from contextlib import suppress
from typing import Any, Literal

import msgspec
import xxhash
from msgspec import Struct

from fixturegen.core.case import BatchAxes, Exchange, ServedName, Turn
from fixturegen.core.errors import Fault, UsageError, unreadable
from fixturegen.core.limits import MANIFEST_BYTES
from fixturegen.core.sample import Service
from fixturegen.core.signature import Signature
from fixturegen.core.structs import always, replace
from fixturegen.core.tolerance import Tolerance

FILE_NAME = "manifest.json"
FORMAT_VERSION = 3

Hashes = dict[str, str]
"""XXH3-128 in hex, by relative path."""
InputOrigin = Literal["recorded", "synthetic", "configured", "data", "carried"]
OutputOrigin = Literal["recorded", "computed", "served"]
Verification = Literal["onnxruntime", "reference", "unavailable", "skipped", "served"]


class TopClass(Struct, frozen=True):
    index: int
    label: str
    score: float


class CaseRecord(Struct, frozen=True, omit_defaults=True):
    inputs: dict[str, InputOrigin]
    outputs: dict[str, OutputOrigin]
    tolerance: dict[str, Tolerance]
    verification: Verification
    exchanges: list[Exchange]
    files: Hashes
    sources: Hashes
    settings: Hashes
    """Of the rules and of the flags that the case was built under."""
    warnings: list[str] = always([])
    top_classes: list[TopClass] = always([])
    purpose: str = ""
    traits: dict[str, str] = {}
    """What sets it apart, such as "padding", and what to check if only such cases fail."""
    provenance: list[str] = []
    """For each row, where in the user's data it came from."""
    turn: Turn | None = None
    batch_axes: BatchAxes | None = None
    layout: dict[str, Any] = {}
    """By format, what it needs besides the exchanges to read its files."""

    @property
    def verified_by(self) -> str | None:
        return self.verification if self.verification in ("onnxruntime", "reference") else None


SUITE = "(suite)"
"""The group of the cases that fixturegen makes up to probe a graph."""


class Group(Struct, frozen=True):
    """The cases that one source gave, whether or not each has a fixture, and from what."""

    cases: list[str]
    sources: Hashes
    settings: Hashes
    warnings: list[str]


class Manifest(Struct, frozen=True, omit_defaults=True):
    model: str
    served_as: ServedName
    signature: Signature
    sources: Hashes
    """The model's file and its external weights."""
    cases: dict[str, CaseRecord]
    copies: Hashes = always({})
    format_version: int = always(FORMAT_VERSION)
    checksum: str = always("")
    groups: dict[str, Group] = {}
    maker: Literal["build", "record"] = "build"
    borrowed: list[str] = []
    """The copies that are the user's own files, and so are never replaced or removed."""
    zoo: int = 0
    """Which of the tree's zoos it is of."""
    service: Service | None = None
    part_of: str = ""
    """The id of the service whose folder holds this graph."""

    @property
    def files(self) -> Hashes:
        """All that it lists, relative to the model's folder."""
        listed = dict(self.copies)
        for case, record in self.cases.items():
            listed.update({f"{case}/{name}": digest for name, digest in record.files.items()})
        return listed

    @property
    def is_batch_dependent(self) -> bool:
        """Whether its suite has found that a row's result changes with the rest of its batch."""
        said = (warning for group in self.groups.values() for warning in group.warnings)
        return any(warning.startswith("batch-dependent:") for warning in said)

    @property
    def own_files(self) -> set[str]:
        return self.files.keys() - self.borrowed

    @property
    def intact(self) -> bool:
        """Whether it still says what it said when it was written."""
        return self.checksum == hash_of(replace(self, checksum=""))


class _Version(Struct):
    format_version: int


_VERSION, _MANIFEST = msgspec.json.Decoder(_Version), msgspec.json.Decoder(Manifest)


def hash_of(value: object) -> str:
    # Not JSON, in which NaN and both infinities are all null.
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(value, order="sorted"))


def encode(manifest: Manifest) -> bytes:
    """In the current version, with its checksum."""
    blank = replace(manifest, format_version=FORMAT_VERSION, checksum="")
    sealed = replace(blank, checksum=hash_of(blank))
    data = msgspec.json.format(msgspec.json.encode(sealed, order="sorted")) + b"\n"
    if len(data) > MANIFEST_BYTES:
        raise Fault(
            "too-large",
            f"the manifest of {manifest.model} would have {len(data):,} bytes, "
            f"and one of over {MANIFEST_BYTES >> 20} MiB cannot be read",
            "Give the model fewer cases, such as with a larger `batch`, or fewer formats",
        )
    return data


def read_manifest(path: str) -> Manifest:
    """Raise a Fault if it is damaged, and a UsageError if it comes from a later release."""
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MANIFEST_BYTES:
                raise ValueError("it is over 64 MiB")
            data = file.read().removeprefix(b"\xef\xbb\xbf")
        manifest = _decode(path, data)
        _require_sound(manifest)
    except OSError as error:
        raise unreadable(path, error) from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        remedy = "Run `fixturegen build` again to repair it"
        raise Fault("invalid-manifest", f"{path} is damaged: {error}", remedy) from error
    return manifest


def _decode(path: str, data: bytes) -> Manifest:
    with suppress(msgspec.DecodeError):  # one pass will do for a sound one
        manifest = _MANIFEST.decode(data)
        if manifest.format_version <= FORMAT_VERSION and b'"format_version"' in data:
            return manifest
    if (version := _VERSION.decode(data).format_version) > FORMAT_VERSION:
        raise UsageError(
            "newer-format",
            f"{path} has format version {version}; this release reads up to {FORMAT_VERSION}",
            "Upgrade fixturegen",
        )
    return _MANIFEST.decode(data)


def _require_sound(manifest: Manifest) -> None:
    names = [manifest.model, *manifest.cases, *manifest.copies]
    for record in manifest.cases.values():
        names += record.files
    if _leaves_tree("/".join(names)):  # one look at all is quicker
        raise ValueError(f'"{next(filter(_leaves_tree, names))}" is not a path inside the tree')
    for case, record in manifest.cases.items():
        used = {name for sent in record.exchanges for name in (sent.request, sent.response) if name}
        if not used <= record.files.keys() or record.tolerance.keys() != record.outputs.keys():
            raise ValueError(f'case "{case}" lacks a hash or a tolerance')


def _leaves_tree(name: str) -> bool:
    path = f"/{name}/".replace("\\", "/")  # Windows reads a backslash as a separator too
    return "\0" in path or "//" in path or "/./" in path or "/../" in path
