"""Writes the sample zoo: python scripts/make_sample_zoo.py [FOLDER]

The models are tiny, but each does its job. Their weights are constructed, not trained, so they are
the same on every machine. Recorded outputs come from ONNX Runtime, and may differ in the last bits.
"""

import hashlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import numpy_helper
from PIL import Image, ImageDraw

Array = npt.NDArray[Any]

CONFIG = """\
# Rules for this zoo. docs/config.md lists every key.

[[skip]]
match = "opset8/broken_reshape"
reason = "reshapes 6 values into 8"

[[model]]
match = "opset17/traffic_light"
inputs.image = { image = "opset17/traffic_light/green.png", preset = "imagenet" }
labels = "opset17/traffic_light/labels.txt"
top_class = "green"
"""
# The digits 0 to 9, side by side.
FONT = """
.####. ..##.. .####. #####. #...#. ###### .####. ###### .####. .####.
#....# .###.. #....# .....# #...#. #..... #..... .....# #....# #....#
#....# ..##.. .....# .....# #...#. #####. #..... ....#. #....# #....#
#....# ..##.. ...##. .####. ###### .....# #####. ...#.. .####. .#####
#....# ..##.. .##... .....# ....#. .....# #....# ..#... #....# .....#
#....# ..##.. #..... .....# ....#. #....# #....# ..#... #....# .....#
.####. .####. ###### #####. ....#. .####. .####. ..#... .####. .####.
"""
WORDS = "[PAD] the film plot was is a and great lovely fun dull awful slow very but"
MOODS = {"great": 3, "lovely": 2, "fun": 2, "dull": -2, "awful": -3, "slow": -1}


def noise(seed: str, *shape: int) -> Array:
    """Values in [-1, 1), from a hash, as NumPy's generators may change between releases."""
    stream = hashlib.shake_128(seed.encode()).digest(int(np.prod(shape)))
    return (np.frombuffer(stream, np.int8) / 128).astype(np.float32).reshape(shape)


def floats(values: npt.ArrayLike) -> Array:
    return np.asarray(values, np.float32)


def save(folder: Path, text: str, *, opsets: str = '"" : 17', **weights: Array) -> None:
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{opsets}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.checker.check_model(model)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")


def write_set(folder: Path, inputs: dict[str, Array], outputs: dict[str, Array]) -> None:
    folder.mkdir(exist_ok=True)
    for side, tensors in (("input", inputs), ("output", outputs)):
        for number, (name, values) in enumerate(tensors.items()):
            onnx.save_tensor(numpy_helper.from_array(values, name), folder / f"{side}_{number}.pb")


def record(folder: Path, **inputs: Array) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, inputs), strict=True))
    write_set(folder / "test_data_set_0", inputs, outputs)


