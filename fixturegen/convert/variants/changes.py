"""What a variant changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fixturegen.core.errors import UsageError

INT8_OPSET = 11  # the first with DynamicQuantizeLinear


@dataclass(frozen=True)
class CastBefore:
    node: str
    input: int
    type: str


@dataclass(frozen=True)
class Changes:
    fp16: bool = False
    int32: bool = False
    keep_io: bool = False
    int8: bool = False
    clip_bounds: bool = False
    no_zipmap: bool = False
    static: bool = False
    dims: Mapping[str, int] = field(default_factory=dict)
    opset: int | None = None
    casts: tuple[CastBefore, ...] = ()

    def __post_init__(self) -> None:
        if self.keep_io and not (self.fp16 or self.int32):
            raise _invalid("--keep-io needs --fp16 or --int32", "Add one, or leave it out")
        if self.int8 and self.opset and self.opset < INT8_OPSET:
            raise _invalid(f"--int8 needs opset {INT8_OPSET} or later", "Raise --opset")
        flags = (self.fp16, self.int32, self.int8, self.clip_bounds, self.static, self.no_zipmap)
        if not (any(flags) or self.opset or self.casts):
            choices = (
                "--fp16, --int32, --int8, --cast, --clip-bounds, --static, --no-zipmap or --opset"
            )
            raise _invalid("no change was asked for", f"Give {choices}")

    @property
    def default_max_drift(self) -> float:
        if self.int8:
            return 0.25
        halves = self.fp16 or any("float16" in cast.type for cast in self.casts)
        return 0.02 if halves else 1e-5


def _invalid(problem: str, remedy: str) -> UsageError:
    return UsageError("invalid-variant", problem, remedy)
