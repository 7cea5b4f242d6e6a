"""Fixtures from a team's own files, held to the libraries that those teams use."""

import json
import shutil
import sys
import wave
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.slow import frameworks
from tests.slow.environments import cached, call
from tests.slow.real_models import QUIET, distilgpt2, hub_file, silero_vad, tools, tools_folder
from tests.slow.test_photo import downloads  # noqa: F401
from tests.support.cli import build
from tests.support.data_zoo import model, stored, write
from tests.support.own_data import echo

JUDGES = Path(__file__).with_name("judges")
MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A short one.",
    "Crème brûlée, 東京 and 🙂!",
    "On and on it goes. " * 120,
    "  Indented",
]
TOKENIZERS = ("FacebookAI/roberta-base", "google-bert/bert-base-cased")
PROMPTS = ["The capital of France is", "Once upon a time, in a small village by the sea, there"]
PUBLISHED = (
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "facebook/dinov2-small",
    "facebook/detr-resnet-50",
)
TOKENS = dict.fromkeys(["input_ids", "attention_mask"], "int64[n,t]")
PIXELS = "(float[n,3,h,w] pixel_values) => (float[n,3,1,1] y) { y = GlobalMaxPool(pixel_values) }"


def rule(zoo, keys):
    write(zoo / "fixturegen.toml", f'[[model]]\nmatch = "**"\n{keys}\n')


def linked(path, original):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(original)


def test_texts_get_the_tensors_of_transformers(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    for file in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "config.json"):
        linked(zoo / "minilm" / file, hub_file(MINILM, file))
    text = write(zoo / "sentences.txt", "\n".join(SENTENCES))
    rule(zoo, 'data = "sentences.txt"')
    for repository in TOKENIZERS:
        folder = model(zoo / repository.split("/")[1], echo(**TOKENS))
        for file in ("tokenizer.json", "tokenizer_config.json", "config.json"):
            linked(folder / file, hub_file(repository, file))
    call(sys.executable, JUDGES / "tokens.py", zoo, text, env=QUIET)
    expected = dict(np.load(tmp_path / "minilm.npz"))
    assert expected["input_ids"].shape == (4, 512) and len(expected) == 3

    def check():
        run = build(zoo, out)
        assert "cut to 512 tokens" in run.results["minilm/onnx/sentences"]["warnings"][0]
        arrays = stored(out / "minilm/onnx/sentences")
        for name, values in expected.items():
            np.testing.assert_array_equal(arrays[name], values, strict=True)

    check()
    for name in (repository.split("/")[1] for repository in TOKENIZERS):
        arrays, theirs = stored(out / name / "sentences"), np.load(tmp_path / f"{name}.npz")
        for key in TOKENS:
            np.testing.assert_array_equal(arrays[key], theirs[key], name, strict=True)
    # With no file that states the limit, the model itself shows it.
    tokenizer = json.loads((zoo / "minilm/tokenizer.json").read_bytes())
    for file in (zoo / "minilm").glob("*.json"):
        file.unlink()
    write(zoo / "minilm/tokenizer.json", json.dumps(tokenizer | {"truncation": None}))
    check()


def test_a_pipeline_gives_the_predictions_of_scikit_learn(tmp_path):
    zoo = tmp_path / "churn"
    zoo.mkdir()
    call(tools(), JUDGES / "pipeline.py", zoo)
    rule(zoo, 'data = "rows.csv"\ncolumns = { spend = "Monthly spend" }')
    build(zoo, tmp_path / "out", "--strict")
    arrays, answers = stored(tmp_path / "out/churn/rows"), np.load(tmp_path / "answers.npz")
    assert np.isnan(arrays["age"]).any() and {"", "Malmö"} < set(arrays["port"].flat)
    assert arrays["label"].tolist() == answers["label"].tolist()
    assert set(answers["label"]) == {"yes", "no"}
    np.testing.assert_allclose(arrays["probabilities"], answers["probabilities"], atol=1e-5)


