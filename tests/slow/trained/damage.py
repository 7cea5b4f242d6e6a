"""Runs an exporter, and then changes one weight in the file that it wrote."""

import subprocess
import sys

import numpy as np
import onnx
from onnx import numpy_helper

subprocess.run([sys.executable, *sys.argv[1:]], check=True)
path = f"{sys.argv[-1]}/model.onnx"
model = onnx.load(path)
constants = [node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"]
kernel = next(t for t in [*model.graph.initializer, *constants] if len(t.dims) == 4)
values = np.array(numpy_helper.to_array(kernel))
values[:, 0, 0, 0] += 0.1
kernel.CopyFrom(numpy_helper.from_array(values, kernel.name))
onnx.save(model, path)
