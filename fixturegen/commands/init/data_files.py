"""Finds data, tokenizers and labels in a zoo, and the models that they could be for."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fixturegen.core.signature import Signature
from fixturegen.data.files import TOKENIZER
from fixturegen.data.locate import kind_of
from fixturegen.zoo.found import UNUSABLE_NAME, ZooModel
from fixturegen.zoo.tree import Folder, list_folder

_LABELS = re.compile(r".*(label|synset|classes|class_names).*\.(txt|json)", re.I | re.S)
_NO_DATA = re.compile(
    r"(readme|licen[cs]e|notice|requirements|vocab|merges|tokens|cmakelists|changelog).*",
    re.I | re.S,
)
_RULES_FOR_A_MODEL = 3
_NOTES = {
    "text": "Each line is one text.",
    "photos": "Without a preprocessor_config.json, add the steps of docs/own-data.md.",
    "audio": "For a model with state, add `steps`.",
    "logged": "Arrays meet inputs by name.",
}
_TABLE_NOTE = "Columns meet inputs by name; `columns` says otherwise."


@dataclass
class Finds:
    """Paths start at the config's folder."""

    data: dict[str, str] = field(default_factory=dict)
    """Files or globs, each with a word of advice."""
    texts: set[str] = field(default_factory=set)
    tokenizer: str | None = None
    labels: str | None = None


def finds_by_model(
    models: Sequence[ZooModel], signatures: Mapping[str, Signature], root: str, whole: bool
) -> dict[str, Finds]:
    """A file in a model's folder is for that model and those below it. Others are for any."""
    homes = {m.id: Path(os.path.relpath(m.folder or ".", root or ".")).as_posix() for m in models}
    recorded = {
        posixpath.normpath(f"{homes[model.id]}/{name}")
        for model in models
        for data_set in model.data_sets
        for name in data_set.files
    }
    files = [
        path
        for path in _files(list_folder(root or ".", None if whole else 0), "")
        if path not in recorded and not UNUSABLE_NAME.search(path)
    ]
    taken = set(homes.values())
    owners = {path: next((f for f in _folders_above(path) if f in taken), None) for path in files}
    found = {}
    for name, signature in signatures.items():
        above = _folders_above(f"{homes[name]}/_")
        # Shared files that lie far off are more likely another model's, so the nearest come first.
        mine = sorted(
            (path for path in files if owners[path] in (*above, None)),
            key=lambda path: next(at for at, f in enumerate(above) if f in _folders_above(path)),
        )
        found[name] = _finds(mine, above, signature)
    return found


def _files(folder: Folder, prefix: str) -> Iterator[str]:
    yield from (prefix + name for name in folder.files)
    for name, inner in folder.folders.items():
        yield from _files(inner, f"{prefix}{name}/")


def _folders_above(path: str) -> list[str]:
    return [folder.as_posix() for folder in Path(path).parents]


def _finds(files: Sequence[str], above: Sequence[str], signature: Signature) -> Finds:
    finds = Finds()
    takes_ids = any(
        (port.type or "").startswith("int") and len(port.shape or ()) > 1
        for port in signature.inputs
    )
    if takes_ids:
        finds.tokenizer = next((p for p in files if posixpath.basename(p) == TOKENIZER), None)
    alike: dict[tuple[str, str, str], list[str]] = {}
    for path in files:
        folder, name = posixpath.split(path)
        if _LABELS.fullmatch(name):
            finds.labels = finds.labels or (path if (folder or ".") in above[:2] else None)
        elif (kind := kind_of(name)) and not _NO_DATA.fullmatch(name):
            alike.setdefault((kind.module, folder, posixpath.splitext(name)[1]), []).append(path)
    for (module, folder, suffix), paths in alike.items():
        if not _could_take(signature, module, bool(finds.tokenizer)):
            continue
        if len(paths) > 2 and module != "text":  # of texts, a glob would take in the labels too
            paths = [posixpath.join(folder, f"*{suffix}")]
        for path in paths[: _RULES_FOR_A_MODEL - len(finds.data)]:
            finds.data[path] = _NOTES.get(module, _TABLE_NOTE)
            finds.texts |= {path} if module == "text" else set()
    return finds


def _could_take(signature: Signature, module: str, has_tokenizer: bool) -> bool:
    ranks = [len(port.shape) if port.shape is not None else 2 for port in signature.inputs]
    types = [port.type or "float32" for port in signature.inputs]
    if module == "text":
        return has_tokenizer or "string" in types
    if module == "photos":
        return any(
            len(port.shape or ()) in (3, 4) and bool({1, 3} & {*(port.shape or ())[-3::2]})
            for port in signature.inputs
        )
    if module == "audio":
        return any(
            kind.startswith("float") and not isinstance((port.shape or (None,))[-1], int)
            for kind, port in zip(types, signature.inputs, strict=True)
        )
    return module == "logged" or (max(ranks, default=0) <= 2 and not has_tokenizer)
