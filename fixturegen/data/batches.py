"""What every reader of `data` is given and gives back."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from fixturegen.config.rules import ModelRule
from fixturegen.core.errors import Fault
from fixturegen.core.secrets import secrets_in_document
from fixturegen.core.signature import Port
from fixturegen.core.tensor import Tensors

_EXCERPT_CHARACTERS = 80
EXCERPT_ROWS = 10_000  # past this, excerpts would swell the manifest


class Intake(Struct, frozen=True):
    """What the model that data is read for takes in."""

    ports: Mapping[str, Port]
    """Its inputs, with the sizes that `dims` and `shape` rules set."""
    open_ports: tuple[Port, ...]
    """Those that it needs, that hold no state, and that no rule gives values."""
    rule: ModelRule
    companions: Mapping[str, str]
    """Where the files of `Kind.companions` and the `prepare` script are, if they exist."""
    max_batch: int | None
    sample_rates: Callable[[], list[int]]
    """Those that the model itself shows that it takes."""
    runs: Callable[[Tensors], bool]
    neighbours: Sequence[str]
    """The model's files of this kind just before and after these, which must agree with them."""


class Batch(Struct, frozen=True):
    """The data of one case."""

    tensors: Tensors
    provenance: Sequence[str]
    texts: tuple[str, ...] = ()
    warnings: Sequence[str] = ()
    windows: Sequence["Batch"] | None = None
    """For a recording, what the later steps get."""


Row = tuple[int, Sequence[Any]]
"""Its number in the file, and its cells."""


class Table(Struct, frozen=True):
    path: str
    header: Sequence[str]
    rows: Callable[[Sequence[int]], Iterable[Row]]
    """Given the columns that are needed."""
    most_rows: int
    unit: str = "line"
    nested: frozenset[str] = frozenset()
    """The columns whose cells are lists."""
    separator: str | None = None
    """Set if people typed the cells, so that a number may stand for a text. A workbook's is ""."""
    warnings: Sequence[str] = ()
    text_warnings: Sequence[str] = ()  # warnings that matter only if texts are read


def mismatch(problem: str, remedy: str) -> Fault:
    return Fault("data-mismatch", problem, remedy)


def place_of(path: str, place: str, excerpt: str = "") -> str:
    """One row's provenance, such as `rows.csv line 3: 41, Cork`."""
    where = f"{os.path.basename(path)} {place}".strip()
    if excerpt:
        more = "..." if len(excerpt) > _EXCERPT_CHARACTERS else ""
        where += f": {' '.join(excerpt[:_EXCERPT_CHARACTERS].split())}{more}"
    return where if where.isprintable() else "".join(c if c.isprintable() else "?" for c in where)


def require_within(path: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        problem = f"{path} comes to {amount:,} {unit} or more, and the limit is {limit:,}"
        raise Fault("too-large", problem, "Keep a sample of it: fixtures are meant to be committed")


def require_no_credential(
    texts: Sequence[str | bytes], provenance: Sequence[str], name: str = ""
) -> None:
    """`texts` are those of the input `name`, row by row. Token ids would give one away too."""
    for text in dict.fromkeys(texts):
        if secrets_in_document(text if isinstance(text, str) else text.decode("latin-1"), name):
            row = texts.index(text) * len(provenance) // len(texts)
            place = provenance[row].partition(": ")[0]  # without its excerpt
            problem = f"{place} holds a credential, which is never stored"
            raise Fault("holds-credential", problem, "Take it out, or write *** in its place")
