"""What a replay was asked to do, and the command that repeats it."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from fixturegen.core.errors import suggestion
from fixturegen.core.secrets import masked, masked_url, secrets_in_command
from fixturegen.protocols import KNOWN
from fixturegen.transport.base import FLAGS, MAX_SECONDS, Connection, invalid, require_range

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
    concurrency: int | None = None

    def __post_init__(self) -> None:
        for name in self.formats:
            if name not in KNOWN:
                raise invalid(f'"{name}" is not a format', suggestion(name, KNOWN))
        require_range("wait", self.wait, 0, MAX_SECONDS)
        require_range("repeat", self.repeat, 1, MAX_REPEAT)
        require_range("concurrency", self.concurrency, 1, MAX_CONCURRENCY)

    def command(self, only: Sequence[str], format_name: str) -> str:
        """Replays these fixtures or models. Credentials are left out."""
        out = f"./{self.out}" if self.out.startswith("-") else self.out
        words = ["fixturegen", "replay", out, masked_url(self.connection.url)]
        words += [*(word for name in only for word in ("--only", name)), "--format", format_name]
        for name in ("config", *FLAGS, "wait", "launch", "repeat", "concurrency"):
            owner = self if hasattr(self, name) else self.connection
            if (value := getattr(owner, name)) != getattr(type(owner), name):
                words += [f"--{name.replace('_', '-')}", masked(str(value), self.launch_secrets)]
        for name in self.connection.headers:
            words += ["--header", f"{name}: ***"]
        return shlex.join(words)

    @property
    def launch_words(self) -> list[str]:
        """The command, split before any name is put in, so that a name stays one argument."""
        command = self.launch or ""
        try:
            return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        except ValueError as error:
            raise invalid(f"--launch cannot be split: {error}", "Close its quotes") from error

    @property
    def launch_secrets(self) -> set[str]:
        return secrets_in_command(self.launch_words)
