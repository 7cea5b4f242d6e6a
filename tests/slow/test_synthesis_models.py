"""Real models, as they are found and with no config."""

import json

import numpy as np
import pytest

from tests.slow.environments import call
from tests.slow.real_models import distilgpt2, hub_cache, silero_vad, tools
from tests.support.cli import build
from tests.support.suites import failing_on_optimised_runtime, suite_of
from tests.support.synthesis_zoo import reproduced, stored

PIPELINE = """
import sys
import pandas as pd
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

table = pd.DataFrame({
    "age": pd.Series([22, 38, 26, 35, 54, 2], dtype="float32"),
    "port": pd.Series(["Cork", "Brest", "Hull"] * 2, dtype=object),
    "deck": [10, 20, 30, 30, 20, 10],
    "note": pd.Series(["calm sea", "rough sea", "calm", "fog", "rough wind", "sun"], dtype=object),
})
columns = make_column_transformer(
    (StandardScaler(), ["age"]), (OneHotEncoder(), ["port", "deck"]), (TfidfVectorizer(), "note")
)
pipeline = make_pipeline(columns, LogisticRegression()).fit(table, ["no", "yes"] * 3)
options = {TfidfVectorizer: {"locale": "C"}}
model = to_onnx(pipeline, table[:1], target_opset=17, options=options)
open(sys.argv[1], "wb").write(model.SerializeToString())
"""


def only_case(zoo, out):
    run = build(zoo, out)
    (result,) = run.results.values()
    assert (result["status"], result["verified_by"]) == ("built", "onnxruntime")
    return out / result["id"], result["warnings"]


def test_minilm_in_the_hub_cache(tmp_path):
    zoo = hub_cache("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (model,) = zoo.rglob("model.onnx")
    assert model.is_symlink()
    case, warnings = only_case(zoo, tmp_path)
    inputs = reproduced(model, case)
    assert not warnings
    assert inputs["input_ids"].shape == (2, 8) and len(np.unique(inputs["input_ids"])) == 16
    assert 1000 < inputs["input_ids"].max() < 30522
    assert inputs["attention_mask"].all()
    assert set(inputs["token_type_ids"].flat) <= {0, 1}


def test_decoder_with_a_kv_cache(tmp_path):
    model = distilgpt2()
    case, warnings = only_case(model, tmp_path)
    inputs = reproduced(model, case)
    assert not warnings
    assert inputs["past_key_values.5.value"].shape == (2, 12, 3, 64)
    assert inputs["attention_mask"].tolist() == [[1] * 11] * 2
    assert inputs["position_ids"].tolist() == [list(range(3, 11))] * 2
    assert len(np.unique(inputs["input_ids"])) == 16


def test_scikit_learn_pipeline(tmp_path):
    model = tmp_path / "pipeline.onnx"
    call(tools(), "-c", PIPELINE, model)
    case, warnings = only_case(model, tmp_path / "out")
    inputs = reproduced(model, case)
    assert len(warnings) == 1 and "output_probability" in warnings[0]
    assert set(inputs["port"].flat) <= {"Cork", "Brest", "Hull"}
    assert set(inputs["deck"].flat) <= {10, 20, 30}
    assert set(inputs["note"].flat) <= {"calm", "sea", "rough", "fog", "wind", "sun"}


def test_piper_voice_is_marked_non_deterministic(tmp_path):
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    zoo = hub_cache("rhasspy/piper-voices", file)
    case, _ = only_case(zoo, tmp_path)
    record = json.loads((case.parent / "manifest.json").read_text("utf-8"))["cases"][case.name]
    assert record["tolerance"]["output"]["compare"] == "rank"
    ranges = record["tolerance"]["output"]["statistics"]["ranges"]
    assert ranges["size"][0] > 1 and ranges["level"][0] > 0, "a single zero or silence would pass"
    inputs, outputs = stored(case)
    assert inputs["input_lengths"].tolist() == [8, 8] and inputs["input"].shape == (2, 8)
    assert outputs["output"].size > 1000 and 0 < outputs["output"].std() < 1
    with pytest.raises(AssertionError):
        reproduced(next(zoo.rglob("*.onnx")), case)
    build(zoo, tmp_path, "--check")


def test_silero_vad_gets_a_suite_though_few_windows_run(tmp_path):
    case, warnings = only_case(silero_vad(), tmp_path / "plain")
    assert stored(case)[0]["input"].shape == (2, 512) and not warnings
    build(silero_vad(), tmp_path / "out", "--thorough", "--strict")
    suite = suite_of(tmp_path / "out/silero_vad")
    assert {int(inputs["sr"]) for inputs, _ in suite.values()} == {8000, 16000}
    assert {len(inputs["input"]) for inputs, _ in suite.values()} == {1, 2, 5}
    assert np.array_equal(
        suite["sequence_step_1"][0]["state"], suite["sequence_step_0"][1]["stateN"]
    )
    assert failing_on_optimised_runtime(silero_vad(), tmp_path / "out/silero_vad") == {}
