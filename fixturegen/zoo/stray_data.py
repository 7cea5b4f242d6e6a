"""Finds test data that lies beside a model, under a name that makes it no data set."""

import os
from collections.abc import Callable

from fixturegen.core.signature import Signature
from fixturegen.zoo.found import ZooModel


def passed_over(
    model: ZooModel, signature: Signature, in_use: Callable[[], list[str]]
) -> list[str]:
    """A warning for each .npz of the model's tensors. `in_use` gives what its cases read."""
    names = () if model.archive else model.side_files
    paths = [os.path.join(model.folder, name) for name in names if name.lower().endswith(".npz")]
    return [
        f"{path} holds tensors of {model.id}, but is no case. "
        "Rename it to test_data_0.npz, or name it as `data` in a [[model]] rule"
        for path in paths
        if _is_data(_keys(path), signature)
        and os.path.abspath(path) not in map(os.path.abspath, in_use())
    ]


def _keys(path: str) -> set[str]:
    import zipfile  # late, as few models have an .npz beside them

    try:
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return set()  # any file may lie beside a model


def _is_data(keys: set[str], signature: Signature) -> bool:
    inputs = {port.name for port in signature.inputs}
    tensors = inputs | {port.name for port in signature.outputs} | {"inputs", "outputs"}
    return bool(keys) and (keys <= tensors or set() < inputs <= keys)
