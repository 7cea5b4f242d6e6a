"""A protocol, a kind of case and a check each take one new file and one line that lists it."""

import ast
import json
import shutil

from fixturegen.protocols import NAMES
from tests.record.servers import json_server
from tests.support import data_zoo
from tests.support.cli import ROOT, build, reported

TOY_FORMAT = """
import json

import numpy as np

from fixturegen.protocols.base import Protocol, Request
from fixturegen.tensors.arrays import from_array, to_array


def _encode(tensors):
    lists = {name: to_array(tensor).tolist() for name, tensor in tensors.items()}
    return [json.dumps(lists).encode()], {"Content-Type": "application/toy+json"}


class Toy(Protocol):
    name, folder, encodings = "toy", "toy", ("txt",)

    def routes(self, encoding, target):
        return f"/play/{target.served_as.name}", None

    def encode_request(self, request, encoding, target):
        return _encode(request.inputs)

    def encode_response(self, outputs, encoding, target):
        return _encode(outputs)

    def decode_request(self, data, encoding, headers):
        return Request(self.decode_response(data, encoding, headers), ())

    def decode_response(self, data, encoding, headers):
        return {name: from_array(np.float32(rows)) for name, rows in json.loads(data).items()}


PROTOCOL = Toy()
"""
TOY_SOURCE = """
from pathlib import Path

from fixturegen.generate.sources.base import Draft, Source


class Fills(Source, frozen=True):
    is_group, files = True, ("fills.txt",)

    def drafts(self, context):
        import numpy as np

        from fixturegen.tensors.arrays import from_array

        for word in Path(context.model.found.folder, "fills.txt").read_text().split():
            x = from_array(np.full((1, 3), float(word), np.float32))
            yield Draft(f"all_{word}", {"x": x}, {"x": "data"})


def find(found, model, rule, config):
    return [Fills("fills")] if "fills.txt" in model.side_files else found
"""
TOY_CHECK = """
from fixturegen.checks.calls import Finding
from fixturegen.core.outcome import Outcome


def quick(server, units):
    for by_unit in server.passed().values():
        call = by_unit[0][0][0]
        status = "passed" if call.seconds[0] < 3600 else "failed"
        outcome = Outcome(f"{call.fixture.model}/quick", status)
        yield Finding(call.fixture, call.exchange, outcome, check="quick")
"""


def list_in(path, after, line):
    before, found, rest = path.read_text("utf-8").partition(after)
    assert found
    path.write_text(f"{before}{after}{line}\n{rest}", "utf-8")


def test_a_toy_protocol_source_and_check_need_no_other_change(tmp_path):
    package = shutil.copytree(ROOT / "fixturegen", tmp_path / "copy/fixturegen")
    (package / "protocols/toy.py").write_text(TOY_FORMAT)
    list_in(package / "protocols/__init__.py", f'    "{NAMES[-1]}",\n', '    "toy",')
    (package / "generate/sources/toy.py").write_text(TOY_SOURCE)
    finder = '    __import__("importlib").import_module(f"{__name__}.toy").find,'
    list_in(package / "generate/sources/__init__.py", "    synthetic.find,\n", finder)
    (package / "checks/toy.py").write_text(TOY_CHECK)
    check = '    __import__("importlib").import_module(f"{__name__}.toy").quick,'
    list_in(package / "checks/__init__.py", "    under_load,\n", check)
    copy = {"cwd": tmp_path, "env": {"PYTHONPATH": str(package.parent)}}
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    fills = data_zoo.write(data_zoo.model(zoo / "m") / "fills.txt", "2 5")

    built = build(zoo, out, "--format=toy", **copy)
    assert built.statuses == {"m/all_2": "built", "m/all_5": "built"}
    assert json.loads((out / "m/all_5/toy/response.txt").read_bytes()) == {"y": [[-5, -5, -5]]}
    assert build(zoo, out, "--format=toy", "--check", **copy).counts == {"unchanged": 2}
    fills.write_text("2 7")
    drifts = build(zoo, out, "--format=toy", "--check", expect=1, **copy).results
    codes = {name: result["code"] for name, result in drifts.items()}
    assert codes == {"m/all_2": "stale", "m/all_5": "surplus", "m/all_7": "missing"}

    def right_below_three(call):
        return {"y": [[-min(value, 3) for value in row] for row in call.body.get("x", [])]}

    with json_server(right_below_three) as server:
        replayed = reported("replay", out, server.url, expect=1, **copy).results
    assert {call.path for call in server.calls} == {"/play/m"}
    assert {name: result["code"] for name, result in replayed.items()} == {
        "m/all_2/toy/request.txt": None,
        "m/all_5/toy/request.txt": "value-mismatch",
        "m/under_load": None,
        "m/quick": None,
    }


def comparisons_with_a_protocol(source):
    """Line numbers. One name is an encoding's too, and an encoding may be asked for."""
    lines = []
    for node in ast.walk(tree := ast.parse(source)):
        if isinstance(node, ast.Compare | ast.MatchValue):
            words = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
            words |= _constants_named(tree, node)
            if words & set(NAMES) - ({"json"} if "format" not in ast.unparse(node) else set()):
                lines.append(node.lineno)
    return lines


def _constants_named(tree, node):
    used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return {
        line.value.value
        for line in tree.body
        if isinstance(line, ast.Assign) and isinstance(line.value, ast.Constant)
        if ast.unparse(line.targets[0]) in used
    }


def test_no_package_outside_protocols_asks_which_protocol_it_has():
    sample = 'V = "v2"\nname == "ort"\nV in names\ne.format != "json"\ne.encoding == "json"'
    assert comparisons_with_a_protocol(sample) == [2, 3, 4]
    assert [
        f"{path}:{line}"
        for path in (ROOT / "fixturegen").rglob("*.py")
        if not path.is_relative_to(ROOT / "fixturegen/protocols")
        if any(f'"{name}"' in (source := path.read_text("utf-8")) for name in NAMES)
        for line in comparisons_with_a_protocol(source)
    ] == []
