"""What the tests of `fixturegen import` share."""

import shlex

import onnx
from onnx import numpy_helper


def interpreter(path, *command):
    """A program to give as --python, which runs `command` with the exporter's arguments."""
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
    return path


def recorded(folder, case, role):
    """The arrays of one data set by name, as ONNX reads them."""
    files = sorted((folder / f"test_data_set_{case}").glob(f"{role}_*.pb"))
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, files)}


def declared(folder):
    """The shape of each input and output of a model, which must pass ONNX's checker."""
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    return {
        value.name: [d.dim_param or d.dim_value or None for d in value.type.tensor_type.shape.dim]
        for value in (*model.graph.input, *model.graph.output)
    }
