"""How to connect, as the user said it. The command line imports this, so it stays light."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fixturegen.core.errors import UsageError

TIMEOUT = 60.0
MAX_SECONDS = 86_400
FLAGS = ("ca_file", "cert_file", "key_file", "authority", "timeout")
"""The fields that are a flag's value as it stands, and hold no secret."""


@dataclass(frozen=True)
class Connection:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | None = None
    timeout: float = TIMEOUT
    authority: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        require_range("timeout", self.timeout, 0.001, MAX_SECONDS)


def require_range(flag: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise invalid(f"--{flag} is {value}", f"Give a number from {low} to {high:,}")


def invalid(problem: str, remedy: str) -> UsageError:
    return UsageError("invalid-option", problem, remedy)
