"""Gives data an input's type. A decimal may round to the nearest float; nothing else may change."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np

from fixturegen.core.tensor import STRING, ElementType
from fixturegen.tensors.arrays import Array, dtype_of

_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?[0-9])([0-9]{{0,400}}|[1-9][0-9]{{0,2}}"
        rf"([{other} '])([0-9]{{2,3}}\2)*[0-9]{{3}})"
        rf"(?P<rest>([{mark}][0-9]*)?(e[+-]?[0-9]{{1,4}})?)"
    )
    for mark, other in (".,", ",.")
}
_TYPED = "\u2212\u2019\xa0\u202f\u2009" + "".join(map(chr, range(0xFF0B, 0xFF1A)))
_PLAIN = str.maketrans(_TYPED, "-'   +,-./0123456789", "$€£¥")
_GAPS = ("", "na", "n/a", "#n/a", "#na", "<na>", "null", "none", "?", "\\n")
_WORDS = dict.fromkeys(_GAPS) | {"true": True, "false": False}
# Not other whole numbers than 0 and 1, as those may not be rounded.
_SHORT_DECIMALS = re.compile(r"(?:(?:-?[0-9]{1,30}\.[0-9]{1,30}|[01]);)*+")
_SPREADSHEET_DIGITS = 11  # from here on, a spreadsheet saves an id as 1.23457E+11


class Misfit(ValueError):
    """The value at a flat index cannot become the type."""

    def __init__(self, index: int, problem: str, remedy: str = "Mend that value") -> None:
        self.index, self.problem, self.remedy = index, problem, remedy


def _plain(cell: str) -> str:
    """With the sign first, where accountants write (5) or 5-."""
    text = (cell.translate(_PLAIN).strip() or cell.strip()).lower()  # a lone $ is no gap
    if text[-1:] in ("-", ")") and (found := re.fullmatch(r"\((.+)\)|(.+)-", text)):
        return f"-{found[1] or found[2]}"
    return text


def decimal_marks(blocks: Iterable[Mapping[int, Sequence[Any]]], separator: str) -> dict[int, str]:
    """Each column's, where its own cells tell, or else the other columns or the separator do."""
    marks: dict[int, str] = {}
    signs: dict[int, set[str]] = defaultdict(set)
    for block in blocks:
        for column in block.keys() - marks.keys():
            for text in (_plain(c) for c in dict.fromkeys(block[column]) if isinstance(c, str)):
                fitting = [mark for mark, number in _NUMBER.items() if number.fullmatch(text)]
                if len(fitting) == 1:
                    marks[column] = fitting[0]
                    break
                if fitting:  # 980, or 1.200
                    mark = text[-4:-3].strip("+-0123456789 '")
                    signs[column] |= {mark or "whole", "padded" if mark and text[-1] == "0" else ""}
        if len(marks) == len(block):
            break
    told = set(marks.values())
    for column, seen in signs.items():
        # Where commas part the cells, a decimal comma needs quotes, so points are the custom.
        usual = told or ({"."} if separator == "," and "," not in seen else set())
        # A program that wrote 1.2 as 1.200 would have written 980 as 980.000.
        if len(usual) == 1 and not seen >= {"whole", "padded", *usual}:
            marks.setdefault(column, min(usual))
    return marks


def from_cells(cells: Sequence[Any], element: ElementType, mark: str | None) -> Array:
    """From texts, and from the values that a workbook has among them."""
    if element is STRING:
        return np.array([cell_text(cell) for cell in cells], object)
    quick = element.inexact and mark == "." and set(map(type, cells)) == {str}
    joined = ";".join(cells) + ";" if quick else ""
    if joined.count(";") == len(cells) and _SHORT_DECIMALS.fullmatch(joined):
        return from_numpy(np.array([float(cell) for cell in cells]), element)
    values = [_value(at, c, element, mark) if type(c) is str else c for at, c in enumerate(cells)]
    return from_values(values, element)


def is_unit(cell: Any) -> bool:
    """Such as kg, [m/s], m2 or %, and not a number, a gap or a longer text."""
    unit = r"(?![+-]?(nan|inf|#)|-+$)[^\d\s]{1,10}[23]?[\])]?"
    return (text := str(cell).strip().lower()) not in _WORDS and bool(re.fullmatch(unit, text))


def cell_text(cell: Any) -> str:
    whole = type(cell) is float and cell.is_integer() and abs(cell) < 1e15
    return str(int(cell) if whole else cell)


def _value(index: int, cell: str, element: ElementType, mark: str | None) -> Any:
    if (text := _plain(cell)) in _WORDS:
        return _WORDS[text]
    if not (found := _NUMBER[mark or "."].fullmatch(text)):
        if re.fullmatch("[+-]?(nan|inf(inity)?)", text):
            return float(text)
        if any(number.fullmatch(text) for number in _NUMBER.values()):
            problem = f'"{cell[:60]}" does not go with the column\'s decimal mark, "{mark or "."}"'
            raise Misfit(index, problem, "Write all its numbers in one way")
        remedy = "Write a plain number such as 1234.5, or leave the cell empty if it is missing"
        raise Misfit(index, f'"{cell[:60]}" is not a number', remedy)
    doubtful = mark is None or (not element.inexact and found["rest"] == f"{mark}000")
    if doubtful and re.fullmatch(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}", text):
        small, large = f"{float(text.replace(',', '.')):g}", re.sub("[.,]", "", text)
        problem = f'"{cell}" may be {small}, or {large} with a mark between thousands'
        raise Misfit(index, problem, f"Write {text}0 for the first, or {large} for the second")
    if found[2]:
        text = text.replace(found[2], "")
    if not found["rest"]:
        return int(text)
    # As a float, a number that is out of range would pass for 0 or infinity.
    text = text.replace(",", ".")
    return (
        number if element.inexact and 0 < abs(number := float(text)) < math.inf else Decimal(text)
    )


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
