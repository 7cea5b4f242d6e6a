"""Gives as many rows as possible a partner that fits, without trying every pair.

Taking the first fit is not enough, as under a tolerance one row may fit several. So grids pair
most rows quickly, and a search for augmenting paths then makes the pairing a largest one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fixturegen.tensors.arrays import Array

ALONE = -1
_LEAF_ROWS = 8
_FEW_ROWS = 32
_VALUES_AT_ONCE = 1 << 17
_SOME_COLUMNS = 12


@dataclass(frozen=True)
class Rows:
    """Two sides' rows as points, on axes along which the tolerance is about 1."""

    wanted: Array
    received: Array
    low: Array
    high: Array
    """A box around each wanted row. No row outside it fits."""
    fits: Callable[[Array, Array], Array]
    """Given indices of wanted and of received rows, which pairs fit. It has the last word."""


def partners(rows: Rows) -> Array:
    """The index of each wanted row's partner, or ALONE."""
    partner = np.full(len(rows.wanted), ALONE)
    _pair_on_grids(rows, partner)
    if (partner != ALONE).all():
        return partner
    if (swept := _along_one_axis(rows)) is not None:
        return swept
    tree, by_rank = _BoxTree(rows), np.empty_like(partner)
    # In a crowd, the nearest partner strands others at its edge. Pairing by rank does not.
    by_rank[tree.twins] = np.where(rows.fits(tree.twins, tree.order), tree.order, ALONE)
    partner = min(partner, by_rank, key=lambda pairing: int((pairing == ALONE).sum()))
    while _may_grow(rows, partner) and _augment(tree, partner):
        pass
    return partner


def _along_one_axis(rows: Rows) -> Array | None:
    """A largest pairing by the widest column alone. If it holds in all columns, none is larger.

    This pairs rows that lie in a line, where chains of swaps would be as long as the tensor.
    """
    column = np.ptp(rows.received, axis=0).argmax()
    wanted, received = np.argsort(rows.high[:, column]), np.argsort(rows.received[:, column])
    low, high = rows.low[wanted, column], rows.high[wanted, column]
    if (np.diff(low) < 0).any():
        return None  # one range lies within another, so the first fit may not be the best
    points = rows.received[received, column]
    starts, ends = np.searchsorted(points, low), np.searchsorted(points, high, "right")
    partner, first_free = np.full(len(wanted), ALONE), 0
    for row, start, end in zip(wanted.tolist(), starts.tolist(), ends.tolist(), strict=True):
        if (first_free := max(first_free, start)) < end:
            partner[row], first_free = received[first_free], first_free + 1
    paired = np.flatnonzero(partner != ALONE)
    return partner if rows.fits(paired, partner[paired]).all() else None


def _may_grow(rows: Rows, partner: Array) -> bool:
    """A few spare rows that are near no wanted one need no search, which would visit all rows."""
    left = rows.received[spare(partner)]
    return len(left) > _FEW_ROWS or any(
        ((rows.low <= point) & (point <= rows.high)).all(axis=1).any() for point in left
    )


def spare(partner: Array) -> Array:
    """The received rows that nobody has."""
    return np.flatnonzero(_owners(partner) == ALONE)


def _owners(partner: Array) -> Array:
    owner, paired = np.full(len(partner), ALONE), np.flatnonzero(partner != ALONE)
    owner[partner[paired]] = paired
    return owner


def _pair_on_grids(rows: Rows, partner: Array) -> None:
    """Try rows that share a cell. Fine grids come first, as the nearest is the likeliest."""
    random, width = np.random.default_rng(0), rows.wanted.shape[1]
    for attempt, size in enumerate(np.geomspace(2**-8, 2**14, 64)):
        sides = np.flatnonzero(partner == ALONE), spare(partner)
        if not sides[0].size:
            return
        # Of many columns, noise takes one or another into the next cell.
        columns = random.permutation(width)[: _SOME_COLUMNS if attempt % 2 else width]
        shift, weights = random.random(len(columns)), random.uniform(1, 2, len(columns))
        keys = []
        for points, side in zip((rows.wanted, rows.received), sides, strict=True):
            cells = np.floor(points[np.ix_(side, columns)] / size + shift) * weights
            keys.append(_with_turn(cells.view(np.uint64).sum(axis=1)))
        _, one, other = np.intersect1d(keys[0], keys[1], return_indices=True)
        wanted, received = sides[0][one], sides[1][other]
        fitting = rows.fits(wanted, received)
        partner[wanted[fitting]] = received[fitting]


