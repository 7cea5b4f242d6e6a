"""The commands that `inspect` prints, run by a shell against `serve`."""

import base64
import json
import os
import subprocess

import numpy as np
import pytest

from tests.slow.environments import conda
from tests.support.cli import fixturegen
from tests.support.explained import BOTH, SCORES, built
from tests.support.servers import serving

LARGE = np.arange(1_200_000, dtype=np.float32)  # over gRPC's 4 MiB, and any limit on arguments
MODELS = {
    "plain": (SCORES, SCORES + 1),
    "it's $(a) `b` é": (SCORES + 2, SCORES + 3, ("x'\"", "$y")),
    "tab\there": (SCORES + 4, SCORES + 5),
    "half": (SCORES.astype("f2"), SCORES.astype("f2") + 1),
    "large": (LARGE, -LARGE),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    out = built(tmp_path_factory.mktemp("pasted here"), MODELS, *BOTH)
    with serving(out) as server:
        yield out, server


def values_in(reply, dtype):
    document = json.loads(reply)
    if isinstance(outputs := document["outputs"], dict):
        (raw,) = (output["rawData"] for output in outputs.values())
    elif "rawOutputContents" in document:
        (raw,) = document["rawOutputContents"]
    else:
        return np.array(outputs[0]["data"], dtype)
    return np.frombuffer(base64.b64decode(raw), dtype)


@pytest.mark.parametrize("model", MODELS)
def test_pasted_commands_get_the_right_answer(served, model, tmp_path):
    out, server = served
    case, expected = out / model / "case", MODELS[model][1]
    port = server.http.rpartition(":")[2]
    lines = fixturegen("inspect", case, "--http", port, "--grpc", server.grpc).stdout.splitlines()
    pasted = {line: lines[at + 1] for at, line in enumerate(lines) if line.startswith("# ")}
    assert list(pasted) == [f"# {f} over {way}" for f in ("ort", "v2") for way in ("HTTP", "gRPC")]
    path = os.pathsep.join([str(conda("grpcurl", "grpcurl")), os.environ["PATH"]])
    for title, command in pasted.items():
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            capture_output=True,
            encoding="utf-8",
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            timeout=120,
        )
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        if (model, title) == ("half", "# v2 over HTTP"):  # binary, so piped through inspect
            assert done.stdout.endswith("[0,:] 1.0 1.25 1.5\n  [1,:] 1.75 2.0 2.25\n")
            continue
        np.testing.assert_array_equal(values_in(done.stdout, expected.dtype), expected.ravel())
        fixturegen("diff", case / "response.pb", "-", "--rtol", 0, "--atol", 0, input=done.stdout)
