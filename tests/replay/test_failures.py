"""A failure says what its case is for, where its rows came from, and what pattern it has."""

import numpy as np
import pytest

from tests.replay.support import against, amend, both, codes
from tests.support.cli import build
from tests.support.wrong_servers import Behaviour, compute, write_model

FOUR = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
CASES = {"first": FOUR, "negative_values": -(FOUR**2), "one_row": FOUR[:1] + 100, "second": FOUR**3}
SIGNS = {"negative values": "Check that the server does not clip its input"}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    root = tmp_path_factory.mktemp("failures")
    write_model(root / "zoo/pair", **CASES)
    build(root / "zoo", root / "out", "--format", "v2")
    batch = {"several rows": "Check the batching"}
    lines = [f"rows.csv line {line}" for line in (2, 3, 4, 5)]
    amend(
        root / "out/pair",
        first={"purpose": "This case has four rows.", "provenance": lines, "traits": batch},
        negative_values={"purpose": "This case is below zero", "traits": SIGNS | batch},
        second={"traits": batch},
    )
    return root / "out"


def each(spoil):
    return lambda outputs: {name: spoil(values) for name, values in outputs.items()}


PATTERNS = {
    "The reply is another case's": (lambda _: compute(CASES["second"]), 'that of "second"'),
    "The rows are in reverse order": (each(lambda a: a[::-1]), "batch"),
    "Rows are swapped": (each(lambda a: a[[1, 0, 2, 3]]), "batch"),
    "A row is repeated in place of others": (each(lambda a: a[[0, 1, 1, 3]]), "batch"),
    "Outputs are swapped": (lambda o: {"double": o["next"], "next": o["double"]}, 'as "next"'),
    "An axis of size 1 is dropped or added": (each(lambda a: a[None]), "batch axis"),
    "The values are all zeros": (lambda o: o | {"next": o["next"] * 0}, "buffers"),
    "The values are off by a constant factor": (each(lambda a: a * np.float32(1.03)), "1.03 times"),
}


@pytest.mark.parametrize("cause", PATTERNS)
def test_a_pattern_is_named(out, cause):
    spoil, words = PATTERNS[cause]
    for result in against("http", out, Behaviour(outputs=spoil), only="pair/first").results:
        assert result.details["cause"] == cause and words in result.message
        assert result.details["purpose"] == "This case has four rows."
        assert result.message.startswith(f"This case has four rows.\n{cause}")


def test_no_pattern_is_made_up_and_the_wrong_rows_are_shown(out):
    bump = np.float32([[0], [5], [0], [7]])
    server = Behaviour(outputs=each(lambda a: a + bump))
    [result] = against("grpc", out, server, only="pair/first").results
    assert "cause" not in result.details
    shown = [line for line in result.message.split("\n") if "rows.csv" in line]
    assert shown == ["Wrong row 1 is from rows.csv line 3", "Wrong row 3 is from rows.csv line 5"]


def test_the_narrowest_trait_of_all_failing_cases_is_named(out):
    clipping = Behaviour(outputs=each(lambda a: np.maximum(a, 1)))
    [failed] = [r for r in against("grpc", out, clipping).results if r.status == "failed"]
    assert failed.details["cause"] == "Only the cases with negative values fail"
    assert failed.message.startswith("This case is below zero\nOnly the cases with negative")
    assert SIGNS["negative values"] in failed.message and "batching" not in failed.message
    # With no passing case, or a failing one that lacks it, a trait explains nothing.
    assert "cause" not in against("grpc", out, clipping, only="pair/neg*").results[0].details
    wider = Behaviour(outputs=each(lambda a: np.maximum(a, 1) + np.float32(len(a) == 1)))
    assert not any("cause" in r.details for r in against("grpc", out, wider).results)


@both
def test_a_refusal_shows_the_servers_metadata_beside_ours(out, scheme):
    server = Behaviour(metadata=[("x", "FP64", [-1, 3]), ("mask", "INT32", [1])])
    server.infer = lambda read: None
    report = against(scheme, out, server, only="pair/second")
    assert codes(report)[0] == "request-refused"
    assert report.results[0].message.split("\n")[1:5] == [
        "Its metadata differs at each `!`:",
        '! input "x": the server has float64[?,3], we have float32[4,3]',
        '! input "mask": the server has int32[1], we have none',
        '  output "double": the server has float32[?,3], we have float32[4,3]',
    ]
