"""Write nine models of kinds that teams serve, for benchmarks/strength.py.

Usage: make_serving_zoo.py DEST      (needs torch, onnx and huggingface_hub)
"""

import shutil

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from make_serving_parts import RANDOM, alike, export, home, normal, padded, write_all
from onnx import TensorProto, helper
from torch import nn


def minilm():
    def feed(*lengths):
        mask = padded(*lengths)
        second = np.arange(mask.shape[1]) >= np.array(lengths)[:, None] // 2
        ids = RANDOM.integers(1000, 30000, mask.shape) * mask
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": second * mask}

    path = home("minilm", [feed(12, 5, 9), feed(12, 7, 3), feed(6), feed(70, 40)])
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(500, 32), nn.Embedding(128, 32)
        self.qkv, self.head = nn.Linear(32, 96), nn.Linear(32, 500)

    def forward(self, ids, mask, positions, keys, values):
        x = self.tokens(ids) + self.places(positions)
        q, k, v = (
            t.reshape(x.shape[0], x.shape[1], 4, 8).transpose(1, 2)
            for t in self.qkv(x).chunk(3, -1)
        )
        k, v = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        column = torch.arange(k.shape[2])
        seen = (column <= column[keys.shape[2] :, None]) & (mask[:, None, None, :] > 0)
        mixed = (q @ k.transpose(2, 3)).masked_fill(~seen, -1e4).softmax(-1) @ v
        return self.head(x + 3 * mixed.transpose(1, 2).flatten(2)), k, v


def decoder():
    def feed(past, *lengths):
        mask = np.ascontiguousarray(padded(*lengths)[:, ::-1])
        cache = {
            f"past_key_values.0.{part}": normal(len(mask), 4, past, 8) for part in ("key", "value")
        }
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, past:].copy()
        ids = RANDOM.integers(1, 500, positions.shape)
        return {"input_ids": ids, "attention_mask": mask, "position_ids": positions, **cache}

    rows = {0: "batch_size", 1: "sequence_length"}
    axes = alike(("input_ids", "position_ids", "logits"), rows)
    axes["attention_mask"] = {0: "batch_size", 1: "total_sequence_length"}
    for part in ("key", "value"):
        axes[f"past_key_values.0.{part}"] = {0: "batch_size", 2: "past_sequence_length"}
        axes[f"present.0.{part}"] = {0: "batch_size", 2: "total_sequence_length"}
    witnesses = [feed(4, 7, 5), feed(4, 7, 6), feed(0, 9), feed(9, 10), feed(0, 60, 20)]
    export("decoder", Decoder(), witnesses, ["logits", "present.0.key", "present.0.value"], axes)


class Segmenter(nn.Module):
    """Its skip connection needs sides that divide by 8."""

    def __init__(self):
        super().__init__()
        self.stem, self.down = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 8, stride=8)
        self.up, self.head = nn.ConvTranspose2d(8, 8, 8, stride=8), nn.Conv2d(16, 2, 3, padding=1)

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head(torch.cat([x, self.up(self.down(x).relu())], 1))


class Detector(nn.Module):
    """Takes pixels from 0 to 255, and finds nothing in a dark picture."""

    def __init__(self):
        super().__init__()
        self.cells = nn.Conv2d(3, 5, 8, stride=8)

    def forward(self, x):
        cells = self.cells(x / 255).flatten(2)[0].T
        scores = (12 * (cells[:, 4] + x.mean() / 255) - 7).sigmoid()
        return cells[scores > 0.5, :4] * 64, scores[scores > 0.5]


