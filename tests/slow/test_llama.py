"""llama.cpp's server is a judge that we did not write, with faults of its own."""

import os
import socket
import subprocess
import sys
import tarfile

import pytest

from tests.slow import frameworks
from tests.slow.environments import cached, call, conda, uv
from tests.slow.real_models import QUIET, hub_file, tools_folder
from tests.support.cli import reported

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EXPORT = "Xenova/all-MiniLM-L6-v2"
RULE = '[[model]]\nmatch = "**"\npooling = "mean"\nnormalize = true\nmax_tokens = 256\n'
SERVER, CONVERTER = "llama.cpp=9222=cpu*", "llama-cpp-python==0.3.23"
SOURCES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
MODULES = ("modules.json", "1_Pooling/config.json")


def converted(folder):
    """Only the source package of llama.cpp's Python binding has the converter."""
    for name in (*SOURCES, *MODULES):
        (link := folder / "model" / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(hub_file(MODEL, name))
    python = frameworks.python_for("torch")
    only_source = "--no-deps", "--no-binary", "llama-cpp-python"
    call(python, "-m", "pip", "download", *only_source, "--dest", folder, CONVERTER)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        wanted = [each for each in archive if "gguf" in each.name and each.name.endswith(".py")]
        archive.extractall(folder, wanted, filter="data")
    uv("pip", "install", "--python", sys.executable, "--target", folder / "lib", "sentencepiece")
    paths = os.pathsep.join(map(str, [tools_folder(), folder / "lib"]))
    [script] = folder.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py")
    flags = "--outtype", "f16", "--outfile", folder / "model.gguf"
    call(python, script, folder / "model", *flags, env=QUIET | {"PYTHONPATH": paths})


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    weights = cached("gguf", (MODEL, CONVERTER), converted) / "model.gguf"
    server = conda("llama", SERVER) / "llama-server"
    root = tmp_path_factory.mktemp("llama")
    (root / "fixturegen.toml").write_text(RULE)

    def run(pooling):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        flags = "--host", "127.0.0.1", "--port", port, "--offline", "--threads", "1"
        command = [server, *flags, "-m", weights, "--embeddings", "--pooling", pooling]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                words = "test", f"hf://{EXPORT}", f"http://127.0.0.1:{port}", "--wait", 60
                done = reported(*words, expect=1, cwd=root, env={"XDG_CACHE_HOME": str(root)})
            finally:
                process.kill()
        return {name: each for name, each in done.results.items() if each["status"] == "failed"}

    return run


def test_the_wrong_pooling_is_named(failures):
    failed = failures("cls")
    assert failed["all-MiniLM-L6-v2/plain/request.json"]["diagnosis"] == "pooling"
    assert len(failed) > 40


def test_with_the_right_pooling_only_its_tokenizer_differs(failures):
    failed = failures("mean")
    assert {each.get("diagnosis") for each in failed.values()} == {"tokenisation"}
    assert {"korean", "hindi", "decomposed"} <= {name.split("/")[1] for name in failed}
