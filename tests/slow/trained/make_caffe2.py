"""Saves a small Caffe2 CNN in the current folder."""

from pathlib import Path

import numpy as np
from caffe2.python import core

random = np.random.RandomState(0)
init, net = core.Net("init"), core.Net("cnn")
shapes = {"conv_w": (4, 3, 3, 3), "conv_b": (4,), "fc_w": (5, 196), "fc_b": (5,)}
for name, shape in shapes.items():
    init.GivenTensorFill([], name, shape=shape, values=random.randn(*shape).astype("f") / 4)
init.ConstantFill([], "data", shape=[1])  # as in the published model zoo
net.AddExternalInputs("data", *shapes)
net.Conv(["data", "conv_w", "conv_b"], "conv", kernel=3, ws_nbytes_limit=2**26)
net.Relu("conv", "conv")
net.MaxPool("conv", "pool", kernel=2, stride=2)
net.FC(["pool", "fc_w", "fc_b"], "fc")
net.AddExternalOutput(net.Softmax("fc", "prob"))
Path("init_net.pb").write_bytes(init.Proto().SerializeToString())
Path("predict_net.pb").write_bytes(net.Proto().SerializeToString())
