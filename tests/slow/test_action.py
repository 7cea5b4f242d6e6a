"""action.yml and the recipes of docs/ci.md, linted and run as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.slow.environments import call, conda, venv
from tests.support.cli import ROOT, build, tree
from tests.support.retraining import commit, retrained
from tests.support.servers import serving

DOCS = (ROOT / "docs/ci.md").read_text("utf-8")
EXPRESSION = r"\$\{\{ (.*?) \}\}"


def recipes(language):
    return re.findall(rf"^```{language}\n(.*?)^```", DOCS, re.S | re.M)


def from_yaml(text):
    program = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)"
    return json.loads(call(venv("yaml", "pyyaml"), "-c", program, input=text))


def path_with(*folders):
    return {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])}


def run(*command, cwd, env):
    return subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )


@pytest.fixture(scope="module")
def tools():
    return conda("ci", "actionlint", "shellcheck", "cmake", "make")


@pytest.fixture(scope="module")
def action():
    return from_yaml((ROOT / "action.yml").read_text("utf-8"))


@pytest.fixture
def project(tmp_path):
    shutil.copytree(ROOT / "sample_zoo", tmp_path / "my project/models")
    return tmp_path / "my project"


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    build(ROOT / "sample_zoo", out := tmp_path_factory.mktemp("expected"), defaults=True)
    return tree(out)


class Job:
    """Does for a composite action's steps what GitHub's runner does."""

    def __init__(self, action, temp):
        self.action, self.temp, self.outputs = action, temp, {}
        (temp / "path").touch()

    def step(self, step_id, workspace, **inputs):
        [step] = [step for step in self.action["runs"]["steps"] if step["id"] == step_id]
        defaults = {name: spec.get("default", "") for name, spec in self.action["inputs"].items()}
        assert set(inputs) <= set(defaults)
        context = {f"inputs.{k}": v for k, v in (defaults | inputs).items()} | self.outputs
        env = {k: re.sub(EXPRESSION, lambda m: context[m[1]], v) for k, v in step["env"].items()}
        (output := self.temp / "output").write_text("")
        (self.temp / "summary").write_text("")
        env |= path_with(*(self.temp / "path").read_text().splitlines(), self.temp / "python") | {
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTION_PATH": str(ROOT),
            "GITHUB_OUTPUT": str(output),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            "GITHUB_PATH": str(self.temp / "path"),
            "RUNNER_TEMP": str(self.temp),
        }
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]
        done = run(*shell, step["run"], cwd=workspace, env=env)
        for name, value in (line.split("=", 1) for line in output.read_text().splitlines()):
            self.outputs[f"steps.{step_id}.outputs.{name}"] = value
        return done

    @property
    def summary(self):
        return (self.temp / "summary").read_text("utf-8")

    @property
    def report(self):
        key = re.fullmatch(EXPRESSION, self.action["outputs"]["report"]["value"])[1]
        return json.loads(Path(self.outputs[key]).read_text())


@pytest.fixture(scope="module")
def job(action, tmp_path_factory):
    temp = tmp_path_factory.mktemp("runner")
    (temp / "python").mkdir()
    (temp / "python/python").symlink_to(Path(sys.executable).resolve())
    job = Job(action, temp)
    done = job.step("install", temp, extras="images", model="any")
    assert done.returncode == 0, done.stdout
    return job


@pytest.fixture(scope="module")
def installed(job, tools):
    """An environment whose `fixturegen` is the one that the action installed."""
    return path_with((job.temp / "path").read_text().strip(), tools)


def test_actionlint_passes_the_workflow_and_knows_the_inputs(tools, project):
    (project / "tools/fixturegen").mkdir(parents=True)
    shutil.copy(ROOT / "action.yml", project / "tools/fixturegen")
    (project / ".github/workflows").mkdir(parents=True)
    call("git", "init", project)
    workflow = project / ".github/workflows/fixtures.yml"
    every_input = """
      - id: all
        uses: ./tools/fixturegen
        with: {zoo: a, out: b, format: v2, config: c, check: true, shard: 1/2, args: -v, extras: d}
      - run: cat "$REPORT"
        env:
          REPORT: ${{ steps.all.outputs.report }}
