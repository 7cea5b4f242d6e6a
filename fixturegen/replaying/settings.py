"""What a replay was asked to do, and the command that repeats it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from fixturegen.core.errors import UsageError, suggestion

TIMEOUT = 60.0
LAUNCH_WAIT = 60.0
MAX_SECONDS = 86_400
MAX_REPEAT = 1_000_000
MAX_CONCURRENCY = 256


@dataclass(frozen=True)
class Settings:
    out: str
    url: str
    formats: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    config: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | None = None
    wait: float | None = None
    timeout: float = TIMEOUT
    launch: str | None = None
    repeat: int | None = None
    concurrency: int = 1

    def __post_init__(self) -> None:
        from fixturegen.formats import NAMES

        for name in self.formats:
            if name not in NAMES:
                raise invalid(f'"{name}" is not a format', suggestion(name, NAMES))
        ranges = {
            "wait": (0, MAX_SECONDS),
            "timeout": (0.001, MAX_SECONDS),
            "repeat": (1, MAX_REPEAT),
            "concurrency": (1, MAX_CONCURRENCY),
        }
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise invalid(f"--{name} is {value}", f"Give a number from {low} to {high:,}")
        if self.concurrency > 1 and not self.repeat:
            raise invalid("--concurrency needs --repeat", "Add --repeat N")

    def command(self, fixture_id: str, format_name: str) -> str:
        """Replays one fixture. Headers are there without their values."""
        out = f"./{self.out}" if self.out.startswith("-") else self.out
        words = ["fixturegen", "replay", out, self.url, "--only", fixture_id]
        words += ["--format", format_name]
        for name in ("config", "ca_file", "wait", "timeout", "launch", "repeat", "concurrency"):
            if (value := getattr(self, name)) != getattr(Settings, name):
                words += [f"--{name.replace('_', '-')}", str(value)]
        for name in self.headers:
            words += ["--header", f"{name}: ***"]
        return shlex.join(words)


def invalid(problem: str, remedy: str) -> UsageError:
    return UsageError("invalid-option", problem, remedy)
