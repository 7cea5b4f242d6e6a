import json
import sys

import onnx.parser
import pytest

from tests.support.cli import ROOT, reported
from tests.support.importing import interpreter

HEADER = '<ir_version: 8, opset_import: ["": 17]> toy (float[1] x)'


@pytest.fixture
def toy(tmp_path):
    """Imports the stand-in exporter's model to zoo/toy."""
    python = interpreter(
        tmp_path / "python", sys.executable, ROOT / "tests/support/toy_exporter.py"
    )

    def run(flags, *, expect=0, body="Add(x, x)", **settings):
        (tmp_path / "n-symbol.json").write_text(json.dumps(settings))
        graph = settings.get("graph") or f"(float[1] y) {{ y = {body} }}"
        export = onnx.parser.parse_model(f"{HEADER} => {graph}")
        (tmp_path / "n-0000.params").write_bytes(export.SerializeToString())
        arguments = "import", "n-symbol.json", "zoo/toy", "--python", python, *flags.split()
        done = reported(*arguments, cwd=tmp_path, expect=expect)
        assert (tmp_path / "zoo").exists() is (expect == 0)
        return done

    return run
