"""Gives data an input's type. A decimal may round to the nearest float; nothing else may change."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np

from fixturegen.core.elements import STRING, ElementType
from fixturegen.tensors.arrays import Array, dtype_of

_WHOLE = re.compile(r"[+-]?[0-9]{1,400}")
_DECIMAL = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,4})?|nan|inf(inity)?)", re.I)
# Not other whole numbers than 0 and 1, as those may not be rounded.
_SHORT_DECIMALS = re.compile(r"(?:(?:-?[0-9]{1,30}\.[0-9]{1,30}|[01]?);)*+")
_COMMA = re.compile(r"[+-]?[0-9.\s']*,[0-9][0-9.,]*(e[+-]?[0-9]+)?", re.I)
_TRUTH = {"true": True, "false": False}
_SPREADSHEET_DIGITS = 11  # from here on, a spreadsheet saves an id as 1.23457E+11


class Misfit(ValueError):
    """The value at a flat index cannot become the type."""

    def __init__(self, index: int, problem: str, remedy: str = "Mend that value") -> None:
        self.index, self.problem, self.remedy = index, problem, remedy


def from_cells(cells: Sequence[str], element: ElementType) -> Array:
    """From the text of a table's cells."""
    if element is STRING:
        return np.array(cells, object)
    if element.inexact and (plain := _plain_floats(cells)) is not None:
        return from_numpy(plain, element)
    return from_values([_parsed(i, cell.strip(), element) for i, cell in enumerate(cells)], element)


def _plain_floats(cells: Sequence[str]) -> Array | None:
    """The quick way, for cells that need no look at their spelling."""
    if not _SHORT_DECIMALS.fullmatch(";".join(cells) + ";"):
        return None
    try:
        return np.array([float(cell or "nan") for cell in cells])
    except ValueError:
        return None


def _parsed(index: int, cell: str, element: ElementType) -> Any:
    if not cell:
        return None
    if _WHOLE.fullmatch(cell):
        return int(cell)
    if _DECIMAL.fullmatch(cell):
        # As a float, a number that is out of range would pass for 0 or infinity.
        quick = element.inexact and 0 < abs(number := float(cell)) < math.inf
        return number if quick else Decimal(cell)
    if cell.lower() in _TRUTH:
        return _TRUTH[cell.lower()]
    if _COMMA.fullmatch(cell):
        problem = f'"{cell[:60]}" has a decimal comma, or a comma between thousands'
        raise Misfit(index, problem, "Save numbers with a decimal point and no grouping: 1234.5")
    remedy = "Write a plain number such as 1234.5, or leave the cell empty if it is missing"
    raise Misfit(index, f'"{cell[:60]}" is not a number', remedy)


def from_values(values: Sequence[Any], element: ElementType) -> Array:
    """From Python's own values, where None is a missing one."""
    if element is STRING:
        return np.array([_text(index, value) for index, value in enumerate(values)], object)
    kinds = set(map(type, values))
    taken = {int, float, Decimal, NoneType, bool if element.kind == "bool" else int}
    if not kinds <= taken:
        index = next(index for index, value in enumerate(values) if type(value) not in taken)
        raise _cannot_hold(index, values[index], element)
    if not element.inexact:
        wholes = [_whole(index, value, element) for index, value in enumerate(values)]
        return np.array(wholes, "u8" if element.kind == "uint" else "i8").astype(dtype_of(element))
    for index, value in enumerate(values if int in kinds else ()):
        if type(value) is int and abs(value) > 1e308:
            raise _cannot_hold(index, value, element)
    typed = from_numpy(np.array(values, "f8"), element)
    held = typed.real.astype("f8")
    # A whole number must be exact, and no other may have become 0 or infinity as a double.
    for index in np.flatnonzero(held == np.trunc(held)).tolist():
        value, stored = values[index], float(held[index])
        if (type(value) is int or stored in (0, math.inf, -math.inf)) and value != stored:
            raise _cannot_hold(index, value, element)
    return typed


def _text(index: int, value: Any) -> str:
    if value is not None and not isinstance(value, str):
        raise Misfit(index, f"{str(value)[:60]} is not text", "Store it as a string")
    if value and not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise Misfit(index, "the text holds half of a surrogate pair, so it is not Unicode")
    return value or ""


def _whole(index: int, value: Any, element: ElementType) -> int:
    if value is None:
        problem = f"it is empty, and {element.name} has no NaN"
        raise Misfit(index, problem, "Fill it in, or remove the row")
    least, past = element.whole_range
    if value != value or not least <= value < past or value != int(value):
        raise _cannot_hold(index, value, element)
    shortened = isinstance(value, Decimal) and int(value.as_tuple().exponent) > 0
    if (shortened and value.adjusted() >= _SPREADSHEET_DIGITS) or (
        isinstance(value, float) and abs(value) > 2**53
    ):
        problem = f"{value} may be a long number that has lost digits"
        raise Misfit(index, problem, "Save it as a whole number, with all its digits")
    return int(value)


def from_numpy(array: Array, element: ElementType) -> Array:
    """Always a copy, as the maker of the array may go on to change it."""
    if array.dtype.kind == "S" and element is STRING:
        return array.astype(object)
    if array.dtype == dtype_of(element) and element is not STRING:
        return array.copy()
    if array.dtype.kind not in "iuf" or element is STRING:
        return from_values(array.reshape(-1).tolist(), element).reshape(array.shape)
    with np.errstate(all="ignore"):
        typed = array.astype(dtype_of(element))
        held = typed.real.astype("f8")
        if not element.inexact:
            least, past = element.whole_range
            fits = (array >= least) & (array < past) & (held == array)
            fits &= array.dtype.kind != "f" or abs(held) <= 2**53
        elif array.dtype.kind == "f":
            # Further off than half a step of the coarsest type is an overflow or an underflow.
            near = np.isfinite(array) & (abs(held - array) <= abs(array) / 4)
            fits = near | (held == array) | (np.isnan(held) & np.isnan(array))
        else:
            fits = np.isfinite(held) & (held < np.iinfo(array.dtype).max + 1)
            fits &= held.astype(array.dtype) == array
    if not fits.all():
        index = int(np.argmin(fits))
        raise _cannot_hold(index, array.reshape(-1)[index].item(), element)
    return typed


def _cannot_hold(index: int, value: Any, element: ElementType) -> Misfit:
    shown = (f'the text "{value[:60]}"' if isinstance(value, str) else str(value))[:80]
    if type(value) is int and element.inexact:
        remedy = "If it may be rounded, store it as a decimal, such as 16777217.0"
        return Misfit(index, f"{element.name} cannot hold {shown} exactly", remedy)
    return Misfit(index, f"{element.name} cannot hold {shown}")
