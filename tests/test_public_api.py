"""The names that a program imports."""

import pytest

import fixturegen
from tests.support.cli import ROOT


def test_what_is_returned_and_raised_is_of_the_exported_classes(tmp_path):
    fixture = fixturegen.open_fixtures(ROOT / "tests/frozen/format-1/out")[0]
    assert isinstance(fixture, fixturegen.Fixture)
    assert isinstance(fixture.exchanges[0], fixturegen.Exchange)
    with pytest.raises(fixturegen.FixturegenError) as raised:
        fixturegen.open_fixtures(tmp_path / "absent")
    assert (raised.value.code, raised.value.exit_code) == ("missing-fixtures", 2)
