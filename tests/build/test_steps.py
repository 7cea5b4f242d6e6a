"""`steps` and `carry`: each step is a whole request, fed from the one before."""

import json

import numpy as np
import pytest

from tests.build.test_own_data import PCM, sound, tokenizer
from tests.support import triton_zoo
from tests.support.cli import build
from tests.support.data_zoo import assert_refused, record, stored, write
from tests.support.own_data import DataZoo, echo


def summing(state="state", output="stateN", x="float[n,4]"):
    return f"""({x} x, float[n,1] {state}) => (float[n,1] y, float[n,1] {output})
    <int64[1] last = {{-1}}>
    {{ y = ReduceSum(x, last) {output} = Add({state}, y) }}"""


# Each token's successor is the next of seven.
SCORES = """one = Constant <value_int = 1> () seven = Constant <value_int = 7> ()
    hot = Constant <value_floats = [0.0, 1.0]> ()
    up = Add(input_ids, one) best = Mod(up, seven) logits = OneHot(best, seven, hot)"""
CACHED = f"""(int64[n,t] input_ids, int64[n,total] attention_mask, int64[n,t] position_ids,
    int64[n,past] past_0, float[n,heard] past_encoder, bool[1] use_cache_branch)
    => (float[n,t,7] logits, int64[n,total] present_0, float[?,?] present_encoder)
{{
    {SCORES}
    all = Concat <axis = 1> (past_0, input_ids)
    present_0 = Mul(all, attention_mask)
    present_encoder = If(use_cache_branch) <
        then_branch = later () => (float[0,1] no) {{ no = Constant <value = float[0,1] {{}}> () }},
        else_branch = first () => (float[n,t] made) {{ made = Cast <to = 1> (input_ids) }}
    >
}}"""
UNCACHED = f"(int64[n,t] input_ids) => (float[n,t,7] logits) {{ {SCORES} }}"
PROMPTS = {"prompts.txt": "a b\nc", "tokenizer.json": tokenizer()}
CALL = {"call.wav": sound()}
REFUSED = {
    "unclear": (summing("a", "b"), "", "cannot-step", "`carry`"),
    "backwards": (summing(), 'carry = { state = "stateN" }', "unknown-name", "output = input"),
    "misfit": (summing(), 'carry = { stateN = "x" }', "cannot-step", "float32[n,4]"),
    "no_window": (summing(x="float[n,t]"), "", "data-mismatch", "shape = [1, 512]"),
}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    zoo = DataZoo(tmp_path_factory.mktemp("steps"))
    zoo.add("inferred", summing(), CALL, "steps = 3")
    zoo.add("stated", summing("a_0", "b_0"), CALL, 'steps = 3\ncarry = { "b_*" = "a_*" }')
    zoo.add("shaped", summing(x="float[n,t]"), CALL, "steps = 3\ninputs.x.shape = [1, 4]")
    zoo.add("short", summing(), CALL, "steps = 9")
    zoo.add("made_up", summing(), keys="steps = 2")
    zoo.add("warm", summing(), CALL, "steps = 2\ninputs.state.fill = 5")
    zoo.add("stateless", echo(x="float[n,4]"), keys="steps = 2")
    zoo.add("windows_only", echo(x="float[n,4]"), CALL, "steps = 2")
    zoo.add("cached", CACHED, PROMPTS, "steps = 3")
    zoo.add("prompt_only", CACHED, PROMPTS)
    zoo.add("made_up_tokens", CACHED, keys="steps = 2")
    zoo.add("uncached", UNCACHED, PROMPTS, "steps = 3")
    for name, (graph, keys, *_) in REFUSED.items():
        zoo.add(name, graph, CALL, f"steps = 2\n{keys}")
    zoo.build(expect=1)
    return zoo


def steps(zoo, name):
    return [stored(zoo.out / name / case) for case in zoo.cases(name)]


