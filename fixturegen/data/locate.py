"""Finds the files of a `data` rule, and names their cases. Planning uses this: no NumPy here."""

import glob
import os
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import islice

from msgspec import Struct

from fixturegen.config.lookup import Config
from fixturegen.config.rules import ModelRule
from fixturegen.core import limits
from fixturegen.core.errors import Fault
from fixturegen.core.patterns import is_literal
from fixturegen.data.batches import Batch, Intake, require_no_credential
from fixturegen.data.files import PROCESSOR_FILES, SCRIPT, TOKENIZER, TOKENIZER_FILES
from fixturegen.zoo.found import UNUSABLE_NAME, ZooModel


class Kind(Struct, frozen=True):
    module: str
    """In this package. It has `read(path, intake)`, or `read(paths, intake)` if `one_row`."""
    suffixes: tuple[str, ...]
    companions: tuple[str, ...] = ()
    """Files near the model that say how to read this kind. One of the first two must exist."""
    one_row: bool = False
    """A file is one row, so a batch is several files."""
    key: str | None = None
    """The key of a [[model]] rule that means nothing to other kinds."""

    def read(self, paths: Sequence[str], intake: Intake) -> Iterator[Batch]:
        reader = import_module(f"{__package__}.{self.module}").read
        for batch in reader(paths if self.one_row else paths[0], intake):
            strings = {name: tensor.strings for name, tensor in batch.tensors.items()}
            for name, values in {"": batch.texts, **strings}.items():
                require_no_credential(values, batch.provenance, name)
            yield batch


