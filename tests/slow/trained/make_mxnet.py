"""Saves a Gluon CNN, and a checkpoint that ends in a loss layer, in the current folder."""

import mxnet as mx
from mxnet.gluon import nn

mx.random.seed(0)
net = nn.HybridSequential()
net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(5))
net.initialize(mx.init.Xavier())
net.hybridize()
net(mx.nd.ones((1, 3, 16, 16)))
net.export("cnn")

symbol = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc")
weights = {"fc_weight": mx.nd.random.normal(shape=(3, 4)), "fc_bias": mx.nd.ones(3)}
mx.model.save_checkpoint("classic", 12, mx.sym.SoftmaxOutput(symbol, name="softmax"), weights, {})

# The graph meets b before a, and mixing the two up would flip the sign.
a, b = mx.sym.var("a"), mx.sym.var("b")
mx.model.save_checkpoint("pair", 0, mx.sym.broadcast_mul(b - a, mx.sym.var("fc_bias")), weights, {})
