"""What the scripts that write zoos for benchmarks/strength.py share.

DEST/zoo/NAME/model.onnx is all that fixturegen gets. DEST/witness/NAME/*.npz are requests such as
the model's real clients send. They only decide which faults can show at all.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch

RANDOM = np.random.default_rng(0)


def home(name, witnesses):
    """Store a model's witnesses, and give the path for the model."""
    dest = Path(sys.argv[1])
    for kind in ("zoo", "witness"):
        (dest / kind / name).mkdir(parents=True, exist_ok=True)
    for i, feed in enumerate(witnesses):
        np.savez(dest / "witness" / name / f"{i}.npz", **feed)
    return dest / "zoo" / name / "model.onnx"


def export(name, net, witnesses, outputs, axes):
    torch.onnx.export(
        net.eval(),
        tuple(map(torch.from_numpy, witnesses[0].values())),
        str(home(name, witnesses)),
        dynamo=False,
        opset_version=17,
        input_names=list(witnesses[0]),
        output_names=outputs,
        dynamic_axes=axes,
    )


def alike(names, axes):
    """The same dynamic axes for each of these tensors."""
    return dict.fromkeys(names, axes)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def padded(*lengths):
    return (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)


def write_all(usage, *writers):
    if len(sys.argv) != 2:
        sys.exit(usage)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    for write in writers:
        write()