def _with_turn(hashes: Array) -> Array:
    """Make equal hashes distinct: the third of a cell then meets the other side's third."""
    order = np.argsort(hashes)
    ordered, found = hashes[order], np.empty_like(hashes)
    turn = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    found[order] = ordered + turn.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return found


class _BoxTree:
    """A k-d tree of the received rows, which hands each of them out once."""

    def __init__(self, rows: Rows) -> None:
        self.rows, count = rows, len(rows.received)
        self.depth = (count // _LEAF_ROWS).bit_length()
        self.order, self.boxes = np.arange(count), []
        self.twins = np.arange(count)
        """The wanted rows, sorted by the same cuts."""
        for level in range(self.depth + 1):
            self.edges = (np.arange(2**level + 1) * count) >> level
            points, starts = rows.received[self.order], self.edges[:-1]
            low, high = np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)
            self.boxes.append((low, high))
            node = np.repeat(np.arange(2**level), np.diff(self.edges))
            widest = (high - low).argmax(axis=1)[node]
            self.order = self.order[np.lexsort((rows.received[self.order, widest], node))]
            self.twins = self.twins[np.lexsort((rows.wanted[self.twins, widest], node))]
        self.refill()

    def refill(self) -> None:
        self.left = np.ones(len(self.order), bool)
        self.left_in_leaf = np.diff(self.edges)

    def hand_out(self, askers: Array) -> tuple[Array, Array]:
        """Each remaining row that fits one of these wanted rows, and that one."""
        found = [(askers[:0], askers[:0])]
        most = max(2, _VALUES_AT_ONCE // _LEAF_ROWS // self.rows.low.shape[1])
        pending = [(0, askers, np.zeros_like(askers))]
        left_before = np.append(0, np.cumsum(self.left_in_leaf))
        while pending:
            level, askers, nodes = pending.pop()
            if len(askers) > most:
                # A few go first. What they take, the others need not look at.
                pending += [(level, askers[part], nodes[part]) for part in _halves(len(askers))]
                continue
            (low, high), below = self.boxes[level], self.depth - level
            near = left_before[(nodes + 1) << below] > left_before[nodes << below]
            near &= (self.rows.low[askers] <= high[nodes]).all(axis=1)
            near &= (self.rows.high[askers] >= low[nodes]).all(axis=1)
            askers, nodes = askers[near], nodes[near]
            if askers.size and below:
                pending.append((level + 1, askers.repeat(2), (nodes[:, None] * 2 + [0, 1]).ravel()))
            elif askers.size:
                found.append(self._from_leaves(askers, nodes))
                left_before = np.append(0, np.cumsum(self.left_in_leaf))
        takers, taken = zip(*found, strict=True)
        return np.concatenate(takers), np.concatenate(taken)

    def _from_leaves(self, askers: Array, leaves: Array) -> tuple[Array, Array]:
        places = self.edges[leaves, None] + np.arange(_LEAF_ROWS)
        inside = places < self.edges[leaves + 1, None]
        pairs, slots = np.nonzero(inside & self.left.take(places, mode="clip"))
        places = places[pairs, slots]
        fitting = self.rows.fits(askers[pairs], self.order[places])
        places, first = np.unique(places[fitting], return_index=True)
        pairs = pairs[fitting][first]
        self.left[places] = False
        np.subtract.at(self.left_in_leaf, leaves[pairs], 1)
        return askers[pairs], self.order[places]


def _halves(count: int) -> tuple[slice, slice]:
    return slice(count // 2, None), slice(count // 2)


def _augment(tree: _BoxTree, partner: Array) -> bool:
    """Search from all lone rows at once for chains of swaps that end at a spare row."""
    tree.refill()
    owner, origin = _owners(partner), np.arange(len(partner))
    reached_from, end = np.full((2, len(partner)), ALONE)
    frontier = np.flatnonzero(partner == ALONE)
    while frontier.size:
        takers, taken = tree.hand_out(frontier)
        reached_from[taken] = takers
        unowned = owner[taken] == ALONE
        end[origin[takers[unowned]]] = taken[unowned]
        frontier = owner[taken[~unowned]]
        origin[frontier] = origin[takers[~unowned]]
        frontier = frontier[end[origin[frontier]] == ALONE]
    freed = end[end != ALONE]
    while freed.size:
        takers = reached_from[freed]
        partner[takers], freed = freed, partner[takers]
        freed = freed[freed != ALONE]
    return bool((end != ALONE).any())
