"""CPU seconds to compare shuffled rows under `any_row_order`: python -m benchmarks.any_row_order"""

import sys
import time
from collections.abc import Iterator

import numpy as np

from fixturegen.core.tolerance import Tolerance
from fixturegen.tensors.arrays import Array, from_array
from fixturegen.tensors.compare import compare

LIMIT = Tolerance(1e-3, 1e-5, any_row_order=True)


def replies(count: int) -> Iterator[tuple[str, Array, Array, bool]]:
    """A name, the expected rows, those of the reply, and whether they must pass."""
    random = np.random.default_rng(0)

    def noisy(rows: Array, share_of_rtol: float = 0.01) -> Array:
        noise = random.uniform(-1, 1, rows.shape) * LIMIT.rtol * share_of_rtol
        return random.permutation(rows * (1 + noise))

    boxes = random.uniform(0, 640, (count, 6))
    yield "boxes", boxes, noisy(boxes), True
    yield "boxes, noise near the bound", boxes, noisy(boxes, 0.95), True
    yield "boxes, one wrong", boxes, noisy(np.vstack([boxes[1:], -boxes[:1]])), False
    yield "boxes, all wrong", boxes, noisy(boxes * 1.01), False
    ties = random.integers(1, 8, (count, 6)).astype(float)
    yield "ties in every column", ties, noisy(ties), True
    padded = np.where(random.random((count, 1)) < 0.9, [0, 0, 0, 0, np.nan, -1], boxes)
    yield "nine in ten are equal, with NaN", padded, noisy(padded), True
    scores = random.random((count, 1))
    yield "one value a row", scores, noisy(scores, 0.95), True
    line = 1 + np.arange(count)[:, None] * 1e-4
    yield "a line of neighbours, one lost", line, noisy(np.vstack([line[1:], line[-1:] * 2])), False
    crowd = random.uniform(1, 1.01, (count, 2))
    yield "each fits thousands", crowd, noisy(crowd), True
    yield "each fits thousands, noise near the bound", crowd, noisy(crowd, 0.95), True
    yield "each fits thousands, one wrong", crowd, noisy(np.vstack([crowd[1:], [[2, 2]]])), False


def main(counts: list[int]) -> None:
    table: dict[str, list[str]] = {"Rows": [f"{count:,}" for count in counts]}
    table["---"] = ["---"] * len(counts)
    for count in counts:
        for name, want, got, passes in replies(count):
            expected, actual = (from_array(rows.astype(np.float32)) for rows in (want, got))
            start = time.process_time()
            if (compare("y", expected, actual, LIMIT) is None) != passes:
                sys.exit(f"wrong verdict for {name}")
            table.setdefault(name, []).append(f"{time.process_time() - start:.2f}")
    for name, cells in table.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or [10_000, 100_000])
