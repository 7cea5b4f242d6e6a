"""The tables of fixturegen.toml. docs/config.md explains each key."""

import json
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from fixturegen.core import limits
from fixturegen.core.sample import Diagnosis, TaskName
from fixturegen.core.tolerance import Precision

Text = Annotated[str, Meta(pattern=r"\S")]
Bound = Annotated[float, Meta(ge=0, le=1e300)]
Size = Annotated[int, Meta(ge=0)]
Pixels = Annotated[int, Meta(ge=1, le=16384)]
# Not a tuple: msgspec 0.23 crashes on a union of a constrained int and a fixed-length tuple.
Area = Annotated[list[Pixels], Meta(min_length=2, max_length=2)]
Number = int | float
Channels = Annotated[list[float], Meta(min_length=1, max_length=4)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Rule(_Table, frozen=True):
    match: Text


class SkipRule(Rule, frozen=True):
    reason: Text


class XfailRule(Rule, frozen=True):
    reason: Text
    during: Literal["build", "replay"] = "build"
    format: str | None = None
    encoding: Literal["pb", "json", "bin"] | None = None
    negative: str | None = None
    diagnosis: Diagnosis | None = None

    def __post_init__(self) -> None:
        keys = [key for key in self.__struct_fields__[3:] if getattr(self, key)]
        if self.during == "build" and keys:
            raise ValueError(f'`{keys[0]}` needs during = "replay"')


class ToleranceRule(Rule, frozen=True):
    output: str | None = None
    rtol: Bound | None = None
    atol: Bound | None = None
    compare: Literal["values", "shape", "rank"] | None = None
    any_row_order: bool | None = None
    max_differing: Annotated[float, Meta(ge=0, lt=1)] | None = None
    min_cosine: Annotated[float, Meta(gt=0, le=1)] | None = None
    mask: Text | None = None
    precision: Precision | None = None

    def __post_init__(self) -> None:
        keys = self.__struct_fields__[2:]
        if all(getattr(self, key) is None for key in keys):
            raise ValueError(f"it needs one of {', '.join(f'`{key}`' for key in keys)}")
        if self.min_cosine and (self.rtol, self.atol) != (None, None):
            raise ValueError("`min_cosine` takes the place of `rtol` and `atol`")


class InputRule(_Table, frozen=True):
    """Where one input's values come from."""

    range: tuple[Number, Number] | None = None
    fill: bool | Number | str | None = None
    values: list[Any] | bool | Number | str | None = None
    file: Text | None = None
    image: Text | None = None
    shape: list[Size] | None = None
    preset: Literal["imagenet", "caffe"] | None = None
    resize: Pixels | Area | None = None
    crop: Pixels | Area | None = None
    scale: float | None = None
    mean: Channels | None = None
    std: Channels | None = None
    channels: Literal["rgb", "bgr"] | None = None
    layout: Literal["nchw", "nhwc"] | None = None

    @property
    def value_keys(self) -> list[str]:
        """Those that it has of the keys that give values."""
        keys = "range", "fill", "values", "file", "image"
        return [key for key in keys if getattr(self, key) is not None]

    def __post_init__(self) -> None:
        if len(sources := self.value_keys) > 1:
            raise ValueError(f"`{sources[0]}` and `{sources[1]}` exclude each other")
        if self.shape is not None and (self.file or self.image):
            raise ValueError("`shape` does not go with `file` or `image`")
        if self.range and not -1e300 < self.range[0] < self.range[1] < 1e300:
            raise ValueError(
                "`range` is [low, high), so low must be below high, and both within 1e300"
            )
        if self.std and 0 in self.std:
            raise ValueError("`std` cannot hold 0")


class ModelRule(Rule, frozen=True):
    served_as: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_][A-Za-z0-9._-]*\Z")] | None = None
    file: Text | None = None
    cases: Annotated[int, Meta(ge=1, le=limits.SYNTHETIC_CASES)] | None = None
    dims: dict[str, Size | Annotated[list[Size], Meta(min_length=1, max_length=1000)]] = {}
    inputs: dict[str, InputRule] = {}
    providers: list[Text] | None = None
    library: Text | None = None
    labels: Text | None = None
    labels_output: str | None = None
    top_class: str | Size | None = None
    thorough: bool | None = None
    outputs: Literal["recorded", "computed"] | None = None
    data: Text | Annotated[list[Text], Meta(min_length=1)] | None = None
    columns: dict[str, Text | Annotated[list[Text], Meta(min_length=1)]] = {}
    batch: Annotated[int, Meta(ge=1)] | None = None
    tokenizer: Text | None = None
    prepare: Text | None = None
    steps: Annotated[int, Meta(ge=1, le=limits.SYNTHETIC_CASES)] | None = None
    carry: dict[str, Text] = {}
    task: TaskName | None = None
    pooling: Literal["cls", "mean", "max", "lasttoken", "weightedmean"] | None = None
    normalize: bool | None = None
    max_tokens: Annotated[int, Meta(ge=4)] | None = None
    prompt: str | None = None
    activation: Literal["none", "softmax", "sigmoid"] | None = None

    def gives_values(self, name: str) -> bool:
        return name in self.inputs and bool(self.inputs[name].value_keys)

    def __post_init__(self) -> None:
        if self.prepare and not re.fullmatch(r".+:\w+", self.prepare):
            raise ValueError('`prepare` is written as "FILE:FUNCTION"')


class BuildTable(_Table, frozen=True):
    """Each key is a flag of `build` too."""

    formats: Annotated[list[str], Meta(min_length=1)] | None = None
    thorough: bool | None = None
    negative: bool | None = None
    scalars_as_1d: bool | None = None
    copy_model: bool | None = None


def toml_key(name: str) -> str:
    return name if re.fullmatch("[A-Za-z0-9_-]+", name) else toml_value(name)


def toml_value(value: object) -> str:
    """JSON's strings are TOML's, apart from a few characters."""
    if not isinstance(value, str):
        return str(value).lower()
    text = json.dumps(value, ensure_ascii=False).encode("utf-8", "replace").decode()
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
