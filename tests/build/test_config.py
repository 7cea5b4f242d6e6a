import json

import numpy as np
import pytest
from onnx.helper import make_node as node

import fixturegen
from tests.support import zoos
from tests.support.cli import build
from tests.support.decode import read_case, written_cases
from tests.support.zoos import FIRST_SET, NEG, NEG_IN, NEG_OUT, X, negate, rules

OFF = {"scores": -X + np.float32(0.25)}


def test_skips_show_their_reasons_and_a_windows_file_works(tmp_path):
    zoo = tmp_path / "zoo"
    negate(zoo, "café").write("model.onnx", b"junk")
    negate(zoo, "two").record(NEG_IN, OFF, "test_data_set_1")
    text = r"""
        [[skip]]
        match = 'opset17\café'
        reason = "déjà cassé"
        [[skip]]
        match = "opset17\two\test_data_set_1"
        reason = "stale"
        [[skip]]
        match = "opset17/gone"
        reason = "old"
    """
    (zoo / "FixtureGen.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    run = build(zoo, tmp_path / "out")
    assert run.counts == {"built": 1, "skipped": 2}
    assert "SKIPPED opset17/café\n  déjà cassé" in run.stdout
    assert 'rule 3 (match = "opset17/gone") matches nothing' in run.stderr
    build(zoo, tmp_path / "out", "--strict", expect=1)


def test_xfail_excuses_a_failure_and_fails_a_pass(tmp_path):
    zoo = tmp_path / "zoo"
    zoos.recorded(zoo, NEG, NEG_IN, OFF, name="x_wrong")
    negate(zoo, "x_junk").write("model.onnx", b"junk")
    negate(zoo, "x_fine")
    negate(zoo, "later")
    rules(
        zoo,
        """xfail = [{match = "*/x_*", reason = "known"},
                    {match = "**/later", during = "replay", reason = "server"}]""",
    )
    run = build(zoo, tmp_path / "out", expect=1)
    assert run.counts == {"built": 1, "xfailed": 2, "failed": 1}
    assert run.results[f"opset17/x_fine/{FIRST_SET}"]["code"] == "unexpected-pass"
    assert written_cases(tmp_path / "out") == {f"opset17/later/{FIRST_SET}"}


def test_later_tolerance_rules_win_per_key(tmp_path):
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    zoos.recorded(zoo, NEG, NEG_IN, OFF)
    said = build(zoo, out, expect=1).stdout
    assert "3 of 3 values differ" in said and "would pass" not in said
    rules(zoo, 'tolerance = [{match = "**", rtol = 0.002, atol = 0}, {match = "**", atol = 0.25}]')
    build(zoo, out)
    record = json.loads((out / "opset17/net/manifest.json").read_text())["cases"][FIRST_SET]
    assert (record["tolerance"]["scores"]["rtol"], record["tolerance"]["scores"]["atol"]) == (
        2e-3,
        0.25,
    )


def test_integers_stay_exact_unless_named_and_rows_may_come_in_any_order(tmp_path):
    zoo, same = tmp_path / "zoo", [node("Identity", ["a"], ["b"])]
    for name in ("broad", "named"):
        zoos.recorded(zoo, same, {"a": zoos.i64([285])}, {"b": zoos.i64([286])}, name=name)
    rows = zoos.f32([[1, 0], [1.15, 0], [5, 6]])
    # The first row fits both others, so taking the first fit would fail.
    zoos.recorded(zoo, same, {"a": rows}, {"b": zoos.f32([[5, 6], [1.07, 0], [1, 0]])}, name="rows")
    zoos.recorded(zoo, same, {"a": rows}, {"b": rows[[0, 0, 2]]}, name="rows_twice")
    zoos.recorded(zoo, NEG, NEG_IN, NEG_OUT, name="typo")
    rules(
        zoo,
        """tolerance = [{match = "**", rtol = 0.1}, {match = "*/named", output = "b", atol = 1},
            {match = "*/rows*", any_row_order = true},
            {match = "opset17/typo", output = "score", atol = 1}]""",
    )
    run = build(zoo, tmp_path / "out", expect=1)
    assert {key.split("/")[1]: result["code"] for key, result in run.results.items()} == {
        "broad": "value-mismatch",
        "named": None,
        "rows": None,
        "rows_twice": "value-mismatch",
        "typo": "unknown-name",
    }


def test_the_flag_beats_the_zoo_which_beats_the_working_directory(tmp_path):
    zoo = tmp_path / "zoo"
    negate(zoo)
    for place, flags in ((tmp_path, []), (zoo, []), (zoo / "opset17", ["--config"])):
        rules(place, f'skip = [{{match = "**", reason = "from {place.name}"}}]')
        flags = [f"{flag}={place}/fixturegen.toml" for flag in flags]
        run = build(zoo, tmp_path / "out", *flags, cwd=tmp_path, expect=1)
        assert run.results["opset17/net"]["message"] == f"from {place.name}"


BAD = [
    ('[[skp]]\nmatch = "a"', ['"skp"', '"skip"']),
    ('[skip]\nmatch = "a"', ["[[skip]]"]),
    ('[[skip]]\nmatch = "a"', ["rule 1", "reason"]),
    ('[[skip]]\nmatch = "a"\nreason = " "', ["reason", "empty"]),
    ('[[skip]]\nmatch = "a"\nreson = "b"', ['match = "a"', 'Did you mean "reason"']),
    ('[[tolerance]]\nmatch = "a"\nrtol = "0.1"', ["rtol", "float"]),
    ('[[tolerance]]\nmatch = "a"\natol = nan', ["atol"]),
    ('[[xfail]]\nmatch = "a"\nreason = "b"\nduring = "replya"', ['Did you mean "replay"']),
    ('[[model]]\nmatch = "a"\ninputs.x = { fil = 1 }', ['input "x"', 'Did you mean "fill"']),
    ('[[model]]\nmatch = "a"\nserved_as = "../a"', ["served_as", "A-Z"]),
    ('[[skip]]\nmatch = "opset8\\mnist"', ["line 2", "single quotes"]),
    ("a = " + "[" * 5000, ["nested"]),
    ("#" * 2**21, ["1 MiB"]),
    (bytes(range(256)), ["not text"]),
]


@pytest.mark.parametrize(("text", "mentions"), BAD, ids=[words[-1] for _, words in BAD])
def test_a_bad_config_is_refused_with_its_cause(tmp_path, text, mentions):
    negate(tmp_path / "zoo")
    (tmp_path / "zoo/fixturegen.toml").write_bytes(text if type(text) is bytes else text.encode())
    with pytest.raises(fixturegen.FixturegenError) as raised:
        fixturegen.build(tmp_path / "zoo", tmp_path / "out")
    assert raised.value.exit_code == 2
    assert [w for w in ["fixturegen.toml", *mentions] if w not in str(raised.value)] == []
    assert not (tmp_path / "out").exists()


def test_a_rule_may_override_an_initializer(tmp_path):
    inputs, weights = zoos.declare({"pixels": X, "gain": X}), zoos.protos({"gain": X})
    zoos.add_model(tmp_path / "zoo", zoos.SCALE, inputs, zoos.declare(NEG_OUT), weights=weights)
    rules(
        tmp_path / "zoo", 'model = [{match = "**", inputs.gain.fill = 5, inputs.pixels.fill = 2}]'
    )
    build(tmp_path / "zoo", tmp_path / "out")
    assert read_case(tmp_path / "out/opset17/net/synthetic_0")[1]["scores"].tolist() == [[10] * 3]