def test_photos_become_the_pixels_of_transformers(tmp_path, downloads):  # noqa: F811
    zoo, name = tmp_path / "zoo", "preprocessor_config.json"
    cat = Image.open(downloads / "skimage/data/chelsea.png")
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    (zoo / "photos").mkdir(parents=True)
    cat.save(zoo / "photos/cat.png")
    cat.crop((0, 0, 449, 201)).convert("L").save(zoo / "photos/phone.jpg", exif=exif)
    for repository in PUBLISHED:
        shutil.copy(hub_file(repository, name), model(zoo / repository.split("/")[1], PIXELS))
    shutil.copy(
        hub_file(PUBLISHED[1], "config.json"), zoo / "vit-base-patch16-224"
    )  # names its class
    rule(zoo, 'data = "photos/*"\nbatch = 2')
    call(sys.executable, JUDGES / "pixels.py", zoo, env=QUIET)
    run = build(zoo, tmp_path / "out", "--strict")
    assert len(run.results) == len(PUBLISHED)
    for case in run.results:
        expected = np.load(tmp_path / f"{case.split('/')[0]}.npz")["pixel_values"]
        pixels = stored(tmp_path / "out" / case)["pixel_values"]
        np.testing.assert_array_equal(pixels, expected, case, strict=True)


def save_voice(path, rate):
    """A vowel that sets in after a moment of silence."""
    time = np.arange(rate) / rate
    pitch = 120 * time - 30 / 9 * np.cos(9 * time)
    formants = lambda hz: sum(1 / (1 + ((hz - f) / 90) ** 2) for f in (700, 1200, 2600))  # noqa: E731
    voice = sum(formants(120 * k) * np.sin(2 * np.pi * k * pitch) for k in range(1, 30))
    samples = (voice / abs(voice).max() * (time > 0.07) * 20000).astype("<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    return samples.astype("f4") / 2**15


def test_silero_steps_equal_a_plain_loop(tmp_path):
    zoo = tmp_path / "zoo"
    linked(zoo / "vad/model.onnx", silero_vad())
    samples = save_voice(zoo / "call.wav", 16000)
    save_voice(zoo / "studio.wav", 44100)
    rule(zoo, 'data = "*.wav"\nsteps = 8\ninputs.input = { shape = [1, 512] }')
    build(zoo, tmp_path / "out")
    studio = stored(tmp_path / "out/vad/studio_step_7")
    assert studio["sr"] == 16000
    np.testing.assert_allclose(studio["input"][0], samples[7 * 512 :][:512], atol=0.05)

    session, state = onnxruntime.InferenceSession(silero_vad()), np.zeros((2, 1, 128), "f4")
    for step in range(8):
        feed = {
            "input": samples[None, step * 512 :][:, :512],
            "state": state,
            "sr": np.array(16000),
        }
        speech, state = session.run(["output", "stateN"], feed)
        arrays = stored(tmp_path / f"out/vad/call_step_{step}")
        np.testing.assert_array_equal(arrays["input"], feed["input"], strict=True)
        for name, values in {"state": feed["state"], "output": speech, "stateN": state}.items():
            np.testing.assert_allclose(arrays[name], values, rtol=1e-4, atol=1e-5, strict=True)
    assert abs(state).max() > 0.5


@pytest.fixture
def greedy_tokens():
    script = JUDGES / "greedy.py"

    def make(folder):
        folder.mkdir()
        python, environment = frameworks.python_for("torch"), {"HF_HUB_CACHE": str(folder / "hub")}
        write(
            folder / "tokens.json",
            call(python, script, tools_folder(), 6, *PROMPTS, env=QUIET | environment),
        )
        shutil.rmtree(folder / "hub")

    folder = cached("greedy", (PROMPTS, script.read_text("utf-8")), make)
    return json.loads((folder / "tokens.json").read_bytes())


def test_distilgpt2_steps_are_greedy_decoding(tmp_path, greedy_tokens):
    zoo = tmp_path / "zoo"
    linked(zoo / "gpt/model.onnx", distilgpt2())
    shutil.copy(hub_file("distilbert/distilgpt2", "tokenizer.json"), zoo / "gpt")
    write(zoo / "prompts.txt", "\n".join(PROMPTS))
    rule(zoo, 'data = "prompts.txt"\nsteps = 7')
    build(zoo, tmp_path / "out", "--strict")
    steps = [stored(tmp_path / f"out/gpt/prompts_step_{step}") for step in range(7)]
    assert steps[0]["past_key_values.0.key"].shape == (2, 12, 0, 64)
    assert np.hstack([step["input_ids"] for step in steps[1:]]).tolist() == greedy_tokens
    np.testing.assert_array_equal(steps[6]["past_key_values.5.value"], steps[5]["present.5.value"])
