"""What a release has exported stays. Add to these lists, and never take from them."""

import dataclasses
import inspect

import pytest

import fixturegen
from tests.support.cli import ROOT

# For each function, its positional parameters, and the keywords with their defaults.
FUNCTIONS = {
    "assert_response": (["fixture", "response"], {"format": None, "headers": None, "config": None}),
    "build": (
        ["zoo", "out"],
        {"config": None, "only": (), "verify": True, "jobs": None, "timeout": 600}
        | dict.fromkeys(["strict", "check", "force"], False)
        # None leaves these to [build], whose defaults tests/build/test_build_table.py pins.
        | dict.fromkeys(["formats", "thorough", "copy_model", "negative", "scalars_as_1d"]),
    ),
    "open_fixtures": (["out"], {"only": ()}),
    "replay": (
        ["out", "url"],
        {"formats": (), "only": (), "timeout": 60, "concurrency": 1, "strict": False}
        | dict.fromkeys(["config", "headers", "wait", "launch", "repeat"])
        | dict.fromkeys(["ca_file", "cert_file", "key_file", "authority"]),
    ),
}
ATTRIBUTES = {
    "Exchange": "format encoding request response http_path grpc_method headers response_headers "
    "negative",
    "Fixture": "id model case path exchanges read inputs outputs",
    "Outcome": "id status code message warnings details",
    "Report": "results summary warnings error ok",
}


def test_no_name_is_exported_without_a_pin():
    assert sorted(fixturegen.__all__) == sorted([*FUNCTIONS, *ATTRIBUTES, "FixturegenError"])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_call_that_worked_still_means_the_same(name):
    positional, keywords = FUNCTIONS[name]
    parameters = inspect.signature(getattr(fixturegen, name)).parameters
    assert [n for n, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD] == positional
    assert [n for n, p in parameters.items() if p.default is p.empty] == positional
    assert {key: parameters[key].default for key in keywords} == keywords


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_a_class_keeps_its_attributes(name):
    kind = getattr(fixturegen, name)
    has = {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
    assert set(ATTRIBUTES[name].split()) <= has


def test_what_is_returned_and_raised_is_of_the_exported_classes(tmp_path):
    fixture = fixturegen.open_fixtures(ROOT / "tests/frozen/format-1/out")[0]
    assert isinstance(fixture, fixturegen.Fixture)
    assert isinstance(fixture.exchanges[0], fixturegen.Exchange)
    with pytest.raises(fixturegen.FixturegenError) as raised:
        fixturegen.open_fixtures(tmp_path / "absent")
    assert (raised.value.code, raised.value.exit_code) == ("missing-fixtures", 2)
