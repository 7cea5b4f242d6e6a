"""`inspect --textconv` past the number of values that it lists."""

import numpy as np
import onnx

from tests.support.cli import fixturegen
from tests.support.explained import changed, tensor


def test_a_change_among_the_hashed_values_is_one_line(tmp_path):
    large, texts = np.zeros(2**20 + 5000, np.uint8), []
    for values in (large, changed(large, -1, 1)):
        onnx.save_tensor(tensor(values), tmp_path / "t.pb")
        texts.append(fixturegen("inspect", "--textconv", tmp_path / "t.pb").stdout.splitlines())
    (line,) = (new for old, new in zip(*texts, strict=True) if old != new)
    assert line.startswith("  tensor values 1052672 to 1053575: hash ")