"""
    text = recipes("yaml")[0]
    for variant, complaint in [
        (text, ""),
        (text + every_input, ""),
        (text.replace("zoo:", "zo:"), 'input "zo" is not defined'),
    ]:
        workflow.write_text(variant)
        done = run("actionlint", cwd=project, env=path_with(tools))
        assert done.returncode == bool(complaint) and complaint in done.stdout, done.stdout


def test_scripts_pass_shellcheck_and_hold_no_expression(tools, action):
    for step in action["runs"]["steps"]:
        assert "${{" not in step["run"]
        call(tools / "shellcheck", "--shell=bash", "-", input=step["run"])
    assert all(f"| `{name}` |" in DOCS for name in action["inputs"])


def test_action_installs_the_command_alone_with_extras_and_protos(job, installed, tmp_path):
    folder = Path((job.temp / "path").read_text().strip())
    assert os.listdir(folder) == ["fixturegen"]
    call(folder.parent / "venv/bin/python", "-c", "import PIL, tokenizers")
    call(folder / "fixturegen", "export", "protos", tmp_path, cwd=tmp_path)
    assert (tmp_path / "predict.proto").read_bytes() == (ROOT / "protos/predict.proto").read_bytes()


def test_action_builds_shards_checks_and_annotates(job, project, expected):
    assert job.step("build", project, zoo="models", shard="1/2").returncode == 0
    assert tree(project / "build/fixtures") != expected
    assert job.step("build", project, zoo="models", shard="2/2").returncode == 0
    assert tree(project / "build/fixtures") == expected
    assert job.step("build", project, zoo="models", check="true").returncode == 0

    altered = project / "build/fixtures/opset17/digits_cnn/test_data_set_0/request.pb"
    altered.write_bytes(b"x")
    done = job.step("build", project, zoo="models", check="true")
    assert done.returncode == 1 and altered.read_bytes() == b"x"
    assert re.search("^::error title=opset17/digits_cnn", done.stdout, re.M), done.stdout
    assert job.report["summary"]["failed"] == 1


def test_action_takes_its_inputs_as_text(job, project):
    odd = "-a b $(touch ran) \"c\" 'd' *"
    (project / "models").rename(project / odd)
    (project / f"{odd}.toml").write_text('[[skip]]\nmatch = "**/word_tagger"\nreason = "no"\n')
    args = "--only 'opset17/digits_*'\n--only */word_tagger --junit \"$(touch ran) é.xml\""
    inputs = {"zoo": odd, "out": f"{odd}.out", "config": f"{odd}.toml", "args": args}
    done = job.step("build", project, format="ort v2", **inputs)
    assert done.returncode == 0, done.stdout
    assert set(os.listdir(project)) == {odd, f"{odd}.out", f"{odd}.toml", "$(touch ran) é.xml"}
    assert os.listdir(project / f"{odd}.out/opset17") == ["digits_cnn"]
    assert job.report["summary"]["skipped"] == 1
    case = project / f"{odd}.out/opset17/digits_cnn/test_data_set_0"
    assert (case / "request.pb").exists() and (case / "v2/request.pb").exists()


def test_action_summarises_a_diff_and_a_replay(job, tmp_path):
    retrained(tmp_path / "models", 1)
    (tmp_path / "models/fixturegen.toml").write_text('[build]\nformats = ["v2"]\n')
    assert job.step("build", tmp_path, zoo="models", out="old").returncode == 0
    assert list(tmp_path.glob("old/net/*/v2")) and not list(tmp_path.glob("old/net/*/*.pb"))
    shutil.copytree(tmp_path / "old", tmp_path / "out")
    commit(tmp_path)
    with serving(tmp_path / "old") as server:
        inputs = {"out": "out", "diff": "HEAD", "url": server.http, "headers": "A: b c\r\nD: e\n"}
        done = job.step("build", tmp_path, **inputs, **{"replay-args": "--timeout 60"})
        assert done.returncode == 0, done.stdout
        assert "diff: passed" in job.summary and "replay: passed" in job.summary
        assert job.outputs["steps.build.outputs.changed"] == "false"

        retrained(tmp_path / "models", 1.5)
        assert job.step("build", tmp_path, zoo="models", **inputs).returncode == 1
        assert "diff: changed" in job.summary and "replay: failed" in job.summary
    done = job.step("build", tmp_path, out="out", diff="HEAD")
    assert done.returncode == 0 and "::error" not in done.stdout and "| 50% |" in job.summary
    assert job.outputs["steps.build.outputs.changed"] == "true"
    assert job.step("build", tmp_path, out="out", diff="unfetched").returncode == 2
    next(tmp_path.glob("out/net/*/v2/request.pb")).unlink()
    assert job.step("build", tmp_path, out="out", diff="HEAD").returncode == 1


def test_action_tests_a_service(job, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    launch = f"{sys.executable} service.py embedder {{http_port}}"
    inputs = {"model": "embedder", "url": "http://127.0.0.1"}
    done = job.step("build", tmp_path, **inputs, args=f"--launch '{launch}'")
    assert done.returncode == 1 and "[pooling]::" in done.stdout, done.stdout
    assert "test: failed" in job.summary and "(`pooling`)" in job.summary
    done = job.step("build", tmp_path, **inputs, args=f"--launch '{launch} --mean-pooling'")
    assert done.returncode == 0 and "test: passed" in job.summary, done.stdout


@pytest.mark.parametrize(
    ("step", "inputs", "said"),
    [
        ("build", {"model": "models"}, "model needs url"),
        ("build", {"zoo": ""}, "zoo and out"),
        ("build", {"zoo": "models", "check": "yes"}, "true or false"),
        ("build", {"zoo": "models", "args": "--only 'a"}, "open quote"),
        ("build", {"zoo": "models", "format": "v3"}, "v3"),
        ("build", {"zoo": "models", "headers": "A: b"}, "need url"),
        ("install", {"extras": "images] other["}, "commas"),
    ],
)
def test_action_refuses_bad_inputs(job, project, step, inputs, said):
    done = job.step(step, project, **inputs)
    assert done.returncode == 2 and said in done.stdout, done.stdout
    assert os.listdir(project) == ["models"]


def test_make_recipe(installed, project, expected):
    (project / "Makefile").write_text(recipes("make")[0])
    assert run("make", "check-fixtures", cwd=project, env=installed).returncode == 2
    call("make", "fixtures", "check-fixtures", cwd=project, env=installed)
    assert tree(project / "build/fixtures") == expected


def test_cmake_recipe(installed, project, expected):
    (project / "CMakeLists.txt").write_text(recipes("cmake")[0])
    call("cmake", "-B", "build", cwd=project, env=installed)
    assert run("ctest", cwd=project / "build", env=installed).returncode == 8
    call("cmake", "--build", "build", cwd=project, env=installed)
    call("ctest", cwd=project / "build", env=installed)
    assert tree(project / "build/fixtures") == expected


def test_gitlab_scripts(installed, project, expected):
    jobs = from_yaml(recipes("yaml")[1])
    total, [check] = jobs["fixtures"]["parallel"], jobs["merged"]["script"]
    for index in range(1, total + 1):
        node = {"CI_NODE_INDEX": str(index), "CI_NODE_TOTAL": str(total)}
        call("sh", "-c", *jobs["fixtures"]["script"], cwd=project, env=installed | node)
    call("sh", "-c", check, cwd=project, env=installed)
    assert tree(project / "build/fixtures") == expected
    assert (project / jobs["fixtures"]["artifacts"]["reports"]["junit"]).exists()
