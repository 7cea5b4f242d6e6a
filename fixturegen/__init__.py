"""Tests a model's server against the model itself, with verified fixtures.

The names in `__all__` are the public API. Everything else is private.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# Before anything can import ONNX Runtime. Worker processes inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_HOMES = {
    "Exchange": "core.case",
    "Fixture": "commands.replay.fixture",
    "FixturegenError": "core.errors",
    "Outcome": "core.outcome",
    "Report": "core.outcome",
    "assert_response": "commands.replay.assertion",
    "build": "commands.build.api",
    "open_fixtures": "commands.replay.fixture",
    "replay": "commands.replay.api",
    "test": "commands.test.run",
}
__all__ = [
    "Exchange",
    "Fixture",
    "FixturegenError",
    "Outcome",
    "Report",
    "assert_response",
    "build",
    "open_fixtures",
    "replay",
    "test",
]

if TYPE_CHECKING:
    from fixturegen.commands.build.api import build
    from fixturegen.commands.replay.api import replay
    from fixturegen.commands.replay.assertion import assert_response
    from fixturegen.commands.replay.fixture import Fixture, open_fixtures
    from fixturegen.commands.test.run import test
    from fixturegen.core.case import Exchange
    from fixturegen.core.errors import FixturegenError
    from fixturegen.core.outcome import Outcome, Report
else:

    def __getattr__(name: str) -> object:
        """Import on first use, so that the command and its workers start fast."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
