"""A disk that really fills, and a model over 2 GB."""

import shlex

import numpy as np
from onnx.helper import make_node as node

from tests.slow.environments import call
from tests.support import zoos
from tests.support.cli import COMMAND, build, tree
from tests.support.decode import read_case


def test_a_full_disk_leaves_whole_files_and_a_rerun_finishes(tmp_path):
    for name in "abc":
        zoos.large(tmp_path / "zoo", name)
    build(tmp_path / "zoo", tmp_path / "clean")
    run = f"{shlex.join(COMMAND)} build zoo disk/out --no-thorough -j1 2>&1"
    script = f"""
        mkdir disk && mount -t tmpfs -o size=15m tmpfs disk || exit 1
        {run}; echo "first $?"; cp -r disk/out partial
        mount -o remount,size=50m disk; {run}; echo "second $?"; cp -r disk/out finished
    """
    said = call("unshare", "--map-root-user", "--mount", "sh", "-c", script, cwd=tmp_path)
    assert "No space left" in said and "first 3" in said and "second 0" in said
    clean, partial = tree(tmp_path / "clean"), tree(tmp_path / "partial")
    assert partial and partial.items() < clean.items()
    assert tree(tmp_path / "finished") == clean


def test_a_model_with_2_5_gb_of_external_weights(tmp_path):
    rows, width, last = 640_000, 1024, np.arange(1024, dtype=np.float32)
    table = zoos.external_proto("table", last, "table.bin")
    table.dims[:] = [rows, width]
    inputs, outputs = {"token_ids": zoos.i64([rows - 1])}, {"vectors": last[None]}
    lookup = [node("Gather", ["table", "token_ids"], ["vectors"])]
    model = zoos.recorded(tmp_path / "zoo", lookup, inputs, outputs, weights=[table])
    with open(model.folder / "table.bin", "wb") as file:
        file.seek((rows - 1) * width * 4)
        file.write(last.tobytes())
    build(tmp_path / "zoo", tmp_path / "out", "--no-verify", "--max-memory=200")
    (result,) = build(tmp_path / "zoo", tmp_path / "out").results.values()
    assert result["verified_by"] == "onnxruntime"
    assert read_case(tmp_path / "out" / result["id"])[1]["vectors"].tolist() == [last.tolist()]
