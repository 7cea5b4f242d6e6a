"""--launch: one server for each model, and none left behind."""

import json
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from functools import partial

import pytest

from fixturegen import replay
from tests.replay.support import SECRET
from tests.support.cli import COMMAND, build, reported
from tests.support.wrong_servers import Behaviour, running, write_model
from tests.support.zoos import as_ort

ODD = "b $(touch x); 'q' {name}"
# Answers with the stored response beside the model. Its child holds the port open too.
SERVER = """
import http.server, json, os, pathlib, sys, time
model, port, log, mode = pathlib.Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4]
if mode == "crash" and model.parent.name == "a":
    sys.exit("cannot load the model")
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(600 if mode == "stall" and open(log + ".stalled", "w") else 0)
        self.do_GET()
        kind = "json" if "json" in self.headers["Accept"] else "pb"
        self.wfile.write((model.parent / "set" / f"response.{kind}").read_bytes())
server = http.server.HTTPServer(("127.0.0.1", port), Handler)
if not os.fork():
    time.sleep(600)
with open(log, "a") as file:
    print(json.dumps([str(model), port]), file=file)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("launch")
    for name in ("a", ODD):
        write_model(root / "zoo" / name)
    build(root / "zoo", root / "out", "--copy-model", "--format", "ort")
    return root / "out"


def command(tmp_path, mode="right"):
    (tmp_path / "server.py").write_text(SERVER)
    words = [sys.executable, tmp_path / "server.py", "{model}", "{http_port}", tmp_path / "log"]
    return shlex.join([*map(str, words), mode])


def started_and_gone(tmp_path):
    started = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    for _, port in started:
        for _ in range(200):  # the kernel ends the child a moment after it is killed
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.05)
        else:
            pytest.fail("a server is still listening")
    return [model for model, _ in started]


def test_each_model_gets_its_own_server_and_its_name_stays_one_argument(out, tmp_path):
    run = reported("replay", out, "http://127.0.0.1", "--launch", command(tmp_path), cwd=tmp_path)
    assert run.counts == {"passed": 6} and not (tmp_path / "x").exists()
    assert started_and_gone(tmp_path) == [str(out / name / "model.onnx") for name in ("a", ODD)]


def test_a_model_in_ort_format_is_launched_too(tmp_path):
    write_model(folder := tmp_path / "zoo/a")
    as_ort(folder / "model.onnx", folder / "net.ort")
    (folder / "model.onnx").unlink()
    build(folder.parent, tmp_path / "out", "--copy-model")
    run = reported("replay", tmp_path / "out", "http://127.0.0.1", "--launch", command(tmp_path))
    assert run.counts == {"passed": 3}
    assert started_and_gone(tmp_path) == [str(tmp_path / "out/a/model.ort")]


def test_a_server_that_ends_early_shows_its_output_and_the_rest_goes_on(out, tmp_path):
    flags = "--launch", command(tmp_path, "crash")
    run = reported("replay", out, "http://127.0.0.1:{http_port}", *flags, expect=3)
    assert run.counts == {"passed": 3, "failed": 1}
    assert run.results["a/set"]["code"] == "launch-failed" and "cannot load the model" in run.stdout


@pytest.mark.parametrize(
    ("ending", "flags"),
    [("SIGTERM", ()), ("SIGHUP", ("--repeat", "9", "--concurrency", "3")), ("SIGKILL", ())],
)
def test_the_server_ends_with_us_however_we_end(out, tmp_path, ending, flags):
    arguments = ["replay", out, "http://127.0.0.1", "--launch", command(tmp_path, "stall"), *flags]
    heeding = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # tests may run under nohup
    with subprocess.Popen(
        [*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, preexec_fn=heeding
    ) as process:
        while not (tmp_path / "log.stalled").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.Signals[ending])
        said = process.communicate(timeout=50)[1].strip()
    assert (process.returncode, said) == ((-9, "") if ending == "SIGKILL" else (130, "Interrupted"))
    assert len(started_and_gone(tmp_path)) == 1


def test_a_credential_in_the_command_is_in_no_report(out, tmp_path):
    launch = f"env API_KEY={SECRET} sh -c 'echo $API_KEY; exit 1' {{http_port}}"
    run = reported("replay", out, "http://127.0.0.1", "--launch", launch, expect=3)
    assert "| ***" in run.said and SECRET not in run.said + str(run.report)


def test_a_port_that_another_server_holds_is_refused(out, tmp_path):
    other = Behaviour()
    with running("http", other) as url:
        assert replay(out, url, launch=command(tmp_path)).error.code == "port-in-use"
    assert not other.bodies


def test_a_missing_program_or_an_altered_model_starts_nothing(out, tmp_path):
    missing = f"{shlex.quote(str(tmp_path / 'none'))} {{http_port}}"
    run = reported("replay", out, "http://127.0.0.1", "--launch", missing, expect=3)
    assert run.report["error"]["code"] == "launch-failed"
    copy = shutil.copytree(out, tmp_path / "copy")
    (copy / "a/model.onnx").write_bytes(b"other")
    report = replay(copy, "http://127.0.0.1", launch=command(tmp_path), only="a")
    assert [r.code for r in report.results] == ["altered"] and not (tmp_path / "log").exists()


def test_serve_can_be_launched_over_grpc(out):
    serve = (
        shlex.join([*COMMAND, "serve", str(out / "a")]) + " --http {http_port} --grpc {grpc_port}"
    )
    assert replay(out, "grpc://127.0.0.1", launch=serve, only="a").summary["passed"] == 2
