"""How a build was asked for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from fixturegen.building.flags import Flags
from fixturegen.config.rules import BuildTable
from fixturegen.core.copying import replace
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.engines.registry import SECOND_ENGINES
from fixturegen.formats import DEFAULT, NAMES, format_named

DEFAULT_TIMEOUT = 600.0
PIPELINE = "fixturegen.building.pipeline"
"""What a worker imports, and the parent must not."""


def _lift(formats: Iterable[str]) -> bool:
    return any(format_named(name).lifts_scalars for name in formats if name in NAMES)


@dataclass(frozen=True, kw_only=True)
class Options:
    formats: tuple[str, ...] = (DEFAULT,)
    only: tuple[str, ...] = ()
    verify: bool = True
    strict: bool = False
    check: bool = False
    force: bool = False
    copy_model: bool = False
    thorough: bool = True
    negative: bool = False
    scalars_as_1d: bool = False
    cross_check: tuple[str, ...] = ()
    allow_library: bool = False
    jobs: int | None = None
    timeout: float = DEFAULT_TIMEOUT
    max_memory: int | None = None
    """In MiB."""
    shard: tuple[int, int] | None = None
    scheduler: str | None = None
    verbose: bool = False

    @cached_property
    def written(self) -> list[str]:
        """The formats, each once and in a fixed order."""
        return [name for name in NAMES if name in self.formats]

    @property
    def names_models(self) -> bool:
        """Whether a request says which model it is for. An ONNX Runtime Server holds one."""
        return any(format_named(name).names_model for name in self.formats)

    @cached_property
    def uses_endpoints(self) -> bool:
        return any(format_named(name).uses_endpoints for name in self.formats)

    @cached_property
    def flags(self) -> Flags:
        return Flags(tuple(self.written), self.negative, self.scalars_as_1d)

    @cached_property
    def flags_hash(self) -> str:
        return self.flags.hash

    def under(self, table: BuildTable, flags: BuildTable) -> "Options":
        """With the keys of [build], and the flags that override them."""
        keys = {
            key: value
            for given in (table, flags)
            for key in given.__struct_fields__
            if (value := getattr(given, key)) is not None
        }
        keys["formats"] = tuple(keys.get("formats", self.formats))
        if flags.formats and flags.scalars_as_1d is None and not _lift(flags.formats):
            keys["scalars_as_1d"] = False  # the key was meant for the table's own formats
        return replace(self, **keys)

    def __post_init__(self) -> None:
        for given, valid in ((self.formats, NAMES), (self.cross_check, SECOND_ENGINES)):
            for name in set(given) - set(valid):
                raise UsageError("invalid-option", f'"{name}" is unknown', suggestion(name, valid))
        rules = {
            "at least one format is needed": bool(self.formats),
            "--check and --force exclude each other": not (self.check and self.force),
            "--scalars-as-1d needs --format v2": not self.scalars_as_1d or _lift(self.formats),
            "--shard I/N needs 1 <= I <= N": not self.shard or 1 <= self.shard[0] <= self.shard[1],
            "-j must be 1 or more": self.jobs is None or self.jobs > 0,
            "--timeout must be above 0": self.timeout > 0,
            "--max-memory must be above 0": self.max_memory is None or 0 < self.max_memory < 2**40,
        }
        for rule, holds in rules.items():
            if not holds:
                raise UsageError("invalid-option", rule, "See `fixturegen build --help`")
