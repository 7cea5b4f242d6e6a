"""A real custom-operator library: ONNX Runtime Extensions."""

import json
import sys

import numpy as np

from tests.slow.environments import cached, uv
from tests.support.cli import build, fixturegen, reported
from tests.support.data_zoo import assert_stored, parse, tensor_bytes, write
from tests.support.servers import serving

EXTENSIONS = "onnxruntime-extensions==0.15.2"
UPPER = "(string[n] x) => (string[n] y) { y = ai.onnx.contrib.StringUpper(x) }"


def library():
    def make(folder):
        uv(
            "pip",
            "install",
            "--no-deps",
            "--python",
            sys.executable,
            "--target",
            folder,
            EXTENSIONS,
        )

    return next(cached("extensions", EXTENSIONS, make).rglob("_extensions_pydll*.so"))


def test_a_library_makes_its_operators_run(tmp_path):
    zoo, out, words = tmp_path / "zoo", tmp_path / "out", np.array(["tabby", "cat"], object)
    write(
        zoo / "net/model.onnx", parse(UPPER, '"" : 17, "ai.onnx.contrib" : 1').SerializeToString()
    )
    write(zoo / "net/set/input_0.pb", tensor_bytes(words))
    assert build(zoo, out, expect=1).counts == {"failed": 1}

    rule = f'[[model]]\nmatch = "net"\nlibrary = {json.dumps(str(library()))}'
    write(zoo / "fixturegen.toml", rule)
    assert build(zoo, out, "--allow-library").results["net/set"]["verified_by"] == "onnxruntime"
    assert_stored(out / "net/set", x=words, y=np.array(["TABBY", "CAT"], object))

    assert "library-not-allowed" in fixturegen("serve", out, "--zoo", zoo, expect=2).stderr
    with serving(out, "--zoo", zoo, "--allow-library") as server:
        assert reported("replay", out, server.http).counts == {"passed": 3}  # one is under load
