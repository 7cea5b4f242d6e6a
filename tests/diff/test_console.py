"""What the console shows of results that say the same."""

import pytest

from fixturegen.core.outcome import Outcome, Report
from fixturegen.report.console import Console


@pytest.mark.parametrize(("verbosity", "times"), [(-1, 2), (0, 2), (1, 3)])
def test_a_long_message_is_not_repeated_at_once(capsys, verbosity, times):
    messages = {"a": "x\ny\nz", "b": "x\ny\nz", "c": "other", "d": "x\ny\nz"}
    results = tuple(Outcome(name, "failed", "stale", text) for name, text in messages.items())
    Console(verbosity).show(Report(results))
    shown = capsys.readouterr().out
    assert shown.count("FAILED") == 4 and shown.count("  x\n  y\n  z\n") == times
    assert ("FAILED b  [stale]\n  As above\n" in shown) == (times == 2)
