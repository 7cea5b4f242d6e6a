"""The example zoo is what its script writes, and it builds as the manual says."""

import runpy

import numpy as np

from tests.support.cli import ROOT, build
from tests.support.data_zoo import record, stored

ZOO = ROOT / "examples/own_data"


def test_the_script_reproduces_the_models(tmp_path):
    runpy.run_path(ROOT / "examples/make_models.py")["main"](tmp_path)
    written = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.*")]
    assert len(written) == 9
    for name in written:
        assert (tmp_path / name).read_bytes() == (ZOO.parent / name).read_bytes()


def test_it_builds(tmp_path):
    assert build(ZOO, tmp_path, "--strict").counts == {"built": 5}
    customers = tmp_path / "churn/customers"
    assert (stored(customers)["leaves"] > 0.5).ravel().tolist() == [True, False, False, False]
    assert record(customers)["provenance"][0] == "customers.csv line 2: basic, 2, 79.90"
    tokens = np.hstack([stored(tmp_path / f"speller/starts_step_{n}")["tokens"] for n in range(4)])
    assert tokens.tolist() == [[0, 1, 3, 6], [5, 6, 8, 11]]
