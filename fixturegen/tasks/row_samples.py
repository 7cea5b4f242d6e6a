"""A table model's columns, and the values that its graph shows to be usual in each."""

import math
import random
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fixturegen.core.tensor import ElementType
from fixturegen.model.columns import Bounds, Column, Columns

Cells = dict[str, Any]
_WORDS = ("north", "small shop", "other")
_CLEARANCE = 4e-6
"""As a share of a value: this near a threshold, float32 and float64 may take different sides."""


@dataclass(frozen=True)
class Field:
    """One column."""

    name: str
    place: Column
    element: ElementType
    known: Columns

    @cached_property
    def categories(self) -> list[Any]:
        """Those that a careless server is likeliest to change come first."""
        found = self.known.categories.get(self.place, {})
        return sorted(found, key=lambda v: (str(v).isascii(), str(v).isalnum(), str(v).islower()))

    @property
    def is_quantity(self) -> bool:
        return self.element.kind in ("float", "int", "uint") and not self.categories

    @cached_property
    def thresholds(self) -> list[float]:
        marks = self.known.marks[self.place] if self.place in self.known.in_trees else ()
        return sorted({mark if abs(mark) > 1e-30 else 0.0 for mark in marks})  # LightGBM's zero

    @cached_property
    def is_whole(self) -> bool:
        """Exporters make floats of counts, which an API may well take as integers only."""
        if self.element.kind != "float" or self.categories:
            return True
        if marks := self.thresholds:  # trees cut at a value that they saw, or between two
            halves = [abs(2 * t - round(2 * t)) < 2e-3 + _CLEARANCE * abs(t) for t in marks]
            if fill := self.known.fills.get(self.place):  # a mean has a cut of its own on each side
                own = (fill + math.floor(fill)) / 2, (fill + math.ceil(fill)) / 2
                cuts = zip(marks, halves, strict=True)
                halves = [half or min(abs(t - cut) for cut in own) < 2e-3 for t, half in cuts]
            return sum(halves) >= 0.7 * len(halves)
        mean, deviation = self.known.spreads.get(self.place, (0, 1))
        return deviation > 0.5 or math.isclose(deviation**2, mean * (1 - mean), rel_tol=1e-3)

    @property
    def may_be_whole(self) -> bool:
        """Whether nothing in the graph says if it has decimals."""
        is_float = self.is_quantity and self.element.kind == "float"
        return is_float and self.is_whole and not self.thresholds

    def typed(self, value: Any) -> Any:
        kinds = {"float": float, "int": int, "uint": int, "bool": bool}
        return kinds.get(self.element.kind, str)(value)

    def is_on_edge(self, value: float) -> bool:
        """An integer that is itself a threshold is exact in any arithmetic."""
        at, room = bisect_left(self.thresholds, value), self.clearance(value)
        near = (t for t in self.thresholds[max(at - 1, 0) : at + 2] if abs(t - value) < room)
        return any(mark != value or value % 1 for mark in near)

    def clearance(self, value: float) -> float:
        mean, deviation = self.known.spreads.get(self.place, (0, 0))
        return _CLEARANCE * max(abs(value), abs(mean), deviation, 1e-20)

    @cached_property
    def values(self) -> list[Any]:
        """None lies far outside what the model was trained on, where an API may have a limit."""
        if self.categories or self.element.kind in ("string", "bool"):
            others = _WORDS if self.element.kind == "string" else (False, True)
            return [self.typed(value) for value in self.categories or others]
        if marks := self.thresholds:
            found = [value for value in self._beside(marks) if not self.is_on_edge(value)]
        else:
            mean, deviation = self.known.spreads.get(self.place, (2, 1))
            least = 0 if mean > 0 else -math.inf
            found = [max(mean + deviation * step / 7, least) for step in range(-7, 8)]
            digits = 0 if self.is_whole else 2 - math.floor(math.log10(deviation))
            found = [round(value, digits) for value in found]
            found += [0, 1] if self.is_whole and deviation <= 0.5 else []
        return sorted({self.typed(value) for value in found or marks})

    def _beside(self, marks: Sequence[float]) -> Iterator[float]:
        """Close to each threshold on both sides, so that a slightly changed value crosses it."""
        for at, mark in enumerate(marks):
            if self.is_whole:
                step = math.ceil(2 * self.clearance(mark))
                # XGBoost cuts at the first value of the right side, and LightGBM at 0 on the left.
                low = math.ceil(mark) - step if mark else 0
                yield from (low, low + 2 * step if self.is_on_edge(low + step) else low + step)
                yield from [mark + step] * (at + 1 < len(marks) and mark % 1 == 0)
                continue
            around = marks[max(at - 1, 0) : at + 2]
            widths = [abs(other - mark) for other in around if other != mark]
            room = min([*widths, (marks[-1] - marks[0] or abs(mark) or 1) / 50])
            room = max(room, 8 * self.clearance(mark))
            digits = 1 - math.floor(math.log10(room))
            yield from (round(mark + side * room / 2, digits) for side in (-1, 1))


def middle_row(fields: Sequence[Field]) -> Cells:
    return {f.name: f.values[len(f.values) // 2 if f.is_quantity else -1] for f in fields}


def random_row(fields: Sequence[Field], chance: random.Random, within: Bounds) -> Cells:
    def value(field: Field) -> Any:
        if field.place not in within or not field.is_quantity:
            return chance.choice(field.values)
        low, high = within[field.place]
        return chance.choice([v for v in field.values if low <= v <= high] or field.values)

    return {field.name: value(field) for field in fields}
