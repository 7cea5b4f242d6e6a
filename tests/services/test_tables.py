"""`test` judges a service that takes rows, from a bare ONNX file and a URL."""

import json
import math
from functools import partial

import pytest

from tests.support.cli import build, reported
from tests.support.table_service import (
    price,
    record,
    risk,
    save_classifier,
    save_regressor,
    serving_rows,
)

CUSTOMER = record(Age="number", Spend="number", City="string")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    save_classifier(folder / "churn/model.onnx")
    return folder


def judged(folder, url, expect, model="churn"):
    flags = "--out", "out", "--concurrency", 1
    return reported("test", model, url, *flags, cwd=folder, expect=expect)


def diagnoses(run):
    return {each.get("diagnosis") for each in run.results.values() if each["status"] == "failed"}


def scored(chance):
    return {"prediction": int(chance > 0.5), "probability": round(chance, 4)}


def mlflow(change=dict, reply=scored, order=list):
    def answer(body):
        rows = order(body["dataframe_records"])
        return {"predictions": [reply(risk(row | change(row))) for row in rows]}

    return serving_rows("/invocations", answer)


def test_healthy_servers_pass_in_every_form(folder):
    seen = []

    def one_row(body):
        seen.append(row := {name.lower(): value for name, value in body.items()})
        if row["age"] is None or row["age"] % 1 or not 0 < row["age"] < 120:
            raise ValueError("age is a whole number of years")
        chance = risk(row)
        own = round(max(chance, 1 - chance), 2)
        return {"is_risky": chance > 0.5, "probability": own, "latency_ms": 0.4, "Age": row["age"]}

    with serving_rows("/score", one_row, CUSTOMER) as url:
        assert "declines such a row" in judged(folder, f"{url}/score", 0).said
    assert {30, 31, 60, 61, 0, None, 2**24 - 1} <= {row["age"] for row in seen}
    assert {"Cork", "Malmö"} < {row["city"] for row in seen}
    with mlflow() as url:
        assert judged(folder, url, 0).results["churn/many_rows"]["status"] == "passed"


def softmax(chance):
    return scored(1 / (1 + math.exp(1 - 2 * chance)))


@pytest.mark.parametrize(
    ("diagnosis", "fault"),
    [
        ("missing-values", {"change": lambda row: {"age": row["age"] or 0}}),
        ("missing-values", {"change": lambda row: {"age": row["age"] or None}}),
        ("columns", {"change": lambda row: {"city": row["city"].replace("ö", "o")}}),
        ("columns", {"change": lambda row: {"spend": int(row["spend"])}}),
        ("activation", {"reply": softmax}),
        ("labels", {"reply": lambda chance: int(chance < 0.5)}),
        ("labels", {"reply": lambda chance: {"probability": 1 - chance}}),
        ("order", {"order": lambda rows: rows[::-1]}),
        ("batch-size", {"order": lambda rows: rows[:50]}),
    ],
)
def test_a_fault_is_named(folder, diagnosis, fault):
    with mlflow(**fault) as url:
        assert diagnoses(judged(folder, url, 1)) - {None} == {diagnosis}


def labelled(p, **fields):
    return {"prediction": int(p > 0.5), **fields}


@pytest.mark.parametrize(
    "reply",
    [
        lambda p, wrong: labelled(p, risk=1 - p if wrong else p),
        lambda p, wrong: labelled(p, p_0=p if wrong else 1 - p, p_1=p),
        lambda p, wrong: labelled(p, fraud_probability=max(p, 1 - p) if wrong else p),
        lambda p, wrong: labelled(p, probability=None if wrong else p),
        lambda p, wrong: labelled(p, scores={"sound": 1 - p, "fraud": p + wrong / 10}),
        lambda p, wrong: {"is_fraud": "Yes" if (p > 0.5) != wrong else "No", "probability": p},
    ],
)
def test_no_part_of_an_answer_goes_unjudged(folder, reply):
    for wrong in (False, True):
        with mlflow(reply=partial(reply, wrong=wrong)) as url:
            judged(folder, url, int(wrong))


def test_a_lone_label_passes_with_a_note(folder):
    with mlflow(reply=lambda p: labelled(p, sum_at_risk=120.5)) as url:
        assert "only its label is judged" in judged(folder, url, 0).said


@pytest.mark.parametrize(
    ("said", "code"), [("only 8 rows per request", 0), ("cannot broadcast", 1)]
)
def test_a_small_batch_is_declined_only_for_its_size(folder, said, code):
    def order(rows):
        if len(rows) > 8:
            raise ValueError(said)
        return rows

    with mlflow(order=order) as url:
        assert said in judged(folder, url, code).said


def test_a_crash_is_no_refusal(folder):
    def change(row):
        if (row["age"] or 0) > 2**15:
            raise OverflowError("int too large to convert")
        return row

    with mlflow(change) as url:
        assert "too large to convert" in judged(folder, url, 1).said


def test_columns_are_never_matched_by_position(folder):
    asked, schema = [], record(features={"type": "array", "items": {"type": "number"}})
    with serving_rows("/score", asked.append, schema) as url:
        said = judged(folder, f"{url}/score", 2).said
    assert "[[endpoint]]" in said and '"spend":"$row.spend"' in said and not asked


def test_a_rule_names_a_matrix_and_data_adds_rows(tmp_path):
    save_regressor(tmp_path / "houses/model.onnx")
    (tmp_path / "sold.csv").write_text("rooms,street,area\n4,Mill Lane,61.3\n2,Quay,140\n")
    seen, gain, most = [], [1], [math.inf]

    def answer(body):
        seen.extend(body["houses"])
        if any(row["area"] > most[0] for row in body["houses"]):
            raise ValueError(f"area should be less than {most[0]}")
        return {"prices": [round(gain[0] * price(row), -1) for row in body["houses"]], "count": 1}

    schema = record(houses={"type": "array", "items": record(rooms="number", area="number")})
    with serving_rows("/price", answer, schema) as url:
        assert "columns.X = [" in judged(tmp_path, f"{url}/price", 2, "houses").said
        rule = 'match = "houses"\ntask = "predict"\ncolumns.X = ["area", "rooms"]\n'
        (tmp_path / "fixturegen.toml").write_text(f'[[model]]\n{rule}data = "sold.csv"\n')
        judged(tmp_path, f"{url}/price", 0, "houses")
        assert {"area": 61.3, "rooms": 4} in seen
        most[0] = 120  # a range excuses made-up rows, and none of the user's
        results = judged(tmp_path, f"{url}/price", 1, "houses").results
        assert all("sold" in name for name, own in results.items() if own["status"] == "failed")
        gain[0], most[0] = 1.005, math.inf
        judged(tmp_path, f"{url}/price", 1, "houses")


def test_build_writes_rows_for_named_columns_only(tmp_path):
    save_classifier(tmp_path / "zoo/churn/model.onnx")
    save_regressor(tmp_path / "zoo/houses/model.onnx")
    zoo, out = tmp_path / "zoo", tmp_path / "out"
    build(zoo, out, defaults=True)
    groups = {
        p.parent.name: json.loads(p.read_text())["groups"] for p in out.glob("*/manifest.json")
    }
    assert "(service)" in groups["churn"] and "(service)" not in groups["houses"]
    assert build(zoo, out, "--check", defaults=True).counts.keys() == {"unchanged"}
    with mlflow() as url:
        run = reported("replay", out, url, "--only", "churn")
    assert run.counts.keys() == {"passed"} and not run.report["warnings"]
