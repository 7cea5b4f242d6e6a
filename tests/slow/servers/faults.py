"""Spoils a running server's outputs, as a faults.json in its working folder says."""

import json
from pathlib import Path


def spoilt(arrays):
    file = Path("faults.json")
    gain = json.loads(file.read_text())["gain"] if file.exists() else None
    for array in arrays:
        if gain and array.dtype.kind == "f":
            array *= array.dtype.type(gain)
    return arrays