def digits_cnn(folder: Path) -> None:
    """Finds edges, and picks the digit whose edges are nearest."""
    rows = [line.split() for line in FONT.strip().splitlines()]
    glyphs = np.array([[[dot == "#" for dot in row[digit]] for row in rows] for digit in range(10)])
    digits = floats(np.pad(glyphs, [(0, 0), (0, 1), (1, 1)]))
    edge = floats([[1, 2, 1], [0, 0, 0], [-1, -2, -1]]) / 4
    filters = np.stack([edge, -edge, edge.T, -edge.T])
    padded = np.pad(digits, [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    edges = np.maximum(np.einsum("nyxij,fij->nfyx", windows, filters), 0)
    prototypes = edges.reshape(10, 4, 4, 2, 4, 2).max(axis=(3, 5)).reshape(10, 64)
    text = """digits_cnn (float[batch,1,8,8] pixels) => (float[batch,10] probabilities) {
        edges = Conv <pads = [1, 1, 1, 1]> (pixels, filters)
        active = Relu(edges)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
        features = Flatten(pooled)
        logits = Gemm <transB = 1> (features, prototypes, bias)
        probabilities = Softmax(logits)
    }"""
    bias = -(prototypes**2).sum(axis=1)
    save(folder, text, filters=filters[:, None], prototypes=2 * prototypes, bias=bias)
    record(folder, pixels=np.clip(digits[7] + noise("seven", 1, 1, 8, 8) / 4, 0, 1))


MASKED_MEAN = """
    flags = Cast <to = 1> (attention_mask)
    mask = Unsqueeze(flags, last)
    kept = Mul(tokens, mask)
    total = ReduceSum <keepdims = 0> (kept, along)
    length = ReduceSum <keepdims = 0> (mask, along)
    mean = Div(total, length)
"""


def text_sentiment(folder: Path) -> None:
    """Averages word vectors whose first axis is the word's mood."""
    words = WORDS.split()
    table = noise("words", len(words), 8)
    table[:, 0] = [MOODS.get(word, 0) for word in words]
    head = noise("head", 8, 2) / 8
    head[0] = [-2, 2]
    text = f"""text_sentiment
        (int64[batch,sequence] input_ids, int64[batch,sequence] attention_mask)
        => (float[batch,2] logits) <int64[1] last = {{2}}, int64[1] along = {{1}}> {{
        tokens = Gather(table, input_ids)
        {MASKED_MEAN}
        logits = MatMul(mean, head)
    }}"""
    save(folder, text, table=table, head=head)
    reviews = ["the film was great and very fun", "a dull plot [PAD] [PAD] [PAD] [PAD]"]
    ids = np.array([[words.index(word) for word in review.split()] for review in reviews], np.int64)
    record(folder, input_ids=ids, attention_mask=(ids != 0).astype(np.int64))


def sentence_encoder(folder: Path) -> None:
    """Has a BERT's inputs and no data: ids past its tables would crash it."""
    text = f"""sentence_encoder (int64[batch,sequence] input_ids,
        int64[batch,sequence] attention_mask, int64[batch,sequence] token_type_ids)
        => (float[batch,8] embedding) <int64[1] last = {{2}}, int64[1] along = {{1}}> {{
        words = Gather(word_table, input_ids)
        segments = Gather(segment_table, token_type_ids)
        summed = Add(words, segments)
        tokens = Tanh(summed)
        {MASKED_MEAN}
        embedding = LpNormalization(mean)
    }}"""
    save(folder, text, word_table=noise("tokens", 200, 8), segment_table=noise("segments", 2, 8))


def box_detector(folder: Path) -> None:
    """Finds bright squares of 4x4 pixels, with non-maximum suppression."""
    text = """box_detector (float[1,1,16,16] image)
        => (float[found,4] boxes, float[found] scores, int64[1] count)
        <int64[3] flat = {1, 1, -1}, int64[1] line = {-1}, int64[1] most = {5}, int64 column = {2},
         int64[1] first = {0}, float[1] overlap = {0.1}, float[1] least = {0.5}> {
        brightness = AveragePool <kernel_shape = [4, 4]> (image)
        candidates = Reshape(brightness, flat)
        batched = Unsqueeze(anchors, first)
        selected = NonMaxSuppression(batched, candidates, most, overlap, least)
        picks = Gather <axis = 1> (selected, column)
        boxes = Gather(anchors, picks)
        all_scores = Reshape(brightness, line)
        scores = Gather(all_scores, picks)
        count = Shape(picks)
    }"""
    save(folder, text, anchors=floats([[y, x, y + 4, x + 4] for y, x in np.ndindex(13, 13)]))
    image = np.abs(noise("night", 1, 1, 16, 16)) / 8
    image[..., 2:6, 3:7] += 0.875
    image[..., 9:13, 10:14] += 0.625
    record(folder, image=image)


def word_tagger(folder: Path) -> None:
    """Looks up each word's part of speech."""
    text = """word_tagger (string[count] words) => (string[count] tags) {
        tags = ai.onnx.ml.LabelEncoder <
            keys_strings = ["the", "a", "cat", "café", "likes", "sleeps", "quiet"],
            values_strings = ["DET", "DET", "NOUN", "NOUN", "VERB", "VERB", "ADJ"],
            default_string = "OTHER"> (words)
    }"""
    save(folder, text, opsets='"" : 17, "ai.onnx.ml" : 2')
    record(folder, words=np.array(["the", "cat", "likes", "a", "quiet", "café", "!"], object))


def scale_fp16(folder: Path) -> None:
    """Standardises four measurements, in half precision."""
    text = """scale_fp16 (float16[batch,4] features) => (float16[batch,4] scaled) {
        centred = Sub(features, mean)
        scaled = Mul(centred, gain)
    }"""
    mean, gain = np.array([[5.75, 3, 3.75, 1.25], [1.25, 2.25, 0.5, 1.25]], np.float16)
    save(folder, text, mean=mean, gain=gain)
    record(folder, features=np.array([[5.1, 3.5, 1.4, 0.2], [6.7, 3, 5.2, 2.3]], np.float16))


def traffic_light(folder: Path) -> None:
    """Says which lamp is lit. It has no data, but a picture and labels."""
    text = """traffic_light (float[batch,3,64,64] image) => (float[batch,3] probabilities) {
        likeness = Conv(image, colours, bias)
        lamps = AveragePool <kernel_shape = [4, 4], strides = [2, 2]> (likeness)
        brightest = GlobalMaxPool(lamps)
        logits = Flatten(brightest)
        probabilities = Softmax(logits)
    }"""
    colours = floats([[2, -2, 0], [1, 1, -2], [-2, 2, 0]]) * 0.75
    save(folder, text, colours=colours[..., None, None], bias=floats([0, 0, 0]))
    picture = Image.new("RGB", (120, 96), (226, 230, 236))
    draw = ImageDraw.Draw(picture)
    draw.rectangle((57, 80, 62, 95), (90, 90, 90))
    draw.rectangle((46, 12, 73, 83), (32, 32, 32))
    for top, colour in ((16, (70, 36, 36)), (38, (70, 60, 36)), (60, (30, 225, 90))):
        draw.ellipse((50, top, 69, top + 19), colour)
    picture.save(folder / "green.png")
    (folder / "labels.txt").write_bytes(b"red\namber\ngreen\n")


def broken_reshape(folder: Path) -> None:
    """Cannot run, so the config skips it."""
    text = """broken_reshape (float[batch,3] x) => (float[2,4] y) <int64[2] shape = {2, 4}> {
        y = Reshape(x, shape)
    }"""
    save(folder, text, opsets='"" : 8')
    write_set(folder / "test_data_set_0", {"x": noise("x", 2, 3)}, {"y": noise("y", 2, 4)})


def main(zoo: Path) -> None:
    recorded = (digits_cnn, text_sentiment, box_detector, word_tagger, scale_fp16)
    for make in (*recorded, sentence_encoder, traffic_light):
        make(zoo / "opset17" / make.__name__)
    broken_reshape(zoo / "opset8" / "broken_reshape")
    (zoo / "fixturegen.toml").write_bytes(CONFIG.encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "sample_zoo")
