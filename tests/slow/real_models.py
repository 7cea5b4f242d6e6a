"""Published models that more than one slow suite uses."""

import sys

from tests.slow.environments import cached, uv

SILERO = "silero-vad==6.2.0"


def silero_vad():
    """The path of Silero VAD (MIT), as its makers ship it in their package."""

    def make(folder):
        uv("pip", "install", "--no-deps", "--python", sys.executable, "--target", folder, SILERO)

    return cached("silero", SILERO, make) / "silero_vad/data/silero_vad.onnx"
