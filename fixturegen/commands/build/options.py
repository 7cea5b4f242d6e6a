"""How a build was asked for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from msgspec.structs import asdict

from fixturegen.config.rules import BuildTable
from fixturegen.core.errors import UsageError, suggestion
from fixturegen.core.structs import replace
from fixturegen.model.engine import SECOND_ENGINES
from fixturegen.protocols import DEFAULT, NAMES, protocol_named

DEFAULT_TIMEOUT = 600.0
PIPELINE = "fixturegen.commands.build.pipeline"
"""What a worker imports, and the parent must not."""


def flags_hash(formats: Iterable[str], negative: bool, scalars_as_1d: bool) -> str:
    """Of the settings that shape a case's files."""
    from fixturegen.store.manifest import hash_of  # late, as --help needs none

    return hash_of((tuple(formats), negative, scalars_as_1d))


def _lift(formats: Iterable[str]) -> bool:
    return any(protocol_named(name).lifts_scalars for name in formats if name in NAMES)


@dataclass(frozen=True, kw_only=True)
class Options:
    formats: tuple[str, ...] | None = None
    """Without any, the tree is for a server of either tensor protocol."""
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
    progress: bool = False
    """Whether a worker says what takes its time."""
    part: Literal["all", "service", "tensors"] = "all"
    """Which of a model's cases to bring up to date. The others are left alone."""

    @cached_property
    def written(self) -> list[str]:
        """The formats, each once and in a fixed order."""
        return [name for name in NAMES if name in (self.formats or (DEFAULT,))]

    @property
    def names_models(self) -> bool:
        """Whether a request says which model it is for. An ONNX Runtime Server holds one."""
        return any(protocol_named(name).names_model for name in self.written)

    @cached_property
    def uses_endpoints(self) -> bool:
        return any(protocol_named(name).uses_endpoints for name in self.written)

    @property
    def reads_triton_configs(self) -> bool:
        """Formats that name no model are for another server."""
        return self.formats is None or self.names_models

    @cached_property
    def flags_hash(self) -> str:
        return flags_hash(self.written, self.negative, self.scalars_as_1d)

    @property
    def settings(self) -> dict[str, list[str] | bool]:
        """What OUT remembers, by the keys of [build]."""
        keys = {key: getattr(self, key) for key in BuildTable.__struct_fields__ if key != "formats"}
        return keys | ({"formats": self.written} if self.formats else {})

    def under(self, *tables: BuildTable) -> "Options":
        """With the keys of these tables, of which the later override the earlier."""
        keys: dict[str, Any] = {}
        for table in tables:
            if table.formats is not None and not _lift(table.formats):
                keys.pop("scalars_as_1d", None)  # it was meant for the earlier formats
            keys |= {key: value for key, value in asdict(table).items() if value is not None}
        formats = keys.pop("formats", None)
        return replace(self, formats=None if formats is None else tuple(formats), **keys)

    def __post_init__(self) -> None:
        for given, valid in ((self.formats or (), NAMES), (self.cross_check, SECOND_ENGINES)):
            for name in set(given) - set(valid):
                raise UsageError("invalid-option", f'"{name}" is unknown', suggestion(name, valid))
        rules = {
            "at least one format is needed": self.formats != (),
            "--check and --force exclude each other": not (self.check and self.force),
            "--scalars-as-1d needs --format v2": not self.scalars_as_1d or _lift(self.written),
            "--shard I/N needs 1 <= I <= N": not self.shard or 1 <= self.shard[0] <= self.shard[1],
            "-j must be 1 or more": self.jobs is None or self.jobs > 0,
            "--timeout must be above 0": self.timeout > 0,
            "--max-memory must be above 0": self.max_memory is None or 0 < self.max_memory < 2**40,
        }
        for rule, holds in rules.items():
            if not holds:
                raise UsageError("invalid-option", rule, "See `fixturegen build --help`")
