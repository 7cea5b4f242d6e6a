"""`any_row_order` against a slow search that tries every pair."""

import numpy as np
import pytest

from fixturegen.core.tolerance import Tolerance
from fixturegen.tensors import rows
from fixturegen.tensors.arrays import from_array
from fixturegen.tensors.compare import compare


def most_pairs(fits):
    owner = {}

    def place(row, seen):
        for other in np.flatnonzero(fits[row]):
            if other not in seen:
                seen.add(other)
                if other not in owner or place(owner[other], seen):
                    owner[other] = row
                    return True
        return False

    return sum(place(row, set()) for row in range(len(fits)))


def differs(want, got, **keys):
    return compare("y", from_array(want), from_array(got), Tolerance(any_row_order=True, **keys))


@pytest.mark.parametrize("kind", ["floats", "integers", "complex", "cosine"])
def test_as_many_rows_are_paired_as_can_be(kind, monkeypatch):
    paired, verdicts = [], set()
    monkeypatch.setattr(rows, "_pair_wrong_rows", _counting(rows._pair_wrong_rows, paired))
    for seed in range(25):
        random = np.random.default_rng(seed)
        shape = random.integers(2, 70), random.integers(1 + (kind == "cosine"), 4)
        want = random.integers(1, 6, shape).astype(float)
        reach = random.choice([1.0, 1.3, 2.0])
        got = want + random.uniform(-reach, reach, shape) * (random.random(shape) < 0.7)
        keys = {"atol": 1.0, "rtol": random.choice([0, 0.05])}
        if kind == "floats":
            for special in (np.nan, np.inf, -np.inf):
                where = random.random(shape) < 0.05
                want[where] = got[where] = special
        elif kind == "integers":
            want, got = want.astype(int), got.round().astype(int)
        elif kind == "complex":
            want, got = want * (0.6 + 0.8j), got * (0.6 + 0.8j)
        got = random.permutation(got)
        fits = np.isclose(got[None], want[:, None], equal_nan=True, **keys).all(axis=2)
        if kind == "cosine":
            keys, lengths = {"min_cosine": 0.97}, np.linalg.norm([want, got], axis=2)
            fits = want @ got.T / np.outer(*lengths) >= 0.97
        paired[:] = [len(want)]
        verdicts.add(passed := differs(want, got, **keys) is None)
        assert (paired[-1], passed) == (most := most_pairs(fits), most == len(want)), seed
    assert verdicts == {True, False}


def _counting(function, paired):
    def counted(found, partner):
        paired.append(int((partner >= 0).sum()))
        function(found, partner)

    return counted


@pytest.mark.parametrize(
    "values",
    [
        np.arange(2**60, 2**60 + 40).reshape(20, 2),
        np.array([[word, "é"] for word in "abcdefgh"], object),
        np.array([[0.0, np.nan], [1e-300, 1], [1e300, 1], [-np.inf, 1], [2e-300, 1]]),
        np.eye(5, dtype=bool),
    ],
)
def test_exact_rows(values):
    assert differs(values, values[::-1]) is None
    assert differs(values, values[[1, *range(1, len(values))]][::-1])


def test_rows_stay_within_their_member_of_the_batch():
    batch = np.arange(24.0).reshape(3, 4, 2)
    assert differs(batch, batch[:, ::-1]) is None
    assert differs(batch, batch[::-1]).count == 16


def test_only_the_wrong_values_of_shuffled_rows_count():
    want = np.arange(600.0).reshape(100, 6)
    got = want[::-1].copy()
    got[[3, 50, 70], [0, 2, 5]] = -1
    assert differs(want, got).count == 3
    assert differs(want, got, max_differing=0.005) is None
