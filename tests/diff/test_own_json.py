"""`diff` on a server's own JSON: built from an [[endpoint]] rule, or recorded."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import pytest

from tests.support.cli import fixturegen, reported
from tests.support.explained import ONE_LINE, SCORES, built, changed

ENDPOINT = """
[[endpoint]]
match = "**"
path = "/predict"
request = '{"input": "$inputs", "top": %s}'
outputs = { y = "/result" }
"""
ANSWERS = {
    "same": ({"score": 0.5}, {"score": 0.5}),
    "moved": ({"hits": [{"score": 0.5, "n": 1}]}, {"hits": [{"score": 0.75, "n": 1}]}),
    "nulled": ({"score": 0.5, "why": []}, {"score": 0.5, "why": None}),
    "asked": ({"score": 0.5}, {"score": 0.75}),
}


def test_built_json(tmp_path):
    def tree(name, y, top):
        (rules := tmp_path / f"{name}.toml").write_text(ENDPOINT % top)
        formats = ("--format=json", "--format=v2") if top == 5 else ("--format=json",)
        return built(tmp_path / name, {"m": (SCORES, y)}, *formats, "--config", rules)

    other = changed(SCORES, (1, 2), 7.5)
    run = reported("diff", tree("a", SCORES, 5), tree("b", other, 5), expect=1)
    assert run.results["m/case"]["message"] == ONE_LINE
    run = fixturegen("diff", tree("c", SCORES, "[]"), tree("d", other, "null"), expect=1)
    assert "answers cannot be compared" in run.stdout and "7.5" not in run.stdout


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    root, ids = tmp_path_factory.mktemp("recordings"), count()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(ANSWERS[asked["case"]][side] | {"id": next(ids)}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for side in (0, 1):
            lines = (json.dumps({"case": name, "n": side * (name == "asked")}) for name in ANSWERS)
            (root / "requests.jsonl").write_text("\n".join(lines))
            url = f"http://127.0.0.1:{server.server_port}/rank"
            fixturegen("record", url, root / str(side), "--requests", root / "requests.jsonl")
        server.shutdown()
    return root / "0", root / "1"


def test_recordings(recordings):
    same, moved, nulled, asked = reported("diff", *recordings, expect=1).results.values()
    assert same["status"] == "passed"  # though its id differs
    assert [(entry["largest"], entry["tolerated"]) for entry in moved["moved"]] == [(0.25, False)]
    assert nulled["status"] == "failed" and "/why" in nulled["message"]
    assert "answers cannot be compared" in asked["message"] and "0.75" not in asked["message"]


@pytest.mark.parametrize(
    "rule",
    [
        '[[tolerance]]\nmatch = "rank"\noutput = "/hits/*/score"\natol = 0.3',
        '[[endpoint]]\nmatch = "rank"\nignore = ["/hits/*/score"]',
    ],
)
def test_rules_reach_a_recording(recordings, tmp_path, rule):
    (tmp_path / "rules.toml").write_text(rule)
    run = reported("diff", *recordings, "--config", tmp_path / "rules.toml", expect=1)
    assert list(run.statuses.values()) == ["passed", "passed", "failed", "failed"]
