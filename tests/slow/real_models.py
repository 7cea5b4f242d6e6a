"""Published models that more than one slow suite uses."""

import shutil
import sys
from pathlib import Path

from tests.slow import frameworks
from tests.slow.environments import cached, call, uv, venv

SILERO = "silero-vad==6.2.0"
TOOLS = ("huggingface_hub", "transformers==4.46.3", "skl2onnx", "scikit-learn", "pandas")
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1"}


def tools():
    return venv("synthesis", *TOOLS)


def tools_folder():
    """For an interpreter that has PyTorch or Pillow to add to its path."""
    (site,) = tools().parents[1].glob("lib/*/site-packages")
    return site


def hub_cache(repository, file):
    """A cache folder as the hub's own client leaves it."""
    script = "import sys, huggingface_hub; huggingface_hub.hf_hub_download(*sys.argv[1:])"

    def make(folder):
        call(tools(), "-c", script, repository, file, env=QUIET | {"HF_HUB_CACHE": str(folder)})

    return cached("hub", (repository, file), make)


def hub_file(repository, file):
    (found,) = hub_cache(repository, file).glob(f"*/snapshots/*/{file}")
    return found


def distilgpt2():
    """The path of an export with a KV cache."""
    script = Path(__file__).with_name("synthesis_decoder.py")

    def make(folder):
        folder.mkdir()
        python, environment = frameworks.python_for("torch"), {"HF_HUB_CACHE": str(folder / "hub")}
        call(python, script, tools_folder(), folder / "distilgpt2.onnx", env=QUIET | environment)
        shutil.rmtree(folder / "hub")

    return cached("decoder", (TOOLS, script.read_text("utf-8")), make) / "distilgpt2.onnx"


def silero_vad():
    """The path of Silero VAD (MIT), as its makers ship it in their package."""

    def make(folder):
        uv("pip", "install", "--no-deps", "--python", sys.executable, "--target", folder, SILERO)

    return cached("silero", SILERO, make) / "silero_vad/data/silero_vad.onnx"
