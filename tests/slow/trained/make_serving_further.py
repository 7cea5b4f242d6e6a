"""Write eleven models of other kinds than make_serving_zoo.py's, for benchmarks/strength.py.

Usage: make_serving_further.py DEST      (needs torch, onnx, skl2onnx and pandas)

Several have the names that exporters make up, which say nothing about a tensor or an axis.
"""

import numpy as np
import onnx
import pandas as pd
import torch
from make_serving_parts import RANDOM, alike, export, home, normal, padded, write_all
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn


def attend(queries, keys, seen):
    return (queries @ keys.transpose(1, 2) / 4).masked_fill(~seen, -1e4).softmax(-1) @ keys


class Translator(nn.Module):
    """An encoder, and a causal decoder that attends to it."""

    def __init__(self):
        super().__init__()
        self.source, self.target = nn.Embedding(800, 16), nn.Embedding(300, 16)
        self.places, self.head = nn.Embedding(96, 16), nn.Linear(16, 300)

    def forward(self, source, mask, target):
        live, steps = mask[:, None] > 0, torch.arange(target.shape[1])
        x = self.source(source) + self.places(torch.arange(source.shape[1]))
        y = self.target(target) + self.places(steps)
        y = y + attend(y, y, steps <= steps[:, None])
        return self.head(y + attend(y, x + attend(x, x, live), live))


def translator():
    def decoding(steps, *lengths):
        """The requests for one batch: its source stays, and its target grows."""
        mask, target = padded(*lengths), RANDOM.integers(1, 300, (len(lengths), max(steps)))
        source = {"input_ids": RANDOM.integers(1, 800, mask.shape) * mask, "attention_mask": mask}
        return [source | {"decoder_input_ids": target[:, :step].copy()} for step in steps]

    axes = alike(("input_ids", "attention_mask"), {0: "batch", 1: "encoder_length"})
    axes |= alike(("decoder_input_ids", "logits"), {0: "batch", 1: "decoder_length"})
    witnesses = decoding((3, 4), 7, 11, 5) + decoding((3,), 11, 4, 9) + decoding((1, 40), 50)
    export("translator", Translator(), witnesses, ["logits"], axes)


class Tagger(nn.Module):
    """Tags each token. Its second input is a mask, though no name says so."""

    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(50_000, 8), nn.Embedding(256, 8)
        self.head = nn.Linear(8, 9)

    def forward(self, ids, mask):
        x = self.tokens(ids) + self.places(torch.arange(ids.shape[1]))
        scores = self.head(x + 2 * attend(x, x, mask[:, None] > 0))
        return scores, scores.argmax(-1)


def tagger():
    def feed(*lengths):
        mask = padded(*lengths).astype(np.int32)
        return {"input.1": RANDOM.integers(1, 50_000, mask.shape) * mask, "onnx::Cast_1": mask}

    axes = {name: [0, 1] for name in ("input.1", "onnx::Cast_1", "out0", "out1")}
    witnesses = [feed(6, 13, 9), feed(13, 2, 8), feed(150), feed(*RANDOM.integers(3, 40, 32))]
    export("tagger", Tagger(), witnesses, ["out0", "out1"], axes)


class Photos(nn.Module):
    """Takes bytes with the channels last, of any size from 15 pixels a side."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 5, stride=2), nn.Conv2d(8, 16, 6, stride=4)
        self.head = nn.Linear(16, 10)

    def forward(self, pixels):
        x = self.first(pixels.permute(0, 3, 1, 2).float() / 127.5 - 1).relu()
        return (8 * self.head(self.second(x).amax((2, 3)))).softmax(1)


def photos():
    def feed(rows, height, width):
        patches = RANDOM.integers(20, 236, (rows, height // 8, width // 8, 3))
        pixels = patches.repeat(8, 1).repeat(8, 2) + RANDOM.integers(-20, 20, (height, width, 3))
        return {"args_0:0": pixels.astype(np.uint8)}

    axes = {"args_0:0": {0: "unk__61", 1: "unk__62", 2: "unk__63"}, "Identity:0": {0: "unk__64"}}
    witnesses = [feed(2, 96, 128), feed(2, 96, 128), feed(1, 480, 640)]
    export("photos", Photos(), witnesses, ["Identity:0"], axes)


class Speech(nn.Module):
    """Letters for each 20 ms of a 16 kHz waveform, which must hold at least 400 samples."""

    def __init__(self):
        super().__init__()
        self.frames, self.head = nn.Conv1d(1, 12, 400, stride=320), nn.Linear(12, 29)

    def forward(self, wave):
        energy = (self.frames(wave[:, None]) ** 2 + 1e-3).log().transpose(1, 2)
        return self.head(energy - energy.mean(1, keepdim=True)).log_softmax(-1)


def speech():
    def feed(rows, samples):
        tones = np.sin(np.arange(samples) * RANDOM.uniform(0.03, 0.3, (rows, 1)))
        return {"x": (0.2 * tones + 0.05 * normal(rows, samples)).astype(np.float32)}

    witnesses = [feed(2, 16_000), feed(2, 16_000), feed(1, 51_300)]
    export("speech", Speech(), witnesses, ["y"], {"x": [0, 1], "y": [0, 1]})


class Forecaster(nn.Module):
    """Scales a shop's last 28 days by the mean of those observed, and forecasts a week."""

    def __init__(self):
        super().__init__()
        self.shops, self.head = nn.Embedding(40, 28), nn.Linear(28, 7)

    def forward(self, sales, observed, shop):
        sales, observed = sales[:, -28:], observed[:, -28:]
        scale = (sales * observed).sum(1, keepdim=True) / observed.sum(1, keepdim=True).clamp(min=1)
        level = sales * observed / (scale + 1) + self.shops(shop)
        return nn.functional.softplus(self.head(level)) * scale


