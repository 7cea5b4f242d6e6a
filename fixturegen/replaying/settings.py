"""What a replay was asked to do, and the command that repeats it."""

import shlex
from dataclasses import dataclass

from fixturegen.clients.connection import FLAGS, MAX_SECONDS, Connection, invalid, require_range
from fixturegen.core.errors import suggestion

LAUNCH_WAIT = 60.0
MAX_REPEAT = 1_000_000
MAX_CONCURRENCY = 256


@dataclass(frozen=True)
class Settings:
    out: str
    connection: Connection
    formats: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    config: str | None = None
    wait: float | None = None
    launch: str | None = None
    repeat: int | None = None
    concurrency: int = 1
    strict: bool = False

    def __post_init__(self) -> None:
        from fixturegen.formats import NAMES

        for name in self.formats:
            if name not in NAMES:
                raise invalid(f'"{name}" is not a format', suggestion(name, NAMES))
        require_range("wait", self.wait, 0, MAX_SECONDS)
        require_range("repeat", self.repeat, 1, MAX_REPEAT)
        require_range("concurrency", self.concurrency, 1, MAX_CONCURRENCY)
        if self.concurrency > 1 and not self.repeat:
            raise invalid("--concurrency needs --repeat", "Add --repeat N")

    def command(self, only: str, format_name: str) -> str:
        """Replays one fixture or model. Headers are there without their values."""
        from fixturegen.clients.address import masked_url

        out = f"./{self.out}" if self.out.startswith("-") else self.out
        words = ["fixturegen", "replay", out, masked_url(self.connection.url), "--only", only]
        words += ["--format", format_name]
        for name in ("config", *FLAGS, "wait", "launch", "repeat", "concurrency"):
            owner = self if hasattr(self, name) else self.connection
            if (value := getattr(owner, name)) != getattr(type(owner), name):
                words += [f"--{name.replace('_', '-')}", str(value)]
        for name in self.connection.headers:
            words += ["--header", f"{name}: ***"]
        return shlex.join(words)
