"""Real crashes, hangs, kills and failed writes."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import zoos
from tests.support.cli import COMMAND, build, tree
from tests.support.zoos import negate


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(params=["forked", "spawned"])
def start_method(request, tmp_path, monkeypatch):
    """How many processes there are: a worker, its child for probes and, with fork, a template."""
    if request.param == "forked":
        return 3
    (tmp_path / "sitecustomize.py").write_text("import os\ndel os.fork\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return 2


def descendants(process):
    return [p for p in psutil.Process(process.pid).children(recursive=True) if not is_gone(p)]


def test_a_crash_a_hang_and_a_memory_hog_each_fail_alone_within_a_batch(tmp_path, start_method):
    zoo = tmp_path / "zoo"
    for number in range(60):
        negate(zoo, f"m{number:02}")
    zoos.dividing(zoo, "m02_crash")
    zoos.greedy(zoo, "m05_greedy")
    zoos.endless(zoo, "m09_hang")
    run = build(zoo, tmp_path / "out", "-j1", "--timeout=4", "--max-memory=600", expect=1)
    assert run.counts == {"built": 60, "failed": 3}
    assert {key.split("/")[1]: r["code"] for key, r in run.results.items() if r["code"]} == {
        "m02_crash": "crash",
        "m05_greedy": "out-of-memory",
        "m09_hang": "timeout",
    }
    assert "SIGFPE" in run.stdout


@pytest.mark.parametrize(
    ("how", "start_method"),
    [(signal.SIGINT, "forked"), (signal.SIGTERM, "spawned")]
    + [(signal.SIGKILL, method) for method in ("forked", "spawned")],
    indirect=["start_method"],
)
def test_no_worker_outlives_its_parent_and_a_second_run_is_locked_out(tmp_path, how, start_method):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    negate(zoo, "first")
    zoos.endless(zoo)
    with subprocess.Popen(
        [*COMMAND, "build", zoo, out, "-j1", "--no-thorough"],
        stderr=subprocess.PIPE,
        text=True,
        # A test run that was started in the background ignores SIGINT, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        try:
            assert "opset17/first" in parent.stderr.readline()
            family = descendants(parent)
            assert len(family) == start_method
            assert "lock-held" in build(zoo, out, expect=3).stderr
            parent.send_signal(how)
            assert parent.wait(60) == (-9 if how == signal.SIGKILL else 130)
        finally:
            parent.kill()
        wait_for(lambda: all(map(is_gone, family)))
        assert "Traceback" not in parent.stderr.read()
    assert build(zoo, out, "--only", "*/first").counts == {"unchanged": 1}


def test_a_killed_template_costs_no_model(tmp_path):
    zoo = tmp_path / "zoo"
    negate(zoo, "first")
    zoos.endless(zoo)
    negate(zoo, "last")
    command = [*COMMAND, "build", zoo, tmp_path / "out", "-j1", "--timeout=3", "--no-thorough"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        assert b"opset17/first" in parent.stderr.readline()
        template, *workers = descendants(parent)
        template.kill()
        said, _ = parent.communicate(timeout=120)
    assert b"[timeout]" in said and said.endswith(b"2 built, 1 failed\n")
    assert workers and all(map(is_gone, workers))


CALLER = """
import signal, socket, sys, fixturegen
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
socket.setdefaulttimeout(0.001)
print(*(result.code for result in fixturegen.build(*sys.argv[1:], jobs=2, thorough=False).results))
"""


def test_a_caller_that_ignores_children_and_has_a_socket_timeout(tmp_path):
    zoos.dividing(tmp_path / "zoo")
    negate(tmp_path / "zoo")
    command = [sys.executable, "-c", CALLER, tmp_path / "zoo", tmp_path / "out"]
    assert subprocess.check_output(command, text=True).split() == ["crash", "None"]


KILLER = """
import os, signal, sys
left = int(os.environ["KILL_AT"])
def hook(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir") and "opset17" in str(arguments):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
"""


@pytest.fixture(scope="module")
def change(tmp_path_factory):
    """The trees before and after one model changed, one went and one came."""
    root = tmp_path_factory.mktemp("change")
    zoos.large(root / "before", "changed")
    negate(root / "before", "gone")
    zoos.large(root / "zoo", "changed", sign=-1)
    negate(root / "zoo", "new")
    build(root / "before", root / "old")
    build(root / "zoo", root / "new")
    return root


def require_whole_files_then_recovery(change, out):
    old, new = tree(change / "old"), tree(change / "new")
    assert [n for n, data in tree(out).items() if data not in (old.get(n), new.get(n))] == []
    build(change / "zoo", out)
    assert tree(out) == new


# Pruning takes steps 1 to 15, the changed model 16 to 20, and the new one 21.
@pytest.mark.parametrize("step", [2, 12, 14, 17, 20, 21])
def test_kill_9_between_any_two_changes_to_the_tree(change, tmp_path, step):
    out = shutil.copytree(change / "old", tmp_path / "out")
    (tmp_path / "sitecustomize.py").write_text(KILLER)
    killer = {"PYTHONPATH": str(tmp_path), "KILL_AT": str(step)}
    build(change / "zoo", out, "-j1", env=killer, expect=-9)
    require_whole_files_then_recovery(change, out)


def test_a_write_that_fails_midway(change, tmp_path):
    out = shutil.copytree(change / "old", tmp_path / "out")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    assert "cannot-write" in build(change / "zoo", out, preexec_fn=limit, expect=3).stderr
    require_whole_files_then_recovery(change, out)


def test_a_pipe_in_place_of_a_file_does_not_hang(tmp_path):
    path = negate(tmp_path / "zoo").folder / zoos.FIRST_SET / "input_0.pb"
    path.unlink()
    os.mkfifo(path)
    assert "not a regular file" in build(tmp_path / "zoo", tmp_path / "out", expect=1).stdout
