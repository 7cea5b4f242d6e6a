"""`max_differing`, `min_cosine` and `mask`."""

import re

import numpy as np
import pytest

from fixturegen.core.tolerance import Tolerance
from fixturegen.tensors.arrays import from_array
from fixturegen.tensors.compare import compare
from tests.support.explained import changed

STATES = np.arange(1.0, 25.0, dtype=np.float32).reshape(2, 3, 4)
MASK = np.array([[1, 1, 1], [1, 1, 0]])


def differs(want, got, given=MASK, **keys):
    inputs = {"attention": from_array(given)}
    return compare("y", from_array(want), from_array(got), Tolerance(**keys), inputs)


def test_a_share_may_differ_but_not_by_a_nan():
    got = changed(STATES, (0, 0, slice(3)), 99)
    assert differs(STATES, got, max_differing=0.125) is None
    assert "would pass" not in differs(STATES, got, max_differing=0.12).message
    one = changed(STATES, (0, 0, 0), 99)
    assert "; max_differing = 0.042 would pass" in differs(STATES, one, max_differing=0.01).message
    for broken in (np.nan, np.inf):
        found = differs(STATES, changed(STATES, (0, 0, 0), broken), max_differing=0.9)
        assert "would pass" not in found.message
    words = np.array(list("abcd"), object)
    assert differs(words, changed(words, 0, "z"), max_differing=0.25) is None


def test_the_cosine_is_of_each_row_and_the_advice_passes():
    assert differs(STATES, STATES * 3, min_cosine=0.999999) is None
    got = changed(STATES, (0, 0), STATES[0, 0, ::-1])
    found = differs(STATES, got, min_cosine=0.9)
    assert "1 of 6 rows" in found.message and "row [0, 0], with a cosine of 0.6666" in found.message
    assert "would pass" not in found.message
    near = changed(STATES, (0, 0, 0), 1.5)
    advice = re.search(
        r"min_cosine = (\S+) would", differs(STATES, near, min_cosine=0.9999).message
    )
    assert differs(STATES, near, min_cosine=float(advice[1])) is None
    assert differs(STATES, got, min_cosine=0.9, max_differing=0.17) is None


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_the_cosine_holds_at_any_scale(scale):
    want = STATES.astype(float) * scale
    assert differs(want, want * 1.5, min_cosine=0.9999) is None
    assert "would pass" not in differs(want, -want, min_cosine=0.1).message


@pytest.mark.parametrize(
    ("place", "value"), [((1, 1), 0), ((1, 1, 2), np.nan), ((0, 0, 0), np.inf)]
)
def test_a_row_without_a_cosine_passes_only_against_its_like(place, value):
    odd = changed(STATES, place, value)
    for pair in ((STATES, odd), (odd, STATES)):
        assert "only one side" in differs(*pair, min_cosine=0.01, max_differing=0.9).message
    assert differs(odd, odd * 2, min_cosine=0.9999) is None


@pytest.mark.parametrize("keys", [{}, {"min_cosine": 0.999}, {"any_row_order": True}])
def test_a_mask_hides_its_zeros_and_nothing_else(keys):
    assert differs(STATES, changed(STATES, (1, 2), np.nan), mask="attention", **keys) is None
    moved = changed(changed(STATES, (1, 2), STATES[1, 1]), (1, 1), -1)
    assert differs(STATES, moved, mask="attention", **keys).code == "value-mismatch"


def test_a_share_is_of_the_values_that_count():
    found = differs(STATES, changed(STATES, (0, 0), 0), mask="attention", max_differing=0.18)
    assert (found.count, found.size) == (4, 20)


@pytest.mark.parametrize(
    ("output", "given", "keys", "said"),
    [
        (STATES, MASK, {"mask": "atention"}, 'Did you mean "attention"?'),
        (STATES[:, 0], MASK, {"mask": "attention"}, "does not fit"),
        (STATES.transpose(0, 2, 1), MASK, {"mask": "attention"}, "does not fit"),
        (STATES[:, 0, 0], MASK, {"mask": "attention"}, "does not fit"),
        (STATES, MASK * 0, {"mask": "attention"}, "nothing to compare"),
        (STATES, (MASK - 1) * 1e4, {"mask": "attention"}, "negative"),
        (STATES, MASK.astype(str), {"mask": "attention"}, "strings"),
        (STATES[..., :1], MASK, {"min_cosine": 0.9}, "two or more"),
        (STATES.astype(str), MASK, {"min_cosine": 0.9}, "two or more"),
    ],
)
def test_a_key_that_cannot_apply_fails_even_equal_tensors(output, given, keys, said):
    found = differs(output, output, given, **keys)
    assert found.code == "invalid-tolerance" and said in found.message


def test_a_mask_that_marks_the_padding_is_refused():
    inputs, want = {"src_key_padding_mask": from_array(MASK == 0)}, from_array(STATES)
    wrong = from_array(changed(STATES, (0, 0), 999))
    found = compare("y", want, wrong, Tolerance(mask="src_key_padding_mask"), inputs)
    assert found.code == "invalid-tolerance" and "marks padding" in found.message


def test_no_bound_is_offered_for_a_plainly_wrong_answer():
    assert differs(np.int64(1), np.int64(0)).message.endswith("; expected 1, got 0")
    assert "atol = 1.1 would pass" in differs(np.uint8([90]), np.uint8([89])).message
    for want, got in ([0.8, 0.2], [0.2, 0.8]), ([4000, 0.2], [4000, 0.6]):
        assert "would pass" not in differs(np.float32(want), np.float32(got)).message
