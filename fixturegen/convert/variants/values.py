"""Converts values to another element type, and refuses those that do not fit it."""

import ml_dtypes
import numpy as np

from fixturegen.core.errors import Fault
from fixturegen.core.tensor import ElementType
from fixturegen.tensors.arrays import Array, dtype_of


def limits(element: ElementType) -> tuple[float, float]:
    """The lowest and the highest finite value."""
    if element.kind == "float":
        floats = ml_dtypes.finfo(dtype_of(element))  # type: ignore[no-untyped-call]
        return float(floats.min), float(floats.max)
    integers = ml_dtypes.iinfo(dtype_of(element))  # type: ignore[no-untyped-call]
    return int(integers.min), int(integers.max)


def require_fit(values: Array, element: ElementType, what: str) -> None:
    if element.kind not in ("float", "int", "uint") or values.dtype.kind in "Ob":
        return
    if values.dtype.kind not in "iu":
        values = values if values.dtype == np.float32 else values.astype(np.float64)
        if element.kind == "float":  # which has infinities and NaN of its own
            values = values[np.isfinite(values)]
    low, high = limits(element)
    for value in (values.min().item(), values.max().item()) if values.size else ():
        if not low <= value <= high:
            raise Fault(
                "overflow",
                f"{what} holds {value}, but {element.name} only spans {low} to {high}",
                f"This model cannot use {element.name} there: leave out that option",
            )


def converted(values: Array, element: ElementType, what: str) -> Array:
    require_fit(values, element, what)
    return values.astype(dtype_of(element))
