"""What every listed Format must do."""

import subprocess
import sys

import numpy as np
import pytest

from fixturegen import open_fixtures
from fixturegen.commands.serve.run import APIS
from fixturegen.config.lookup import Config
from fixturegen.core.case import ServedName
from fixturegen.core.structs import replace
from fixturegen.protocols import NAMES, protocol_named
from fixturegen.store.fixtures import record_of
from fixturegen.tensors.arrays import from_array, to_array
from fixturegen.tensors.messages import parse
from tests.support.cli import build, fixturegen, reported, tree
from tests.support.servers import serving
from tests.support.wire_zoo import PORTABLE, echo, pair

ECHOES = {name: PORTABLE[name] for name in ("int64", "uint64", "float32", "bool", "string")}
FLAGS = ["--negative", *(f"--format={name}" for name in NAMES)]
RULE = '[[endpoint]]\nmatch = "{0}"\npreset = "mlflow"\npath = "/{0}"\n'


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    zoo = tmp_path_factory.mktemp("contract") / "zoo"
    pair(zoo / "pair")
    for name, array in ECHOES.items():
        echo(zoo / name, array)
    (zoo / "fixturegen.toml").write_text("".join(map(RULE.format, ["pair", *ECHOES])))
    build(zoo, zoo.with_name("out"), *FLAGS)
    return zoo.with_name("out")


@pytest.fixture(scope="module")
def server(out):
    with serving(out) as running:
        yield running


@pytest.fixture(params=NAMES)
def format(request):
    return protocol_named(request.param)


def sound(fixture, format):
    found = [sent for sent in fixture.exchanges if sent.format == format.name and sent.response]
    assert [sent.encoding for sent in found] == list(format.encodings)
    return found


def test_naming_one_loads_neither_numpy_nor_protobuf():
    code = (
        "import sys, fixturegen.protocols as f;"
        "assert all(f.protocol_named(name).name == name for name in f.NAMES);"
        "assert not {'numpy', 'google.protobuf'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_has_a_folder_of_its_own_and_gives_the_same_bytes_again(out, tmp_path):
    assert len({protocol_named(name).folder for name in NAMES}) == len(NAMES)
    build(out.with_name("zoo"), tmp_path, *FLAGS)
    assert tree(tmp_path) == tree(out)


def test_every_request_lies_in_the_folder_and_has_a_route(out, format):
    for fixture in open_fixtures(out):
        for sent in (sent for sent in fixture.exchanges if sent.format == format.name):
            stem = f"negative/{sent.negative}" if sent.negative else "request"
            assert sent.request == f"{format.folder}/{stem}.{sent.encoding}".lstrip("/")
            assert (sent.http_path or sent.grpc_method).startswith("/")
            assert bool(sent.response) != bool(sent.negative)
            if sent.grpc_method and sent.response:
                parse(format.messages["request"], fixture.read(sent.request))
                parse(format.messages["response"], fixture.read(sent.response))


def test_tensors_come_back_bit_for_bit(out, format):
    for name, array in ECHOES.items():
        case = format.stored_case(*open_fixtures(out / name))
        assert (list(case.sample), list(case.answer)) == (["x"], ["y"])
        for found in map(to_array, (case.sample["x"], case.answer["y"])):
            assert (found.dtype, found.shape) == (array.dtype, array.shape)
            assert repr(found.tolist()) == repr(array.tolist())


def test_only_the_stored_response_passes(out, format):
    fixture, other = open_fixtures(out / "pair")
    for sent, theirs in zip(sound(fixture, format), sound(other, format), strict=True):
        expected, right = format.expectation(fixture, sent, Config()), fixture.read(sent.response)
        assert not expected.mismatches(right, sent.encoding, sent.response_headers)
        wrong = other.read(theirs.response), theirs.encoding, theirs.response_headers
        assert {found.code for found in expected.mismatches(*wrong)} == {"value-mismatch"}
        for damaged in (b"", b"{}", b"<html>", right[:-1], right[: len(right) // 2]):
            try:
                assert expected.mismatches(damaged, sent.encoding, sent.response_headers)
            except ValueError as error:
                assert str(error)


def test_an_output_is_surplus_only_if_the_model_lacks_it(out, format):
    fixture = open_fixtures(out / "pair")[0]
    expected = format.expectation(fixture, sound(fixture, format)[0], Config())
    reply, expected.outputs = expected.outputs, {"sum": expected.outputs["sum"]}
    assert not expected.compare(reply)
    (found,) = expected.compare({**reply, "more": from_array(np.ones(1))})
    assert (found.tensor, found.code) == ("more", "surplus-output")


def test_a_failing_server_is_not_ready(out, format):
    layout = record_of(open_fixtures(out)[0]).layout.get(format.name)
    for grpc, status in ((False, 503), (True, "UNAVAILABLE")):
        queries = format.server_ready(grpc, layout), format.model_ready(ServedName("m"), grpc)
        for query in filter(None, queries):
            assert query.path.startswith("/") and query.read(status, b"") is False


def test_renaming_changes_no_tensor(out, format):
    fixture = open_fixtures(out / "pair")[0]
    for sent in sound(fixture, format):
        before = fixture.read(sent.request)
        after, moved = format.renamed(before, sent, ServedName("a+b c?"))
        assert replace(moved, http_path=sent.http_path) == sent
        assert moved.http_path == sent.http_path or "/a+b%20c%3F" in moved.http_path
        one, other = (
            format.decode_request(d, sent.encoding, sent.headers) for d in (before, after)
        )
        assert one.inputs == other.inputs


def test_inspect_knows_its_files(out, format):
    fixture = open_fixtures(out / "pair")[0]
    sent = sound(fixture, format)[0]
    for role, name in (("request", sent.request), ("response", sent.response)):
        said = fixturegen("inspect", fixture.path / name).stdout
        assert said.startswith(f"{format.name} {role} ({sent.encoding})")


@pytest.mark.parametrize("name", APIS)
def test_its_face_passes_replay(out, server, name):
    counts = reported("replay", out, server.http, "--format", name, "--wait", 5).counts
    assert set(counts) == {"passed"} and counts["passed"] > len(ECHOES)
