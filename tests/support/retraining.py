"""A model whose weights change, and a repository to keep its fixtures in."""

import os
import subprocess

import onnx
from onnx import parser


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), path)


def retrained(zoo, gain):
    """`scores` is in proportion to the gain, `steady` hardly moves, and `same` does not."""
    save(
        zoo / "net/model.onnx",
        f"""net (float[batch, 4] x) => (float[batch, 4] scores, float[batch, 4] steady,
                                        float[batch, 4] same)
        <float gain = {{{float(gain)}}}, float nudge = {{{1 + gain * 4e-7:.9f}}}> {{
            scores = Mul(x, gain)
            steady = Mul(x, nudge)
            same = Neg(x)
        }}""",
    )


def git(folder, *arguments):
    names = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    plain = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-C", folder, *names, *arguments]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | plain)


def commit(folder):
    for arguments in (["init"], ["add", "--all"], ["commit", "--message", "Keep the fixtures"]):
        git(folder, *arguments)