def forecaster():
    def feed(rows, days):
        return {
            "past_values": RANDOM.gamma(4, 300, (rows, days)).astype(np.float32),
            "past_observed": (RANDOM.random((rows, days)) > 0.15).astype(np.float32),
            "shop": RANDOM.integers(0, 40, rows),
        }

    axes = alike(("past_values", "past_observed"), {0: "series", 1: "days"})
    axes |= alike(("shop", "forecast"), {0: "series"})
    witnesses = [feed(3, 60), feed(3, 60), feed(1, 28), feed(40, 365)]
    export("forecaster", Forecaster(), witnesses, ["forecast"], axes)


class Network(nn.Module):
    """One round of messages along weighted edges, which name nodes by their row."""

    def __init__(self):
        super().__init__()
        self.message, self.head = nn.Linear(6, 8), nn.Linear(8, 4)

    def forward(self, nodes, edges, weights):
        x = self.message(nodes).tanh()
        sent = x[edges[0]] * weights[:, None]
        return self.head(x.scatter_add(0, edges[1][:, None].expand_as(sent), sent))


def network():
    def feed(nodes, edges):
        return {
            "x": normal(nodes, 6),
            "edge_index": RANDOM.integers(0, nodes, (2, edges)),
            "edge_weight": RANDOM.random(edges, np.float32),
        }

    axes = {"x": {0: "nodes"}, "edge_index": {1: "edges"}, "edge_weight": {0: "edges"}}
    witnesses = [feed(9, 20), feed(9, 20), feed(1, 0), feed(120, 500)]
    export("network", Network(), witnesses, ["out"], axes | {"out": {0: "nodes"}})


class Suppress(torch.autograd.Function):
    """Exports as NonMaxSuppression. Its result under PyTorch only gives the tracer a shape."""

    @staticmethod
    def forward(ctx, *arguments):
        return torch.zeros(2, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph, *arguments):
        return graph.op("NonMaxSuppression", *arguments)


class Finder(nn.Module):
    """Finds bright things in pixels from 0 to 1, and scales the boxes to each photo's own size."""

    def __init__(self):
        super().__init__()
        self.cells = nn.Conv2d(3, 7, 8, stride=8)
        corners = torch.cartesian_prod(torch.arange(8.0), torch.arange(8.0)) / 8
        self.anchors = torch.cat([corners, corners + 0.3], 1)

    def forward(self, images, sizes):
        cells = self.cells(images).flatten(2)
        boxes = self.anchors + 0.05 * cells[:, :4].transpose(1, 2).tanh()
        light = nn.functional.avg_pool2d(images, 8).flatten(2)
        scores = (cells[:, 4:] + 14 * light - 11).sigmoid()
        limits = torch.tensor([50]), torch.tensor([0.45]), torch.tensor([0.4])
        photo, label, cell = Suppress.apply(boxes, scores, *limits).unbind(1)
        return (
            photo,
            boxes[photo, cell] * sizes[photo].repeat(1, 2),
            label,
            scores[photo, label, cell],
        )


def finder():
    def feed(rows, brightest):
        patches = RANDOM.uniform(0, brightest, (rows, 3, 8, 8)).repeat(8, 2).repeat(8, 3)
        images = (patches + 0.03 * normal(rows, 3, 64, 64)).clip(0, 1).astype(np.float32)
        return {"images": images, "orig_target_sizes": RANDOM.integers(300, 2000, (rows, 2))}

    outputs = ["photo", "boxes", "labels", "scores"]
    axes = alike(("images", "orig_target_sizes"), {0: "N"})
    axes |= alike(outputs, {0: "detections"})
    export("finder", Finder(), [feed(2, 1), feed(2, 1), feed(1, 0.4)], outputs, axes)


