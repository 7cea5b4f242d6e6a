"""How closely an output must match."""

from typing import Literal

from msgspec import Struct

from fixturegen.core.elements import ElementType
from fixturegen.core.stored import always

Comparison = Literal["values", "shape", "rank"]


class Tolerance(Struct, frozen=True, omit_defaults=True):
    """An element passes if |actual - expected| <= atol + rtol * |expected|. NaN equals NaN."""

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
