"""Pairs expected rows with actual ones, for outputs whose row order is free."""

from collections import deque
from collections.abc import Iterable, Sequence


def pair_rows(candidates: Sequence[Iterable[int]]) -> list[int]:
    """Give each row a partner of its own from among its candidates, for as many as can have one.

    Taking the first fit is not enough, as under a tolerance one row may fit several.
    Rows left without a partner get the remaining ones, in order.
    """
    partner: dict[int, int] = {}
    owner: dict[int, int] = {}
    for row in range(len(candidates)):
        free, reached_from = _path_to_free(row, candidates, owner)
        while free is not None:
            taker = reached_from[free]
            given_up = partner.get(taker)
            partner[taker], owner[free] = free, taker
            free = given_up
    spare = (index for index in range(len(candidates)) if index not in owner)
    return [partner[row] if row in partner else next(spare) for row in range(len(candidates))]


def _path_to_free(
    row: int, candidates: Sequence[Iterable[int]], owner: dict[int, int]
) -> tuple[int | None, dict[int, int]]:
    reached_from: dict[int, int] = {}
    waiting = deque([row])
    while waiting:
        current = waiting.popleft()
        for index in map(int, candidates[current]):
            if index not in reached_from:
                reached_from[index] = current
                if index not in owner:
                    return index, reached_from
                waiting.append(owner[index])
    return None, reached_from