_PICTURES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".ppm")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
KINDS = (
    Kind("text", (".txt",), TOKENIZER_FILES, key="tokenizer"),
    Kind("table", (".csv", ".tsv", *_WORKBOOKS, ".jsonl", ".ndjson", ".parquet"), key="columns"),
    Kind("logged", (".npz",)),
    Kind("photos", _PICTURES, PROCESSOR_FILES, one_row=True),
    Kind("audio", (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aiff"), PROCESSOR_FILES, True),
)
PREPARED = Kind("prepared", ())


def kind_of(path: str) -> Kind | None:
    suffix = os.path.splitext(path)[1].lower()
    return next((kind for kind in KINDS if suffix in kind.suffixes), None)


def data_files(patterns: Sequence[str], config: Config) -> tuple[list[str], dict[str, Fault]]:
    """The files, from the config's folder, and what is wrong with each pattern that gives none."""
    files: list[str] = []
    faults = {}
    for pattern in (pattern.replace("\\", "/") for pattern in patterns):
        found = sorted(islice(_matching(pattern, config), limits.DATA_CASES + 1))
        named = f"`data` names {config.resolve(pattern)}"
        if not found:
            remedy = 'Paths start at the config\'s folder. For all files in one, write "FOLDER/*"'
            faults[pattern] = Fault("no-data", f"{named}, but there is no such file", remedy)
        elif len(files) + len(found) > limits.DATA_CASES:
            problem = f"{named}, which makes more than {limits.DATA_CASES:,} files for one model"
            faults[pattern] = Fault("too-large", problem, "Keep a sample of them")
        elif UNUSABLE_NAME.search("".join(found)):
            problem = f"{named}, where a file's name is not UTF-8, or holds a backslash"
            faults[pattern] = Fault("invalid-name", problem, "Rename it")
        else:
            files += found
    return list(dict.fromkeys(files)), faults


def _matching(pattern: str, config: Config) -> Iterator[str]:
    if not is_literal(pattern):
        # A camera's "IMG_1.JPG" is one of "*.jpg".
        stem, suffix = posixpath.splitext(pattern.replace("[", "[[]"))
        pattern = stem + re.sub("[A-Za-z]", lambda c: f"[{c[0]}{c[0].swapcase()}]", suffix)
    root = config.resolve("") or "."
    paths = [pattern] if is_literal(pattern) else glob.iglob(pattern, root_dir=root, recursive=True)
    for path in paths:
        # A broken link stays in, to be reported when it is read.
        if os.path.lexists(whole := os.path.join(root, path)) and not os.path.isdir(whole):
            yield posixpath.normpath(path.replace(os.sep, "/"))


def case_names(files: Sequence[str]) -> dict[str, str]:
    """Each file's stem, with its suffix or its folders where two would be alike."""

    def choices(file: str) -> list[str]:
        stem, suffix = posixpath.splitext(file)
        parts = stem.split("/") if is_literal(file) else ["data"]
        longer = ["_".join(parts[-count:]) for count in range(2, len(parts) + 1)]
        names = [parts[-1], f"{parts[-1]}_{suffix[1:]}", *longer, "_".join([*parts, suffix[1:]])]
        return [_usable(name) for name in names]

    options = {file: choices(file) for file in files}
    uses = Counter(name for names in options.values() for name in {*map(str.casefold, names)})
    return {
        file: next((n for n in names if uses[n.casefold()] == 1), f"{names[0]}_file_{number}")
        for number, (file, names) in enumerate(options.items())
    }


def _usable(name: str) -> str:
    """As a folder beside a manifest, on any system."""
    name = re.sub(r'[\x00-\x1f<>:"|?*]|^\.|[. ]$', "_", unicodedata.normalize("NFC", name))
    return re.sub(r"(?i)^(manifest|model)\.", r"\1_", name) or "data"


class Companions(Struct, frozen=True):
    """The files that say how data is read, by their usual names."""

    near_model: Mapping[str, str] = {}
    """From the model's folder."""
    named: Mapping[str, str] = {}
    """From the config's folder."""
    packed: tuple[str, ...] = ()
    """To look for once the model's archive is unpacked."""

    def paths(self, model: ZooModel, config: Config) -> dict[str, str]:
        near = {**_near(self.packed, model), **self.near_model}
        paths = {name: os.path.join(model.folder, path) for name, path in near.items()}
        return paths | {name: config.resolve(path) for name, path in self.named.items()}


def companions(kind: Kind, model: ZooModel, rule: ModelRule, config: Config) -> Companions:
    if kind is PREPARED:
        return Companions(named={SCRIPT: str(rule.prepare).rpartition(":")[0]})
    if rule.tokenizer and TOKENIZER in kind.companions:
        file = rule.tokenizer.replace("\\", "/")
        folder = file if os.path.isdir(config.resolve(file)) else posixpath.dirname(file)
        beside = {name: posixpath.join(folder, name) for name in kind.companions}
        named = {n: path for n, path in beside.items() if os.path.lexists(config.resolve(path))}
        return Companions(named=named if folder == file else named | {TOKENIZER: file})
    if model.archive:
        return Companions(packed=kind.companions)
    return Companions(_near(kind.companions, model))


def _near(names: Sequence[str], model: ZooModel) -> dict[str, str]:
    """Those that lie in the nearest folder with one of the first two, from the model's upward."""
    own_folder = posixpath.basename(model.id) == os.path.basename(model.folder)
    # Up to the zoo, but at least one: Hugging Face keeps a model in onnx/, below these files.
    for level in range(max(model.id.count("/") + own_folder, 1) + 1 if names else 0):
        paths = {name: "../" * level + name for name in names}
        found = {n: p for n, p in paths.items() if os.path.lexists(os.path.join(model.folder, p))}
        if found.keys() & names[:2]:
            return found
    return {}


def declared_batch(model: ZooModel) -> int | None:
    """The fixed batch of the first input that has axes for one. No weights are read."""
    from fixturegen.model.graph import load_graph

    with suppress(Fault):  # for the worker to report
        for shape in (port.shape or () for port in load_graph(model.path).signature.inputs):
            if len(shape) > 1:
                one_picture = len(shape) == 3 and shape[1] != 1
                return shape[0] if isinstance(shape[0], int) and not one_picture else None
    return None
