"""How closely an output must match."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from fixturegen.core.structs import always
from fixturegen.core.tensor import ElementType

Comparison = Literal["values", "shape", "rank"]
Precision = Literal["float32", "float16", "int8"]
"""The arithmetic that a server may use."""
PRECISIONS: tuple[Precision, ...] = ("float32", "float16", "int8")
DEFAULT_PRECISION: Precision = "float16"


class Bound(Struct, frozen=True, omit_defaults=True):
    """What takes the place of a Tolerance's fields of these names at a coarser precision."""

    rtol: float = 0
    atol: float = 0
    columns: tuple[float, ...] = ()
    max_gain: float | None = None
    max_differing: float = 0
    ties: tuple[tuple[int, str], ...] = ()


class Statistics(Struct, frozen=True):
    """The range of each figure that an output with a random part keeps from run to run."""

    ranges: dict[str, tuple[float, float]]


class Tolerance(Struct, frozen=True, omit_defaults=True):
    """An element passes if |actual - expected| <= atol + rtol * |expected|. NaN equals NaN.

    As stored, its own bound is that of float32. `tensors.noise.at_precision` gives the others.
    """

    rtol: float = always(0.0)
    atol: float = always(0.0)
    compare: Comparison = always("values")
    """`shape` and `rank` are for outputs that differ between runs. The type always counts."""
    any_row_order: bool = always(False)
    max_differing: float = 0  # only an int is still the default after a pickle
    """The share of the values that may be beyond the bound."""
    min_cosine: float | None = None
    """For each row along the last axis, in place of rtol and atol."""
    mask: str | None = None
    """An input whose zeros mark positions that do not count."""
    measured: bool = False
    """Whether rtol and atol come from this case's own noise."""
    columns: tuple[float, ...] = ()
    """In place of atol, one for each place along `axis`. atol is then the largest of them."""
    axis: int = -1
    max_gain: float | None = None
    """Rounding errs both ways, so the values as a whole may be scaled by this share at most."""
    ties: tuple[tuple[int, str], ...] = ()
    """Flat positions that lie on a tie, each with another value that is as right."""
    statistics: Statistics | None = None
    """What counts besides the shape or the rank."""
    float16: Bound | None = None
    int8: Bound | None = None
    precision: Precision | None = None
    """Set only by a rule."""


EXACT = Tolerance()
_SINGLE = Tolerance(1e-3, 1e-5)
_HALF = Tolerance(1e-2, 1e-3)
# One step of the type. In the still narrower types a step is so wide that it would hide any fault.
_COARSE = {
    "bfloat16": Tolerance(2e-2, 1e-2),
    "float8_e4m3fn": Tolerance(0.125, 1e-2),
    "float8_e4m3fnuz": Tolerance(0.125, 1e-2),
    "float8_e5m2": Tolerance(0.25, 1e-2),
    "float8_e5m2fnuz": Tolerance(0.25, 1e-2),
}


def default_tolerance(element: ElementType) -> Tolerance:
    if not element.inexact:
        return EXACT
    return _SINGLE if element.bits >= 32 else _COARSE.get(element.name, _HALF)


SHOWN_CHARACTERS = 60  # of a string


@dataclass(frozen=True)
class Difference:
    """One element that differs, with both values as text."""

    index: tuple[int, ...]
    expected: str
    actual: str


@dataclass(frozen=True)
class Mismatch:
    tensor: str
    code: str
    message: str
    # The rest is filled in only when type and shape agree.
    count: int = 0
    size: int = 0
    largest: float = 0.0
    """The largest absolute error; infinite where only one side is finite, or for strings."""
    samples: tuple[Difference, ...] = ()
    """The worst elements, worst first."""
    profile: tuple[float, ...] = ()
    """The largest error in each of up to 100 equal slices of the flattened tensor."""