def vision():
    sizes = [(2, 3, 48, 64), (2, 3, 48, 64), (1, 3, 96, 40)]
    axes = alike(("image", "logits"), {0: "batch", 2: "height", 3: "width"})
    export("segmenter", Segmenter(), [{"image": normal(*size)} for size in sizes], ["logits"], axes)
    layers = (
        nn.Conv2d(3, 8, 4, stride=4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(2048, 100),
        nn.Softmax(1),
    )
    export(
        "classifier",
        nn.Sequential(*layers),
        [{"data": normal(1, 3, 64, 64)} for _ in "ab"],
        ["prob"],
        {},
    )
    photos = [{"images": RANDOM.uniform(0, 255, (1, 3, 64, 64)).astype(np.float32)} for _ in "ab"]
    export(
        "detector",
        Detector(),
        photos,
        ["boxes", "scores"],
        alike(("boxes", "scores"), {0: "found"}),
    )


class Listener(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(20, 16, batch_first=True), nn.Linear(16, 6)

    def forward(self, features, lengths, h, c):
        steps, (h, c) = self.lstm(features, (h, c))
        live = (torch.arange(features.shape[1]) < lengths[:, None])[..., None]
        return self.head((steps * live).sum(1) / lengths[:, None]), h, c


def listener():
    def feed(*lengths):
        state = {name: normal(1, len(lengths), 16) for name in "hc"}
        return {
            "features": normal(len(lengths), max(lengths), 20),
            "feature_lengths": np.array(lengths),
            **state,
        }

    axes = {"features": {0: "N", 1: "T"}, "feature_lengths": {0: "N"}, "logits": {0: "N"}}
    axes |= alike(("h", "c", "hn", "cn"), {1: "N"})
    export("listener", Listener(), [feed(6, 3), feed(6, 4), feed(5)], ["logits", "hn", "cn"], axes)


class Clicks(nn.Module):
    """Its rates are around one in a million, and its prices in the thousands, of either sign."""

    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(70_000, 4), nn.Embedding(70_000, 4)
        self.trunk = nn.Sequential(
            nn.Linear(20, 512), nn.BatchNorm1d(512), nn.GELU(), nn.Linear(512, 512), nn.GELU()
        )
        self.rate, self.prices = nn.Linear(512, 1), nn.Linear(512, 2000)

    def forward(self, user, item, dense):
        x = self.trunk(torch.cat([self.users(user), self.items(item), dense], 1))
        return (10 * self.rate(x) - 14).sigmoid(), 2e4 * self.prices(x)


def clicks():
    def feed(rows):
        ids = {name: RANDOM.integers(0, 70_000, rows) for name in ("user_id", "item_id")}
        return ids | {"dense": normal(rows, 12)}

    axes = alike(("user_id", "item_id", "dense", "rate", "prices"), {0: "batch"})
    export("clicks", Clicks(), [feed(4), feed(4), feed(1)], ["rate", "prices"], axes)


def save(name, witnesses, nodes, given, result):
    graph = helper.make_graph(nodes, name, [given], [result])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), home(name, witnesses))


def trees():
    """Stumps on age, income and debt, in their own units. A missing value goes to the high side."""
    low, high = np.array([18, 20_000, 500]), np.array([90, 150_000, 60_000])
    columns = [tree % 3 for tree in range(30)]
    forest = helper.make_node(
        "TreeEnsembleRegressor", ["X"], ["risk"], domain="ai.onnx.ml", n_targets=1,
        nodes_treeids=np.repeat(range(30), 3), nodes_nodeids=[0, 1, 2] * 30,
        nodes_featureids=np.repeat(columns, 3), nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * 30,
        nodes_values=np.repeat(RANDOM.uniform(low[columns], high[columns]), 3),
        nodes_truenodeids=[1, 0, 0] * 30, nodes_falsenodeids=[2, 0, 0] * 30,
        nodes_missing_value_tracks_true=[0] * 90, target_treeids=np.repeat(range(30), 2),
        target_nodeids=[1, 2] * 30, target_ids=[0] * 60, target_weights=normal(60).tolist(),
    )  # fmt: skip
    rows = [RANDOM.uniform(low, high, (count, 3)).astype(np.float32) for count in (4, 4, 1)]
    rows[0][1, 1] = np.nan
    declare = helper.make_tensor_value_info
    ends = declare("X", TensorProto.FLOAT, [None, 3]), declare("risk", TensorProto.FLOAT, [None, 1])
    save("trees", [{"X": x} for x in rows], [forest], *ends)


def cities():
    names = [f"Town {i}" for i in range(40)] + ["Zürich", "São Paulo", "東京"]
    lookup = helper.make_node(
        "LabelEncoder", ["city"], ["price"], domain="ai.onnx.ml",
        keys_strings=names, values_floats=normal(43).tolist(), default_float=-9.0,
    )  # fmt: skip
    asked = [["Town 3", "Zürich", "Atlantis"], ["東京", "Town 9", "Town 1"], ["Town 7"]]
    declare = helper.make_tensor_value_info
    ends = declare("city", TensorProto.STRING, [None]), declare("price", TensorProto.FLOAT, [None])
    save("cities", [{"city": np.array(row)} for row in asked], [lookup], *ends)


write_all(__doc__, minilm, decoder, vision, listener, clicks, trees, cities)