class Quantised(nn.Module):
    """Static int8, as pairs of QuantizeLinear and DequantizeLinear around each layer."""

    def __init__(self):
        super().__init__()
        self.filters, self.head = nn.Conv2d(1, 6, 4, stride=4), nn.Linear(294, 10)

    def forward(self, x):
        def rounded(values, step, zero=0, low=-128):
            return torch.fake_quantize_per_tensor_affine(values, step, zero, low, low + 255)

        weights = rounded(self.filters.weight, 1 / 250)
        x = nn.functional.conv2d(rounded(x, 1 / 255, low=0), weights, stride=4)
        x = rounded(x.relu(), 1 / 200, low=0).flatten(1)
        return rounded(x @ rounded(self.head.weight.T, 1 / 1000), 1 / 160, 128, low=0)


def quantised():
    witnesses = [{"input": RANDOM.random((rows, 1, 28, 28), np.float32)} for rows in (4, 4, 1, 64)]
    export("quantised", Quantised(), witnesses, ["output"], {"input": [0], "output": [0]})


def convert(name, pipeline, types, witnesses, options):
    options = options | {id(pipeline[-1]): {"zipmap": False}}
    model = convert_sklearn(pipeline, name, types, target_opset=17, options=options)
    onnx.save(model, home(name, witnesses))


def churn():
    """A forest behind an imputer, a scaler and a one-hot encoder, with an input for each column."""

    def customers(rows):
        spend = RANDOM.lognormal(8, 0.6, rows)
        return {
            "age": RANDOM.integers(18, 85, rows).astype(np.float32),
            "spend": np.where(RANDOM.random(rows) < 0.2, np.nan, spend).astype(np.float32),
            "tier": RANDOM.integers(1, 5, rows),
            "plan": RANDOM.choice(["Basic", "Family Plus", "Business (annual contract)"], rows),
            "region": RANDOM.choice(["Île-de-France", "Bretagne", "Normandie", "Corse"], rows),
        }

    table = pd.DataFrame(customers(600))
    signs = [table.age < 40, table.spend > 3500, table.tier == 2, table.plan == "Basic"]
    leaves = np.sum([*signs, table.region == "Île-de-France"], 0) + normal(600) / 2 > 1.5
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age", "spend"]),
        (OneHotEncoder(handle_unknown="ignore"), ["tier", "plan", "region"]),
    )
    pipeline = make_pipeline(columns, RandomForestClassifier(12, max_depth=6, random_state=0))
    pipeline.fit(table, leaves.astype(np.int64))
    kinds = [FloatTensorType] * 2 + [Int64TensorType] + [StringTensorType] * 2
    types = [(name, kind([None, 1])) for name, kind in zip(table, kinds, strict=True)]
    witnesses = [{n: a[:, None] for n, a in customers(rows).items()} for rows in (5, 5, 1, 100)]
    convert("churn", pipeline, types, witnesses, {})


def tickets():
    """TF-IDF of words and pairs of words, and a linear classifier with names for labels."""
    topics = {
        "billing": "invoice refund charged twice card payment reçu VAT",
        "delivery": "parcel late courier tracking address lost Zürich DHL",
        "account": "password locked login email reset profile contraseña SSO",
    }

    def ticket(topic):
        words = [*topics[topic].split(), "please", "help", "my", "the", "is", "since", "Monday"]
        return " ".join(RANDOM.choice(words, RANDOM.integers(4, 30)))

    def feed(rows):
        return {"input": np.array([[ticket(t)] for t in RANDOM.choice(list(topics), rows)])}

    labels = list(topics) * 40
    words = TfidfVectorizer(ngram_range=(1, 2), max_features=150, lowercase=False)
    pipeline = make_pipeline(words, LogisticRegression(C=10)).fit(map(ticket, labels), labels)
    types = [("input", StringTensorType([None, 1]))]
    convert("tickets", pipeline, types, [feed(3), feed(3), feed(1), feed(24)], {})


class Ranker(nn.Module):
    """The five best items for a history that is padded with id 0, and has no mask."""

    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(3000, 8, padding_idx=0)

    def forward(self, history):
        taste = self.items(history).sum(1) / (history > 0).sum(1, keepdim=True).clamp(min=1)
        return (taste @ self.items.weight.T).topk(5)


def ranker():
    def feed(*lengths):
        mask = padded(*lengths)
        return {"input_0": RANDOM.integers(1, 3000, mask.shape) * mask}

    axes = {"input_0": {0: "s0", 1: "s1"}, "output_0": {0: "s0"}, "output_1": {0: "s0"}}
    witnesses = [feed(3, 8, 5), feed(8, 1, 4), feed(90), feed(*RANDOM.integers(1, 20, 20))]
    export("ranker", Ranker(), witnesses, ["output_0", "output_1"], axes)


NETWORKS = translator, tagger, photos, speech, forecaster, network, finder, quantised, ranker
write_all(__doc__, *NETWORKS, churn, tickets)