@pytest.mark.parametrize("name", ["inferred", "stated", "shaped", "short"])
def test_audio_moves_on_by_a_window(zoo, name):
    windows = np.append(PCM / 2**15, [0, 0]).reshape(3, 1, 4)
    assert zoo.cases(name) == ["call_step_0", "call_step_1", "call_step_2"]
    for number, step in enumerate(steps(zoo, name)):
        x, state, _, _ = step.values()
        assert (x.tolist(), state.item()) == (windows[number].tolist(), windows[:number].sum())
    assert ("after 3 of 9" in zoo.warnings(f"{name}/call_step_0")) == (name == "short")


def test_the_manifest_tells_what_is_carried(zoo):
    second = record(zoo.out / "inferred/call_step_1")
    assert second["inputs"] == {"x": "data", "state": "carried"}
    assert second["provenance"] == ["call.wav 0.001 s to 0.001 s"]


def test_made_up_inputs_differ_from_step_to_step(zoo):
    first, second = steps(zoo, "made_up")
    assert zoo.cases("made_up") == ["synthetic_0_step_0", "synthetic_0_step_1"]
    assert not first["state"].any() and (first["x"] != second["x"]).all()
    np.testing.assert_array_equal(second["state"], first["stateN"], strict=True)


def test_a_model_without_state_steps_only_through_a_recording(zoo):
    assert steps(zoo, "windows_only")[1]["x"].tolist() == [(PCM[4:8] / 2**15).tolist()]
    assert_refused(zoo.run, zoo.out, "stateless", "cannot-step", "`carry`")


def test_a_rule_sets_the_first_state(zoo):
    first, second = steps(zoo, "warm")
    assert first["state"].item() == 5 and second["state"] == first["stateN"]


def test_a_decoder_takes_its_own_best_token(zoo):
    def each(name):
        return [step[name].tolist() for step in steps(zoo, "cached")]

    prompts = [[0, 4, 5, 1], [2, 0, 6, 1]]
    assert each("input_ids") == [prompts, [[2], [2]], [[3], [3]]]
    assert each("attention_mask") == [[[1] * n, [0] + [1] * (n - 1)] for n in (4, 5, 6)]
    assert each("position_ids") == [[[0, 1, 2, 3], [0, 0, 1, 2]], [[4], [3]], [[5], [4]]]
    assert each("past_0") == [[[], []], *each("present_0")[:2]]
    assert each("use_cache_branch") == [[False], [True], [True]]
    assert each("past_encoder") == [[[], []], prompts, prompts]


def test_a_first_request_has_an_empty_cache(zoo):
    assert stored(zoo.out / "prompt_only/prompts")["past_0"].shape == (2, 0)
    first, second = steps(zoo, "made_up_tokens")
    assert first["past_0"].size == 0 and first["attention_mask"].shape == first["input_ids"].shape
    assert first["position_ids"].min() == 0
    assert second["input_ids"].tolist() == ((first["input_ids"][:, -1:] + 1) % 7).tolist()


def test_a_decoder_without_a_cache_gets_all_its_tokens_again(zoo):
    assert steps(zoo, "uncached")[2]["input_ids"].tolist() == [
        [0, 4, 5, 1, 2, 3],
        [2, 0, 6, 1, 2, 3],
    ]


@pytest.mark.parametrize("name", REFUSED)
def test_refused(zoo, name):
    assert_refused(zoo.run, zoo.out, name, *REFUSED[name][2:])


def test_a_server_that_keeps_the_state_gets_a_sequence(tmp_path):
    triton_zoo.running_sum(tmp_path / "repo/sum")
    write(tmp_path / "call.wav", sound())
    rules = write(tmp_path / "rules.toml", '[[model]]\nmatch = "**"\ndata = "call.wav"\nsteps = 3')
    build(tmp_path / "repo", tmp_path / "out", "--config", rules, "--format", "v2")
    cases = sorted((tmp_path / "out").rglob("call_step_*"))
    assert [record(case)["turn"]["index"] for case in cases] == [0, 1, 2]
    (y,) = json.loads((cases[2] / "v2/response.json").read_bytes())["outputs"]
    np.testing.assert_allclose(y["data"], PCM[:9].reshape(3, 3).sum(0) / 2**14)
