"""What a table model's graph says of each column: its thresholds, scale and categories."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from msgspec import Struct

from fixturegen.model.flow import LINK, Flow, Step, stored_array
from fixturegen.model.uses import trace

Column = tuple[str, int]
"""An input, and a place in each of its rows."""
Bounds = dict[Column, tuple[float, float]]
"""Values lie strictly between the two, or are both."""

_SAME = {LINK, "Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Imputer"}
_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
_CATEGORIES = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "pool_strings")
_ANYWHERE = (-math.inf, math.inf)
_LEAVES = 4000
_DEPTH = 32


class _Feature(Struct, frozen=True):
    """A column, as `gain * value + shift`."""

    column: Column
    gain: float = 1.0
    shift: float = 0.0


_Features = list[_Feature | None]


class _Split(Struct, frozen=True):
    feature: int
    mode: str
    threshold: float
    children: tuple[object, object]
    """If it holds, and if not. A leaf is no key of the ensemble's splits."""


class Columns:
    def __init__(self, flow: Flow, widths: Mapping[str, int]) -> None:
        """`widths` is the number of columns of each input that could be a table."""
        self._flow, self._widths = flow, widths
        self._known: dict[str, _Features] = {}
        self.marks: dict[Column, set[float]] = defaultdict(set)
        """The thresholds, between which values are worth trying."""
        self.in_trees: set[Column] = set()
        self.spreads: dict[Column, tuple[float, float]] = {}
        """The mean and the deviation that a scaler takes out."""
        self.categories: dict[Column, dict[Any, None]] = defaultdict(dict)
        self.closed: set[Column] = set()
        """Those whose encoder was not told what to do with an unknown category."""
        self.take_gaps: set[Column] = set()
        self.fills: dict[Column, float] = {}
        """What an imputer puts in a gap."""
        self._trees: list[list[Bounds]] = []
        for step in flow.steps:
            if step.op.startswith("TreeEnsemble"):
                self._read_trees(step)
        for step in flow.steps:
            for feature in self._features(step.outputs[0]) if step.op == "Scaler" else ():
                if feature and feature.column not in self.in_trees:
                    self.marks[feature.column].update(_usual_values(feature))
                if feature:
                    spread = -feature.shift / feature.gain, 1 / abs(feature.gain)
                    self.spreads.setdefault(feature.column, spread)
            self._read_gaps(step)
        for name, width in widths.items():
            self._read_categories(name, width)

    def _read_gaps(self, step: Step) -> None:
        marked = step.attributes.get("replaced_value_float")
        fills_nan = step.op == "Imputer" and marked is not None and math.isnan(marked.f)
        routes_nan = any(step.integers("nodes_missing_value_tracks_true"))
        if fills_nan or routes_nan or step.op == "IsNaN":
            fills = itertools.cycle(_floats(step, "imputed_value_floats") or [math.nan])
            for feature, fill in zip(self._features(step.operand(0)), fills, strict=False):
                if feature:
                    self.take_gaps.add(feature.column)
                if feature and fills_nan:
                    self.fills.setdefault(feature.column, (fill - feature.shift) / feature.gain)

    def _read_categories(self, name: str, width: int) -> None:
        for step in (use.step for use in trace(self._flow, name)):
            listed = [step.attributes[key] for key in _CATEGORIES if key in step.attributes]
            if not listed:
                continue
            own = listed[0]
            values = [*(text.decode("utf-8", "replace") for text in own.strings), *own.ints]
            columns = [f.column for f in self._features(step.operand(0)) if f]
            # Where the graph hides the way, a lone column's nearest encoder is taken for its own.
            is_lone = width == 1 and not columns and (name, 0) not in self.categories
            is_open = step.op != "LabelEncoder" or any("default" in key for key in step.attributes)
            for column in [(name, 0)] if is_lone else columns:
                self.categories[column] |= dict.fromkeys(values)
                self.closed |= set() if is_open and step.integer("zeros", 1) else {column}

    def _features(self, name: str, depth: int = 0) -> _Features:
        """What each column of a value is. The list stops where the graph hides the rest."""
        if name in self._widths:
            return [_Feature((name, place)) for place in range(self._widths[name])]
        if name not in self._known:
            step = self._flow.producers.get(name)
            found = (
                self._derived(step, depth + 1) if step and step.inputs and depth < _DEPTH else []
            )
            self._known[name] = found or [None] * self._declared_width(name, step)
        return self._known[name]

    def _declared_width(self, name: str, step: Step | None) -> int:
        if step and step.op == "OneHotEncoder":
            count = sum(len(a.strings) + len(a.ints) for a in step.attributes.values())
            return count * max(len(self._features(step.inputs[0], _DEPTH // 2)), 1)
        shape = self._flow.shape(name) or ()
        return shape[-1] if len(shape) == 2 and isinstance(shape[-1], int) else 0

    def _derived(self, step: Step, depth: int) -> _Features:
        first = self._features(step.inputs[0], depth)
        if step.op in _SAME:
            return first
        if step.op in ("LabelEncoder", "CategoryMapper", "Binarizer", "Normalizer"):
            return [None] * len(first)
        if step.op in ("Concat", "FeatureVectorizer"):
            parts = (self._features(name, depth) for name in step.inputs)
            return [feature for part in itertools.takewhile(bool, parts) for feature in part]
        if step.op == "Scaler":
            offset, scale = (_floats(step, key) for key in ("offset", "scale"))
            return _scaled(_scaled(first, [1], [-v for v in offset] or [0]), scale or [1], [0])
        if (constant := self._flow.constant(step.operand(1))) is None:
            return []
        values = constant.reshape(-1).tolist()
        if step.op == "ArrayFeatureExtractor" or (step.op == "Gather" and step.integer("axis", 0)):
            return [first[int(at)] if -len(first) <= at < len(first) else None for at in values]
        with np.errstate(all="ignore"):
            steps: dict[str, tuple[Any, Any]] = {"Add": ([1], values), "Mul": (values, [0])}
            if constant.dtype.kind == "f":
                steps |= {"Sub": ([1], -constant.ravel()), "Div": (1 / constant.ravel(), [0])}
        return _scaled(first, *steps[step.op]) if step.op in steps and values else []

    def _read_trees(self, step: Step) -> None:
        features, (splits, roots) = self._features(step.operand(0)), _splits(step)

        def own_units(split: _Split) -> tuple[_Feature, float] | None:
            feature = features[split.feature] if 0 <= split.feature < len(features) else None
            if not feature or not abs(split.threshold) < 1e30:
                return None
            return feature, (split.threshold - feature.shift) / feature.gain

        for feature, threshold in filter(None, map(own_units, splits.values())):
            self.marks[feature.column].add(threshold)
            self.in_trees.add(feature.column)

        def paths(node: object, bounds: Bounds, depth: int) -> Iterator[Bounds]:
            if node not in splits or depth > _DEPTH:
                yield bounds
                return
            split = splits[node]
            for holds, child in zip((True, False), split.children, strict=True):
                side = {} if not (own := own_units(split)) else _side(split.mode, holds, *own)
                if (narrowed := _within(bounds, side)) is not None:
                    yield from paths(child, narrowed, depth + 1)

        left = _LEAVES
        for root in roots:
            self._trees.append(list(itertools.islice(paths(root, {}, 0), left)))
            left -= len(self._trees[-1])

    def rows_to_every_leaf(self, most: int) -> list[Bounds]:
        """Few rows that reach all leaves, or as many of them as `most` rows can."""
        rows: list[Bounds] = []
        for leaves in self._trees:
            unused = list(range(len(rows)))
            # Far apart in turn, so that a tree with too many leaves is still covered all over.
            for leaf in sorted(leaves, key=len) if len(leaves) > most else leaves:
                fits = (at for at in unused if _within(rows[at], leaf) is not None)
                if (at := next(fits, None)) is not None:
                    rows[at] = _within(rows[at], leaf) or {}
                    unused.remove(at)
                elif len(rows) < most and leaf:
                    rows.append(leaf)
        return rows

    def gaps(
        self, column: Column, bounds: tuple[float, float] = _ANYWHERE
    ) -> list[tuple[float, float]]:
        """The stretches between neighbouring thresholds, and one beyond each end."""
        if bounds[0] == bounds[1]:
            return [bounds]
        marks = sorted(self.marks[column])
        beyond = (marks[-1] - marks[0]) / max(len(marks) - 1, 1) or max(abs(marks[0]) / 2, 1)
        edges = [marks[0] - beyond, *marks, marks[-1] + beyond]
        return [(a, b) for a, b in itertools.pairwise(edges) if bounds[0] <= a and b <= bounds[1]]


def _usual_values(feature: _Feature) -> list[float]:
    """A scaler's mean, and a step to each side. Coarse, so that retraining seldom changes them."""
    step = 2.0 ** min(round(-math.log2(abs(feature.gain))), 127)
    mean = float(np.rint(-feature.shift / feature.gain / step)) * step
    return [mean - step, mean, mean + step]


def _floats(step: Step, key: str) -> list[float]:
    for name in (f"{key}_as_tensor", key):
        if (given := step.attributes.get(name)) is not None:
            values = stored_array(given.t) if given.HasField("t") else np.array(given.floats)
            return [] if values is None else list(values.reshape(-1).tolist())
    return []


def _scaled(features: _Features, gains: Any, shifts: Any) -> _Features:
    return [
        _Feature(f.column, f.gain * gain, f.shift * gain + shift)
        if f and 0 < abs(f.gain * gain) < math.inf and math.isfinite(shift)
        else None
        for f, gain, shift in zip(
            features, itertools.cycle(map(float, gains)), itertools.cycle(map(float, shifts))
        )
    ]


def _splits(step: Step) -> tuple[dict[object, _Split], list[object]]:
    """An ensemble's inner nodes, and its roots. Its newer operator numbers leaves apart."""
    features, yes, no = (
        step.integers(f"nodes_{k}ids") for k in ("feature", "truenode", "falsenode")
    )
    keys: list[Any]
    if step.op == "TreeEnsemble":
        modes = [(*_MODES, "")[int(min(mode, 6))] for mode in _floats(step, "nodes_modes")]
        ends = (step.integers(f"nodes_{side}leafs") for side in ("true", "false"))
        sides = [
            [None if leaf else child for child, leaf in zip(side, leaves, strict=False)]
            for side, leaves in zip((yes, no), ends, strict=True)
        ]
        keys, thresholds = list(range(len(modes))), _floats(step, "nodes_splits")
        roots: list[object] = list(step.integers("tree_roots"))
        children: Any = zip(*sides, strict=False)
    else:
        listed = step.attributes.get("nodes_modes")
        modes = [mode.decode() for mode in listed.strings] if listed else []
        trees, thresholds = step.integers("nodes_treeids"), _floats(step, "nodes_values")
        keys = list(zip(trees, step.integers("nodes_nodeids"), strict=False))
        roots = [next(nodes) for _, nodes in itertools.groupby(keys, lambda key: key[0])]
        children = (((tree, a), (tree, b)) for tree, a, b in zip(trees, yes, no, strict=False))
    splits = map(_Split, features, modes, thresholds, children)
    return {k: split for k, split in zip(keys, splits, strict=False) if split.mode != "LEAF"}, roots


def _side(mode: str, holds: bool, feature: _Feature, threshold: float) -> Bounds:
    if mode in _MODES[:4]:
        below = (mode in _MODES[:2]) ^ (not holds) ^ (feature.gain < 0)
        return {feature.column: (-math.inf, threshold) if below else (threshold, math.inf)}
    equal = mode in _MODES and holds == (mode == "BRANCH_EQ")
    return {feature.column: (threshold, threshold)} if equal else {}


def _within(bounds: Bounds, others: Bounds) -> Bounds | None:
    """What meets both, if anything can."""
    both = {}
    for column, (low, high) in others.items():
        least, most = bounds.get(column, _ANYWHERE)
        both[column] = start, end = max(low, least), min(high, most)
        exact = (low == high and least < low < most) or (least == most and low < least < high)
        if not (start < end or exact or (low, high) == (least, most)):
            return None
    return bounds | both
