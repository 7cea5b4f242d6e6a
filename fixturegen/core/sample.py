"""What a client has, what it gets back, and what can tell the right answer."""

from collections.abc import Mapping
from typing import Any, Literal, Protocol, TypeVar

from msgspec import Struct

from fixturegen.core.structs import always
from fixturegen.core.tensor import Tensors
from fixturegen.core.tolerance import Precision

TaskName = Literal["embed", "rerank", "classify", "predict", "generate"]
ItemKind = Literal["text", "pair", "picture", "row", "prompt"]
Diagnosis = Literal[
    "pooling",
    "normalisation",
    "padding",
    "truncation",
    "tokenisation",
    "prompt",
    "template",
    "pairs",
    "activation",
    "labels",
    "channels",
    "scaling",
    "resize",
    "orientation",
    "missing-values",
    "columns",
    "order",
    "batch-size",
    "stop",
    "stream",
    "load",
    "precision",
]


class _Stored(Struct, frozen=True, omit_defaults=True):
    pass


class Pair(_Stored, frozen=True, tag="pair"):
    query: str
    document: str


class Picture(_Stored, frozen=True, tag="picture"):
    name: str
    """Of its file, in the case's folder and in an upload."""
    media_type: str
    data: bytes = b""


class Row(_Stored, frozen=True, tag="row"):
    cells: dict[str, Any]
    """By column. None is a gap."""


class Prompt(_Stored, frozen=True, tag="prompt"):
    """Turns for a chat, or else a text to go on with."""

    max_tokens: int
    turns: tuple[dict[str, str], ...] = ()
    text: str = ""
    stop: tuple[str, ...] = ()


Item = str | Pair | Picture | Row | Prompt
Items = tuple[Item, ...]
Sample = Tensors | Items
"""What one request carries: a graph's tensors, or the items that a service answers one by one."""


class Answer(_Stored, frozen=True):
    """For one item, as a pipeline gives it or as a reply holds it."""

    numbers: bytes = b""
    """Little-endian float32: a vector, scores or a prediction."""
    labels: tuple[str, ...] = ()
    """What a reply calls those numbers."""
    top: str | None = None
    """The label that a reply gives as its prediction."""
    best_few: bool = False
    """Whether a reply claims that no label which it leaves out scores higher."""
    rank: int | None = None
    """Its place in a reply that must have the best first."""
    text: str | None = None
    detail: dict[str, Any] = {}
    """The task's own, such as why a text ended."""


class Expected(_Stored, frozen=True):
    """All that it takes to judge the answer to one item without the model."""

    right: Answer
    rivals: dict[str, Answer | None] = {}
    """What each rival that was tried answers. None is as good as the right answer."""
    suspects: Diagnosis | None = None
    """What a failure points to, if plain items pass."""
    may_refuse: bool = False
    """Whether a healthy server may decline it, as with an empty or over-long text."""
    size: int = 0
    """In tokens."""
    immune_to: Diagnosis | None = None
    """A mistake that cannot touch it. That is the cause, if only such items pass."""


class Mistake(_Stored, frozen=True):
    """How a rival departs from the reference."""

    diagnosis: Diagnosis | None
    """None for a difference that a healthy server may have."""
    sentence: str


class Service(_Stored, frozen=True):
    """What a model does for its clients, as its folder describes it."""

    task: TaskName
    takes: ItemKind
    labels: tuple[str, ...] = ()
    columns: Mapping[str, str] = {}
    """The element type of each."""
    activation: Literal["none", "softmax", "sigmoid", "normalize"] = always("none")
    """The last step before a reply."""
    has_template: bool = False
    """Whether a language model takes turns, and not a text to go on with."""
    bounds: Mapping[Precision, float] = {}
    """How far an answer may lie from the right one, in the task's own unit."""
    rivals: Mapping[str, Mistake] = {}
    example: tuple[tuple[str, Any], ...] = ()
    """A plain row's cells, in the model's order."""
    maybe_whole: tuple[str, ...] = ()
    """The columns of floats that may have been integers in training."""
    positive: int | None = None
    """Which of two labels a lone probability is of, if their names say so."""


_Asked = TypeVar("_Asked", contravariant=True)
_Given = TypeVar("_Given", covariant=True)


class Oracle(Protocol[_Asked, _Given]):
    """Gives a sample's answer: an ONNX graph, a model's own pipeline, a rival or a served model."""

    def __call__(self, sample: _Asked, /) -> _Given: ...
