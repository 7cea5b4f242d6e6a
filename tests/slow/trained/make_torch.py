"""Saves small PyTorch models in the current folder, and offers some as `module:callable`."""

import torch
from torch import nn


def cnn():
    torch.manual_seed(0)
    features = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(196, 5))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(10, 4), nn.Embedding(8, 4)

    def forward(self, ids, scale=2.0, mask=None):
        tokens = (self.words(ids) + self.places(torch.arange(ids.shape[1]))) * scale
        return {"tokens": tokens, "pooled": (tokens * mask[..., None]).sum(1)}


class Unfaithful(nn.Module):
    def forward(self, x):
        return x * (1.01 if torch.onnx.is_in_onnx_export() else 1.0)


def unfaithful():
    return Unfaithful(), (torch.ones(1, 3),)


class Options(nn.Module):
    def forward(self, x, bias=None, *, gain=None):
        return {"loss": None, "scaled": (x if bias is None else x + bias) * gain}


class Nested(nn.Module):
    def forward(self, x, gain):
        return {"loss": None, "pair": (x * gain, x + gain)}


class Lengths(nn.Module):
    def forward(self, a, b):
        return a + b.sum(1, keepdim=True), b * 2


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def branching():
    return Branching(), (torch.ones(3),)


def deep():
    """Like a vision transformer, it has values near zero beside large ones, and much rounding."""
    block = nn.TransformerEncoderLayer(64, 4, 128, activation="gelu", batch_first=True)
    model = nn.Sequential(block, nn.Linear(64, 256), nn.LayerNorm(256))
    nn.init.constant_(model[-1].weight, 300)
    return model, torch.randn(1, 100, 64)


def with_a_gap():
    return Options(), (torch.tensor([2.0]), None, torch.tensor([3.0]))


def by_name():
    return Nested(), {"gain": torch.tensor([3.0]), "x": torch.tensor([2.0])}


if __name__ == "__main__":
    model, example = cnn().eval(), torch.linspace(-1, 1, 1536).reshape(2, 3, 16, 16)
    free = ({0: torch.export.Dim("n")},)
    torch.export.save(torch.export.export(model, (example,), dynamic_shapes=free), "cnn.pt2")
    torch.export.save(torch.export.export(model, (example,)), "static.pt2")
    pair = torch.ones(2, 4), torch.ones(2, 4)
    lengths = [{**free[0], 1: torch.export.Dim(name)} for name in "st"]
    torch.export.save(torch.export.export(Lengths(), pair, dynamic_shapes=lengths), "lengths.pt2")
    torch.jit.script(model).save("cnn.pt")
    torch.save(model.state_dict(), "weights.pth")
    example.numpy().tofile("example.bin")
    model(example).detach().numpy().tofile("expected.bin")
